//! What one pass has decided.

use std::sync::Arc;

use super::input::PlanInput;
use super::removals::Removals;
use super::verdict::{Decision, Verdict};
use crate::model::{Bytes, PerList, Pod};

#[derive(Debug)]
pub struct Plan {
    pub input: Arc<PlanInput>,
    /// In step with the inventory's pods.
    pub(super) decisions: Vec<Decision>,
    pub removals: Removals,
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
    /// Each pod of the inventory, and what becomes of it.
    pub fn pods(&self) -> impl Iterator<Item = (Pod<'_>, Decision)> + Clone {
        self.input.inventory.pods.iter().zip(self.decisions.iter().copied())
    }

    pub fn count(&self, decision: Decision) -> usize {
        self.decisions.iter().filter(|&&other| other == decision).count()
    }

    pub fn superseded_records(&self) -> usize {
        self.removals.superseded_records()
    }

    /// Of the pod at this position in [`Self::pods`].
    pub fn verdict(&self, position: usize) -> Verdict {
        let pod = self.input.inventory.pods.at(position);
        Verdict {
            decision: self.decisions[position],
            superseded: self.removals.superseded_of(position as u32).len(),
            terms: self.input.terms(pod, self.input.judge(pod).ok()),
        }
    }
}
