//! What an agent tells of the pods that keep its node over the cap, and the choice among them.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::CAP;
use crate::lists::Bytes;

/// An answer has to fit into an event, so it names no more pods than this.
pub const MOST_PODS: usize = 250;

/// The node at the end of an order.
#[derive(Default, Serialize, Deserialize)]
pub struct Outlook {
    /// The largest messages that kubelet would have to receive, were every safe removal made.
    pub left: Bytes,
    /// What kubelet will add for the pods that are bound to the node and have yet to start.
    pub waiting: Bytes,
    /// Those that could be given up once they are deleted. There are none if safe removals are enough.
    pub pods: Vec<Holder>,
    /// The UIDs of the pods whose deletion kubelet has yet to finish.
    pub being_deleted: Vec<String>,
    /// Why giving pods up would free nothing now.
    pub obstacle: Option<String>,
}

/// A pod that takes room in the lists, and that no safe removal takes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Holder {
    pub namespace: String,
    /// Empty if it has no record yet.
    pub pod: String,
    pub uid: String,
    /// Its newest.
    pub sandbox: Option<String>,
    pub holds: Bytes,
    /// What its start will add.
    pub to_come: Bytes,
    pub stage: Stage,
    /// Whether it is being deleted, or is gone from the API.
    pub is_deleted: bool,
    pub has_keep_rule: bool,
    /// Whether a container of it has failed, or has exited with a code that is not known.
    pub may_have_failed: bool,
}

/// How far a pod has come. An earlier stage has less to lose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    NotStarted,
    Exited,
    #[default]
    Running,
}

impl Holder {
    /// What the node is spared if it leaves.
    pub fn frees(&self) -> Bytes {
        self.holds + self.to_come
    }

    /// Among pods whose loss is the same, for lists of the size `total`. The larger is first, and within a KiB the one
    /// that has come less far.
    pub fn rank(&self, total: Bytes) -> impl Ord + use<> {
        let Bytes { containers, sandboxes } = self.frees();
        let if_over = |frees: u64, total: u64| if total > CAP { frees >> 10 } else { 0 };
        let frees = if_over(containers, total.containers) + if_over(sandboxes, total.sandboxes);
        (Reverse(frees), self.stage, self.uid.clone())
    }
}

/// Those of `pods` that have to leave, for lists of the size `total` to be under the cap. `None` if all would not do.
///
/// They are given in the order in which they had better be lost. Each is spared that can be, from the last to the first.
pub fn needed<T>(pods: Vec<T>, frees: impl Fn(&T) -> Bytes, total: Bytes) -> Option<Vec<T>> {
    let mut freed: Bytes = pods.iter().map(&frees).sum();
    if total.less(freed).over_cap() {
        return None;
    }
    let is_needed = |pod: &T| {
        let without = freed.less(frees(pod));
        let is_needed = total.less(without).over_cap();
        freed = if is_needed { freed } else { without };
        is_needed
    };
    let mut needed = Vec::from_iter(pods.into_iter().rev().filter(is_needed));
    needed.reverse();
    Some(needed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Against a search of every set of pods. Each has a loss from 0 to 2, and a size in sixteenths of the cap.
        #[test]
        fn the_least_loss_is_chosen_and_then_the_fewest_and_none_is_spare(
            pods in prop::collection::vec((0..3usize, 1..6u64), 1..9),
            others in 0..18u64,
        ) {
            let bytes = |sixteenths: u64| Bytes { containers: 0, sandboxes: sixteenths * CAP / 16 };
            let total = bytes(others + pods.iter().map(|pod| pod.1).sum::<u64>());
            let is_enough = |set: &[(usize, u64)]| !total.less(bytes(set.iter().map(|pod| pod.1).sum())).over_cap();
            let cost = |set: &[(usize, u64)]| [2, 1, 0].map(|loss| set.iter().filter(|pod| pod.0 == loss).count());
            let set = |bits: u32| Vec::from_iter((0..pods.len()).filter(|at| bits >> at & 1 == 1).map(|at| pods[at]));
            let least = (0..1 << pods.len()).map(set).filter(|set| is_enough(set)).map(|set| cost(&set)).min();

            let mut ranked = pods.clone();
            ranked.sort_by_key(|&(loss, size)| (loss, Holder { holds: bytes(size), ..Holder::default() }.rank(total)));
            let chosen = needed(ranked, |pod| bytes(pod.1), total);
            prop_assert!(chosen.as_deref().is_none_or(is_enough));
            prop_assert_eq!(chosen.as_deref().map(cost), least);
        }
    }
}
