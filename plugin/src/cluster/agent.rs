//! Which pod is a node's agent, and how a command is run in it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use bilgepump_common::objects::Pod;
use bilgepump_common::order::POD_UID_VARIABLE;
use bilgepump_common::rollout::{CONTAINER, Rollout};

use super::exec::{ExecResult, RECEIPT};
use super::kubectl::{Kubectl, Sink};

pub struct Agent {
    pub node: String,
    pub namespace: String,
    pub pod: String,
    pub uid: String,
    pub port: u16,
    /// Where it listens, as seen from its own pod.
    pub address: String,
    pub takes_orders: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum NoAgent {
    /// With the reason, if some nodes lack an agent that they should have.
    #[error("no agent{}", .0.as_ref().map(|why| format!(", and {why}")).unwrap_or_default())]
    Absent(Option<String>),
    #[error("{0}")]
    NotRunning(String),
    #[error("several pods may be the agent: {0}; name its namespace with --agent-namespace, or delete the other")]
    Ambiguous(String),
}

impl Agent {
    /// Among one node's pods with the agent's label. Any tenant can set a label and an owner, but admission
    /// that keeps tenants off the host refuses a `hostPath` volume, and the agent cannot work without one.
    pub fn choose(pods: &[Pod], rollout: &Rollout) -> Result<Self, NoAgent> {
        let candidates = pods.iter().filter(|pod| !pod.has_finished()).filter_map(|pod| {
            let container = pod.agent()?;
            let mut on_host = pod.spec.volumes.iter().filter(|volume| volume.host_path.is_some());
            let mounts_host = on_host.any(|volume| container.volume_mounts.iter().any(|it| it.name == volume.name));
            let owned = pod.metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet");
            (mounts_host && owned).then_some((pod, container))
        });
        let (mut running, waiting): (Vec<_>, Vec<_>) = candidates.partition(|(pod, _)| pod.agent_runs());
        // An upgrade's old pod gives way to the new. On a sunk node it is the only one, since no new one starts.
        if let [(first, _), (second, _)] = running[..]
            && first.metadata.namespace == second.metadata.namespace
            && first.metadata.deletion_timestamp.is_some() != second.metadata.deletion_timestamp.is_some()
        {
            running.retain(|(pod, _)| pod.metadata.deletion_timestamp.is_none());
        }
        match (&running[..], waiting.first()) {
            ([(pod, container)], _) => Ok(Self {
                node: pod.spec.node_name.clone(),
                namespace: pod.metadata.namespace.clone(),
                pod: pod.metadata.name.clone(),
                uid: pod.metadata.uid.clone(),
                takes_orders: container.env.iter().any(|variable| variable.name == POD_UID_VARIABLE),
                port: pod.agent_port(),
                address: (container.args.iter().find_map(|word| word.strip_prefix("--set=metrics.listen=")))
                    .map_or_else(|| format!("127.0.0.1:{}", pod.agent_port()), str::to_owned),
            }),
            ([], Some((pod, _))) => Err(NoAgent::NotRunning(rollout.why_not_running(pod))),
            ([], None) => Err(NoAgent::Absent(rollout.why_no_pod())),
            (several, _) => {
                let names = several.iter().map(|(pod, _)| format!("{}/{}", pod.metadata.namespace, pod.metadata.name));
                Err(NoAgent::Ambiguous(names.collect::<Vec<_>>().join(", ")))
            }
        }
    }

    pub(super) async fn exec(
        &self,
        kubectl: &Kubectl,
        command: &[&str],
        sink: Sink,
        limit: Option<Duration>,
    ) -> Result<ExecResult> {
        let exec = ["exec", "--namespace", &self.namespace, &self.pod, "--container", CONTAINER, "--", "bilgepump"];
        let (arguments, limit) = ([&exec, command].concat(), limit.unwrap_or(Duration::MAX));
        let output = tokio::time::timeout(limit, kubectl.run(&arguments, sink)).await;
        let output = output.map_err(|_| match sink {
            Sink::Kept => anyhow!("no answer in {limit:?}"),
            Sink::Printed => anyhow!("the answer was cut short, since it took more than {limit:?}"),
        });
        ExecResult::read(&self.node, output??, command.contains(&RECEIPT))
    }
}
