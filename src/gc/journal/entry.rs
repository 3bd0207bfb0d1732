//! One line of the journal. This is a stored format: every release must open an earlier one's.

use std::fmt;
use std::sync::Arc;

use internment::ArcIntern;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::gc::policy::{DecidedBy, Reason};
use crate::model::{ContainerId, Interned, Owner, PodRef, RecordId, SandboxId};

pub const ENTRY_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub version: u32,
    pub removed_at: Timestamp,
    #[serde(flatten)]
    pub pod: PodRef,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// Each as `KIND/NAME`, the widest first. They are text, so that a line with a later release's kind still opens.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Arc<str>>,
    pub reason: RecordedReason,
    /// Whether the pod as a whole had failed.
    pub failed: bool,
    /// How long the pod had been finished when its removal was planned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub age_seconds: Option<u64>,
    /// When its retention ended, or would have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decided_by: Option<ArcIntern<DecidedBy>>,
    /// The container that the pod's annotation names for `kubectl logs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_container: Option<Interned>,
    pub containers: Vec<RemovedContainer>,
    pub sandboxes: Vec<SandboxId>,
    /// Only for the reason `log_disk`, whose line has no records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_log_bytes: Option<u64>,
}

/// A later release may add a reason. Its lines are still shown after a downgrade, but nothing acts on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RecordedReason {
    /// The logs of a collected pod were deleted.
    #[serde(rename = "log_disk")]
    LogDisk,
    #[serde(untagged)]
    Known(Reason),
    #[serde(untagged)]
    Unknown(String),
}

impl RecordedReason {
    /// Why records went.
    pub fn known(&self) -> Option<Reason> {
        match self {
            Self::Known(reason) => Some(*reason),
            Self::LogDisk | Self::Unknown(_) => None,
        }
    }
}

impl PartialEq<Reason> for RecordedReason {
    fn eq(&self, reason: &Reason) -> bool {
        self.known() == Some(*reason)
    }
}

impl fmt::Display for RecordedReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LogDisk => f.pad("log_disk"),
            Self::Known(reason) => reason.fmt(f),
            Self::Unknown(word) => word.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemovedContainer {
    pub id: ContainerId,
    pub name: String,
    pub attempt: u32,
    pub exit_code: Option<i32>,
    /// The runtime's word for how it ended, such as `OOMKilled`.
    pub exit_reason: String,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub log_path: String,
}

impl Entry {
    /// A line that says nothing yet but whose it is, and why.
    pub fn new(pod: PodRef, reason: RecordedReason) -> Self {
        Self {
            version: ENTRY_VERSION,
            removed_at: Timestamp::now(),
            pod,
            owner: None,
            runs: Vec::new(),
            node: None,
            reason,
            failed: false,
            age_seconds: None,
            due_at: None,
            decided_by: None,
            default_container: None,
            containers: Vec::new(),
            sandboxes: Vec::new(),
            deleted_log_bytes: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.containers.is_empty() && self.sandboxes.is_empty() && self.deleted_log_bytes.is_none()
    }

    /// Whether it ends the removal of a finished pod. The sandboxes go after all of the containers.
    pub fn ends_a_pod(&self) -> bool {
        self.reason.known().is_some_and(Reason::is_for_a_finished_pod) && !self.sandboxes.is_empty()
    }

    /// In the order of removal.
    pub fn ids(&self) -> impl Iterator<Item = &RecordId> {
        let containers = self.containers.iter().map(|container| &container.id.0);
        containers.chain(self.sandboxes.iter().map(|id| &id.0))
    }

    /// Takes out the records that `chosen` picks by id.
    pub fn extract(&mut self, chosen: impl Fn(&RecordId) -> bool) -> Self {
        let containers = self.containers.extract_if(.., |container| chosen(&container.id.0)).collect();
        let sandboxes = self.sandboxes.extract_if(.., |id| chosen(&id.0)).collect();
        self.with(containers, sandboxes)
    }

    pub(super) fn with(&self, containers: Vec<RemovedContainer>, sandboxes: Vec<SandboxId>) -> Self {
        Self {
            pod: self.pod.clone(),
            owner: self.owner.clone(),
            runs: self.runs.clone(),
            node: self.node.clone(),
            reason: self.reason.clone(),
            decided_by: self.decided_by.clone(),
            default_container: self.default_container.clone(),
            containers,
            sandboxes,
            ..*self
        }
    }
}
