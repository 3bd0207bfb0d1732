//! What the checks ask of the runtime and the API server.

use std::sync::Arc;

use anyhow::{Context, Result};
use bilgepump_common::run;

use super::deadline::Deadline;
use crate::cluster::{Freshness, NodeInfo, PodList};
use crate::config::Config;
use crate::cri::Runtime;
use crate::inventory::{Depth, Lister};
use crate::model::{Bytes, Condition, Container, Inventory, PerList, Sandbox};
use crate::node::{Access, KubeletListing, ListingWatcher, Locator};

/// What a runtime that answers has said.
pub struct FromRuntime {
    pub runtime: Runtime,
    pub network: Result<Condition>,
    pub inventory: Result<Arc<Inventory>>,
    /// These can be known when the inventory is not.
    pub sizes: PerList<Option<u64>>,
    pub listing: KubeletListing,
    /// Of each list, the largest message that kubelet has to receive.
    pub messages: PerList<Option<u64>>,
}

/// What an API server that lists this node's pods has said.
pub struct FromApi {
    pub server: String,
    pub pods: PodList,
    pub node: Result<NodeInfo>,
    pub watch: Result<()>,
    pub may_post_events: Result<bool>,
}

pub async fn ask_runtime(access: &Access, config: &Config, deadline: Deadline) -> Result<FromRuntime> {
    let runtime = deadline.bound(Locator::default().connect(config)).await?;
    let runtime = runtime.keeping_labels(run::LABELS.into_iter().map(|(key, _)| key).collect());
    // The sizes come at once, also from a node whose records take too long.
    let (containers, sandboxes, network, inventory) = tokio::join!(
        deadline.bound(async { Ok(runtime.list_size::<Container>().await) }),
        deadline.bound(async { Ok(runtime.list_size::<Sandbox>().await) }),
        deadline.bound(async { Ok(runtime.network_condition().await?) }),
        deadline.bound(async { Ok(Lister::default().take(&runtime, Depth::Lists, Vec::new).await?) }),
    );
    let mut sizes = PerList { containers: containers.ok().flatten(), sandboxes: sandboxes.ok().flatten() };
    let (mut listing, mut outside_batch) = (KubeletListing::Fails, Bytes::default());
    if let Ok(inventory) = &inventory {
        let look = deadline.bound(async { Ok(ListingWatcher::new(access.clone()).look(inventory, config).await) });
        listing = look.await.unwrap_or_else(|error| KubeletListing::FailsUnlessStreaming(error.to_string()));
        (sizes, outside_batch) =
            (PerList::from_fn(|list| Some(inventory.bytes()[list])), listing.outside_batch(inventory));
    }
    let messages = PerList::from_fn(|list| Some(sizes[list]? - outside_batch[list]));
    Ok(FromRuntime { runtime, network, inventory, sizes, listing, messages })
}

pub async fn ask_api(access: &Access, config: &Config, deadline: Deadline) -> Result<FromApi> {
    let api = deadline.bound(access.open(&config.kubelet)).await?;
    let pods = deadline.bound(api.list_pods(Freshness::Cached, &config.gc.label_keys())).await;
    let pods = pods.with_context(|| format!("cannot ask {}", api.server))?;
    let (node, watch, may_post_events) = tokio::join!(
        deadline.bound(api.node_info()),
        deadline.bound(api.try_watch(&pods.version)),
        deadline.bound(api.may_post_events()),
    );
    Ok(FromApi { server: api.server, pods, node, watch, may_post_events })
}
