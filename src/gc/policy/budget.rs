//! The four things that a node can run short of, and who holds how much of each.

use std::collections::HashMap;

use super::verdict::Reason;
use crate::model::{Bytes, CAP, Interned, List, MemoryCost, Pod};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    List(List),
    /// `gc.max_memory`.
    Memory,
    /// `gc.max_finished_pods`.
    Count,
}

impl Budget {
    /// The least that counts as headway: 1% of the cap, or of the limit that is the `target`.
    pub fn headway(self, target: u64) -> u64 {
        if matches!(self, Self::List(_)) { CAP / 100 } else { target / 100 }
    }

    pub fn reason(self) -> Reason {
        match self {
            Self::List(_) => Reason::Pressure,
            Self::Memory => Reason::Memory,
            Self::Count => Reason::Count,
        }
    }
}

/// What some records take of each budget.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    pub bytes: Bytes,
    pub memory: u64,
    pub finished_pods: u64,
}

impl Footprint {
    pub fn new(records: &Pod, is_finished_pod: bool, memory: MemoryCost) -> Self {
        Self { bytes: records.bytes(), memory: memory.of_pod(records), finished_pods: is_finished_pod.into() }
    }

    pub fn of(self, budget: Budget) -> u64 {
        match budget {
            Budget::List(list) => self.bytes[list],
            Budget::Memory => self.memory,
            Budget::Count => self.finished_pods,
        }
    }

    fn combine(&mut self, other: Self, by: fn(u64, u64) -> u64) {
        self.bytes = Bytes::from_fn(|list| by(self.bytes[list], other.bytes[list]));
        self.memory = by(self.memory, other.memory);
        self.finished_pods = by(self.finished_pods, other.finished_pods);
    }
}

/// What the node holds, and each namespace.
#[derive(Default)]
pub struct Usage {
    /// A list's is its measured size, which is more than its namespaces' if it could not be read whole.
    pub total: Footprint,
    namespaces: HashMap<Interned, Footprint>,
}

impl Usage {
    pub fn add(&mut self, namespace: &Interned, cost: Footprint) {
        self.change(namespace, cost, u64::saturating_add);
    }

    pub fn subtract(&mut self, namespace: &Interned, cost: Footprint) {
        self.change(namespace, cost, u64::saturating_sub);
    }

    fn change(&mut self, namespace: &Interned, cost: Footprint, by: fn(u64, u64) -> u64) {
        self.total.combine(cost, by);
        self.namespaces.entry(namespace.clone()).or_default().combine(cost, by);
    }

    pub fn held_by(&self, namespace: &Interned, budget: Budget) -> u64 {
        self.namespaces.get(namespace).map_or(0, |cost| cost.of(budget))
    }

    /// The most that each namespace may hold if all are to fit in `target`. What a small namespace
    /// leaves of an equal share goes to the larger ones. Records that could not be listed are nobody's.
    pub fn fair_share(&self, budget: Budget, target: u64) -> u64 {
        let mut holdings: Vec<u64> = self.namespaces.values().map(|cost| cost.of(budget)).collect();
        holdings.sort_unstable();
        let mut room = target;
        for (smaller, &held) in holdings.iter().enumerate() {
            let equal_share = room / (holdings.len() - smaller) as u64;
            if held > equal_share {
                return equal_share;
            }
            room -= held;
        }
        u64::MAX
    }
}
