//! Names the collected pods that a restore of etcd has brought back. No agent can keep kubelet from running them.

use tracing::{debug, warn};

use crate::config::Config;
use crate::gc::Pass;
use crate::gc::journal::Journal;
use crate::model::Phase;

pub fn name_pods_that_came_back(pass: &Pass, config: &Config) {
    let api = pass.evidence.proof.api_pods(pass.evidence.now);
    let came_back = Journal::new(config).read(|entry| {
        let is_unfinished =
            api.and_then(|pods| pods.get(&entry.pod.uid)).is_some_and(|pod| pod.phase == Phase::Unfinished);
        let mut sandboxes = pass.inventory.pods.get(&entry.pod.uid).into_iter().flat_map(|pod| &pod.sandboxes);
        entry.ends_a_pod() && (is_unfinished || sandboxes.any(|sandbox| sandbox.created_at > entry.removed_at.into()))
    });
    for entry in
        came_back.inspect_err(|error| debug!(%error, "cannot read the journal")).into_iter().flat_map(|it| it.entries)
    {
        warn!(
            pod = entry.pod.to_string(),
            uid = %entry.pod.uid,
            collected_at = %entry.removed_at,
            "a collected pod has come back, as after a restore of etcd, and kubelet may run its work again"
        );
    }
}
