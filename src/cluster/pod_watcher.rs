//! The daemon's source of proof: one watch, and a consistent list when a deletion has to be confirmed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::client::Connector;
use super::pod_source::PodSource;
use super::watch::{Activity, Cache, CurrentPods, Watch};
use crate::backoff::Backoff;
use crate::clock;
use crate::contract::{ConsistentList, Proof, Snapshot};
use crate::model::{Inventory, LabelKeys, OwnPod, PodUid};
use crate::text::causes;

/// Kubelet drops a deleted pod's records within a minute. One that stays this long is left over.
const LEFT_OVER: Duration = Duration::from_mins(3);
/// The gap between consistent lists. It widens while they prove nothing.
const LIST_GAP: Backoff = Backoff::new(Duration::from_mins(1), Duration::from_mins(30));

pub struct PodWatcher {
    watch: Option<Watch>,
    own_pod: watch::Sender<Option<OwnPod>>,
    consistent_list: Option<Arc<ConsistentList>>,
    list_in_flight: Option<AbortOnDropHandle<Result<Option<ConsistentList>>>>,
    next_list: Instant,
    list_gap: Backoff,
    missing_since: HashMap<PodUid, Instant>,
    failed_lists: u64,
    /// Of the last consistent list, while one is needed.
    list_error: Option<String>,
}

impl Default for PodWatcher {
    fn default() -> Self {
        Self {
            watch: None,
            own_pod: watch::Sender::default(),
            consistent_list: None,
            list_in_flight: None,
            next_list: Instant::now(),
            list_gap: LIST_GAP,
            missing_since: HashMap::new(),
            failed_lists: 0,
            list_error: None,
        }
    }
}

impl PodSource for PodWatcher {
    fn snapshot(&self) -> Option<Snapshot> {
        self.watch.as_ref()?.cache.borrow().snapshot.clone()
    }

    async fn proof(&mut self, _: &Inventory, keys: &LabelKeys) -> Result<Proof, String> {
        // A label that was not kept would look like one that the pod does not have.
        self.watch.take_if(|watch| watch.keys != *keys);
        // An expired list proves nothing, and holds on to pods that are gone.
        self.consistent_list.take_if(|list| list.expires() <= Instant::now());
        let Some(snapshot) = self.snapshot().filter(|snapshot| snapshot.is_fresh(clock::now())) else {
            let broken = self.watch.as_ref().and_then(|watch| watch.cache.borrow().problem.clone());
            return Err(broken.unwrap_or_else(|| "no list of this node's pods has arrived yet".into()));
        };
        Ok(Proof::Api { pods: Some(snapshot), consistent_list: self.consistent_list.clone() })
    }

    fn current(&mut self) -> Option<CurrentPods> {
        self.watch.as_ref().map(Watch::current)
    }
}

impl PodWatcher {
    /// A watch that already runs goes on, if it keeps the same labels.
    pub fn start(&mut self, connect: Connector, keys: LabelKeys) {
        if self.watch.as_ref().is_none_or(|watch| watch.keys != keys) {
            self.watch = Some(Watch::start(connect, keys, None, self.own_pod.clone()));
        }
    }

    /// The agent's own pod, once a watch has seen it.
    pub fn own_pod(&self) -> watch::Receiver<Option<OwnPod>> {
        self.own_pod.subscribe()
    }

    /// Whether its first list has neither arrived nor failed.
    pub fn is_starting(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| matches!(*watch.cache.borrow(), Cache { lists: 0, failures: 0, .. }))
    }

    /// How many lists it has taken its pods from.
    pub fn lists(&self) -> u64 {
        self.watch.as_ref().map_or(0, |watch| watch.cache.borrow().lists)
    }

    pub fn stop(&mut self) {
        self.watch = None;
        self.consistent_list = None;
    }

    /// Has no activity while there is no watch.
    pub fn activity(&self) -> watch::Receiver<Activity> {
        self.watch.as_ref().map_or_else(|| watch::channel(Activity::default()).1, |watch| watch.activity.clone())
    }

    /// How many requests to the API server have failed so far.
    pub fn failures(&self) -> u64 {
        self.failed_lists + self.watch.as_ref().map_or(0, |watch| watch.cache.borrow().failures)
    }

    /// Why the watch is broken, or deletions cannot be confirmed.
    pub fn problem(&self) -> Option<String> {
        let broken = self.watch.as_ref()?.cache.borrow().problem.clone();
        broken.or_else(|| self.list_error.clone().filter(|_| !self.missing_since.is_empty()))
    }

    /// Starts a consistent list in the background if pods that are `missing` from the watch have
    /// stayed for minutes, or the node is under pressure. Returns whether one is in flight.
    pub fn confirm_deletions(&mut self, inventory: &Arc<Inventory>, missing: Vec<PodUid>, pressure: bool) -> bool {
        let now = clock::now();
        let since = |uid: &PodUid| self.missing_since.get(uid).copied().unwrap_or(now.steady);
        self.missing_since = missing.into_iter().map(|uid| (uid.clone(), since(&uid))).collect();
        let due = self.missing_since.values().any(|&since| pressure || now.since(since) >= LEFT_OVER);
        let may_list = self.list_in_flight.is_none() && now.steady >= self.next_list;
        if let Some(watch) = self.watch.as_ref().filter(|_| due && may_list) {
            let (listed, inventory) = (watch.list_consistently(), inventory.clone());
            self.list_in_flight = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                listed.await.map(|(began, pods)| ConsistentList::new(began, pods, &inventory))
            })));
        }
        self.list_in_flight.is_some()
    }

    /// Resolves when a list has arrived, or has failed. Safe to cancel.
    pub async fn next_list(&mut self) {
        let listed = tokio::select! {
            Some(listed) = async { Some(self.list_in_flight.as_mut()?.await) } => listed,
            Some(()) = async { self.watch.as_mut()?.cache.changed().await.ok() } => return,
            else => std::future::pending().await,
        };
        (self.list_in_flight, self.list_error) = (None, None);
        match listed.map_err(anyhow::Error::from).flatten() {
            Ok(Some(list)) => {
                info!("listed this node's pods afresh, to confirm deletions");
                self.consistent_list = Some(Arc::new(list));
                self.list_gap.reset();
            }
            Ok(None) => warn!(
                "the API server's list shares no pod with the runtime, so it proves no deletion; check the node name"
            ),
            Err(error) => {
                warn!(error = causes(error.as_ref()), "cannot confirm deletions");
                self.failed_lists += 1;
                self.list_error = Some(causes(error.as_ref()));
            }
        }
        self.next_list = Instant::now() + self.list_gap.next_delay();
    }
}
