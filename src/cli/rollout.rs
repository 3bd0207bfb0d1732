//! `rollout`, which `helm test` runs: for each node, that its agent is ready or why not.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use bilgepump_common::objects::{DaemonSet, Node, Pod};
use bilgepump_common::rollout::{LABEL, Rollout, WARNINGS};
use futures_util::{StreamExt, stream};

use super::output::{Out, Shortcomings};
use crate::cluster::{Api, http_get};
use crate::config::Sources;
use crate::node::Access;
use crate::text::{causes, count};

/// The test may begin together with the agents.
const TIME_TO_START: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(3);
const ASKED_AT_ONCE: usize = 64;

pub async fn run(
    access: Access,
    namespace: &str,
    release: &str,
    settings: Vec<PathBuf>,
    out: &mut Out,
) -> Result<Shortcomings> {
    let api = access.open(&Default::default()).await?;
    let ours = format!("labelSelector={LABEL},app.kubernetes.io/instance={release}");
    let daemon_sets = await_ready(&api, namespace, &ours).await?;
    let mut pods: Vec<Pod> = api.list(&format!("/api/v1/namespaces/{namespace}/pods"), &ours).await?;
    pods.retain(|pod| !pod.has_finished());
    let events = format!("/api/v1/namespaces/{namespace}/events");
    let rollout = Rollout { daemon_sets, warnings: api.list(&events, &format!("fieldSelector={WARNINGS}")).await? };
    let nodes: Vec<Node> = api.list("/api/v1/nodes", "").await?;

    // Of a node's several pods, one that is ready comes last, and so stays.
    pods.sort_by_key(is_ready);
    let by_node: HashMap<&str, &Pod> = pods.iter().map(|pod| (pod.node(), pod)).collect();
    let no_pod = rollout.why_no_pod().map_or("no agent".into(), |why| format!("no agent, and {why}"));
    let row = async |Node { metadata, .. }: &Node| {
        let verdict = match by_node.get(&*metadata.name) {
            Some(pod) if is_ready(pod) => "ready".into(),
            Some(pod) if pod.agent_runs() => why_not_ready(pod).await,
            Some(pod) => rollout.why_not_running(pod),
            None => no_pod.clone(),
        };
        [metadata.name.clone(), verdict]
    };
    let rows: Vec<[String; 2]> = stream::iter(&nodes).map(row).buffered(ASKED_AT_ONCE).collect().await;
    out.table(["NODE", "AGENT"], rows.iter().cloned())?;

    let wanted: u64 = rollout.daemon_sets.iter().map(|set| set.status.desired_number_scheduled).sum();
    let ready = nodes.iter().filter(|node| by_node.get(&*node.metadata.name).is_some_and(|pod| is_ready(pod))).count();
    let missing = match wanted as usize {
        0 => Some("no node is meant to have an agent; check the chart's nodeSelector and affinity".into()),
        wanted => (ready < wanted).then(|| format!("{ready} of {} are ready", count(wanted, "agent"))),
    };
    Ok(missing.into_iter().chain(settings.into_iter().flat_map(refusals)).collect())
}

/// An agent that refuses new settings stays ready, on its old ones. It may not even have been sent them yet.
fn refusals(settings: PathBuf) -> impl Iterator<Item = String> {
    let problems = Sources::new(Some(settings), Vec::new(), Vec::new()).read().load().err();
    problems
        .into_iter()
        .flat_map(|it| it.0)
        .map(|why| format!("the agents refuse these settings, and keep their old ones: {why}"))
}

/// The DaemonSets, once all their pods are ready or have had the time.
async fn await_ready(api: &Api, namespace: &str, selector: &str) -> Result<Vec<DaemonSet>> {
    let (path, began) = (format!("/apis/apps/v1/namespaces/{namespace}/daemonsets"), Instant::now());
    loop {
        let sets: Vec<DaemonSet> = api.list(&path, selector).await?;
        let is_done = |set: &DaemonSet| set.status.number_ready >= set.status.desired_number_scheduled;
        let has_begun = sets.iter().any(|set| set.status.desired_number_scheduled > 0);
        if (has_begun && sets.iter().all(is_done)) || began.elapsed() > TIME_TO_START {
            return Ok(sets);
        }
        tokio::time::sleep(POLL).await;
    }
}

/// The container's own readiness is kubelet's last word, and outlives a node that has gone away.
fn is_ready(pod: &Pod) -> bool {
    pod.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
}

async fn why_not_ready(pod: &Pod) -> String {
    let Some(node) = pod.status.host_ip else { return "not ready".into() };
    match http_get(&SocketAddr::from((node, pod.agent_port())).to_string(), "/readyz").await {
        Ok(why) if why.trim() == "ok" => "not ready by kubelet's last word, though it is by its own".into(),
        Ok(why) => format!("not ready: {}", why.trim()),
        Err(error) => {
            format!("not ready, and {}; the log of {} may say why", causes(error.as_ref()), pod.metadata.name)
        }
    }
}
