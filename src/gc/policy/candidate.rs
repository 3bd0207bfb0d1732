//! What the contract and the rules allow to go of each pod, and whether it is due.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use super::budget::Cost;
use super::contract;
use super::contract::{Finished, Superseded};
use super::input::PlanInput;
use super::removal::Scope;
use super::retention::PodRetention;
use super::verdict::{Keep, Reason};
use crate::config::Gc;
use crate::model::{MemoryCost, PerList, Pod, PodUid};

/// What a plan needs to know besides its [`PlanInput`].
#[derive(Clone, Debug, Default)]
pub struct SweepState {
    pub removal_deletes_logs: bool,
    pub memory_cost: MemoryCost,
    pub node_memory: Option<u64>,
    /// The lists that were under pressure at the last pass, and stay so down to the low watermark.
    pub pressed: PerList<bool>,
    pub half_removed: HashSet<PodUid>,
    /// Pods whose removal failed of late. Others go in their place.
    pub backing_off: HashSet<PodUid>,
}

/// A finished pod or a superseded record.
pub struct Candidate {
    /// Its pod's position in the inventory.
    pub pod: u32,
    pub scope: Scope,
    pub age: Duration,
    /// Why it goes even if no budget needs it, if it does.
    pub due: Option<Reason>,
    pub goes_last: bool,
}

impl Candidate {
    pub fn is_whole_pod(&self) -> bool {
        matches!(self.scope, Scope::Whole(_))
    }

    /// What its removal would free. `pod` is its own.
    pub fn cost(&self, pod: Pod<'_>, memory: MemoryCost) -> Cost {
        let Scope::Part(records) = &self.scope else { return cost_of_pod(pod, true, memory) };
        let of_record = |record: &Superseded| match *record {
            Superseded::Container { index, .. } => memory.of_container(&pod.containers[index]),
            Superseded::Sandbox { index, .. } => memory.of_sandbox(&pod.sandboxes[index]),
        };
        Cost { bytes: self.scope.bytes(pod), memory: records.iter().map(of_record).sum(), finished_pods: 0 }
    }

    /// What is due, then superseded records, then succeeded pods, failed ones, and those that ask to
    /// be kept. Among equals the oldest is first.
    pub fn rank(&self) -> impl Ord + use<> {
        let failed = self.scope.finished().is_some_and(Finished::failed);
        let due = (self.due != Some(Reason::Resumed), self.due.is_none());
        (due, self.is_whole_pod(), self.goes_last, failed, Reverse(self.age))
    }
}

pub struct Assessment {
    /// Why the pod stays, unless the plan takes it.
    pub keep: Keep,
    /// Of all that it holds.
    pub cost: Cost,
    /// What may be taken of it.
    pub candidates: Vec<Candidate>,
}

/// Assesses the pod at this position in the inventory.
pub fn assess(position: u32, input: &PlanInput, state: &SweepState) -> Assessment {
    let pod = input.pod(position);
    let finished = input.judge(pod);
    let retention = input.retention(pod, finished.ok());
    let objection = objection(pod, retention, &input.gc, state);

    let is_due = |age: Duration| retention.is_some_and(|retention| retention.length.has_passed_at(age));
    let goes_last = retention.is_some_and(|retention| retention.goes_last);
    let candidate = |scope, age, due| Candidate { pod: position, scope, age, due, goes_last };
    let candidates = match finished {
        _ if objection.is_some() => Vec::new(),
        Ok(finished) => {
            let age = input.age(pod);
            let due = [
                (finished == Finished::Deleted, Reason::Deleted),
                (is_due(age), Reason::Retention),
                (state.half_removed.contains(&pod.name.uid), Reason::Resumed),
            ];
            let due = due.into_iter().find_map(|(holds, reason)| holds.then_some(reason));
            vec![candidate(Scope::Whole(finished), age, due)]
        }
        Err(_) => contract::superseded(pod, input.now)
            .into_iter()
            .map(|(record, age)| {
                candidate(Scope::Part([record].into()), age, is_due(age).then_some(Reason::Superseded))
            })
            .collect(),
    };
    let keep = finished.err().or(objection).unwrap_or(Keep::Retention);
    Assessment { keep, cost: cost_of_pod(pod, finished.is_ok(), state.memory_cost), candidates }
}

/// Why nothing of a pod may go, though the contract might allow it.
fn objection(pod: Pod<'_>, retention: Option<PodRetention>, gc: &Gc, state: &SweepState) -> Option<Keep> {
    let objections = [
        // Docker deletes a log with its container, which the operator has to allow.
        (state.removal_deletes_logs && !gc.allow_log_loss, Keep::LogLoss),
        (state.backing_off.contains(&pod.name.uid), Keep::BackingOff),
        (retention.is_some_and(PodRetention::is_keep_rule), Keep::Rule),
    ];
    objections.into_iter().find_map(|(holds, why)| holds.then_some(why))
}

fn cost_of_pod(pod: Pod<'_>, is_finished: bool, memory: MemoryCost) -> Cost {
    Cost { bytes: pod.bytes(), memory: memory.of_pod(pod), finished_pods: is_finished.into() }
}
