//! The daemon's one watch, and the cache that it keeps. The cache is never saved.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::TryStreamExt;
use kube::core::WatchEvent;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::client::{Access, Api, plain, refused_with};
use super::pods::Freshness;
use super::proof::Snapshot;
use crate::backoff::{Backoff, jitter};
use crate::config;
use crate::text::causes;

/// Shorter than the cache's shelf life, so that on a quiet node the renewal alone keeps it fresh.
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

pub struct Watch {
    /// Signals when a list has arrived, not at each pod's change.
    pub cache: watch::Receiver<Cache>,
    _task: AbortOnDropHandle<()>,
}

impl Watch {
    pub fn start(access: Access, kubelet: config::Kubelet) -> Self {
        let (sender, cache) = watch::channel(Cache::default());
        let watcher = Watcher { cache: sender, version: None, retry: RETRY };
        Self { cache, _task: AbortOnDropHandle::new(tokio::spawn(watcher.run(access, kubelet))) }
    }
}

struct Watcher {
    cache: watch::Sender<Cache>,
    /// Where to resume. `None` calls for a list.
    version: Option<String>,
    retry: Backoff,
}

impl Watcher {
    async fn run(mut self, access: Access, kubelet: config::Kubelet) {
        loop {
            let followed = async { self.follow(&access.open(&kubelet).await?).await };
            if let Err(error) = followed.await {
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
    }

    /// Lists if it must, then follows one watch to its end.
    async fn follow(&mut self, api: &Api) -> Result<()> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => {
                let list = api.list_pods(Freshness::Cached).await?;
                info!(node = api.node, pods = list.pods.len(), "listed this node's pods");
                let snapshot = Snapshot { pods: Arc::new(list.pods), heard: list.began };
                self.cache.send_modify(|cache| (cache.snapshot, cache.problem) = (Some(snapshot), None));
                self.version.insert(list.version).clone()
            }
        };
        let (lifetime, began) = (jitter(LIFETIME), Instant::now());
        let watched = tokio::time::timeout(lifetime + GRACE, self.apply_events(api, &version, lifetime)).await;
        let watched = watched.unwrap_or_else(|_| Err(anyhow!("the connection went silent"))).and_then(|()| {
            // Anything that ends watches early would otherwise have us reconnect in a tight loop.
            anyhow::ensure!(began.elapsed() >= lifetime / 2, "the server ended it early");
            Ok(())
        });
        if began.elapsed() > GRACE * 2 {
            self.retry.reset();
        }
        watched.with_context(|| format!("cannot watch the pods of node {} at {}", api.node, api.server))?;
        self.heard(|_| {});
        Ok(())
    }

    async fn apply_events(&mut self, api: &Api, version: &str, lifetime: Duration) -> Result<()> {
        let events = api.watch_pods(version, lifetime).await.inspect_err(|error| {
            if refused_with(error) == Some(410) {
                self.version = None;
            }
        });
        let mut events = pin!(events?);
        while let Some(event) = events.try_next().await? {
            let version = match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    self.heard(|snapshot| drop(Arc::make_mut(&mut snapshot.pods).insert(pod.uid, pod.fields)));
                    pod.version.into()
                }
                WatchEvent::Deleted(pod) => {
                    self.heard(|snapshot| drop(Arc::make_mut(&mut snapshot.pods).remove(&pod.uid)));
                    pod.version.into()
                }
                WatchEvent::Bookmark(bookmark) => {
                    self.heard(|_| {});
                    bookmark.metadata.resource_version
                }
                // Mostly 410: our version is too old to resume from.
                WatchEvent::Error(status) => {
                    self.version = None;
                    bail!(plain(kube::Error::Api(status)));
                }
            };
            self.version = Some(version);
        }
        Ok(())
    }

    fn heard(&self, change: impl FnOnce(&mut Snapshot)) {
        self.quietly(|cache| {
            cache.problem = None;
            if let Some(snapshot) = &mut cache.snapshot {
                change(snapshot);
                snapshot.heard = Instant::now();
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
