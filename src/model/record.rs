//! The slim records that we keep of what a runtime lists.

use std::time::Instant;

use internment::ArcIntern;

use super::ids::{ContainerId, PodRef, SandboxId};
use super::interned::Interned;
use super::labels::Labels;
use super::time::Reported;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum ContainerState {
    Created,
    Running,
    Exited,
    /// Also any state that is newer than this program.
    Unknown,
}

impl ContainerState {
    pub fn may_be_running(self) -> bool {
        matches!(self, Self::Running | Self::Unknown)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase", const_into_str)]
pub enum SandboxState {
    /// Also any state that is newer than this program.
    Ready,
    NotReady,
}

/// Where kubelet got a pod from, by its sandbox's `kubernetes.io/config.source`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Origin {
    Unmarked,
    Api,
    /// A file, a URL, or a source that is newer than this program.
    Static,
}

#[derive(Clone, Debug)]
pub struct Container {
    pub id: ContainerId,
    pub sandbox: SandboxId,
    /// The pod that its labels name. Only kubelet's containers have them.
    pub pod: Option<ArcIntern<PodRef>>,
    pub name: Interned,
    pub attempt: u32,
    pub state: ContainerState,
    pub created_at: Reported,
    /// Known only once a status call has been made.
    pub exit: Option<Exit>,
    /// Its share of kubelet's list.
    pub bytes: u64,
    /// When we first saw it in this state.
    pub seen: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit {
    pub code: i32,
    pub at: Reported,
}

#[derive(Clone, Debug)]
pub struct Sandbox {
    pub id: SandboxId,
    pub pod: ArcIntern<PodRef>,
    pub attempt: u32,
    pub state: SandboxState,
    pub created_at: Reported,
    pub origin: Origin,
    pub labels: Labels,
    /// Whether a list filtered by its pod's UID label finds it.
    pub labelled: bool,
    /// Its share of kubelet's list.
    pub bytes: u64,
    /// When we first saw it in this state.
    pub seen: Instant,
}

/// What a status call adds to a container's list entry.
#[derive(Clone, Debug)]
pub struct ContainerStatus {
    pub state: ContainerState,
    pub started_at: Reported,
    pub exit: Option<Exit>,
    pub reason: String,
    pub log_path: String,
    /// Its pod's, as kubelet has noted it.
    pub grace_seconds: Option<u32>,
}

/// One of the conditions that a runtime reports of itself.
pub struct Condition {
    pub holds: bool,
    pub message: String,
}
