//! Gathers the observations, and hands each to the check that judges it.

use std::net::SocketAddr;
use std::time::Duration;

use super::deadline::Deadline;
use super::finding::{Code, Finding};
use super::leftovers::all as leftovers;
use super::observe::{ask_api, ask_runtime};
use super::{agent, conditions, control_plane, daemon, etcd_quota, headroom, metrics_path, oom, slots, status_calls};
use crate::clock;
use crate::config::Layers;
use crate::contract::wrong_runtime;
use crate::gc::logs::Eviction;
use crate::host::Host;
use crate::node::{Access, find_kubelet, in_a_pod};
use crate::pin::{Pinner, Role, find_etcd};

pub struct Diagnosis {
    /// This node's name, unless it cannot be found.
    pub node: Option<String>,
    pub findings: Vec<Finding>,
}

/// Changes nothing. Bad settings are a finding, and the checks go on with the good part of them.
///
/// It ends within `timeout`. The runtime and the API server get the first part of that, so that if one of them hangs,
/// the checks that come after still have time.
pub async fn examine(layers: &Layers, access: &Access, resolver: Option<SocketAddr>, timeout: Duration) -> Diagnosis {
    let [first, last] = [0.6, 0.9].map(|share| Deadline::after(timeout.mul_f64(share)));
    let (config, host) = (&layers.salvage(), &Host::real());
    let kubelet = find_kubelet(host, &config.kubelet);
    let asked = async {
        let etcd = first.bound(async { Ok(find_etcd(host, config).await) });
        let (cri, api, etcd) = tokio::join!(ask_runtime(access, config, first), ask_api(access, config, first), etcd);
        let etcd = etcd.ok().flatten();
        let listed = cri.as_ref().ok().and_then(|cri| Some((&cri.runtime, &**cri.inventory.as_ref().ok()?)));
        let pods = api.as_ref().ok().map(|api| &*api.pods.pods);
        let node = api.as_ref().ok().and_then(|api| api.node.as_ref().ok()).cloned().unwrap_or_default();
        let wrong = async {
            let Some(((runtime, inventory), pods)) = listed.zip(pods) else { return Ok(None) };
            Ok(wrong_runtime(runtime, inventory, pods).await)
        };
        let (hanging, components, quota, path, left_over, wrong) = tokio::join!(
            async { status_calls::check(listed?.0, listed?.1, last).await },
            last.bound(async { Ok(control_plane::observe(host, listed, etcd.as_ref()).await) }),
            etcd_quota::check(host, etcd.as_ref(), last),
            metrics_path::check(access.node_name(&kubelet), &node, &kubelet, resolver, last),
            leftovers::check(listed, pods, &node, &kubelet, config, last),
            last.bound(wrong),
        );
        // What another runtime does not know is no leftover.
        let left_over = match &wrong {
            Ok(None) => left_over,
            _ => vec![Code::LeftoversUnknown.because("this runtime has not been shown to be kubelet's")],
        };

        let inventory = listed.map(|(_, inventory)| inventory);
        let mut findings = headroom::lists(cri.as_ref().ok(), pods, config);
        findings.extend(inventory.and_then(headroom::unknown_containers));
        findings.extend(hanging);
        findings.extend([
            headroom::runtime_memory(cri.as_ref().ok(), host),
            oom::check(host),
            headroom::network(cri.as_ref().ok().map(|cri| &cri.network)),
        ]);
        findings.extend(left_over);
        findings.extend(conditions::judge(api.as_ref().and_then(|api| api.node.as_ref()), config, clock::now()));
        findings.extend(control_plane::judge(&components.unwrap_or_default(), host.memory()));
        findings.extend(quota);
        findings.extend(slots::judge(slots::Slots::of(pods, inventory, &node, &kubelet)));
        findings.extend(path);
        findings.push(agent::runtime(cri.as_ref().map(|cri| &cri.runtime), wrong.ok().flatten(), config));
        findings.push(agent::api(api.as_ref(), config));
        findings.extend(agent::expired_certificates(access.certificates(&kubelet), clock::now().wall));
        (findings, cri.map_or(true, |cri| cri.runtime.pid().is_some()))
    };
    let log_disk = async {
        let eviction = last.bound(async { Ok(Eviction::read(access, config).await) }).await?;
        last.bound_blocking(move || agent::log_disk(&eviction)).await
    };
    let pin = last.bound(async { Ok(Pinner::new(Role::Observer).reconcile(config, config.pin.cpus.as_ref()).await) });
    let ((mut findings, sees_the_host), log_disk, pin, state_dir, daemon) =
        tokio::join!(asked, log_disk, pin, agent::state_dir(config, last), daemon::check(config, last));
    findings.extend([
        agent::settings(layers),
        agent::collection(config),
        state_dir,
        log_disk.unwrap_or_else(|error| Code::LogDiskUnknown.failed(&error)),
        agent::pin(pin, sees_the_host),
    ]);
    findings.extend(daemon);
    if in_a_pod() || !sees_the_host || !nix::unistd::geteuid().is_root() {
        for finding in findings.iter_mut().filter(|finding| finding.code.needs_the_host()) {
            finding.remedy = Some("Run this as root on the host.".into());
        }
    }
    Diagnosis { node: access.node_name(&kubelet).ok(), findings }
}
