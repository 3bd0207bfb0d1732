//! What a plan hands to the sweep.

use super::verdict::{Reason, Terms};
use crate::contract::Removable;
use crate::model::{Bytes, PodRef, Run, runs_of};

/// At most one for each pod.
#[derive(Clone, Debug)]
pub struct Removal {
    pub removable: Removable,
    pub reason: Reason,
    pub pace: Pace,
    /// Whether its sandboxes are left for a later plan, which resumes the pod.
    pub containers_only: bool,
    pub terms: Terms,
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
    pub fn pod(&self) -> &PodRef {
        &self.removable.records().name
    }

    /// The widest is first.
    pub fn runs(&self) -> Vec<Run> {
        runs_of(self.removable.pod(), self.removable.api_pod())
    }

    pub fn bytes(&self) -> Bytes {
        self.removable.records().bytes()
    }
}
