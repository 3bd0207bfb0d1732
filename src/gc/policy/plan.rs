//! What one pass has decided.

use std::time::Duration;

use super::removal::Removal;
use super::verdict::{Decision, Verdict};
use crate::model::{Bytes, CRITICAL, List, PerList, Percent, PodUid};

/// A plan in progress is renewed at least this often, well before its proof runs out. So is the belief in streaming.
pub const REPLAN: Duration = Duration::from_mins(1);

#[derive(Debug)]
pub struct Plan {
    /// One for each pod of the inventory, in order of UID.
    pub verdicts: Vec<Verdict>,
    /// In the order in which they are to go.
    pub removals: Vec<Removal>,
    pub pressed: PerList<bool>,
    /// What of each list is outside the largest message that kubelet has to receive. It is nothing unless kubelet
    /// streams.
    pub outside_batch: Bytes,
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
    /// The largest messages, for lists of this size. Each record that comes or goes is taken to be of the worst batch.
    /// The next pass measures again.
    pub fn messages(&self, lists: Bytes) -> Bytes {
        lists.less(self.outside_batch)
    }

    /// The size of a list whose largest message is at 90% of the cap.
    pub fn critical(&self, list: List) -> u64 {
        CRITICAL + self.outside_batch[list]
    }

    pub fn is_one_message(&self, list: List) -> bool {
        self.outside_batch[list] == 0
    }

    /// A watermark above 90% of the cap counts only for a list that is read in batches.
    pub fn watermark(&self, watermark: Percent, list: List) -> u64 {
        if self.is_one_message(list) { watermark.bytes().min(CRITICAL) } else { watermark.bytes() }
    }

    pub fn stays_over_the_cap(&self) -> bool {
        self.messages(self.after).over_cap()
    }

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
