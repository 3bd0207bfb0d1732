//! What a plan is made from. The plan keeps it, and so need not store for each pod what follows from it.

use std::sync::Arc;
use std::time::Duration;

use super::contract;
use super::contract::Finished;
use super::decided_by::DecidedBy;
use super::retention::{PodRetention, pod_retention};
use super::verdict::{Keep, Terms};
use crate::config::Gc;
use crate::model::{ApiPod, Inventory, Now, Pod, Proof};

#[derive(Debug)]
pub struct PlanInput {
    pub inventory: Arc<Inventory>,
    pub proof: Proof,
    pub gc: Gc,
    pub now: Now,
}

impl PlanInput {
    pub(super) fn pod(&self, position: u32) -> Pod<'_> {
        self.inventory.pods.at(position as usize)
    }

    pub(super) fn api_pod(&self, pod: Pod<'_>) -> Option<&ApiPod> {
        self.proof.api_pod(&pod.name.uid, self.now)
    }

    pub(super) fn judge(&self, pod: Pod<'_>) -> Result<Finished, Keep> {
        contract::judge(pod, &self.proof, self.now)
    }

    /// Of a pod that is proven finished.
    pub(super) fn age(&self, pod: Pod<'_>) -> Duration {
        contract::age(pod, self.api_pod(pod), self.now)
    }

    /// Retention and rules do not apply to a deleted pod, which kubelet would drop at once.
    pub(super) fn retention(&self, pod: Pod<'_>, finished: Option<Finished>) -> Option<PodRetention> {
        let failed = finished.is_some_and(Finished::failed);
        (finished != Some(Finished::Deleted)).then(|| pod_retention(pod, self.api_pod(pod), failed, &self.gc))
    }

    pub(super) fn terms(&self, pod: Pod<'_>, finished: Option<Finished>) -> Terms {
        let (age, retention) = (finished.map(|_| self.age(pod)), self.retention(pod, finished));
        Terms {
            age,
            due_at: retention.zip(age).and_then(|(retention, age)| retention.due_at(age, self.now.wall)),
            decided_by: retention.map(|retention| DecidedBy::new(retention, &self.gc)),
            has_keep_rule: retention.is_some_and(PodRetention::is_keep_rule),
        }
    }
}
