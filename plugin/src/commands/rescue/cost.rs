//! What the eviction of a pod would cost its owner, or why it may not be evicted.

use std::collections::HashMap;
use std::time::Duration;

use bilgepump_common::give_up::{Holder, Stage};

use super::disruption_budget::DisruptionBudget;
use super::job::{Failure, Job, UNCOUNTED};
use crate::cluster::{Fleet, Pod};
use crate::text::{age, causes, is_name};

/// Kinds that make another pod for each that goes, whatever became of it.
const REPLACING: [&str; 3] = ["ReplicaSet", "ReplicationController", "StatefulSet"];
/// A longer grace period is worth a word, since the node is down meanwhile.
const USUAL_GRACE: Duration = Duration::from_mins(1);

/// The least is first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    DeletedAlready,
    Replaced,
    NotReplaced,
    /// Only of a pod that someone has deleted.
    MayFailItsJob,
}

pub struct Consequence {
    pub loss: Loss,
    pub text: String,
    /// Whether its grace period is long.
    pub is_slow: bool,
    /// It takes one of each.
    pub allowances: Vec<Allowance>,
}

/// How many of some pods may go together.
pub struct Allowance {
    /// Whose it is, such as `Job etl`. It is in the pod's namespace.
    pub of: String,
    pub pods: u64,
    pub why_no_more: String,
}

/// The objects that decide what a node's pods cost.
pub struct Owners<'a> {
    pods: &'a [Pod],
    holders: &'a [Holder],
    /// By UID. An error says why it is not known.
    jobs: HashMap<&'a str, Result<Job, String>>,
    /// By namespace.
    budgets: HashMap<&'a str, Result<Vec<DisruptionBudget>, String>>,
}

impl<'a> Owners<'a> {
    /// They are read after the `pods`, so a failure that a Job counts in between counts twice, and never not at all.
    pub async fn read(fleet: &Fleet, pods: &'a [Pod], holders: &'a [Holder]) -> Self {
        let (mut jobs, mut budgets) = (HashMap::new(), HashMap::new());
        let holds_room = |pod: &&Pod| holders.iter().any(|it| it.uid == pod.metadata.uid);
        for pod in pods.iter().filter(holds_room) {
            let namespace = &*pod.metadata.namespace;
            if !budgets.contains_key(namespace) {
                let path = format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets");
                budgets.insert(namespace, fleet.api.list(&path, "", "").await.map_err(|error| causes(error.as_ref())));
            }
            let owner = pod.metadata.owner().filter(|owner| owner.kind == "Job" && is_name(&owner.name));
            if let Some(owner) = owner.filter(|owner| !jobs.contains_key(&*owner.uid)) {
                let job =
                    fleet.api.get::<Job>(&format!("/apis/batch/v1/namespaces/{namespace}/jobs/{}", owner.name)).await;
                let job = job.map(|job| job.filter(|job| job.metadata.uid == owner.uid));
                let job =
                    job.map_err(|error| causes(error.as_ref())).and_then(|job| job.ok_or("it is not found".into()));
                jobs.insert(&*owner.uid, job);
            }
        }
        Self { pods, holders, jobs, budgets }
    }

    /// `pod` is `None` if it is gone from the API.
    pub fn cost(&self, holder: &Holder, pod: Option<&Pod>) -> Result<Consequence, String> {
        let Some(pod) = pod else {
            return Ok(Consequence::new(Loss::DeletedAlready, "nothing, since it has been deleted"));
        };
        let mut cost = match pod.metadata.deletion_timestamp {
            Some(_) => self.of_a_deleted(pod),
            None if holder.has_keep_rule => return Err("a keep rule covers it".into()),
            None => self.of_evicting(pod)?,
        };
        let grace = pod.metadata.deletion_grace_period_seconds.or(pod.spec.termination_grace_period_seconds);
        let grace = Duration::from_secs(grace.unwrap_or(0).unsigned_abs());
        cost.is_slow = holder.stage == Stage::Running && grace > USUAL_GRACE;
        if cost.is_slow {
            cost.text += &format!("; it may take {} to stop", age(grace));
        }
        Ok(cost)
    }

