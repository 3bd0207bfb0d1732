//! This node's own object, and what the credentials may do.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Api, answered};
use crate::model::quantity;

#[derive(Clone, Debug, Default)]
pub struct NodeInfo {
    /// What the scheduler may hand out.
    pub pod_slots: Option<u64>,
    pub memory: Option<u64>,
    pub internal_ip: Option<IpAddr>,
    pub addresses: Vec<IpAddr>,
    pub pod_cidrs: Vec<String>,
    pub kubelet_port: Option<u16>,
    pub conditions: Vec<NodeCondition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeCondition {
    pub r#type: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
    pub last_heartbeat_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireNode {
    spec: Value,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocatable: HashMap<String, String>,
    addresses: Vec<Address>,
    daemon_endpoints: Value,
    conditions: Vec<NodeCondition>,
}

#[derive(Deserialize)]
struct Address {
    r#type: String,
    address: String,
}

impl Api {
    /// From the API server's cache.
    pub async fn node_info(&self) -> Result<NodeInfo> {
        let request = http::Request::get(format!("/api/v1/nodes/{}?resourceVersion=0", self.node)).body(Vec::new())?;
        let reply = answered(self.client.request::<WireNode>(request)).await;
        let WireNode { spec, status } =
            reply.with_context(|| format!("cannot get node {} at {}", self.node, self.server))?;
        let allocatable = |resource: &str| quantity(status.allocatable.get(resource)?);
        let internal = status.addresses.iter().find(|address| address.r#type == "InternalIP");
        Ok(NodeInfo {
            pod_slots: allocatable("pods"),
            memory: allocatable("memory"),
            internal_ip: internal.and_then(|internal| internal.address.parse().ok()),
            addresses: status.addresses.iter().filter_map(|address| address.address.parse().ok()).collect(),
            pod_cidrs: Vec::deserialize(&spec["podCIDRs"]).unwrap_or_default(),
            kubelet_port: u16::deserialize(&status.daemon_endpoints["kubeletEndpoint"]["Port"])
                .ok()
                .filter(|&port| port > 0),
            conditions: status.conditions,
        })
    }

    /// Opens a watch, and closes it again.
    pub async fn try_watch(&self, version: &str) -> Result<()> {
        self.watch_pods(version, Duration::from_secs(1)).await.map(drop).context("cannot watch this node's pods")
    }

    /// Whether it may in every namespace. The API server stores nothing of this question.
    pub async fn may_post_events(&self) -> Result<bool> {
        let review = json!({"spec": {"resourceAttributes": {"verb": "create", "resource": "events"}}});
        let reply: Value = self.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await?;
        Ok(reply["status"]["allowed"] == true)
    }
}
