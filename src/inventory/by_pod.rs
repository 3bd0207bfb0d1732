//! The last resort, for a list that overflows even when split by state: ask pod by pod.
//!
//! This finds only pods that something else names. Even so, each pod that it does find is known
//! whole and can be collected, which shrinks the list for the next pass.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tracing::debug;

use super::Pod;
use super::ways::Listing;
use crate::cri::{Container, Filter, PodUid, Record, Runtime, Sandbox, SandboxId};

const CALLS_AT_ONCE: usize = 4;
/// After this many failures the runtime is taken to be in trouble, and is left in peace.
const PATIENCE: usize = 3;
/// A list that cannot be held whole is worth only enough calls to give a sweep some work.
const SAMPLE: Duration = Duration::from_secs(5);

/// Which pods were listed whole. A set is `None` if its list is complete anyway.
#[derive(Default)]
pub struct Coverage {
    sandboxes_of: Option<HashSet<PodUid>>,
    containers_of: Option<(HashSet<PodUid>, HashSet<SandboxId>)>,
}

impl Coverage {
    pub fn covers(&self, pod: &Pod) -> bool {
        let uid = &pod.name.uid;
        self.sandboxes_of.as_ref().is_none_or(|pods| pods.contains(uid) && pod.labelled())
            && self.containers_of.as_ref().is_none_or(|(pods, sandboxes)| {
                pods.contains(uid) && pod.sandboxes.iter().all(|sandbox| sandboxes.contains(&sandbox.id))
            })
    }
}

/// Fills in whichever list is incomplete, by the pods that the other list or `hints` name.
pub async fn fill(
    runtime: &Runtime,
    containers: &mut Listing<Container>,
    sandboxes: &mut Listing<Sandbox>,
    hints: &[PodUid],
) -> Coverage {
    let mut coverage = Coverage::default();
    if !sandboxes.is_complete() {
        let named = containers.records.iter().filter_map(|container| container.pod.as_ref());
        let named = named.chain(sandboxes.records.iter().map(|sandbox| &sandbox.pod)).map(|pod| &pod.uid);
        let pods = named.chain(hints).cloned().collect();
        let answered = ask_each(runtime, sandboxes, pods, Filter::pod).await;
        if !accounted_for(runtime, sandboxes).await {
            coverage.sandboxes_of = Some(answered);
        }
    }
    if !containers.is_complete() {
        let ids = sandboxes.records.iter().map(|sandbox| sandbox.id.clone()).collect();
        let by_sandbox = ask_each(runtime, containers, ids, Filter::sandbox).await;
        if !accounted_for(runtime, containers).await {
            // Under Docker a container can outlive its sandbox, and then only its label finds it.
            let pods = sandboxes.records.iter().filter(|sandbox| by_sandbox.contains(&sandbox.id));
            let pods = pods.map(|sandbox| sandbox.pod.uid.clone()).collect();
            coverage.containers_of = Some((ask_each(runtime, containers, pods, Filter::pod).await, by_sandbox));
        }
    }
    coverage
}

/// Makes one filtered call per key, and returns the keys that were answered.
async fn ask_each<R: Record, K: Eq + std::hash::Hash>(
    runtime: &Runtime,
    listing: &mut Listing<R>,
    keys: HashSet<K>,
    filter: fn(&K) -> Filter<R>,
) -> HashSet<K> {
    let held: HashSet<R::Id> = listing.records.iter().map(|record| record.id().clone()).collect();
    // A set's order is random, so a pass that stops at the limit sees other pods the next time.
    let mut replies =
        stream::iter(keys).map(|key| async move { (runtime.list(filter(&key)).await, key) }).buffered(CALLS_AT_ONCE);
    let (mut answered, mut found, mut failures, began) = (HashSet::new(), Vec::new(), 0, Instant::now());
    while let Some((reply, key)) = replies.next().await {
        match reply {
            Ok(records) => {
                let room = runtime.limits().records.saturating_sub(held.len() + found.len());
                let (again, new): (Vec<R>, Vec<R>) = records.into_iter().partition(|record| held.contains(record.id()));
                if new.len() > room {
                    listing.overflow(runtime);
                } else {
                    listing.replace(again);
                    found.extend(new);
                    answered.insert(key);
                }
            }
            Err(error) => {
                debug!(%error, "cannot list one pod's records");
                failures += usize::from(!error.is_too_large());
            }
        }
        if failures >= PATIENCE || (listing.crowded && began.elapsed() > SAMPLE) {
            break;
        }
    }
    listing.add(found);
    answered
}

/// Marks the listing complete if the records found add up to the size that the runtime reports.
/// Records come and go meanwhile, so the size before or after the calls will do.
async fn accounted_for<R: Record>(runtime: &Runtime, listing: &mut Listing<R>) -> bool {
    if listing.crowded {
        return false;
    }
    let size_now = runtime.list_size::<R>().await;
    let found = listing.bytes_found();
    // Only an exact match proves it: a surplus of new records could hide a missing one.
    if found == listing.measure.bytes || Some(found) == size_now {
        listing.measure.incomplete = None;
    }
    listing.is_complete()
}
