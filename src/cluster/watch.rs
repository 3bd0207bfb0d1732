//! The one watch of this node's pods, and the cache that it keeps. The cache is never saved.
//!
//! After etcd is restored from a backup, the API server accepts a watch from a version in the future,
//! and sends nothing. So a watch is resumed only from one that spoke and ran its full time. After any
//! other, the pods are listed again.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::TryStreamExt;
use internment::ArcIntern;
use kube::core::WatchEvent;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::client::{Api, Connector, plain, refused_with};
use super::pods::{Freshness, PodList};
use crate::backoff::{Backoff, jitter};
use crate::contract::{Snapshot, has_ended};
use crate::model::{ApiPod, ApiPods, Bytes, LabelKeys, OwnPod, PodUid};
use crate::text::causes;

/// Shorter than the cache's time to live, so that on a quiet node the renewal alone keeps it fresh.
const LIFETIME: Duration = Duration::from_secs(4 * 60);
/// A connection that outlives its lifetime by this much has died without a word.
const GRACE: Duration = Duration::from_secs(20);
/// Time enough for a watch to open, or to be renewed.
const OPENING: Duration = Duration::from_secs(5);
const RETRY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));

#[derive(Clone, Default)]
pub struct Cache {
    pub snapshot: Option<Snapshot>,
    /// Why the watch is broken, if it is.
    pub problem: Option<String>,
    pub failures: u64,
    /// How many lists have replaced the snapshot.
    pub lists: u64,
}

/// Running totals of what the watch has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    /// What the new pods will add to the lists.
    pub arrived: Bytes,
    pub ended_pods: u64,
}

impl Activity {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            arrived: self.arrived.less(earlier.arrived),
            ended_pods: self.ended_pods.saturating_sub(earlier.ended_pods),
        }
    }

    fn count(&mut self, was: Option<&ApiPod>, is: &ApiPod) {
        if let Some(expected) = is.expected.as_ref().filter(|_| was.is_none()) {
            self.arrived += expected.still_to_come(None);
        }
        self.ended_pods += u64::from(has_ended(is) && !was.is_some_and(has_ended));
    }
}

/// When a consistent list began, and the pods in it.
type Listed = Result<(Instant, Arc<ApiPods>)>;

pub struct Watch {
    /// Signals when a list has arrived, not at each pod's change.
    pub cache: watch::Receiver<Cache>,
    pub activity: watch::Receiver<Activity>,
    pub keys: LabelKeys,
    open: watch::Receiver<bool>,
    requests: mpsc::Sender<oneshot::Sender<Listed>>,
    _task: AbortOnDropHandle<()>,
}

/// The pods as they are at this moment, for the check just before a removal.
#[derive(Clone)]
pub struct CurrentPods {
    cache: watch::Receiver<Cache>,
    open: watch::Receiver<bool>,
}

impl CurrentPods {
    pub fn snapshot(&self) -> Option<Snapshot> {
        self.cache.borrow().snapshot.clone()
    }

    pub fn get(&self, uid: &PodUid) -> Option<ArcIntern<ApiPod>> {
        self.cache.borrow().snapshot.as_ref()?.pods.get(uid).cloned()
    }

    /// Waits until a deletion gives the pod less than these `seconds` of grace, and returns how many. A forced one
    /// leaves none.
    pub async fn grace_below(&self, uid: &PodUid, seconds: u32) -> u32 {
        loop {
            // The watch wakes nobody for a change to one pod.
            tokio::time::sleep(Duration::from_millis(500)).await;
            match self.get(uid).map_or(Some(0), |pod| pod.deletion_grace_seconds) {
                Some(grace) if grace < seconds => return grace,
                _ => {}
            }
        }
    }

    /// Waits a little for the watch to be open. While it is not, a change to a pod goes unseen.
    pub async fn watched(&mut self) -> Result<(), String> {
        let opened =
            tokio::time::timeout(OPENING, self.open.wait_for(|&open| open)).await.is_ok_and(|open| open.is_ok());
        opened
            .then_some(())
            .ok_or_else(|| self.cache.borrow().problem.clone().unwrap_or("the watch does not open".into()))
    }
}

impl Watch {
    /// Goes on `from` a list that was made with the same `keys`, or else makes one. It keeps `own_pod` up to date.
    pub fn start(
        connect: Connector,
        keys: LabelKeys,
        from: Option<PodList>,
        own_pod: watch::Sender<Option<OwnPod>>,
    ) -> Self {
        let (requests, asked) = mpsc::channel(1);
        let mut task = Task {
            connect,
            keys: keys.clone(),
            cache: watch::Sender::default(),
            activity: watch::Sender::default(),
            open: watch::Sender::default(),
            own_pod,
            version: None,
            resumable: from.is_some(),
            retry: RETRY,
        };
        let (cache, activity, open) = (task.cache.subscribe(), task.activity.subscribe(), task.open.subscribe());
        from.into_iter().for_each(|list| task.replace(list));
        Self { cache, activity, keys, open, requests, _task: AbortOnDropHandle::new(tokio::spawn(task.run(asked))) }
    }

    pub fn current(&self) -> CurrentPods {
        CurrentPods { cache: self.cache.clone(), open: self.open.clone() }
    }

    /// Makes a consistent list. It is newer than anything in the cache, so it replaces that too.
    pub fn list_consistently(&self) -> impl Future<Output = Listed> + use<> {
        let (requests, (reply, replied)) = (self.requests.clone(), oneshot::channel());
        async move {
            requests.send(reply).await.ok();
            replied.await.context("the watch has ended")?
        }
    }
}

