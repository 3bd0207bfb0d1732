//! Applies the clauses to one pod.

use std::sync::Arc;
use std::time::{Duration, Instant};

use internment::ArcIntern;

use super::age::age;
use super::finished::{Finished, judge};
use super::logs::would_lose_logs;
use super::proof::{PROOF_TTL, Proof};
use super::retention::{PodRetention, pod_retention};
use super::superseded::superseded;
use crate::config::Gc;
use crate::model::{ApiPod, Keep, Now, Pod, PodUid};

/// All that a ruling rests on, besides the pod's records.
#[derive(Debug)]
pub struct Evidence {
    pub proof: Proof,
    pub gc: Gc,
    pub removal_deletes_logs: bool,
    /// The pod in which this process runs.
    pub own_pod: Option<PodUid>,
    pub now: Now,
}

pub struct Ruling<'a> {
    /// How the pod is proven finished, and how long ago it ended.
    pub finished: Result<(Finished, Duration), Keep>,
    /// A deleted pod has none, since kubelet would drop it at once.
    pub retention: Option<PodRetention<'a>>,
    /// The whole pod or else its superseded records, or why nothing of it may go.
    pub removable: Result<Vec<Removable>, Keep>,
}

pub fn rule_on<'a>(pod: &Arc<Pod>, evidence: &'a Evidence) -> Ruling<'a> {
    let Evidence { ref proof, ref gc, removal_deletes_logs, now, .. } = *evidence;
    let api = proof.api_pods(now).and_then(|pods| pods.get(&pod.name.uid)).cloned();
    let (judged, age) = (judge(pod, proof, now), age(pod, api.as_deref(), now));
    let finished = judged.map(|(finished, _)| finished);
    let retention = (finished != Ok(Finished::Deleted))
        .then(|| pod_retention(pod, api.as_deref(), finished.is_ok_and(Finished::failed), gc));

    let allow =
        |ground, records, age, expires| Removable { pod: pod.clone(), api: api.clone(), records, ground, age, expires };
    let removable = match judged {
        _ if would_lose_logs(removal_deletes_logs, gc) => Err(Keep::LogLoss),
        _ if retention.is_some_and(PodRetention::is_keep_rule) => Err(Keep::Rule),
        Ok((finished, expires)) => Ok(vec![allow(Ground::Finished(finished), pod.clone(), age, expires)]),
        Err(_) => {
            let (records, expires) = (superseded(pod, now).into_iter(), now.steady + PROOF_TTL);
            Ok(records.map(|(record, age)| allow(Ground::Superseded, record.into(), age, expires)).collect())
        }
    };
    Ruling { finished: finished.map(|finished| (finished, age)), retention, removable }
}

/// How long ago a pod ended, if it is proven finished and has not been deleted.
pub fn has_ended_for(pod: &Pod, Evidence { proof, now, .. }: &Evidence) -> Option<Duration> {
    judge(pod, proof, *now).ok().filter(|&(finished, _)| finished != Finished::Deleted)?;
    Some(age(pod, proof.api_pods(*now).and_then(|pods| pods.get(&pod.name.uid)).map(AsRef::as_ref), *now))
}

/// What allows records to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ground {
    Finished(Finished),
    Superseded,
    GivenUp,
}

/// Records that may go. Nothing outside the contract can make one, and the sweep removes nothing else.
#[derive(Clone, Debug)]
pub struct Removable {
    /// The pod, as the runtime and the API server showed it.
    pub(super) pod: Arc<Pod>,
    pub(super) api: Option<ArcIntern<ApiPod>>,
    pub(super) records: Arc<Pod>,
    pub(super) ground: Ground,
    pub(super) age: Duration,
    pub(super) expires: Instant,
}

impl Removable {
    pub fn pod(&self) -> &Pod {
        &self.pod
    }

    /// All of the pod, or the part that is superseded.
    pub fn records(&self) -> &Pod {
        &self.records
    }

    pub fn ground(&self) -> Ground {
        self.ground
    }

    pub fn finished(&self) -> Option<Finished> {
        match self.ground {
            Ground::Finished(finished) => Some(finished),
            Ground::Superseded | Ground::GivenUp => None,
        }
    }

    pub fn age(&self) -> Duration {
        self.age
    }

    pub fn api_pod(&self) -> Option<&ApiPod> {
        self.api.as_deref()
    }

    /// Adds other superseded records, if they are of the same ruling.
    pub fn join(&mut self, other: &Self) {
        if Arc::ptr_eq(&self.pod, &other.pod) && [self.ground, other.ground] == [Ground::Superseded; 2] {
            let records = Arc::make_mut(&mut self.records);
            records.containers.extend_from_slice(&other.records.containers);
            records.sandboxes.extend_from_slice(&other.records.sandboxes);
        }
    }
}
