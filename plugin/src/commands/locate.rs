//! Finds the nodes that a pod, or the pods of a run, are or were on.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, bail, ensure};
use bilgepump_common::run::Run;

use super::journals::{Journals, containers, is_of, time};
use super::subject::{RunPods, unknown_kind};
use crate::args::PodRequest;
use crate::cluster::{Fleet, Pod, is_forbidden};
use crate::output::{field, say};

pub struct Located {
    /// NAMESPACE/NAME.
    pub name: String,
    pub node: String,
    /// An earlier pod may have had the same name.
    pub uid: Option<String>,
    /// The API's pod, if it has one of this name on that node.
    pub pod: Option<Pod>,
}

impl Located {
    fn in_the_api(pod: Pod) -> Self {
        let (name, node) = (format!("{}/{}", pod.metadata.namespace, pod.metadata.name), pod.spec.node_name.clone());
        Self { name, node, uid: Some(pod.uid_on_node().to_owned()), pod: Some(pod) }
    }
}

pub async fn locate(fleet: &Fleet, namespace: &str, pod: &str, request: &PodRequest) -> Result<Located> {
    let name = format!("{namespace}/{pod}");
    let pod = fleet.api.get::<Pod>(&format!("namespaces/{namespace}/pods/{pod}")).await;
    if let Some(node) = request.node.clone() {
        let pod = match pod {
            Err(error) if is_forbidden(&error) => None,
            pod => pod?.filter(|pod| pod.spec.node_name == node),
        };
        return Ok(pod.map_or(Located { name, node, uid: None, pod: None }, Located::in_the_api));
    }
    // Whoever wrote `deployment/web` did not mean a namespace.
    let as_a_run = request.pod.prefix.as_ref().map(|prefix| format!(", and {}", unknown_kind(prefix)));
    let as_a_run = as_a_run.unwrap_or_default();
    if let Some(pod) = pod.with_context(|| format!("cannot look for a pod {name}{as_a_run}"))? {
        ensure!(!pod.spec.node_name.is_empty(), "{name} has not been scheduled, so no node has anything of it");
        return Ok(Located::in_the_api(pod));
    }

    say(&format!("The API has no pod {name}, so the nodes' journals are searched; --node is quicker."));
    let journals = search(fleet, request, &[format!("--pod={name}")]).await?;
    let entries = journals.entries.iter().filter(|entry| is_of(entry, &name));
    let mut nodes: Vec<String> = entries.map(|entry| field(&entry["node"])).collect();
    let Some(node) = nodes.pop() else {
        bail!(
            "neither the API nor a journal that was read has a pod {name}{as_a_run}; with --node, its files are looked \
             for too"
        )
    };
    let others = Vec::from_iter(nodes.into_iter().filter(|other| *other != node).collect::<BTreeSet<_>>());
    if !others.is_empty() {
        say(&format!("warning: this is the latest, on {node}; the name was also used on {}", others.join(", ")));
    }
    Ok(Located { name, node, uid: None, pod: None })
}

/// Its pods, in the order in which they started, and the runs by which the agents know them. One that is not
/// scheduled has no node. The journals are searched only if the API has none, since that asks every agent.
pub async fn locate_run(
    fleet: &Fleet,
    namespace: &str,
    run: &Run,
    request: &PodRequest,
) -> Result<(Vec<Located>, Vec<Run>)> {
    let RunPods { runs, mut pods } = RunPods::find(fleet, namespace, run).await?;
    pods.retain(|pod| request.node.as_ref().is_none_or(|node| pod.spec.node_name == *node));
    if !pods.is_empty() {
        return Ok((pods.into_iter().map(Located::in_the_api).collect(), runs));
    }

    let none = format!("has no pod of {run} in namespace {namespace}");
    say(&format!("The API {none}, so the journals are searched."));
    let owners = runs.iter().map(|run| format!("--owner={run}"));
    let flags = Vec::from_iter(owners.chain([format!("--namespace={namespace}")]));
    let mut entries = search(fleet, request, &flags).await.with_context(|| format!("the API {none}"))?.entries;
    ensure!(!entries.is_empty(), "the API {none}, and nor has a journal that was read");
    entries.retain(|entry| !containers(entry).is_empty());
    entries.sort_by_cached_key(|entry| containers(entry).iter().filter_map(|it| time(&it["started_at"])).min());
    let mut seen = HashSet::new();
    let pods = entries.iter().filter(|entry| seen.insert(field(&entry["uid"]))).map(|entry| Located {
        name: format!("{namespace}/{}", field(&entry["pod"])),
        node: field(&entry["node"]),
        uid: Some(field(&entry["uid"])),
        pod: None,
    });
    Ok((pods.collect(), runs))
}

async fn search(fleet: &Fleet, request: &PodRequest, flags: &[String]) -> Result<Journals> {
    let journals = Journals::of(fleet, request.node.as_deref(), &request.selection, flags).await?;
    journals.gaps().iter().for_each(|gap| say(&format!("warning: not searched: {gap}")));
    Ok(journals)
}
