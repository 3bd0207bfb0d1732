//! Listing and watching this node's pods.

use std::io::BufReader;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures_util::{Stream, StreamExt};
use kube::core::WatchEvent;
use tokio_util::compat::FuturesAsyncReadCompatExt;
use tokio_util::io::SyncIoBridge;

use super::client::{Api, answered, plain};
use super::pod_json::{WirePod, whole_list};
use crate::model::{ApiPods, LabelKeys};

const LIST_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness<'a> {
    /// From the API server's cache, however old. It costs etcd nothing, and it cannot show absence.
    Cached,
    /// From its cache too, but at least as new as this version. It is refused with 504 if that lies ahead.
    NotOlderThan(&'a str),
    Consistent,
}

#[derive(Clone)]
pub struct PodList {
    pub pods: Arc<ApiPods>,
    pub version: String,
    pub began: Instant,
}

impl Api {
    fn pods_request(&self, query: &str) -> Result<http::Request<Vec<u8>>> {
        let path = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}{query}", self.node);
        Ok(http::Request::get(path).header(http::header::ACCEPT, "application/json").body(Vec::new())?)
    }

    /// One unpaged request, which the API server can answer from its index of pods by node. The
    /// reply is parsed as it arrives, so its size does not matter.
    pub async fn list_pods(&self, freshness: Freshness<'_>, keys: &LabelKeys) -> Result<PodList> {
        let began = Instant::now();
        let list = async {
            let request = self.pods_request(&match freshness {
                Freshness::Cached => "&resourceVersion=0".to_owned(),
                Freshness::NotOlderThan(version) => {
                    format!("&resourceVersion={version}&resourceVersionMatch=NotOlderThan")
                }
                Freshness::Consistent => String::new(),
            })?;
            let mut body = Box::pin(answered(self.client.request_stream(request)).await?.compat());
            // The parser blocks, so it reads through a pipe that closes if this future is dropped.
            let (reader, mut writer) = tokio::io::duplex(1 << 16);
            let reader = BufReader::new(SyncIoBridge::new(reader));
            let (keys, own_pod) = (keys.clone(), self.own_pod.clone());
            let parser = tokio::task::spawn_blocking(move || whole_list(reader, &keys, own_pod.as_ref()));
            let copied = tokio::io::copy(&mut body, &mut writer).await;
            drop(writer);
            let list = parser.await?.context("the reply is not a whole list of pods")?;
            copied?;
            let (pods, version) = list.context("the reply is not a whole list of pods")?;
            Ok(PodList { pods: Arc::new(pods), version, began })
        };
        let list = tokio::time::timeout(LIST_TIMEOUT, list)
            .await
            .unwrap_or_else(|_| Err(anyhow!("not done in {LIST_TIMEOUT:?}")));
        list.with_context(|| format!("cannot list the pods of node {} at {}", self.node, self.server))
    }

    /// Changes since `version`. The server ends the stream after `lifetime`.
    pub async fn watch_pods(
        &self,
        version: &str,
        lifetime: Duration,
    ) -> Result<impl Stream<Item = Result<WatchEvent<WirePod>>> + use<>> {
        let query = format!(
            "&watch=true&allowWatchBookmarks=true&resourceVersion={version}&timeoutSeconds={}",
            lifetime.as_secs()
        );
        let events = answered(self.client.request_events(self.pods_request(&query)?)).await?;
        Ok(events.map(|event| event.map_err(plain)))
    }
}
