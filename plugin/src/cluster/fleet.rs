//! The cluster's nodes, each with its agent.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bilgepump_common::objects::{DaemonSet, Node, Pod};
use bilgepump_common::rollout::{LABEL, Rollout, WARNINGS};
use http::Method;

use super::agent::{Agent, NoAgent};
use super::api::{ApiError, ApiProxy};
use super::exec::{ExecResult, RECEIPT};
use super::kubectl::{Kubectl, Sink};
use crate::args::{Format, Options};

pub const COMMAND_TIMEOUT: Duration = Duration::from_mins(2);

pub struct Fleet {
    pub api: ApiProxy,
    pub options: Options,
    kubectl: Kubectl,
}

pub struct Member {
    pub node: String,
    pub ready: bool,
    pub agent: Result<Agent, NoAgent>,
}

impl Fleet {
    pub async fn connect(mut options: Options, writes: &[Method]) -> Result<Self> {
        let kubectl = Kubectl { flags: std::mem::take(&mut options.kubectl_flags) };
        Ok(Self { api: ApiProxy::connect(&kubectl, writes).await?, options, kubectl })
    }

    pub fn wants_json(&self) -> bool {
        self.options.output == Format::Json
    }

    pub async fn namespace(&self) -> Result<String> {
        match &self.options.namespace {
            Some(namespace) => Ok(namespace.clone()),
            None => self.kubectl.context_namespace().await,
        }
    }

    pub async fn node(&self, name: &str) -> Result<Option<Node>> {
        self.api.get(&format!("nodes/{name}")).await
    }

    pub async fn members(&self, selector: Option<&str>) -> Result<Vec<Member>> {
        // Either error may come first, and the same command should give the same one.
        let (nodes, pods) = tokio::join!(self.api.list("nodes", selector.unwrap_or(""), ""), self.labelled_pods(""));
        let nodes: Vec<Node> = nodes?;
        ensure!(!nodes.is_empty(), "there is no node{}", selector.map(|it| format!(" with {it}")).unwrap_or_default());
        let mut by_node = HashMap::<String, Vec<Pod>>::new();
        pods?.into_iter().for_each(|pod| by_node.entry(pod.node().to_owned()).or_default().push(pod));
        let pods_on = |node: &Node| by_node.get(&node.metadata.name).map_or(&[][..], Vec::as_slice);
        let all_run = nodes.iter().all(|node| pods_on(node).iter().any(Pod::agent_runs));
        let rollout = if all_run { Rollout::default() } else { self.rollout().await };
        let member = |node: Node| Member {
            ready: node.why_not_ready().is_none(),
            agent: Agent::choose(pods_on(&node), &rollout),
            node: node.metadata.name,
        };
        Ok(nodes.into_iter().map(member).collect())
    }

    pub async fn agent_on(&self, node: &str) -> Result<Agent> {
        let pods = self.labelled_pods(&format!("spec.nodeName={node}")).await?;
        let rollout = if pods.iter().any(Pod::agent_runs) { Rollout::default() } else { self.rollout().await };
        match Agent::choose(&pods, &rollout) {
            Ok(agent) => Ok(agent),
            Err(NoAgent::Absent(_)) if matches!(self.node(node).await, Ok(None)) => bail!("there is no node {node}"),
            Err(why @ NoAgent::Ambiguous(_)) => bail!("{node}: {why}"),
            Err(why) => {
                bail!("{node}: {why}; if the node has sunk, none can start, and docs/runbook.md has other ways")
            }
        }
    }

    /// Runs `bilgepump COMMAND` in the agent's pod.
    pub async fn ask(&self, agent: &Agent, command: &[&str]) -> Result<ExecResult> {
        self.ask_within(agent, command, self.options.timeout.unwrap_or(COMMAND_TIMEOUT)).await
    }

    /// The same, with a limit that suits one of many nodes.
    pub async fn ask_within(&self, agent: &Agent, command: &[&str], limit: Duration) -> Result<ExecResult> {
        agent.exec(&self.kubectl, command, Sink::Kept, Some(limit)).await
    }

    /// The same, in the form that `--output` names. Text comes with a receipt.
    pub async fn ask_as_wanted(&self, agent: &Agent, command: &[&str]) -> Result<ExecResult> {
        self.ask(agent, &[command, &[if self.wants_json() { "--output=json" } else { RECEIPT }]].concat()).await
    }

    /// Runs a command that may take any time, and prints its output as it comes.
    pub async fn print(&self, agent: &Agent, command: &[&str]) -> Result<ExecResult> {
        let answer = agent.exec(&self.kubectl, command, Sink::Printed, self.options.timeout).await;
        answer.with_context(|| format!("on {}", agent.node))
    }

    /// As much of it as the user may read. It only adds reasons.
    async fn rollout(&self) -> Rollout {
        let scope = self.options.agent_namespace.as_ref().map(|it| format!("namespaces/{it}/")).unwrap_or_default();
        let daemon_sets = self.api.list(&format!("/apis/apps/v1/{scope}daemonsets"), LABEL, "").await;
        let (daemon_sets, mut warnings): (Vec<DaemonSet>, _) = (daemon_sets.unwrap_or_default(), Vec::new());
        for namespace in BTreeSet::from_iter(daemon_sets.iter().map(|set| &set.metadata.namespace)) {
            let path = format!("namespaces/{namespace}/events");
            warnings.extend(self.api.list(&path, "", WARNINGS).await.unwrap_or_default());
        }
        Rollout { daemon_sets, warnings }
    }

    async fn labelled_pods(&self, fields: &str) -> Result<Vec<Pod>> {
        if let Some(namespace) = &self.options.agent_namespace {
            return self.api.list(&format!("namespaces/{namespace}/pods"), LABEL, fields).await;
        }
        self.api.list("pods", LABEL, fields).await.map_err(|error| match error.downcast_ref() {
            Some(ApiError::Forbidden(right)) => {
                let why =
                    format!("cannot find the agents: {right}; with --agent-namespace, the right in that one will do");
                ApiError::Forbidden(why).into()
            }
            _ => error,
        })
    }
}
