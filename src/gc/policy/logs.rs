//! Whose logs may go while their disk is short, and in which order. Pure.
//!
//! Under disk pressure kubelet frees finished pods' logs before it evicts, but it finds them through
//! the records that we remove. A deleted pod's folder it finds by name, so that one is left to it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use jiff::Timestamp;

use crate::config::{Gc, ProofMode};
use crate::model::{Inventory, Labels, Now, PROOF_TTL, PodRef, PodUid, Proof, Reported};

/// What one pass with a complete inventory has shown. It is small, so that it can be kept at hand.
#[derive(Debug)]
pub struct LogProof {
    /// When the inventory began. Whatever wrote a log since then is not in it.
    pub listed_at: Timestamp,
    expires: Instant,
    basis: Basis,
}

#[derive(Debug)]
enum Basis {
    Api {
        /// The pods that have ended, and have no record. A tree, whose small nodes reuse the memory of those records.
        ended: BTreeMap<PodUid, Ended>,
        began: Instant,
    },
    /// Without the API server, only the journal tells a collected pod from a static or a waiting one.
    Runtime { with_records: HashSet<PodUid> },
}

#[derive(Debug)]
struct Ended {
    /// When we first knew that it had ended and had no record.
    since: Instant,
    finished_at: Reported,
    labels: Labels,
}

/// What the journal shows of a pod that went whole.
pub struct Collected {
    pub uid: PodUid,
    pub removed_at: Timestamp,
    pub finished_at: Reported,
}

/// Leave to delete a pod's logs. Only [`LogProof::plan`] can make one.
#[derive(Debug)]
pub struct LogRemoval(PodRef);

impl LogRemoval {
    pub fn pod(&self) -> &PodRef {
        &self.0
    }
}

impl LogProof {
    /// `None` without a complete inventory and fresh proof. `last` is the pass before's.
    pub fn gather(inventory: &Inventory, proof: &Proof, last: Option<&Self>, now: Now) -> Option<Self> {
        if inventory.gap().is_some() {
            return None;
        }
        // Where one record's labels and sandbox disagree, the pod that it claims may not be listed.
        let claimed = inventory.containers().filter_map(|container| Some(&container.pod.as_ref()?.uid));
        let only_claimed: HashSet<&PodUid> = claimed.filter(|uid| inventory.pods.get(uid).is_none()).collect();
        let has_records = |uid: &PodUid| inventory.pods.get(uid).is_some() || only_claimed.contains(uid);
        let (expires, basis) = match proof {
            Proof::Api { pods, .. } => {
                let snapshot = pods.as_ref().filter(|snapshot| snapshot.is_fresh(now))?;
                let ended = snapshot.pods.iter().filter(|(uid, pod)| pod.has_ended() && !has_records(uid));
                let ended = ended.map(|(uid, pod)| {
                    let since = last.and_then(|last| last.ended(uid)).map_or(now.steady, |ended| ended.since);
                    (uid.clone(), Ended { since, finished_at: pod.finished_at, labels: pod.labels.clone() })
                });
                (snapshot.expires(), Basis::Api { ended: ended.collect(), began: inventory.began })
            }
            Proof::Runtime { .. } => {
                let with_records =
                    inventory.pods.iter().map(|pod| &pod.name.uid).chain(only_claimed).cloned().collect();
                (inventory.began + PROOF_TTL, Basis::Runtime { with_records })
            }
        };
        Some(Self { listed_at: now.wall.checked_sub(now.since(inventory.began)).ok()?, expires, basis })
    }

    fn ended(&self, uid: &PodUid) -> Option<&Ended> {
        let Basis::Api { ended, .. } = &self.basis else { return None };
        ended.get(uid)
    }

    /// Whether anything may be deleted on the strength of it.
    pub fn holds(&self, gc: &Gc, now: Now) -> bool {
        now.steady < self.expires && matches!(self.basis, Basis::Api { .. }) == (gc.proof == ProofMode::Api)
    }

    /// Whether one more pass would clear more pods.
    pub fn awaits_a_pass(&self) -> bool {
        let Basis::Api { ended, began } = &self.basis else { return false };
        ended.values().any(|pod| pod.since >= *began)
    }

