//! The metrics of `doctor`'s cheap checks. What cannot be known has no series.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use crate::clock;
use crate::contract::Snapshot;
use crate::doctor::slots;
use crate::metrics::{By, Gauge, Metrics, hold_scrapes, set_flag};
use crate::model::{ContainerState, Inventory};
use crate::node::static_components;

/// A gauge that may have no value.
#[derive(Clone)]
pub struct OptionalGauge(By<0, Gauge>);

impl OptionalGauge {
    pub fn set(&self, value: Option<u64>) {
        match value {
            Some(value) => drop(self.0.get_or_create(&[]).set(value as f64)),
            None => self.0.clear(),
        }
    }
}

#[derive(Clone)]
pub struct NodeMetrics {
    pub slots: OptionalGauge,
    slots_used: OptionalGauge,
    pub pod_memory: OptionalGauge,
    pod_memory_requested: OptionalGauge,
    pub memory: OptionalGauge,
    pub memory_available: OptionalGauge,
    pub network_ready: OptionalGauge,
    pub runtime_memory: OptionalGauge,
    pub oom_kills: Counter,
    pub dry_run: Gauge,
    pub max_pod_retention: Gauge,
    running: By<1, Gauge>,
    restarts: By<1, Gauge>,
}

impl NodeMetrics {
    pub fn register(all: &mut Metrics) -> Self {
        let mut optional = |name: &str, help: &str| OptionalGauge(all.add::<Family<_, _>>(name, help));
        Self {
            slots: optional("pod_slots", "How many pods the node may run"),
            slots_used: optional("pod_slots_used", "Pods on the node that have not finished"),
            pod_memory: optional("pod_memory_allocatable_bytes", "How much memory the node's pods may request"),
            pod_memory_requested: optional("pod_memory_requested_bytes", "What its unfinished pods request"),
            memory: optional("node_memory_bytes", "The node's memory"),
            memory_available: optional("node_memory_available_bytes", "What is left of it, by the kernel's estimate"),
            network_ready: optional("network_ready", "The runtime's NetworkReady condition"),
            runtime_memory: optional(
                "runtime_memory_bytes",
                "The runtime's resident memory, if its process can be seen",
            ),
            oom_kills: all.add("node_oom_kills", "Processes that the kernel has killed for memory since the boot"),
            dry_run: all.add("dry_run", "Whether a dry run is what keeps the agent from collecting"),
            max_pod_retention: all.add("max_pod_retention_seconds", "The most that a pod's annotation can ask for"),
            running: all.add("control_plane_running", "Whether a control-plane static pod's container is running"),
            restarts: all.add("control_plane_restarts", "How often kubelet has restarted it"),
        }
    }

    pub fn record_pass(&self, inventory: &Inventory, pods: Option<Snapshot>) {
        let pods = pods.filter(|snapshot| snapshot.is_fresh(clock::now())).map(|snapshot| snapshot.pods);
        self.slots_used.set(slots::used(pods.as_deref(), Some(inventory)));
        self.pod_memory_requested.set(pods.as_deref().map(slots::requested_memory));
        let _whole = hold_scrapes();
        self.running.clear();
        self.restarts.clear();
        for (name, containers) in static_components(inventory) {
            let (label, Some(current)) = ([("component", name)], containers.last()) else { continue };
            set_flag(&self.running.get_or_create(&label), current.state == ContainerState::Running);
            self.restarts.get_or_create(&label).set(current.attempt.into());
        }
    }
}
