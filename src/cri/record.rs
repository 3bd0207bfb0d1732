//! The slim records that we keep of what a runtime lists.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::clock::Reported;
use crate::labels::Labels;
use crate::text::{named_enum, printable};

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub(super) Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(id: &str) -> Self {
                Self(id.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&printable(&self.0))
            }
        }
    };
}

id_type! {
    /// A pod's UID. A static pod's differs from its mirror's in the API.
    PodUid
}
id_type! {
    /// A container's full id. Runtimes take prefixes too, and answer ambiguous ones wrongly.
    ContainerId
}
id_type! {
    /// A sandbox's full id.
    SandboxId
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PodRef {
    pub namespace: Arc<str>,
    #[serde(rename = "pod")]
    pub name: Box<str>,
    pub uid: PodUid,
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", printable(&self.namespace), printable(&self.name))
    }
}

named_enum! {
    pub enum ContainerState {
        Created = "created",
        Running = "running",
        Exited = "exited",
        /// Also any state that is newer than this program.
        Unknown = "unknown",
    }
}

impl ContainerState {
    pub fn may_be_running(self) -> bool {
        matches!(self, Self::Running | Self::Unknown)
    }
}

named_enum! {
    pub enum SandboxState {
        /// Also any state that is newer than this program.
        Ready = "ready",
        NotReady = "notready",
    }
}

named_enum! {
    /// Where kubelet got a pod from, by its sandbox's `kubernetes.io/config.source`.
    pub enum Origin {
        Unmarked = "unmarked",
        Api = "api",
        /// A file, a URL, or a source that is newer than this program.
        Static = "static",
    }
}

#[derive(Clone, Debug)]
pub struct Container {
    pub id: ContainerId,
    pub sandbox: SandboxId,
    /// The pod that its labels name. Only kubelet's containers have them.
    pub pod: Option<Arc<PodRef>>,
    pub name: Arc<str>,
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

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub code: i32,
    pub at: Reported,
}

#[derive(Clone, Debug)]
pub struct Sandbox {
    pub id: SandboxId,
    pub pod: Arc<PodRef>,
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
}

/// One of the conditions that a runtime reports of itself.
pub struct Condition {
    pub holds: bool,
    pub message: String,
}