    /// Kubelet would report how it has really ended. Without its records it ends with 137.
    fn of_a_deleted(&self, pod: &Pod) -> Consequence {
        let is_uncounted = !pod.has_finished() && pod.metadata.finalizers.iter().any(|it| it == UNCOUNTED);
        let danger = pod.metadata.owner().filter(|_| is_uncounted).and_then(|owner| {
            let why = match self.jobs.get(&*owner.uid)?.as_ref().map(|job| (job, job.failure_of(pod))) {
                Err(why) => why.as_str(),
                Ok((_, Err(why))) => why,
                Ok((_, Ok(Failure::Ignored))) => return None,
                Ok((job, Ok(_))) if job.retries_left(self.pods, self.holders).is_some() => return None,
                Ok(_) => "it has no retry left",
            };
            Some(format!("it is being deleted, but giving it up may fail Job {}: {why}", owner.name))
        });
        match danger {
            Some(text) => Consequence::new(Loss::MayFailItsJob, &text),
            None => Consequence::new(Loss::DeletedAlready, "nothing, since it is being deleted"),
        }
    }

    fn of_evicting(&self, pod: &Pod) -> Result<Consequence, String> {
        let mut cost = self.to_its_owner(pod)?;
        let budgets = self.budgets.get(&*pod.metadata.namespace).ok_or("its PodDisruptionBudgets are not known")?;
        let budgets = budgets.as_ref().map_err(|why| format!("a PodDisruptionBudget may protect it: {why}"))?;
        cost.allowances.extend(budgets.iter().filter(|budget| budget.counts(pod)).map(|budget| {
            let (of, pods) =
                (format!("PodDisruptionBudget {}", budget.metadata.name), budget.status.disruptions_allowed);
            Allowance { why_no_more: format!("{of} allows {}", if pods == 0 { "none" } else { "no more" }), of, pods }
        }));
        if pod.spec.volumes.iter().any(|volume| volume.empty_dir.is_some()) {
            cost.text += "; its emptyDir is lost";
        }
        Ok(cost)
    }

    fn to_its_owner(&self, pod: &Pod) -> Result<Consequence, String> {
        let Some(owner) = pod.metadata.owner().filter(|owner| owner.controller == Some(true)) else {
            return Ok(Consequence::new(Loss::NotReplaced, "it is deleted, and nothing replaces it"));
        };
        let of = format!("{} {}", owner.kind, owner.name);
        match &*owner.kind {
            "DaemonSet" => Err(format!("{of} would put it back")),
            _ if pod.passes_a_cordon() => Err(format!("a cordon would not keep {of} from putting another here")),
            "Job" => self.to_a_job(pod, &owner.uid, of),
            kind if REPLACING.contains(&kind) => Ok(Consequence::new(Loss::Replaced, &format!("{of} replaces it"))),
            _ => Ok(Consequence::new(
                Loss::NotReplaced,
                &format!("it is deleted, and {of} decides whether to try again"),
            )),
        }
    }

    fn to_a_job(&self, pod: &Pod, uid: &str, of: String) -> Result<Consequence, String> {
        let may_fail = |why: &str| format!("its loss may fail {of}: {why}");
        let job =
            self.jobs.get(uid).ok_or_else(|| may_fail("it is not known"))?.as_ref().map_err(|why| may_fail(why))?;
        let left = job.retries_left(self.pods, self.holders).unwrap_or(0);
        let text = match job.failure_of(pod).map_err(may_fail)? {
            Failure::Ignored => {
                return Ok(Consequence::new(Loss::Replaced, &format!("{of} replaces it, and counts no failure")));
            }
            Failure::Counted => format!("a retry of {of}, which has {left} left"),
            Failure::CountedForItsIndex { left } => format!("a retry of its index of {of}, which has {left} left"),
        };
        let why_no_more = format!("its loss would fail {of}, whose backoffLimit has no retry left for it");
        Ok(Consequence {
            allowances: vec![Allowance { of, pods: left, why_no_more }],
            ..Consequence::new(Loss::Replaced, &text)
        })
    }
}

impl Consequence {
    fn new(loss: Loss, text: &str) -> Self {
        Self { loss, text: text.into(), is_slow: false, allowances: Vec::new() }
    }
}
