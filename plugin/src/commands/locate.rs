//! Finds the node that a pod is or was on.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::journals::{Journals, is_of};
use crate::args::PodRequest;
use crate::cluster::{ApiError, Fleet, Pod};
use crate::output::{field, say};

pub struct Located {
    /// NAMESPACE/NAME.
    pub name: String,
    pub node: String,
    /// The API's pod, if it has one of this name on that node.
    pub pod: Option<Pod>,
}

pub async fn locate(fleet: &Fleet, request: &PodRequest) -> Result<Located> {
    let namespace = match &request.pod.namespace {
        Some(namespace) => namespace.clone(),
        None => fleet.namespace().await?,
    };
    let name = format!("{namespace}/{}", request.pod.name);
    let pod = fleet.api.get::<Pod>(&format!("namespaces/{namespace}/pods/{}", request.pod.name)).await;
    if let Some(node) = request.node.clone() {
        let pod = match pod {
            Err(error) if matches!(error.downcast_ref(), Some(ApiError::Forbidden(_))) => None,
            pod => pod?.filter(|pod| pod.spec.node_name == node),
        };
        return Ok(Located { name, node, pod });
    }
    if let Some(pod) = pod? {
        ensure!(!pod.spec.node_name.is_empty(), "{name} has not been scheduled, so no node has anything of it");
        return Ok(Located { name, node: pod.spec.node_name.clone(), pod: Some(pod) });
    }

    say(&format!("The API has no pod {name}, so the nodes' journals are searched; --node is quicker."));
    let journals = Journals::of_nodes(fleet, request.selection.selector.as_deref(), &[format!("--pod={name}")]).await?;
    journals.gaps().iter().for_each(|gap| say(&format!("warning: not searched: {gap}")));
    let entries = journals.entries.iter().filter(|entry| is_of(entry, &name));
    let mut nodes: Vec<String> = entries.map(|entry| field(&entry["node"])).collect();
    let Some(node) = nodes.pop() else {
        bail!("neither the API nor a journal that was read has a pod {name}; with --node, its files are looked for too")
    };
    let others = Vec::from_iter(nodes.into_iter().filter(|other| *other != node).collect::<BTreeSet<_>>());
    if !others.is_empty() {
        say(&format!("warning: this is the latest, on {node}; the name was also used on {}", others.join(", ")));
    }
    Ok(Located { name, node, pod: None })
}
