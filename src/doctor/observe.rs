//! What the checks ask of the runtime and the API server.

use std::sync::Arc;

use anyhow::Result;

use super::deadline::{DEADLINE, within};
use crate::cluster::{Freshness, NodeInfo, PodList};
use crate::config::Config;
use crate::cri::Runtime;
use crate::inventory::{Depth, Lister};
use crate::model::{Condition, Container, Inventory, LabelKeys, PerList, Sandbox};
use crate::node::{Access, Locator};

/// What a runtime that answers has said.
pub struct FromRuntime {
    pub runtime: Runtime,
    pub network: Result<Condition>,
    pub inventory: Result<Arc<Inventory>>,
    /// These can be known when the inventory is not.
    pub sizes: PerList<Option<u64>>,
}

/// What an API server that lists this node's pods has said.
pub struct FromApi {
    pub server: String,
    pub pods: PodList,
    pub node: Result<NodeInfo>,
    pub watch: Result<()>,
    pub may_post_events: Result<bool>,
}

/// Of each sandbox's labels, it keeps those of `keys`.
pub async fn ask_runtime(config: &Config, keys: LabelKeys) -> Result<FromRuntime> {
    let runtime = within(DEADLINE, Locator::default().connect(config)).await?.keeping_labels(keys);
    let network = runtime.network_condition().await.map_err(Into::into);
    let list = async { Ok(Lister::default().take(&runtime, Depth::Lists, Vec::new).await?) };
    let inventory = within(config.runtime.limits.timeout, list).await;
    let sizes = match &inventory {
        Ok(inventory) => PerList::from_fn(|list| Some(inventory.bytes()[list])),
        Err(_) => {
            let (containers, sandboxes) =
                tokio::join!(runtime.list_size::<Container>(), runtime.list_size::<Sandbox>());
            PerList { containers, sandboxes }
        }
    };
    Ok(FromRuntime { runtime, network, inventory, sizes })
}

pub async fn ask_api(access: &Access, config: &Config) -> Result<FromApi> {
    let api = within(DEADLINE, access.open(&config.kubelet)).await?;
    // With the collector's own deadlines, so that this fails only if that would.
    let pods = api.list_pods(Freshness::Cached, &LabelKeys::default()).await?;
    let (node, watch, may_post_events) = tokio::join!(
        within(DEADLINE, api.node_info()),
        within(DEADLINE, api.try_watch(&pods.version)),
        within(DEADLINE, api.may_post_events()),
    );
    Ok(FromApi { server: api.server, pods, node, watch, may_post_events })
}
