//! What kubelet says on its own port. The way through the API server takes `nodes/proxy`, which is root on every node.
//! This takes only `get` on `nodes/configz` or `nodes/metrics`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::Result;
use serde::Deserialize;

use super::certificate::ClientCertificate;
use super::client::answered;
use super::transport;
use crate::model::Thresholds;

pub struct KubeletPort(kube::Client);

/// What its metrics say of how it lists the runtime. Times are seconds since the epoch.
#[derive(Clone, Copy, Debug)]
pub struct ListingReport {
    /// Whether `CRIListStreaming` is on, by a setting or by default.
    pub has_gate: bool,
    pub started_at: i64,
    /// Zero until this process has listed the runtime.
    pub listed_at: i64,
}

#[derive(Deserialize)]
struct Configz {
    kubeletconfig: WireEviction,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireEviction {
    eviction_hard: Option<BTreeMap<String, String>>,
    eviction_soft: Option<BTreeMap<String, String>>,
    eviction_minimum_reclaim: Option<BTreeMap<String, String>>,
}

impl KubeletPort {
    /// Our credentials go to `address`, whose certificate is as a rule kubelet's own and proves nothing. So the caller
    /// must know who listens there.
    pub fn new(mut config: kube::Config, certificate: Option<ClientCertificate>, address: SocketAddr) -> Result<Self> {
        (config.cluster_url, config.accept_invalid_certs) = (format!("https://{address}").parse()?, true);
        (config.proxy_url, config.tls_server_name) = (None, None);
        transport::client(&config, certificate).map(Self)
    }

    pub async fn eviction(&self) -> Result<Thresholds> {
        let set = serde_json::from_str::<Configz>(&self.get("/configz").await?)?.kubeletconfig;
        Ok(Thresholds {
            evicts_below: set.eviction_hard.into_iter().chain(set.eviction_soft).flatten().collect(),
            minimum_reclaim: set.eviction_minimum_reclaim.unwrap_or_default(),
        })
    }

    pub async fn listing(&self) -> Result<ListingReport> {
        let page = self.get("/metrics").await?;
        let value = |series: &str| {
            let value = |line: &str| line.strip_prefix(series)?.rsplit(' ').next()?.parse::<f64>().ok();
            page.lines().find_map(value).unwrap_or_default() as i64
        };
        let is_on = |gate: &str| value(&format!(r#"kubernetes_feature_enabled{{name="{gate}""#)) == 1;
        Ok(ListingReport {
            // The evented PLEG says that it has just listed, whether or not it can.
            has_gate: is_on("CRIListStreaming") && !is_on("EventedPLEG"),
            started_at: value("process_start_time_seconds "),
            listed_at: value("kubelet_pleg_last_seen_seconds "),
        })
    }

    async fn get(&self, path: &str) -> Result<String> {
        answered(self.0.request_text(http::Request::get(path).body(Vec::new())?)).await
    }
}
