//! Kubelet's `/configz`, asked on its own port. The way through the API server takes `nodes/proxy`, which is root
//! on every node; this takes only `get nodes/configz`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::client::answered;
use super::transport;
use crate::model::Thresholds;

#[derive(Deserialize)]
struct Reply {
    kubeletconfig: WireEviction,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireEviction {
    eviction_hard: Option<BTreeMap<String, String>>,
    eviction_soft: Option<BTreeMap<String, String>>,
    eviction_minimum_reclaim: Option<BTreeMap<String, String>>,
}

/// Sends the pod's token to `kubelet`, whose certificate is as a rule its own and proves nothing. So the caller
/// must know who listens there.
pub async fn configz(kubelet: SocketAddr) -> Result<Thresholds> {
    let mut config = kube::Config::incluster().context("cannot use the pod's service account")?;
    (config.cluster_url, config.accept_invalid_certs) = (format!("https://{kubelet}").parse()?, true);
    let (client, request) = (transport::client(&config, None)?, http::Request::get("/configz").body(Vec::new())?);
    let set = answered(client.request::<Reply>(request)).await?.kubeletconfig;
    Ok(Thresholds {
        evicts_below: set.eviction_hard.into_iter().chain(set.eviction_soft).flatten().collect(),
        minimum_reclaim: set.eviction_minimum_reclaim.unwrap_or_default(),
    })
}
