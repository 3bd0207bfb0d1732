//! What may be this node's etcd, though no target has it. It is named, so that the node is not taken for one without.

use super::docker;
use super::status::{Cause, Refusal};
use crate::config::Config;
use crate::cri::Filter;
use crate::host::{Host, Process};
use crate::model::{Container, ContainerState, Origin, Target};
use crate::node::{Locator, Trust};
use crate::text::printable;

pub const PEER_PORT: u16 = 2380;

/// The `candidates` are named like etcd. One in a pod that came from the API is a tenant's own, unless it has the port.
pub async fn refusal(candidates: &[Process], host: &Host, config: &Config, locator: &mut Locator) -> Option<Refusal> {
    for process in candidates {
        let target = target_of(process, config, locator).await;
        if target.is_some() || Trust::OutsidePods.admits(process) {
            return Some(unmanaged(process, &format!("is named {}", printable(&process.name())), target));
        }
    }
    let Some(process) = host.listening_process(PEER_PORT) else {
        let why = format!(
            "something listens on etcd's port {PEER_PORT}, but no process named etcd can be seen from here; \
             `bilgepump pin` as root on the host names it"
        );
        return host.has_listener(PEER_PORT).then(|| Cause::Unknown.because(why));
    };
    let sign = format!("({}) listens on etcd's port {PEER_PORT}", printable(&process.name()));
    let mut refusal = unmanaged(&process, &sign, target_of(&process, config, locator).await);
    refusal.message +=
        "; the chart's and the unit's daemon have no right to see who has a port, so for them name its program etcd";
    Some(refusal)
}

fn unmanaged(process: &Process, sign: &str, target: Option<Target>) -> Refusal {
    let remedy = match target {
        Some(target) => format!("set pin.target = \"{}\"", printable(&target.to_string())),
        None if process.is_in_a_pod() => "make it a static pod, since no other is pinned".to_owned(),
        None if process.container_id().is_some() => {
            "set pin.target = \"docker:NAME\", and give the agent Docker's socket".to_owned()
        }
        None => "run it as etcd.service, or name its cgroup in pin.target".to_owned(),
    };
    Cause::Unmanaged.because(format!(
        "process {} {sign}, but is in none of the places that are searched, so it will not be touched; \
         if it is this node's etcd, {remedy}",
        process.pid()
    ))
}

async fn target_of(process: &Process, config: &Config, locator: &mut Locator) -> Option<Target> {
    let Some(id) = process.container_id() else {
        return process.cgroups().into_iter().find(|cgroup| cgroup.ends_with(".service")).map(Target::Service);
    };
    if !process.is_in_a_pod() {
        return docker::Container::name_of(&config.pin.docker_endpoint, process).await.map(Target::Docker);
    }
    let runtime = locator.connect(config).await.ok()?;
    let running = runtime.list::<Container>(Filter::state(ContainerState::Running)).await.ok()?;
    let container = running.iter().find(|container| container.id.as_str() == id)?;
    runtime.sandbox_origin(&container.sandbox).await.ok()?.filter(|&origin| origin == Origin::Static)?;
    // With no pod's name in it, it holds for every node.
    let (namespace, container) = (container.pod.as_ref()?.namespace.to_string(), container.name.to_string());
    Some(Target::Pod { namespace, pod: String::new(), container })
}