struct Task {
    connect: Connector,
    keys: LabelKeys,
    open: watch::Sender<bool>,
    cache: watch::Sender<Cache>,
    activity: watch::Sender<Activity>,
    own_pod: watch::Sender<Option<OwnPod>>,
    /// The version that the cache is at.
    version: Option<String>,
    /// Whether the next watch may begin at `version` without a list.
    resumable: bool,
    retry: Backoff,
}

impl Task {
    async fn run(mut self, mut asked: mpsc::Receiver<oneshot::Sender<Listed>>) {
        loop {
            tokio::select! {
                () = self.follow_or_back_off() => {}
                Some(reply) = asked.recv() => drop(reply.send(self.list_consistently().await)),
            }
        }
    }

    async fn list_consistently(&mut self) -> Listed {
        self.open.send_replace(false);
        let list = (self.connect)().await?.list_pods(Freshness::Consistent, &self.keys).await?;
        let listed = (list.began, list.pods.clone());
        self.replace(list);
        self.resumable = true;
        Ok(listed)
    }

    async fn follow_or_back_off(&mut self) {
        if let Err(error) = self.follow().await {
            let problem = causes(error.as_ref());
            let delay = self.retry.next_delay();
            warn!(error = problem, retry_in = ?delay, "no word from the API server");
            self.quietly(|cache| {
                cache.problem = Some(problem);
                cache.failures += 1;
            });
            tokio::time::sleep(delay).await;
        }
    }

    /// Lists if it must, then follows one watch to its end.
    async fn follow(&mut self) -> Result<()> {
        let resumable = std::mem::take(&mut self.resumable);
        let api = &(self.connect)().await?;
        if !resumable {
            let list = self.list(api).await?;
            self.replace(list);
        }
        let (from, lifetime, began) = (self.version.clone().unwrap_or_default(), jitter(LIFETIME), Instant::now());
        let watched = tokio::time::timeout(lifetime + GRACE, self.apply_events(api, &from, lifetime)).await;
        self.open.send_replace(false);
        let watched = watched.unwrap_or_else(|_| Err(anyhow!("the connection went silent"))).and_then(|()| {
            // A server that shuts down ends its watches in good order, and may come back restored.
            ensure!(began.elapsed().as_secs() >= lifetime.as_secs(), "the server ended it early");
            Ok(())
        });
        if began.elapsed() > GRACE * 2 {
            self.retry.reset();
        }
        watched.with_context(|| format!("cannot watch the pods of node {} at {}", api.node, api.server))?;
        if self.version != Some(from) {
            self.resumable = true;
            self.confirm(|_| {});
        }
        Ok(())
    }

    /// Never takes the cache back in time, unless a consistent list shows that the cluster itself has gone back.
    async fn list(&self, api: &Api) -> Result<PodList> {
        let Some(version) = &self.version else {
            let list = api.list_pods(Freshness::Cached, &self.keys).await?;
            info!(node = api.node, pods = list.pods.len(), "listed this node's pods");
            return Ok(list);
        };
        debug!(version, "listing this node's pods again");
        match api.list_pods(Freshness::NotOlderThan(version), &self.keys).await {
            Err(error) if matches!(refused_with(&error), Some(410 | 504)) => {
                api.list_pods(Freshness::Consistent, &self.keys).await
            }
            list => list,
        }
    }

    fn replace(&mut self, list: PodList) {
        list.pods.values().for_each(|pod| self.note_if_own(pod));
        let snapshot = Snapshot { pods: list.pods, confirmed_at: list.began };
        self.cache.send_modify(|cache| {
            (cache.snapshot, cache.problem, cache.lists) = (Some(snapshot), None, cache.lists + 1)
        });
        self.version = Some(list.version);
    }

    async fn apply_events(&mut self, api: &Api, version: &str, lifetime: Duration) -> Result<()> {
        let mut events = pin!(api.watch_pods(version, lifetime).await?);
        self.open.send_replace(true);
        while let Some(event) = events.try_next().await? {
            let version = match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    let (version, (uid, pod)) = (pod.version(), pod.into_pod(&self.keys, api.own_pod.as_ref()));
                    self.note_if_own(&pod);
                    self.confirm(|snapshot| {
                        self.activity
                            .send_modify(|activity| activity.count(snapshot.pods.get(&uid).map(AsRef::as_ref), &pod));
                        Arc::make_mut(&mut snapshot.pods).insert(uid, pod.into());
                    });
                    version
                }
                WatchEvent::Deleted(pod) => {
                    let (version, (uid, _)) = (pod.version(), pod.into_pod(&self.keys, None));
                    self.confirm(|snapshot| drop(Arc::make_mut(&mut snapshot.pods).remove(&uid)));
                    version
                }
                WatchEvent::Bookmark(bookmark) => {
                    self.confirm(|_| {});
                    bookmark.metadata.resource_version
                }
                // Mostly 410: our version is too old to resume from.
                WatchEvent::Error(status) => bail!(plain(kube::Error::Api(status))),
            };
            self.version = Some(version);
        }
        Ok(())
    }

    fn note_if_own(&self, pod: &ApiPod) {
        if let Some(own) = pod.own.as_deref() {
            self.own_pod.send_if_modified(|known| known.replace(own.clone()).as_ref() != Some(own));
        }
    }

    fn confirm(&self, change: impl FnOnce(&mut Snapshot)) {
        self.quietly(|cache| {
            cache.problem = None;
            if let Some(snapshot) = &mut cache.snapshot {
                change(snapshot);
                snapshot.confirmed_at = Instant::now();
            }
        });
    }

    fn quietly(&self, change: impl FnOnce(&mut Cache)) {
        self.cache.send_if_modified(|cache| {
            change(cache);
            false
        });
    }
}
