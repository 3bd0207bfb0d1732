//! The room that pods are about to take. The API server names each pod before kubelet starts it.

use std::collections::HashMap;
use std::time::Duration;

use crate::model::{ApiPods, Bytes, Interned, Inventory, Now, Percent};

/// The most that is expected at once. Pods beyond it wait for kubelet, or may never start.
const LARGEST_BURST: u64 = Percent(30.0).bytes();
/// A pod that came to this node within this time is taken for part of a burst. One that came earlier
/// and has not started waits for something else, such as a volume, and may do so for ever.
const RECENT: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct Burst {
    /// For each namespace, the records that kubelet has yet to make for pods that are on this node.
    pub incoming: HashMap<Interned, Bytes>,
    /// A batch system starts a pod as soon as one ends, and that may be sooner than the old one can
    /// go. So each pod that is just starting needs its room a second time.
    pub successors: Bytes,
}

impl Burst {
    pub fn expected(inventory: &Inventory, api: &ApiPods, now: Now) -> Self {
        let mut burst = Self::default();
        for (uid, expected) in api.iter().filter_map(|(uid, pod)| Some((uid, pod.expected.as_deref()?))) {
            if expected.scheduled_at.age(now).is_some_and(|age| age >= RECENT) {
                continue;
            }
            let pod = inventory.pods.get(uid).map(AsRef::as_ref);
            // Its records may be among those that were not listed.
            if pod.map_or_else(|| inventory.gap().is_some(), |pod| !pod.complete) {
                continue;
            }
            *burst.incoming.entry(expected.namespace.clone()).or_default() += expected.still_to_come(pod);
            burst.successors += expected.still_to_come(None);
        }
        let all: Bytes = burst.incoming.values().copied().sum();
        for bytes in burst.incoming.values_mut() {
            *bytes = Bytes::from_fn(|list| bytes[list].saturating_mul(LARGEST_BURST) / all[list].max(LARGEST_BURST));
        }
        burst.successors = Bytes::from_fn(|list| burst.successors[list].min(LARGEST_BURST));
        burst
    }
}
