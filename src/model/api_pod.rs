//! A pod as the API server shows it.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use bilgepump_common::lists::Bytes;
use bilgepump_common::retention::Retention;
use bilgepump_common::run::Run;
use internment::ArcIntern;

use super::ids::{PodRef, PodUid};
use super::interned::Interned;
use super::labels::Labels;
use super::pod::Pod;
use super::time::Reported;

/// This node's pods. One that is the same in a later list is shared with it.
pub type ApiPods = HashMap<PodUid, ArcIntern<ApiPod>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ApiPod {
    pub phase: Phase,
    /// While its phase is Running, the UID that its records have. That of a mirror pod is its static pod's.
    pub runs_as: Option<PodUid>,
    pub labels: Labels,
    /// Its last container's exit, or zero.
    pub finished_at: Reported,
    /// As the scheduler counts it.
    pub memory_request: u64,
    /// Kept only once the phase is final.
    pub statuses: Statuses,
    /// The container that its annotation names for `kubectl logs`.
    pub default_container: Option<Interned>,
    /// What its annotation asks for. A value that cannot be read asks for as much as may be.
    pub retention: Option<Retention>,
    /// Whether it asks for that only where the settings give it less.
    pub retention_is_at_least: bool,
    pub owner: Option<Owner>,
    /// Those that only its labels name.
    pub labelled_runs: Box<[Run]>,
    /// When the grace period of its deletion ends, or zero. Kept only until the phase is final.
    pub deletion_due_at: Reported,
    /// Kept only until the phase is final. A mirror pod has none, since its records are its static pod's.
    pub expected: Option<Box<ExpectedRecords>>,
    /// Set if it is being deleted.
    pub deletion_grace_seconds: Option<u32>,
    /// Set only for the pod in which this process runs.
    pub own: Option<Box<OwnPod>>,
}

impl ApiPod {
    /// The widest is first.
    pub fn runs(&self) -> Vec<Run> {
        let mut runs = self.owner.as_ref().map(Owner::runs).unwrap_or_default();
        runs.extend(self.labelled_runs.iter().cloned());
        runs.sort();
        runs
    }

    /// Whether kubelet has yet to finish deleting it. Its last step sets the grace period to zero, after which only a
    /// finalizer keeps the object.
    pub fn is_being_deleted(&self) -> bool {
        self.deletion_grace_seconds.is_some_and(|grace| grace > 0 || self.phase == Phase::Unfinished)
    }
}

/// The widest is first. Of a pod that the API does not have, they are those that its sandbox's labels name.
pub fn runs_of(pod: &Pod, api: Option<&ApiPod>) -> Vec<Run> {
    api.map_or_else(|| Run::all_of(None, |key| pod.sandboxes.last()?.labels.get(key)), ApiPod::runs)
}

/// The agent's own pod, which alone can carry an order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OwnPod {
    pub name: PodRef,
    pub order: Option<String>,
}

/// The object that made a pod, such as a Job, a Workflow or a TaskRun.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Owner {
    pub kind: Interned,
    pub name: Box<str>,
}

impl Owner {
    /// The API server does not bound an owner reference, so this cuts it to what a real object can have.
    pub fn new(kind: &str, name: &str) -> Self {
        let cut = |text: &str, longest| text.chars().take(longest).collect::<String>();
        Self { kind: cut(kind, 63).into(), name: cut(name, 253).into() }
    }

    pub fn runs(&self) -> Vec<Run> {
        Run::all_of(Some((&self.kind, &self.name)), |_| None)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// What a pod puts into the runtime when kubelet starts it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExpectedRecords {
    pub namespace: Interned,
    /// Of its labels and annotations, which its sandbox carries.
    pub metadata_bytes: u64,
    pub containers: usize,
    /// When it was bound to this node.
    pub scheduled_at: Reported,
}

impl ExpectedRecords {
    /// A record's size in kubelet's list, before its pod's labels and annotations.
    const BARE: Bytes = Bytes { containers: 750, sandboxes: 660 };

    /// What they will add to the lists, beyond the records that the pod has.
    pub fn still_to_come(&self, pod: Option<&Pod>) -> Bytes {
        let containers = self.containers.saturating_sub(pod.map_or(0, |pod| pod.containers.len()));
        let has_sandbox = pod.is_some_and(|pod| !pod.sandboxes.is_empty());
        Bytes {
            containers: containers as u64 * Self::BARE.containers,
            sandboxes: if has_sandbox { 0 } else { Self::BARE.sandboxes + self.metadata_bytes },
        }
    }
}

/// A container, as kubelet last reported it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Status {
    /// Also when kubelet has reported nothing.
    Waiting,
    Running,
    Terminated {
        attempt: u32,
    },
}

/// What kubelet has reported of a pod's containers. A pod can declare thousands without running any, so only
/// those that differ from most are held by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Statuses {
    usual: Option<Status>,
    others: Box<[(String, Status)]>,
}

impl Statuses {
    pub fn new(by_name: &BTreeMap<&str, Status>) -> Self {
        let mut counts: BTreeMap<Status, usize> = BTreeMap::new();
        by_name.values().for_each(|&status| *counts.entry(status).or_default() += 1);
        let usual = counts.into_iter().max_by_key(|&(_, count)| count).map(|(status, _)| status);
        let others = by_name.iter().filter(|&(_, &status)| Some(status) != usual);
        Self { usual, others: others.map(|(&name, &status)| (name.to_owned(), status)).collect() }
    }

    pub fn of(&self, container: &str) -> Option<Status> {
        self.others.iter().find(|(name, _)| name == container).map(|&(_, status)| status).or(self.usual)
    }

    pub fn any_running(&self) -> bool {
        self.others.iter().map(|&(_, status)| status).chain(self.usual).any(|status| status == Status::Running)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    Succeeded,
    Failed,
    /// Pending, Running, Unknown, or a phase that is newer than this program.
    #[default]
    Unfinished,
}
