//! The fewest pods that would have to be given up to get a node under the cap.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;
use strum::VariantArray;

use crate::contract::Removable;
use crate::model::{Bytes, CAP, ContainerState, List, Pod};

/// A pod that could be given up.
#[derive(Clone, Debug)]
pub struct Unfinished {
    pub pod: Arc<Pod>,
    /// What its removal would free, beyond its superseded records.
    pub frees: Bytes,
    /// Set if a person has given it up.
    pub asked: Option<Removable>,
}

/// How far a pod has come. The first is given up first, since kubelet would at once make a new sandbox for one that has
/// not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Exited,
    NotStarted,
    Running,
}

impl Stage {
    pub fn of(pod: &Pod) -> Self {
        let has = |state: ContainerState| pod.containers.iter().any(|container| container.state == state);
        if has(ContainerState::Running) || has(ContainerState::Unknown) {
            Self::Running
        } else if has(ContainerState::Exited) {
            Self::Exited
        } else {
            Self::NotStarted
        }
    }
}

impl Unfinished {
    fn loss(&self) -> impl Ord + use<> {
        (self.asked.is_none(), Stage::of(&self.pod))
    }
}

/// The fewest of `pods` that bring lists of the size `left` under the cap, and none if all of them would not.
pub fn fewest(mut pods: Vec<&Unfinished>, mut left: Bytes) -> Vec<&Unfinished> {
    let mut chosen = Vec::new();
    for &list in List::VARIANTS {
        pods.sort_by_key(|pod| Reverse(pod.frees[list]));
        while left[list] > CAP {
            let Some(position) = next(&pods, list, left[list] - CAP) else { return Vec::new() };
            left = left.less(pods[position].frees);
            chosen.push(pods.remove(position));
        }
    }
    // Those that were chosen for the second list may do for the first as well.
    chosen.sort_by_key(|pod| Reverse(pod.loss()));
    chosen.retain(|pod| {
        let is_needed = (left + pod.frees).over_cap();
        left = if is_needed { left } else { left + pod.frees };
        is_needed
    });
    chosen.sort_by_key(|it| (it.loss(), &it.pod.name.namespace, &it.pod.name.name));
    chosen
}

/// The pod with the least to lose, of those that can be among the fewest that free `excess`. The largest is first.
fn next(pods: &[&Unfinished], list: List, excess: u64) -> Option<usize> {
    let mut freed = 0;
    let smallest_needed = pods.iter().find(|pod| {
        freed += pod.frees[list];
        freed >= excess
    })?;
    let large_enough = smallest_needed.frees[list] - (freed - excess);
    let equals = pods.iter().take_while(|pod| pod.frees[list] >= large_enough).enumerate();
    equals.min_by_key(|(_, pod)| pod.loss()).map(|(position, _)| position)
}
