//! A log that kubelet no longer serves, from the node's agent.

use anyhow::Result;
use serde_json::Value;

use super::journals::{Journals, containers};
use super::locate::Located;
use crate::args::LogRequest;
use crate::cluster::{Agent, AgentError, Fleet, Pod, RECEIPT, Sink};
use crate::output::Shortcomings;

/// Prints what `request` asks for. Of a pod that the API has, it is one container at a time.
pub async fn print(fleet: &Fleet, agent: &Agent, located: &Located, request: &LogRequest) -> Result<Shortcomings> {
    // An earlier pod may have had the same name.
    let uid = located.pod.as_ref().map(|pod| format!("--uid={}", pod.uid_on_node()));
    let exact: Vec<&str> = [RECEIPT, "--latest"].into_iter().chain(uid.as_deref()).collect();
    match run(fleet, agent, located, request, &exact).await {
        Err(error) if matches!(error.downcast_ref(), Some(AgentError::TooOld)) => {
            from_0_2_0(fleet, agent, located, request).await
        }
        result => result,
    }
}

async fn run(fleet: &Fleet, agent: &Agent, pod: &Located, request: &LogRequest, more: &[&str]) -> Result<Shortcomings> {
    let tail = format!("--tail={}", request.tail);
    let container = request.container.as_ref().map(|name| format!("--container={name}"));
    let switches = [
        (request.all_containers, "--all-containers"),
        (request.previous, "--previous"),
        (request.timestamps, "--timestamps"),
    ];
    let (namespace, name) = pod.name.split_once('/').unwrap_or_default();
    let mut command = vec!["logs", "--namespace", namespace, name, &tail];
    command.extend(container.as_deref());
    command.extend(switches.into_iter().filter_map(|(set, switch)| set.then_some(switch)).chain(more.iter().copied()));
    let mut answer = fleet.run(agent, &command, Sink::Printed).await?;
    answer.require_receipt();
    Ok(answer.finish())
}

/// That agent goes by the journal and the pod's name alone, so the journal has to show that it means this attempt.
async fn from_0_2_0(fleet: &Fleet, agent: &Agent, located: &Located, request: &LogRequest) -> Result<Shortcomings> {
    let Some((pod, container)) = located.pod.as_ref().zip(request.container.as_deref()) else {
        return run(fleet, agent, located, request, &[]).await;
    };
    let entries = Journals::of_pod(fleet, agent, &located.name).await?;
    match attempts_back(&entries, pod, container, request.previous) {
        // Of a pod that stays, it gives only the newest attempt that it removed.
        Some(back) if back <= usize::from(pod.has_finished()) => {
            run(fleet, agent, located, &LogRequest { previous: back == 1, ..request.clone() }, &[]).await
        }
        _ => Ok(vec![format!("the journal of {} does not have it, and that agent looks nowhere else", located.node)]),
    }
}

/// How many collected attempts are newer than the wanted one.
fn attempts_back(entries: &[Value], pod: &Pod, container: &str, previous: bool) -> Option<usize> {
    let id = pod.container_id(container, previous)?;
    let ours = entries.iter().filter(|entry| entry["uid"] == pod.metadata.uid);
    let attempts = ours.flat_map(containers).filter(|it| it["name"] == container);
    let wanted = attempts.clone().find(|it| it["id"] == id)?["attempt"].as_u64();
    Some(attempts.filter(|it| it["attempt"].as_u64() > wanted).count())
}
