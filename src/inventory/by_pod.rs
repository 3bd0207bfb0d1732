//! The last resort, for a list that no way has read whole: ask pod by pod.
//!
//! This may not find every pod. Even so, each pod that it has asked about is known whole and can
//! be collected, which shrinks the list for the next pass.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tracing::debug;

use super::listing::Listing;
use crate::cri::{Filter, Record, ReplyFormat, Runtime};
use crate::model::{Container, Pod, PodUid, Pods, Sandbox, SandboxId, Way};

const CALLS_AT_ONCE: usize = 4;
/// After this many failures the runtime is taken to be in trouble, and is asked no more in this pass.
const MAX_FAILURES: usize = 3;
/// How long to ask about a list over `runtime.max_records`: just enough to give a sweep some work. The same
/// bound holds on containerd, where each call scans every record.
const SAMPLE_TIME: Duration = Duration::from_secs(5);
/// While a sweep shrinks the list no sum can match, so for this long the pods of the last complete list
/// still count as complete. A plan that was made from that list would be acted on for longer.
const COMPLETE_LIST_LASTS: Duration = Duration::from_mins(2);
/// The pause after a walk through the ids that found none. Each miss is a line in containerd's log.
const AFTER_EMPTY_WALK: Duration = Duration::from_mins(10);

/// Which pods were listed whole. A set is `None` if its list is complete anyway.
#[derive(Default)]
pub struct Coverage {
    sandboxes_of: Option<HashSet<PodUid>>,
    containers_of: Option<(HashSet<PodUid>, HashSet<SandboxId>)>,
}

impl Coverage {
    pub fn of_no_pod() -> Self {
        Self { sandboxes_of: Some(HashSet::new()), containers_of: None }
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        let uid = &pod.name.uid;
        self.sandboxes_of.as_ref().is_none_or(|pods| pods.contains(uid) && pod.labelled())
            && self.containers_of.as_ref().is_none_or(|(pods, sandboxes)| {
                pods.contains(uid) && pod.sandboxes.iter().all(|sandbox| sandboxes.contains(&sandbox.id))
            })
    }
}

/// Looks for the records that a listing lacks.
#[derive(Default)]
pub struct Search {
    sandboxes_complete_at: Option<Instant>,
    empty_walk_at: Option<Instant>,
}

impl Search {
    /// Fills in whichever list is incomplete, by the pods that the other list, the `previous`
    /// inventory or `hints` name.
    pub async fn fill(
        &mut self,
        runtime: &Runtime,
        containers: &mut Listing<'_, Container>,
        sandboxes: &mut Listing<'_, Sandbox>,
        previous: &Pods,
        hints: impl FnOnce() -> Vec<PodUid>,
    ) -> Coverage {
        let mut coverage = Coverage::default();
        if !sandboxes.is_complete() && sandboxes.measure.way == Way::Store {
            coverage.sandboxes_of = self.add_unstored(runtime, sandboxes, &containers.records, previous).await;
        }
        if !sandboxes.is_complete() && coverage.sandboxes_of.is_none() {
            let named = containers.records.iter().filter_map(|container| container.pod.as_deref());
            let named = named.chain(previous.values().map(|pod| &*pod.name));
            let pods = named.map(|pod| pod.uid.clone()).chain(hints()).chain(pods_of(sandboxes)).collect();
            coverage.sandboxes_of = Some(self.find_sandboxes(runtime, sandboxes, pods).await);
        }
        if sandboxes.is_complete() {
            (self.sandboxes_complete_at, coverage.sandboxes_of) = (Some(Instant::now()), None);
        }
        if !containers.is_complete() {
            let ids = sandboxes.records.iter().map(|sandbox| sandbox.id.clone()).collect();
            let by_sandbox = ask_each(runtime, containers, ids, Filter::sandbox).await;
            if compare(runtime, containers).await != Sum::Exact {
                // Under Docker a container can outlive its sandbox, and then only its label finds it.
                let pods = sandboxes.records.iter().filter(|sandbox| by_sandbox.contains(&sandbox.id));
                let pods = pods.map(|sandbox| sandbox.pod.uid.clone()).collect();
                coverage.containers_of = Some((ask_each(runtime, containers, pods, Filter::pod).await, by_sandbox));
            }
        }
        coverage
    }

