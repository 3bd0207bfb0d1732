//! A plan's removals, in the order in which they are to go.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::contract::{Finished, Superseded};
use super::input::PlanInput;
use super::removal::{Pace, Removal, Scope};
use super::verdict::Reason;

/// At most one for each pod. A rescue can have one for nearly every pod, so each takes one word until it is asked for.
#[derive(Clone, Debug)]
pub struct Removals {
    input: Arc<PlanInput>,
    order: VecDeque<Planned>,
    /// What goes of the pods that stay, by their position in the inventory.
    superseded: HashMap<u32, Vec<Superseded>>,
}

#[derive(Clone, Copy, Debug)]
struct Planned {
    pod: u32,
    /// `None` if only its superseded records go.
    finished: Option<Finished>,
    reason: Reason,
    pace: Pace,
}

/// What anyone may do with them. None of it can add to what goes.
impl Removals {
    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Removal> + Clone {
        self.order.iter().map(|&planned| self.removal(planned))
    }

    pub fn first(&self) -> Option<Removal> {
        self.iter().next()
    }

    pub fn pop_first(&mut self) -> Option<Removal> {
        self.order.pop_front().map(|planned| self.removal(planned))
    }

    pub fn retain(&mut self, goes: impl Fn(&Removal) -> bool) {
        let mut order = std::mem::take(&mut self.order);
        order.retain(|&planned| goes(&self.removal(planned)));
        self.order = order;
    }

    fn removal(&self, Planned { pod, finished, reason, pace }: Planned) -> Removal {
        let scope = finished.map_or_else(|| Scope::Part(self.superseded_of(pod).into()), Scope::Whole);
        Removal { input: self.input.clone(), pod, scope, reason, pace }
    }
}

/// How a plan makes them.
impl Removals {
    pub(super) fn new(input: Arc<PlanInput>) -> Self {
        Self { input, order: VecDeque::new(), superseded: HashMap::new() }
    }

    pub(super) fn add_whole(&mut self, pod: u32, finished: Finished, reason: Reason) {
        self.order.push_back(Planned { pod, finished: Some(finished), reason, pace: Pace::Gentle });
    }

    /// They join any earlier ones of the same pod.
    pub(super) fn add_superseded(&mut self, pod: u32, records: &[Superseded]) {
        if !self.superseded.contains_key(&pod) {
            self.order.push_back(Planned { pod, finished: None, reason: Reason::Superseded, pace: Pace::Gentle });
        }
        self.superseded.entry(pod).or_default().extend_from_slice(records);
    }

    pub(super) fn superseded_of(&self, pod: u32) -> &[Superseded] {
        self.superseded.get(&pod).map_or(&[], Vec::as_slice)
    }

    pub(super) fn superseded_records(&self) -> usize {
        self.superseded.values().map(Vec::len).sum()
    }

    /// Sorts all but the first `settled`. Equals keep their order.
    pub(super) fn sort_after<K: Ord>(&mut self, settled: usize, key: impl Fn(&Removal) -> K) {
        let mut order = std::mem::take(&mut self.order);
        order.make_contiguous()[settled..].sort_by_cached_key(|&planned| key(&self.removal(planned)));
        self.order = order;
    }

    /// Asks for the pace of each, in order.
    pub(super) fn set_paces(&mut self, mut pace_of: impl FnMut(&Removal) -> Pace) {
        for position in 0..self.order.len() {
            self.order[position].pace = pace_of(&self.removal(self.order[position]));
        }
    }
}