    /// Whether only the journal can say if this pod was collected.
    pub fn needs_journal(&self, uid: &PodUid) -> bool {
        matches!(&self.basis, Basis::Runtime { with_records } if !with_records.contains(uid))
    }

    /// Of the pods that have `folders`, those whose logs may go, the one that ended first ahead.
    ///
    /// A keep rule puts a pod last but does not save its logs, as it would not from kubelet.
    pub fn plan(&self, folders: Vec<PodRef>, journal: &[Collected], gc: &Gc, now: Now) -> Vec<LogRemoval> {
        if !self.holds(gc, now) {
            return Vec::new();
        }
        let mut collected: HashMap<&PodUid, Reported> = HashMap::new();
        for entry in journal.iter().filter(|entry| entry.removed_at < self.listed_at) {
            let last = collected.entry(&entry.uid).or_default();
            *last = entry.finished_at.max(*last);
        }
        let rank = |pod: &PodRef| {
            let (finished_at, labels) = match &self.basis {
                // A pod that ended after the inventory began may have records that it missed.
                Basis::Api { ended, began } => {
                    let ended = ended.get(&pod.uid).filter(|ended| ended.since < *began)?;
                    (ended.finished_at, Some(&ended.labels))
                }
                Basis::Runtime { .. } => (*collected.get(&pod.uid).filter(|_| self.needs_journal(&pod.uid))?, None),
            };
            let kept = gc.rules.iter().any(|rule| rule.keep && rule.might_match(&pod.namespace, labels));
            // An unknown age is not old.
            Some((kept, std::cmp::Reverse(finished_at.age(now)), pod.uid.clone()))
        };
        let mut ranked: Vec<_> = folders.into_iter().filter_map(|pod| Some((rank(&pod)?, pod))).collect();
        ranked.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        ranked.into_iter().map(|(_, pod)| LogRemoval(pod)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;
    use crate::clock;
    use crate::config::Config;
    use crate::model::{ApiPod, ApiPods, Measure, PerList, Phase, Pods, Snapshot, Way};

    #[test]
    fn logs_go_only_by_an_inventory_that_began_after_the_pod_had_ended_and_while_the_proof_is_fresh() {
        let (start, gc) = (clock::now(), Config::default().gc);
        let at = |seconds| Now { steady: start.steady + Duration::from_secs(seconds), ..start };
        let pod = PodRef { namespace: "ci".into(), name: "job".into(), uid: "uid".into() };
        let pods =
            Arc::new(ApiPods::from_iter([(pod.uid.clone(), ApiPod { phase: Phase::Succeeded, ..ApiPod::default() })]));
        let proof = Proof::Api { pods: Some(Snapshot { pods, confirmed_at: start.steady }), consistent_list: None };
        let pass = |began, ended, gap: Option<&str>, last: Option<&LogProof>| {
            let lists = PerList::from_fn(|_| Measure { bytes: 0, way: Way::Plain, incomplete: gap.map(Into::into) });
            LogProof::gather(
                &Inventory { pods: Pods::default(), lists, began: at(began).steady },
                &proof,
                last,
                at(ended),
            )
        };
        let goes = |log_proof: &LogProof, gc: &Gc, now| log_proof.plan(vec![pod.clone()], &[], gc, at(now)).len() == 1;

        let first = pass(0, 1, None, None).unwrap();
        assert!(!goes(&first, &gc, 1) && first.awaits_a_pass());
        assert!(!goes(&pass(0, 2, None, Some(&first)).unwrap(), &gc, 2), "the same inventory, used again");
        let second = pass(2, 3, None, Some(&first)).unwrap();
        assert!(goes(&second, &gc, 3) && !second.awaits_a_pass());
        assert!(!goes(&second, &gc, PROOF_TTL.as_secs()));
        assert!(!goes(&second, &Gc { proof: ProofMode::Runtime, ..gc.clone() }, 3));
        assert!(pass(2, 3, Some("too large"), Some(&first)).is_none());
    }
}
