//! Clause 10: whose log files may go while their disk is short.

use jiff::Timestamp;

use super::finished::has_ended;
use super::retention::pod_retention;
use super::ruling::Evidence;
use crate::model::{Inventory, Phase, Pod, PodRef, SandboxId};

/// A pod's log files, which may go while their disk is short.
#[derive(Clone, Copy)]
pub struct RemovableLogs {
    /// When the pod was known to have finished, and to have no records.
    as_of: Timestamp,
    /// Whether it has been singled out to stay.
    pub goes_last: bool,
}

/// They may go if the runtime holds no record of the pod, no keep rule may cover it, and either the API server shows
/// that it has ended, or it has no word of the pod and the journal shows it `collected`: when, and with which
/// sandboxes.
pub fn rule_on_logs(
    pod: &PodRef,
    collected: Option<(Timestamp, &[SandboxId])>,
    inventory: &Inventory,
    Evidence { proof, gc, now, .. }: &Evidence,
) -> Option<RemovableLogs> {
    // The inventory may be from before the removal, whose last step was the sandboxes.
    let has_gone = |held: &Pod| {
        let was_removed = |id| collected.is_some_and(|(_, removed)| removed.contains(id));
        !held.sandboxes.is_empty() && held.sandboxes.iter().all(|sandbox| was_removed(&sandbox.id))
    };
    if inventory.pods.get(&pod.uid).is_some_and(|held| !has_gone(held)) || inventory.gap().is_some() {
        return None;
    }
    let listed_at = now.wall.checked_sub(now.since(inventory.began)).ok()?;
    let api = proof.api_pods(*now).and_then(|pods| pods.get(&pod.uid)).map(AsRef::as_ref);
    let as_of = match api {
        Some(api) => has_ended(api).then_some(listed_at)?,
        None => collected?.0.min(listed_at),
    };
    let pod = Pod { name: pod.clone().into(), containers: Vec::new(), sandboxes: Vec::new(), complete: true };
    let retention = pod_retention(&pod, api, api.is_some_and(|api| api.phase == Phase::Failed), gc);
    (!retention.is_keep_rule()).then_some(RemovableLogs { as_of, goes_last: retention.goes_last })
}

impl RemovableLogs {
    /// A file that has been written since is of a pod that has run since. A time in the future is from before the
    /// clock was set back, and shows nothing.
    pub fn covers(self, written_at: Timestamp, now: Timestamp) -> bool {
        written_at <= self.as_of || written_at > now
    }
}
