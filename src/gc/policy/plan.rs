//! What one pass has decided.

use super::removal::Removal;
use super::verdict::{Decision, Verdict};
use crate::model::{Bytes, PerList, PodUid};

#[derive(Debug)]
pub struct Plan {
    /// One for each pod of the inventory, in order of UID.
    pub verdicts: Vec<Verdict>,
    /// In the order in which they are to go.
    pub removals: Vec<Removal>,
    pub pressed: PerList<bool>,
    /// What kubelet is about to add to the lists.
    pub incoming: Bytes,
    /// The room that the pods after those will need, if a burst goes on.
    pub successors: Bytes,
    /// The lists' sizes once the removals are done.
    pub after: Bytes,
    /// All that could go if age did not matter.
    pub reclaimable: Bytes,
    /// What the dead records are estimated to cost the runtime, before the removals.
    pub dead_memory: u64,
    /// The same, once they are done.
    pub dead_memory_after: u64,
    pub max_memory: Option<u64>,
}

impl Plan {
    pub fn with(&self, decision: Decision) -> impl Iterator<Item = &Verdict> {
        self.verdicts.iter().filter(move |verdict| verdict.decision == decision)
    }

    /// Where a pod's verdict is.
    pub fn position_of(&self, uid: &PodUid) -> Option<usize> {
        self.verdicts.binary_search_by(|verdict| verdict.pod.name.uid.cmp(uid)).ok()
    }

    pub fn count(&self, decision: Decision) -> usize {
        self.with(decision).count()
    }
}
