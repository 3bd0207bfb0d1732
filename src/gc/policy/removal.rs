//! What a plan hands to the sweep.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::contract::{Finished, Superseded};
use super::input::PlanInput;
use super::verdict::{Reason, Terms};
use crate::model::{ApiPod, Bytes, PROOF_TTL, Pod};

/// Leave to remove records. Only a plan can make one, and the sweep takes nothing else.
#[derive(Debug)]
pub struct Removal {
    pub(super) input: Arc<PlanInput>,
    /// Its position in the inventory.
    pub(super) pod: u32,
    pub(super) scope: Scope,
    pub(super) reason: Reason,
    pub(super) pace: Pace,
}

#[derive(Clone, Debug)]
pub enum Scope {
    Whole(Finished),
    Part(Box<[Superseded]>),
}

impl Scope {
    pub fn finished(&self) -> Option<Finished> {
        match self {
            Self::Whole(finished) => Some(*finished),
            Self::Part(_) => None,
        }
    }

    pub fn bytes(&self, pod: Pod<'_>) -> Bytes {
        let Self::Part(records) = self else { return pod.bytes() };
        let bytes = |record: &Superseded| match *record {
            Superseded::Container { index, .. } => Bytes { containers: pod.containers[index].bytes, sandboxes: 0 },
            Superseded::Sandbox { index, .. } => Bytes { containers: 0, sandboxes: pod.sandboxes[index].bytes },
        };
        records.iter().map(bytes).sum()
    }

    /// How many calls to the runtime it takes. A superseded sandbox must also be listed, to see that it is empty.
    pub fn calls(&self, pod: Pod<'_>) -> usize {
        let Self::Part(records) = self else { return pod.containers.len() + 2 * pod.sandboxes.len() };
        records.iter().map(|record| if matches!(record, Superseded::Sandbox { .. }) { 3 } else { 1 }).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Gentle,
    /// A list is under pressure.
    Brisk,
    /// A list is at the cap, or about to reach it.
    Urgent,
}

impl Removal {
    pub fn pod(&self) -> Pod<'_> {
        self.input.pod(self.pod)
    }

    /// The pod as the API server showed it to the plan.
    pub fn api_pod(&self) -> Option<&ApiPod> {
        self.input.api_pod(self.pod())
    }

    /// How long before the plan the pod had ended. `None` if only superseded records go.
    pub fn age(&self) -> Option<Duration> {
        self.scope.finished().map(|_| self.input.age(self.pod()))
    }

    pub fn terms(&self) -> Terms {
        self.input.terms(self.pod(), self.scope.finished())
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn reason(&self) -> Reason {
        self.reason
    }

    pub fn pace(&self) -> Pace {
        self.pace
    }

    /// Whether the API server still shows the pod as it did to the plan, with the same labels and annotation. One
    /// that has been deleted since can no longer ask to be kept.
    pub fn is_unchanged(&self, now: Option<&ApiPod>) -> bool {
        now.is_none() || now == self.api_pod()
    }

    /// Whether the proof behind it is too old to act on.
    pub fn has_expired(&self, now: Instant) -> bool {
        match self.scope {
            Scope::Part(_) | Scope::Whole(Finished::Dead { .. }) => now >= self.input.now.steady + PROOF_TTL,
            Scope::Whole(by_the_api) => by_the_api.until(&self.input.proof).is_none_or(|until| now >= until),
        }
    }

    pub fn bytes(&self) -> Bytes {
        self.scope.bytes(self.pod())
    }

    pub fn calls(&self) -> usize {
        self.scope.calls(self.pod())
    }

    pub fn records(&self) -> usize {
        match &self.scope {
            Scope::Whole(_) => self.pod().containers.len() + self.pod().sandboxes.len(),
            Scope::Part(records) => records.len(),
        }
    }
}
