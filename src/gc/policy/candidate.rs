//! What the contract allows to go of each pod, and whether it is due.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use internment::ArcIntern;
use jiff::Timestamp;

use super::budget::Footprint;
use super::decided_by::DecidedBy;
use super::verdict::{Decision, Reason, Terms, Verdict};
use crate::contract::{Evidence, Finished, Ground, PodRetention, Removable, has_ended_for, rule_on};
use crate::model::{Bytes, DefaultRetention, Interned, Inventory, Keep, MemoryCost, PerList, Pod, PodUid, Retention};

/// What a plan needs to know besides the inventory and the contract's evidence.
#[derive(Clone, Debug, Default)]
pub struct SweepState {
    pub memory_cost: MemoryCost,
    pub node_memory: Option<u64>,
    /// The lists that were under pressure at the last pass, and stay so down to the low watermark.
    pub pressed: PerList<bool>,
    pub half_removed: HashSet<PodUid>,
    /// Pods whose removal failed of late. Others go in their place.
    pub backing_off: HashSet<PodUid>,
    /// As in the [`Plan`](super::Plan).
    pub outside_batch: Bytes,
    /// What a person's order will free once the safe removals have been made.
    pub to_be_given_up: Bytes,
}

/// A pod or a superseded record.
pub struct Candidate {
    pub removable: Removable,
    /// Why it goes even if no budget needs it, if it does.
    pub due: Option<Reason>,
    pub goes_last: bool,
}

impl Candidate {
    pub fn is_whole_pod(&self) -> bool {
        self.removable.ground() != Ground::Superseded
    }

    pub fn is_being_deleted(&self) -> bool {
        self.removable.api_pod().is_some_and(|api| api.deletion_grace_seconds.is_some())
    }

    pub fn age(&self) -> Duration {
        self.removable.age()
    }

    pub fn uid(&self) -> &PodUid {
        &self.removable.records().name.uid
    }

    pub fn namespace(&self) -> &Interned {
        &self.removable.records().name.namespace
    }

    /// What its removal would free.
    pub fn cost(&self, memory: MemoryCost) -> Footprint {
        Footprint::new(self.removable.records(), self.removable.finished().is_some(), memory)
    }

    /// What is due, then superseded records, then succeeded pods, failed ones, and those that ask to
    /// be kept. Among equals the oldest is first.
    pub fn rank(&self) -> impl Ord + use<> {
        let failed = self.removable.finished().is_some_and(Finished::failed);
        let due = (self.due != Some(Reason::Resumed), self.due.is_none());
        (due, self.is_whole_pod(), self.goes_last, failed, Reverse(self.age()))
    }
}

pub struct Assessment {
    /// Unless the plan takes the pod.
    pub verdict: Verdict,
    pub candidates: Vec<Candidate>,
}

/// Each namespace's newest finished pods. Which they are does not depend on the settings.
pub fn newest<'a>(inventory: &'a Inventory, evidence: &Evidence) -> HashSet<&'a PodUid> {
    let mut by_namespace: HashMap<&Interned, BinaryHeap<(Duration, &PodUid)>> = HashMap::new();
    for pod in inventory.pods.values() {
        let Some(age) = has_ended_for(pod, evidence) else { continue };
        let newest = by_namespace.entry(&pod.name.namespace).or_default();
        newest.push((age, &pod.name.uid));
        if newest.len() > DefaultRetention::NEWEST {
            newest.pop();
        }
    }
    by_namespace.into_values().flatten().map(|(_, uid)| uid).collect()
}

pub fn assess(pod: &Arc<Pod>, is_newest: bool, evidence: &Evidence, state: &SweepState) -> Assessment {
    let ruling = rule_on(pod, evidence);
    let (retention, uid, age) = (ruling.retention, &pod.name.uid, ruling.finished.ok().map(|(_, age)| age));
    let is_half_removed = state.half_removed.contains(uid);
    let has_passed_at = |age: Duration| retention.is_some_and(|retention| retention.length.has_passed_at(age));
    let stays_as_newest =
        is_newest && retention.zip(age).is_some_and(|(it, age)| has_passed_at(age) && !it.as_newest.has_passed_at(age));
    let removable = match ruling.removable {
        Ok(_) if state.backing_off.contains(uid) => Err(Keep::BackingOff),
        removable => removable,
    };
    let keep = ruling.finished.err().or(removable.as_ref().err().copied());
    let keep = keep.unwrap_or(if stays_as_newest { Keep::Newest } else { Keep::Retention });
    let candidate = |removable: Removable| {
        let is_due = has_passed_at(removable.age()) && !stays_as_newest;
        let due = match removable.finished() {
            None => is_due.then_some(Reason::Superseded),
            Some(Finished::Deleted) => Some(Reason::Deleted),
            Some(_) if is_due => Some(Reason::Retention),
            Some(_) => is_half_removed.then_some(Reason::Resumed),
        };
        Candidate { removable, due, goes_last: retention.is_some_and(|retention| retention.goes_last) }
    };

    let due_at = retention.zip(age).and_then(|(retention, age)| due_at(retention.length, age, evidence.now.wall));
    let terms = Terms {
        age,
        due_at: due_at.filter(|_| !stays_as_newest),
        decided_by: retention.map(|retention| ArcIntern::new(DecidedBy::new(retention, &evidence.gc))),
        is_half_removed,
        has_keep_rule: retention.is_some_and(PodRetention::is_keep_rule),
    };
    let verdict = Verdict { pod: pod.clone(), decision: Decision::Keep(keep), superseded: 0, terms };
    Assessment { verdict, candidates: removable.into_iter().flatten().map(candidate).collect() }
}

/// When a retention ends, to the second, for a pod that is this old `now`.
fn due_at(retention: Retention, age: Duration, now: Timestamp) -> Option<Timestamp> {
    now.checked_sub(age).ok()?.checked_add(retention.length()?).ok()?.round(jiff::Unit::Second).ok()
}