    /// Adds the sandboxes that containerd's store lacks but whose ids we know. Returns the pods of
    /// the last complete list, if only removals keep this one from adding up.
    async fn add_unstored(
        &self,
        runtime: &Runtime,
        sandboxes: &mut Listing<'_, Sandbox>,
        containers: &[Arc<Container>],
        previous: &Pods,
    ) -> Option<HashSet<PodUid>> {
        debug!(found = sandboxes.bytes_found(), size = sandboxes.measure.bytes, "the store lacks sandboxes");
        let earlier = previous.values().flat_map(|pod| &pod.sandboxes).map(|sandbox| &sandbox.id);
        let ids: HashSet<&SandboxId> = containers.iter().map(|container| &container.sandbox).chain(earlier).collect();
        let room = runtime.limits().records.saturating_sub(sandboxes.records.len());
        let ids = ids.into_iter().filter(|id| !sandboxes.holds(id)).take(room).cloned().collect();
        sandboxes.add(runtime.sandboxes_by_id(ids).await.ok()?);
        let still_valid = compare(runtime, sandboxes).await == Sum::Shrinking
            && self.sandboxes_complete_at.is_some_and(|at| at.elapsed() < COMPLETE_LIST_LASTS);
        still_valid.then(|| previous.values().filter(|pod| pod.complete).map(|pod| pod.name.uid.clone()).collect())
    }

    /// Asks for the sandboxes of these pods, and then searches for those of pods that nothing names,
    /// such as deleted ones. Returns the pods that were answered for.
    async fn find_sandboxes(
        &mut self,
        runtime: &Runtime,
        sandboxes: &mut Listing<'_, Sandbox>,
        pods: HashSet<PodUid>,
    ) -> HashSet<PodUid> {
        let mut answered = ask_each(runtime, sandboxes, pods, Filter::pod).await;
        if compare(runtime, sandboxes).await != Sum::Short
            || self.empty_walk_at.is_some_and(|at| at.elapsed() < AFTER_EMPTY_WALK)
        {
            return answered;
        }
        let ids: HashSet<_> = runtime.walk_sandbox_ids().await.into_iter().filter(|id| !sandboxes.holds(id)).collect();
        if ids.is_empty() {
            self.empty_walk_at = Some(Instant::now());
            return answered;
        }
        ask_each(runtime, sandboxes, ids, Filter::sandbox).await;
        if compare(runtime, sandboxes).await != Sum::Exact {
            let rest = pods_of(sandboxes).filter(|uid| !answered.contains(uid)).collect();
            answered.extend(ask_each(runtime, sandboxes, rest, Filter::pod).await);
        }
        answered
    }
}

fn pods_of(sandboxes: &Listing<'_, Sandbox>) -> impl Iterator<Item = PodUid> {
    sandboxes.records.iter().map(|sandbox| sandbox.pod.uid.clone())
}

/// Makes one filtered call per key, and returns the keys that were answered.
async fn ask_each<R: Record, K: Eq + std::hash::Hash>(
    runtime: &Runtime,
    listing: &mut Listing<'_, R>,
    keys: HashSet<K>,
    filter: fn(&K) -> Filter<R>,
) -> HashSet<K> {
    // A set's order is random, so a pass that stops at the limit sees other pods the next time.
    let known = listing.known;
    let mut replies = stream::iter(keys)
        .map(|key| async move { (runtime.list_as(ReplyFormat::Capped, filter(&key), known).await, key) })
        .buffered(CALLS_AT_ONCE);
    let (mut answered, mut found, mut failures, began) = (HashSet::new(), Vec::new(), 0, Instant::now());
    while let Some((reply, key)) = replies.next().await {
        match reply {
            Ok(records) => {
                let room = runtime.limits().records.saturating_sub(listing.records.len() + found.len());
                let (again, new): (Vec<_>, Vec<_>) = records.into_iter().partition(|record| listing.holds(record.id()));
                if new.len() > room {
                    listing.mark_over_max_records(runtime);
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
        let sampling = listing.over_max_records || listing.measure.way == Way::Store;
        if failures >= MAX_FAILURES || (sampling && began.elapsed() > SAMPLE_TIME) {
            break;
        }
    }
    listing.add(found);
    answered
}

/// How the records found compare with the list's size, before and after they were read.
#[derive(PartialEq, Eq)]
enum Sum {
    Exact,
    /// Less than both, so records are missing.
    Short,
    /// Between the two, on a list that has shrunk.
    Shrinking,
    Unknown,
}

/// Marks the listing complete if the sum is exact.
async fn compare<R: Record>(runtime: &Runtime, listing: &mut Listing<'_, R>) -> Sum {
    listing.complete_if_adds_up();
    if listing.is_complete() {
        return Sum::Exact;
    }
    if listing.over_max_records {
        return Sum::Unknown;
    }
    let (before, found) = (listing.measure.bytes, listing.bytes_found());
    match runtime.list_size::<R>().await {
        Some(after) if found < before.min(after) => Sum::Short,
        // Even a match proves nothing here: a record that went after we saw it could stand in for an unseen one.
        Some(after) if (after..before).contains(&found) => Sum::Shrinking,
        Some(after) if found == after => {
            listing.measure.incomplete = None;
            Sum::Exact
        }
        _ => Sum::Unknown,
    }
}
