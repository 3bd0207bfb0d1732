//! Events on this Node, for `kubectl describe node`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use tracing::warn;

use super::client::Access;
use crate::backoff::jitter;
use crate::config::{self, Config, ProofMode};
use crate::text::{causes, named_enum, printable};

/// Each kind is posted at most once in a time between half of this and all of it.
const QUIET: Duration = Duration::from_mins(20);

named_enum! {
    pub enum Event {
        EarlyRemoval = "EarlyRemovalBegan",
        Shortfall = "SafeRemovalsNotEnough",
        PinDrifted = "EtcdPinDrifted",
        PinRefused = "EtcdPinRefused",
    }
}

pub struct Events {
    access: Access,
    quiet_until: HashMap<Event, Instant>,
}

impl Events {
    pub fn new(access: Access) -> Self {
        Self { access, quiet_until: HashMap::new() }
    }

    /// Nothing waits for the request, and a failed one is not repeated: the log and the metrics say the same.
    pub fn post(&mut self, config: &Config, event: Event, message: String) {
        let now = Instant::now();
        // Runtime proof is the operator's word that there is no API server in reach.
        if config.gc.proof == ProofMode::Runtime || self.quiet_until.get(&event).is_some_and(|&until| now < until) {
            return;
        }
        self.quiet_until.insert(event, now + jitter(QUIET));
        let (access, kubelet) = (self.access.clone(), config.kubelet.clone());
        tokio::spawn(async move {
            if let Err(error) = send(&access, &kubelet, event, &message).await {
                warn!(event = event.name(), error = causes(error.as_ref()), "cannot post a Node event");
            }
        });
    }
}

async fn send(access: &Access, kubelet: &config::Kubelet, event: Event, message: &str) -> Result<()> {
    let api = access.open(kubelet).await?;
    let now = Timestamp::from_second(Timestamp::now().as_second())?;
    let body = json!({
        "metadata": {"generateName": "bilgepump-"},
        // As in kubelet's own events, the name stands in for the UID.
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": api.node, "uid": api.node},
        "type": "Warning",
        "reason": event,
        "message": printable(message),
        "source": {"component": "bilgepump", "host": api.node},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    api.post::<serde::de::IgnoredAny>("/api/v1/namespaces/default/events", &body).await.map(drop)
}
