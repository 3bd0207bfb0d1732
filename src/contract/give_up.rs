//! Clause 12: a pod that is not proven finished may go if a person has named it, it is being deleted or is gone, and
//! kubelet cannot list. That is the part of a deletion which a sunk kubelet cannot do.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::logs::would_lose_logs;
use super::proof::Proof;
use super::ruling::{Evidence, Ground, Removable};
use crate::model::{Inventory, Origin, Pod, PodUid};

/// Those of the `named` pods that may be given up now.
pub fn give_up(named: &HashSet<PodUid>, inventory: &Inventory, evidence: &Evidence) -> Vec<Removable> {
    let allow = |pod: &Arc<Pod>| {
        let expires = is_deleted(pod, evidence).filter(|_| can_be_given_up(pod, evidence))?;
        let api = evidence.proof.api_pods(evidence.now)?.get(&pod.name.uid).cloned();
        Some(Removable {
            pod: pod.clone(),
            api,
            records: pod.clone(),
            ground: Ground::GivenUp,
            age: Duration::ZERO,
            expires,
        })
    };
    let named = inventory.pods.values().filter(|pod| named.contains(&pod.name.uid));
    named.filter(|_| inventory.bytes().over_cap()).filter_map(allow).collect()
}

/// Whether it could be, once it is deleted. A static pod never can, nor the agent's own, nor one whose records may not
/// all be known.
pub fn can_be_given_up(pod: &Pod, evidence: &Evidence) -> bool {
    let Some(api) = evidence.proof.api_pods(evidence.now) else { return false };
    let is_from_the_api = match pod.origin() {
        Origin::Api => true,
        Origin::Unmarked => api.contains_key(&pod.name.uid),
        Origin::Static => false,
    };
    is_from_the_api
        && pod.complete
        && evidence.own_pod.as_ref() != Some(&pod.name.uid)
        && !would_lose_logs(evidence.removal_deletes_logs, &evidence.gc)
}

/// Until when the API server's word holds that it is being deleted, or is gone by clause 2's list.
pub fn is_deleted(pod: &Pod, Evidence { proof, now, .. }: &Evidence) -> Option<Instant> {
    let (snapshot, Proof::Api { consistent_list, .. }) = (proof.snapshot(*now)?, proof) else { return None };
    match snapshot.pods.get(&pod.name.uid) {
        Some(api) => api.deletion_grace_seconds.map(|_| snapshot.expires()),
        None => {
            let list = consistent_list.as_ref()?;
            list.shows_deleted(&pod.name.uid, pod.seen()?, *now).then(|| list.expires())
        }
    }
}
