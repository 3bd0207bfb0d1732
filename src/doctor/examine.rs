//! Gathers the observations, and hands each to the check that judges it.

use std::net::SocketAddr;

use super::deadline::{DEADLINE, within};
use super::finding::Finding;
use super::observe::{ask_api, ask_runtime};
use super::{agent, conditions, control_plane, headroom, metrics_path, oom, slots};
use crate::clock;
use crate::config::Layers;
use crate::contract::wrong_runtime;
use crate::gc::logs::Eviction;
use crate::host::Host;
use crate::node::{Access, find_kubelet};
use crate::pin::{Pinner, Role};

pub struct Diagnosis {
    /// This node's name, unless it cannot be found.
    pub node: Option<String>,
    pub findings: Vec<Finding>,
}

/// Changes nothing. Bad settings are a finding, and the checks go on with the good part of them.
pub async fn examine(layers: &Layers, access: &Access, resolver: Option<SocketAddr>) -> Diagnosis {
    let (config, host) = (&layers.salvage(), &Host::real());
    let kubelet = find_kubelet(host, &config.kubelet);
    let on_the_node = async {
        let cri = ask_runtime(config, headroom::OWNER_LABELS.into_iter().collect()).await;
        let listed = cri.as_ref().ok().and_then(|cri| Some((&cri.runtime, &**cri.inventory.as_ref().ok()?)));
        let components = control_plane::observe(host, config, listed).await;
        (cri, components)
    };
    let over_the_network = async {
        let api = ask_api(access, config).await;
        let node = api.as_ref().ok().and_then(|api| api.node.as_ref().ok()).cloned().unwrap_or_default();
        let path = metrics_path::check(access.node_name(&kubelet), &node, &kubelet, resolver).await;
        (api, node, path)
    };
    let pin =
        within(DEADLINE, async { Ok(Pinner::new(Role::Observer).reconcile(config, config.pin.cpus.as_ref()).await) });
    let ((cri, components), (api, node, path), pin, eviction) =
        tokio::join!(on_the_node, over_the_network, pin, Eviction::read(access, config));

    let inventory = cri.as_ref().ok().and_then(|cri| cri.inventory.as_deref().ok());
    let sees_the_host = cri.as_ref().map_or(true, |cri| cri.runtime.pid().is_some());
    let pods = api.as_ref().ok().map(|api| &*api.pods.pods);
    let wrong = async { wrong_runtime(&cri.as_ref().ok()?.runtime, inventory?, pods?).await };
    let wrong = tokio::time::timeout(DEADLINE, wrong).await.ok().flatten();
    let mut findings = headroom::lists(cri.as_ref().ok(), pods, config);
    findings.extend(inventory.and_then(headroom::unknown_containers));
    findings.extend([
        headroom::runtime_memory(cri.as_ref().ok(), host),
        oom::check(host),
        headroom::network(cri.as_ref().ok().map(|cri| &cri.network)),
    ]);
    findings.extend(conditions::judge(api.as_ref().and_then(|api| api.node.as_ref()), config, clock::now()));
    findings.extend(control_plane::judge(&components, host.memory()));
    findings.extend(slots::judge(slots::Slots::of(pods, inventory, &node, &kubelet)));
    findings.extend(path);
    findings.extend([
        agent::runtime(cri.as_ref().map(|cri| &cri.runtime), wrong, config),
        agent::api(api.as_ref(), config),
        agent::settings(layers),
        agent::collection(config),
        agent::log_disk(&eviction),
        agent::pin(pin, sees_the_host),
    ]);
    Diagnosis { node: access.node_name(&kubelet).ok(), findings }
}
