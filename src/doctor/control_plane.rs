//! The control plane's state and shortages, from CRI, /proc and cgroups alone: the API server may be down.

use std::time::Duration;

use futures_util::future::join_all;

use super::finding::{Code, Finding, RECENT, percent};
use crate::clock;
use crate::cri::Runtime;
use crate::host::{Host, Load, Memory, Process};
use crate::model::{Container, ContainerState, Inventory};
use crate::node::{CONTROL_PLANE, ContainerProcesses, Trust, host_processes, static_components};
use crate::text::{age, count, size};

const WINDOW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct ControlPlane {
    components: Vec<Component>,
    /// Whether every container and process could be seen, so that a component that was not found is absent.
    complete: bool,
}

#[derive(Default)]
struct Component {
    name: &'static str,
    running: bool,
    /// Only a static pod's are counted.
    restarts: Option<u32>,
    last_exit: Option<LastExit>,
    load: Option<Load>,
}

struct LastExit {
    ago: Duration,
    code: i32,
    reason: String,
}

pub async fn observe(host: &Host, listed: Option<(&Runtime, &Inventory)>, etcd: Option<&Process>) -> ControlPlane {
    let mut found = Vec::new();
    if let Some((runtime, inventory)) = listed {
        found = join_all(static_components(inventory).map(|(name, all)| observe_static_pod(host, runtime, name, all)))
            .await;
        // The running container may be among those that were not listed.
        found.retain(|(component, _)| component.running || inventory.gap().is_none());
    }
    for name in CONTROL_PLANE {
        if found.iter().any(|(component, _)| component.name == name) {
            continue;
        }
        let process = match name {
            "etcd" => etcd.and_then(|etcd| host.process(etcd.pid())),
            _ => host_processes(host, &[name], Trust::OutsidePods).next(),
        };
        found.extend(process.map(|process| (Component { name, running: true, ..Component::default() }, Some(process))));
    }
    let components = join_all(found.into_iter().map(async |(mut component, process): (Component, Option<Process>)| {
        if let Some(process) = process {
            component.load = host.load(&process, WINDOW).await;
            component.running = component.load.is_some() && !process.is_stopped();
        }
        component
    }));
    let complete = listed.is_some_and(|(runtime, inventory)| runtime.pid().is_some() && inventory.gap().is_none());
    ControlPlane { components: components.await, complete }
}

async fn observe_static_pod(
    host: &Host,
    runtime: &Runtime,
    name: &'static str,
    containers: Vec<&Container>,
) -> (Component, Option<Process>) {
    let running = containers.last().filter(|current| current.state == ContainerState::Running);
    let exited = containers.iter().rfind(|container| container.state == ContainerState::Exited);
    let last_exit = async {
        let status = runtime.container_status(&exited?.id).await.ok()??;
        Some(LastExit { ago: status.exit?.at.age(clock::now())?, code: status.exit?.code, reason: status.reason })
    };
    let process = async {
        let processes = ContainerProcesses::of(host, runtime, &running?.id).await.ok()??;
        let mut named = host.processes_named(&[name]);
        named.retain(Process::is_alive);
        Some(processes.take_from(&mut named).unwrap_or(processes.first))
    };
    let restarts = containers.last().map(|current| current.attempt);
    (Component { name, running: running.is_some(), restarts, last_exit: last_exit.await, load: None }, process.await)
}

pub fn judge(observed: &ControlPlane, node: Option<Memory>) -> Vec<Finding> {
    let has = |name: &str| observed.components.iter().any(|component| component.name == name);
    let mut findings: Vec<Finding> =
        observed.components.iter().map(|c| c.verdict(node).because(c.evidence(node)).about(c.name)).collect();
    match observed.complete {
        true if findings.is_empty() => findings.push(Code::ControlPlaneAbsent.because("none of it runs on this node")),
        true if !has("kube-apiserver") && (has("kube-scheduler") || has("kube-controller-manager")) => {
            findings
                .push(Code::ControlPlaneDown.because("it is missing, though the rest is here").about("kube-apiserver"));
        }
        true => {}
        false => findings.push(Code::ControlPlaneUnknown.because("not all containers and processes can be seen")),
    }
    findings
}

impl Component {
    /// Memory comes before the disk, and the disk before CPU, since each can look like the next.
    fn verdict(&self, node: Option<Memory>) -> Code {
        let recent_exit = self.last_exit.as_ref().filter(|exit| exit.ago < RECENT);
        let load = self.load.unwrap_or_default();
        // A throttled thread can hold a kernel lock, and those that wait for it look blocked on I/O.
        let throttled = load.throttled.is_some_and(|share| share >= 0.25);
        if !self.running {
            Code::ControlPlaneDown
        } else if recent_exit.is_some_and(|exit| exit.reason == "OOMKilled")
            || load.memory.is_some_and(|(used, limit)| percent(used, limit) >= 95)
            || load.memory_stall.is_some_and(|stall| stall >= 0.1)
            || node.is_some_and(|node| percent(node.available, node.total) < 5)
        {
            Code::ShortOfMemory
        } else if load.io_stall >= 0.5 && !throttled {
            Code::ShortOfDisk
        } else if throttled || load.cpu_wait.is_some_and(|wait| wait >= load.cpu_used.max(0.25)) {
            Code::ShortOfCpu
        } else if recent_exit.is_some() {
            Code::ControlPlaneRestarting
        } else if load.cpu_wait.is_none() {
            Code::ControlPlaneUnknown
        } else {
            Code::ControlPlaneOk
        }
    }

    fn evidence(&self, node: Option<Memory>) -> String {
        let share = |share: Option<f64>| share.map_or("unknown".to_owned(), |share| format!("{:.0}%", share * 100.0));
        let mut facts = vec![if self.running { "running" } else { "not running" }.to_owned()];
        facts.extend(self.restarts.map(|restarts| count(restarts as usize, "restart")));
        facts.extend(
            self.last_exit
                .as_ref()
                .map(|exit| format!("last exit {} ({}) {} ago", exit.code, exit.reason, age(exit.ago))),
        );
        if let Some(load) = self.load {
            let shares = [
                ("CPU used", Some(load.cpu_used)),
                ("CPU wait", load.cpu_wait),
                ("throttled", load.throttled),
                ("I/O stall", Some(load.io_stall)),
                ("memory stall", load.memory_stall),
            ];
            facts.extend(shares.map(|(name, value)| format!("{name} {}", share(value))));
            facts.extend(load.memory.map(|(used, limit)| format!("memory {} of {}", size(used), size(limit))));
        }
        facts.extend(
            node.filter(|_| self.verdict(node) == Code::ShortOfMemory)
                .map(|node| format!("{} available on the node", size(node.available))),
        );
        facts.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortage_that_causes_the_others_is_the_verdict() {
        let verdict = |load| Component { running: true, load: Some(load), ..Component::default() }.verdict(None);
        let busy = Load { cpu_used: 3.0, cpu_wait: Some(0.5), ..Load::default() };
        let waiting = Load { cpu_used: 0.2, ..busy };
        let stalled = Load { io_stall: 0.8, ..waiting };
        let thrashing = Load { memory_stall: Some(0.4), ..stalled };
        let expected = [Code::ControlPlaneOk, Code::ShortOfCpu, Code::ShortOfDisk, Code::ShortOfMemory];
        assert_eq!([busy, waiting, stalled, thrashing].map(verdict), expected);
        assert_eq!(verdict(Load { throttled: Some(0.9), ..stalled }), Code::ShortOfCpu);
    }
}
