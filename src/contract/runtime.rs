//! Clause 11: nothing goes from a runtime that is not kubelet's.

use super::proof::Proof;
use crate::cri::{Filter, Runtime};
use crate::model::{ApiPods, Inventory, Now, PodUid, Sandbox};
use crate::text::count;

const PODS_ASKED_FOR: usize = 5;

/// Why `runtime` cannot be kubelet's, if it holds none of the pods that the API server shows running here.
pub async fn wrong_runtime(runtime: &Runtime, inventory: &Inventory, pods: &ApiPods) -> Option<String> {
    let running: Vec<&PodUid> = pods.values().filter_map(|pod| pod.runs_as.as_ref()).collect();
    if running.is_empty() || running.iter().any(|uid| inventory.pods.contains_key(uid)) {
        return None;
    }
    // They may have started since the inventory, or be in a part that it could not read.
    for uid in running.iter().take(PODS_ASKED_FOR) {
        match runtime.list::<Sandbox>(Filter::pod(uid)).await {
            Ok(sandboxes) if !sandboxes.is_empty() => return None,
            Err(error) if error.is_too_large() => return None,
            _ => {}
        }
    }
    Some(format!(
        "{} is not kubelet's runtime: the API server shows {} running on this node, and it holds none of them; \
         check --runtime-endpoint and --node-name",
        runtime.identity(),
        count(running.len(), "pod")
    ))
}

/// Once a runtime has been found wrong, only the API server's word clears it.
#[derive(Default)]
pub struct RuntimeCheck {
    wrong: Option<String>,
}

impl RuntimeCheck {
    /// Why nothing may go from this runtime, if that is so. Under runtime proof, the operator vouches for it.
    pub async fn objection(
        &mut self,
        runtime: &Runtime,
        inventory: &Inventory,
        proof: &Proof,
        now: Now,
    ) -> Option<String> {
        if let Some(pods) = proof.api_pods(now) {
            self.wrong = wrong_runtime(runtime, inventory, pods).await;
        }
        self.wrong.clone().filter(|_| !matches!(proof, Proof::Runtime { .. }))
    }
}
