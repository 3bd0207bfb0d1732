//! The loops behind the node's metrics, for the values that a pass does not already read.

use std::convert::Infallible;
use std::time::Duration;

use tracing::debug;

use super::node_metrics::NodeMetrics;
use super::reload::Settings;
use crate::backoff::{Backoff, jitter};
use crate::config::ProofMode;
use crate::host::Host;
use crate::metrics::set_flag;
use crate::node::{Access, Locator, find_kubelet, runtime_memory};

/// A node's slots change only when kubelet restarts.
const REREAD_NODE: Duration = Duration::from_mins(30);
const RETRY: Backoff = Backoff::new(Duration::from_secs(20), REREAD_NODE);

pub async fn run(access: Access, settings: Settings, metrics: NodeMetrics) -> Infallible {
    tokio::select! {
        never = follow_runtime(settings.clone(), &metrics) => never,
        never = follow_slots(access, settings, &metrics) => never,
    }
}

async fn follow_runtime(mut settings: Settings, metrics: &NodeMetrics) -> Infallible {
    let (host, mut locator) = (Host::real(), Locator::default());
    loop {
        let config = settings.borrow_and_update().clone();
        set_flag(&metrics.dry_run, config.is_a_dry_run());
        let most = config.gc.most_that_a_pod_can_ask().length();
        metrics.max_pod_retention.set(most.map_or(f64::INFINITY, |most| most.as_secs_f64()));
        // Ahead of the runtime, which may be slow: after a scrape of 0, every kill since the boot would look new.
        metrics.oom_kills.inc_by(host.oom_kills().unwrap_or(0).saturating_sub(metrics.oom_kills.get()));
        let memory = host.memory();
        metrics.memory.set(memory.as_ref().map(|memory| memory.total));
        metrics.memory_available.set(memory.map(|memory| memory.available));
        let runtime = locator.connect(&config).await.ok();
        let network = async { runtime.as_ref()?.network_condition().await.ok() };
        metrics.network_ready.set(network.await.map(|condition| condition.holds.into()));
        metrics.runtime_memory.set(runtime.and_then(|runtime| runtime_memory(&runtime, &host)));
        tokio::time::timeout(config.gc.interval, settings.changed()).await.ok();
    }
}

async fn follow_slots(access: Access, settings: Settings, metrics: &NodeMetrics) -> Infallible {
    let (mut retry, mut known) = (RETRY, None);
    loop {
        let (config, mut wait) = (settings.borrow().clone(), jitter(REREAD_NODE));
        if config.gc.proof == ProofMode::Api {
            match async { access.open(&config.kubelet).await?.node_info().await }.await {
                Ok(node) => {
                    (known, retry) = (node.pod_slots, RETRY);
                    metrics.pod_memory.set(node.memory);
                }
                Err(error) => {
                    debug!(error = format!("{error:#}"), "cannot read the node's pod slots");
                    wait = retry.next_delay();
                }
            }
        }
        metrics.slots.set(known.or_else(|| find_kubelet(&Host::real(), &config.kubelet).max_pods()));
        tokio::time::sleep(wait).await;
    }
}
