//! The pods that an agent would give up, what each costs its owner, and the annotation that gives it up.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use bilgepump_common::order::GIVE_UP_ANNOTATION;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::summary::each;
use crate::cluster::{ApiError, Fleet, Metadata, Pod};
use crate::output::{self, say};
use crate::text::{causes, count, is_name, printable, size};

/// One of the agent's `shortfall.give_up`, with its cost.
#[derive(Deserialize, Serialize)]
pub struct PodToGiveUp {
    namespace: String,
    pod: String,
    uid: String,
    sandbox: Option<String>,
    bytes: u64,
    stage: String,
    #[serde(default)]
    cost: String,
}

impl PodToGiveUp {
    fn metadata(&self) -> Metadata {
        let (namespace, name, uid) = (self.namespace.clone(), self.pod.clone(), self.uid.clone());
        Metadata { namespace, name, uid, ..Metadata::default() }
    }
}

/// From the summary of a dry run.
pub async fn plan(fleet: &Fleet, node: &str, dry_run: &Value) -> Result<Vec<PodToGiveUp>> {
    let (mut plan, mut retries_taken) = (Vec::new(), HashMap::new());
    for named in each(&dry_run["shortfall"], "give_up") {
        let mut named = PodToGiveUp::deserialize(named).context("cannot read the agent's plan")?;
        // They will be annotated with the user's rights, so an agent's word counts only for its own node.
        let is_a_name = is_name(&named.namespace) && is_name(&named.pod);
        let pod: Option<Pod> = if is_a_name { fleet.api.get(&named.metadata().pod_path()).await? } else { None };
        let pod = pod.filter(|pod| pod.metadata.uid == named.uid && pod.spec.node_name == node);
        let pod =
            pod.with_context(|| format!("{}/{} is no longer on {node}; try again", named.namespace, named.pod))?;
        named.cost = cost(fleet, &pod, &named.stage, &mut retries_taken).await;
        plan.push(named);
    }
    Ok(plan)
}

/// `retries_taken` counts, for each Job, what the pods before this one have cost it.
async fn cost(fleet: &Fleet, pod: &Pod, stage: &str, retries_taken: &mut HashMap<String, u64>) -> String {
    let owner = pod.metadata.owner_references.first();
    match owner {
        _ if pod.has_finished() => "nothing, since its phase is final".into(),
        _ if pod.metadata.deletion_timestamp.is_some() => "nothing, since it is being deleted".into(),
        _ if stage == "not_started" => "nothing, since it has not started".into(),
        Some(job) if job.kind == "Job" && is_name(&job.name) => {
            let path = format!("/apis/batch/v1/namespaces/{}/jobs/{}", pod.metadata.namespace, job.name);
            let taken = retries_taken.entry(path.clone()).or_default();
            *taken += 1;
            match fleet.api.get(&path).await.ok().flatten().as_ref().and_then(retries_left) {
                Some(left) if *taken <= left => {
                    format!("a retry of Job {}, which has {} left", job.name, left + 1 - *taken)
                }
                Some(_) => {
                    format!("Job {} FAILS, with all its pods, unless you first raise its backoffLimit", job.name)
                }
                None => format!("a retry of Job {}, if it has one left", job.name),
            }
        }
        _ if pod.spec.restart_policy != "Never" => "its containers start again".into(),
        Some(owner) => format!("it fails, and {} {} decides whether to try again", owner.kind, owner.name),
        None => "it fails, and nothing will run it again".into(),
    }
}

/// `None` where more than `backoffLimit` decides.
fn retries_left(Job { spec, status }: &Job) -> Option<u64> {
    let is_plain = spec["backoffLimitPerIndex"].is_null() && spec["podFailurePolicy"].is_null();
    Some(spec["backoffLimit"].as_u64().filter(|_| is_plain)?.saturating_sub(status["failed"].as_u64().unwrap_or(0)))
}

#[derive(Deserialize)]
struct Job {
    spec: Value,
    #[serde(default)]
    status: Value,
}

pub fn print(node: &str, plan: &[PodToGiveUp]) -> io::Result<()> {
    if plan.is_empty() {
        return output::print(&format!("No pod has to be given up on {node}: finished pods are enough.\n\n"));
    }
    output::print(&format!("To get {node} under the cap, {} must be given up.\n\n", count(plan.len(), "pod")))?;
    let row =
        |it: &PodToGiveUp| [format!("{}/{}", it.namespace, it.pod), size(it.bytes), it.stage.clone(), it.cost.clone()];
    output::table(["POD", "SIZE", "STAGE", "COST"], plan.iter().map(row))?;
    output::print("\n")
}

/// Without a terminal the answer is no.
pub async fn is_confirmed(node: &str) -> io::Result<bool> {
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Ok(false);
    }
    write!(io::stderr(), "Rescue {} in this way? [y/N] ", printable(node))?;
    let line = BufReader::new(tokio::io::stdin()).lines().next_line().await?;
    Ok(line.is_some_and(|line| ["y", "yes"].contains(&&*line.trim().to_lowercase())))
}

/// Each annotation names the pod's sandbox, so that it is spent once kubelet has started the pod anew.
pub async fn annotate(fleet: &Fleet, plan: &[PodToGiveUp]) -> Result<()> {
    for pod in plan {
        fleet
            .api
            .annotate(&pod.metadata(), json!({GIVE_UP_ANNOTATION: pod.sandbox.as_deref().unwrap_or("true")}))
            .await?;
    }
    Ok(())
}

/// So that a pod which was not needed after all does not go in a later outage.
pub async fn withdraw(fleet: &Fleet, plan: &[PodToGiveUp]) {
    for pod in plan {
        match fleet.api.annotate(&pod.metadata(), json!({GIVE_UP_ANNOTATION: null})).await {
            Err(error) if !matches!(error.downcast_ref(), Some(ApiError::NotFound(_))) => {
                say(&format!("warning: {GIVE_UP_ANNOTATION} may be left: {}", causes(error.as_ref())));
            }
            _ => {}
        }
    }
}
