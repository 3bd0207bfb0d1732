//! The daemon's one watch, and the cache that it keeps. The cache is never saved.
//!
//! After etcd is restored from a backup, the API server accepts a watch from a version in the future,
//! and sends nothing. So a watch is resumed only from one that spoke and ran its full time. After any
//! other, the pods are listed again.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::TryStreamExt;
use kube::core::WatchEvent;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::client::{Api, Connector, plain, refused_with};
use super::pods::{Freshness, PodList};
use crate::backoff::{Backoff, jitter};
use crate::model::{ApiPod, ApiPods, Bytes, Snapshot};
use crate::text::causes;

/// Shorter than the cache's time to live, so that on a quiet node the renewal alone keeps it fresh.
const LIFETIME: Duration = Duration::from_secs(4 * 60);
/// A connection that outlives its lifetime by this much has died without a word.
const GRACE: Duration = Duration::from_secs(20);
const RETRY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));

#[derive(Clone, Default)]
pub struct Cache {
    pub snapshot: Option<Snapshot>,
    /// Why the watch is broken, if it is.
    pub problem: Option<String>,
    pub failures: u64,
}

/// Running totals of what the watch has seen.
#[derive(Clone, Copy, Debug, Default)]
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
        self.ended_pods += u64::from(is.has_ended() && !was.is_some_and(ApiPod::has_ended));
    }
}

/// When a consistent list began, and the pods in it.
type Listed = Result<(Instant, Arc<ApiPods>)>;

pub struct Watch {
    /// Signals when a list has arrived, not at each pod's change.
    pub cache: watch::Receiver<Cache>,
    pub activity: watch::Receiver<Activity>,
    requests: mpsc::Sender<oneshot::Sender<Listed>>,
    _task: AbortOnDropHandle<()>,
}

impl Watch {
    pub fn start(connect: Connector) -> Self {
        let ((sender, cache), (requests, asked)) = (watch::channel(Cache::default()), mpsc::channel(1));
        let (counted, activity) = watch::channel(Activity::default());
        let task = Task { connect, cache: sender, activity: counted, version: None, resumable: false, retry: RETRY };
        Self { cache, activity, requests, _task: AbortOnDropHandle::new(tokio::spawn(task.run(asked))) }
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
    cache: watch::Sender<Cache>,
    activity: watch::Sender<Activity>,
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
        let list = (self.connect)().await?.list_pods(Freshness::Consistent).await?;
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
            let list = api.list_pods(Freshness::Cached).await?;
            info!(node = api.node, pods = list.pods.iter().len(), "listed this node's pods");
            return Ok(list);
        };
        debug!(version, "listing this node's pods again");
        match api.list_pods(Freshness::NotOlderThan(version)).await {
            Err(error) if matches!(refused_with(&error), Some(410 | 504)) => api.list_pods(Freshness::Consistent).await,
            list => list,
        }
    }

    fn replace(&mut self, list: PodList) {
        let snapshot = Snapshot { pods: list.pods, confirmed_at: list.began };
        self.cache.send_modify(|cache| (cache.snapshot, cache.problem) = (Some(snapshot), None));
        self.version = Some(list.version);
    }

    async fn apply_events(&mut self, api: &Api, version: &str, lifetime: Duration) -> Result<()> {
        let mut events = pin!(api.watch_pods(version, lifetime).await?);
        while let Some(event) = events.try_next().await? {
            let version = match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    self.confirm(|snapshot| {
                        self.activity.send_modify(|activity| activity.count(snapshot.pods.get(&pod.uid), &pod.fields));
                        Arc::make_mut(&mut snapshot.pods).insert(pod.uid, pod.fields);
                    });
                    pod.version.into()
                }
                WatchEvent::Deleted(pod) => {
                    self.confirm(|snapshot| Arc::make_mut(&mut snapshot.pods).remove(&pod.uid));
                    pod.version.into()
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
