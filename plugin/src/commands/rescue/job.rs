//! Whether a Job survives the eviction of one of its pods.

use bilgepump_common::give_up::Holder;
use serde::Deserialize;

use crate::cluster::{Metadata, Pod};

const CONTROLLER: &str = "kubernetes.io/job-controller";
/// A pod has it until the controller has counted its end.
pub const UNCOUNTED: &str = "batch.kubernetes.io/job-tracking";
const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";

#[derive(Deserialize)]
pub struct Job {
    pub metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    backoff_limit: u64,
    backoff_limit_per_index: Option<u64>,
    pod_failure_policy: Policy,
    pod_replacement_policy: String,
    managed_by: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    action: String,
    /// Kubernetes 1.30 gives null for none.
    on_pod_conditions: Option<Vec<Pattern>>,
}

#[derive(Deserialize)]
struct Pattern {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    failed: u64,
    terminating: usize,
    uncounted_terminated_pods: Uncounted,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Uncounted {
    failed: Vec<String>,
}

pub enum Failure {
    /// Its failure policy does not count an eviction.
    Ignored,
    /// It takes one of the retries that [`Job::retries_left`] gives.
    Counted,
    /// The same, and one of the `left` that its index has.
    CountedForItsIndex { left: u64 },
}

impl Job {
    /// How it would count if the pod were given up, or why it may fail the Job.
    pub fn failure_of(&self, pod: &Pod) -> Result<Failure, &'static str> {
        if self.spec.managed_by.as_deref().is_some_and(|manager| manager != CONTROLLER) {
            return Err("another controller manages it");
        }
        // A waking kubelet restarts the pod, and nobody can tell how often.
        if pod.spec.restart_policy != "Never" {
            return Err("each restart of an OnFailure pod counts toward its backoffLimit");
        }
        if self.ignores_the_end_of(pod)? {
            return Ok(Failure::Ignored);
        }
        let Some(limit) = self.spec.backoff_limit_per_index else { return Ok(Failure::Counted) };
        let failures = pod.metadata.annotations.get(INDEX_FAILURES).and_then(|count| count.parse::<u64>().ok());
        match failures.map(|failures| limit.saturating_sub(failures)) {
            Some(left @ 1..) => Ok(Failure::CountedForItsIndex { left }),
            _ => Err("its index has no retry left under backoffLimitPerIndex"),
        }
    }

    /// The first rule that matches decides. An eviction sets `DisruptionTarget`, but the exit codes cannot be foreseen,
    /// so any other rule may match.
    fn ignores_the_end_of(&self, pod: &Pod) -> Result<bool, &'static str> {
        let is_disruption = |kind: &str, status: &str| kind == "DisruptionTarget" && status == "True";
        let is_evicted = pod.metadata.deletion_timestamp.is_none()
            || pod.status.conditions.iter().any(|it| is_disruption(&it.r#type, &it.status));
        let mut may_count = false;
        for Rule { action, on_pod_conditions } in &self.spec.pod_failure_policy.rules {
            match &**action {
                "Ignore" => {}
                "Count" => may_count = true,
                _ => return Err("a rule of its podFailurePolicy may match"),
            }
            if is_evicted && on_pod_conditions.iter().flatten().any(|it| is_disruption(&it.r#type, &it.status)) {
                return Ok(!may_count);
            }
        }
        Ok(false)
    }

    /// Once the controller has counted the pods that have failed or are being deleted. `None` if those are too many
    /// already. `pods` are one node's.
    pub fn retries_left(&self, pods: &[Pod], holders: &[Holder]) -> Option<u64> {
        let known = &self.status.uncounted_terminated_pods.failed;
        let will_count = |pod: &&Pod| {
            let Metadata { uid, finalizers, deletion_timestamp, .. } = &pod.metadata;
            let failed_unseen = holders.iter().any(|holder| holder.uid == *uid && holder.may_have_failed);
            pod.metadata.owner().is_some_and(|owner| owner.uid == self.metadata.uid)
                && finalizers.iter().any(|finalizer| finalizer == UNCOUNTED)
                && !known.contains(uid)
                && (deletion_timestamp.is_some() || pod.status.phase == "Failed" || failed_unseen)
        };
        let here = Vec::from_iter(pods.iter().filter(will_count));
        let terminating_here = here.iter().filter(|pod| pod.metadata.deletion_timestamp.is_some()).count();
        // Under the other policy, a pod counts as soon as it is deleted.
        let waits_for_their_end = self.spec.pod_replacement_policy == "Failed";
        let elsewhere = if waits_for_their_end { self.status.terminating.saturating_sub(terminating_here) } else { 0 };
        self.spec.backoff_limit.checked_sub(self.status.failed + (known.len() + here.len() + elsewhere) as u64)
    }
}
