//! A log that kubelet no longer serves, from the node's agent.

use anyhow::Result;

use super::locate::Located;
use crate::args::LogRequest;
use crate::cluster::{Agent, Fleet, RECEIPT};
use crate::output::Shortcomings;

/// Prints what `request` asks for. Of a pod that the API has, it is one container at a time.
pub async fn print(fleet: &Fleet, agent: &Agent, located: &Located, request: &LogRequest) -> Result<Shortcomings> {
    let uid = located.uid.as_ref().map(|uid| format!("--uid={uid}"));
    let tail = format!("--tail={}", request.tail);
    let container = request.container.as_ref().map(|name| format!("--container={name}"));
    let switches = [
        (request.all_containers, "--all-containers"),
        (request.previous, "--previous"),
        (request.timestamps, "--timestamps"),
        (request.prefix, "--prefix"),
    ];
    let (namespace, name) = located.name.split_once('/').unwrap_or_default();
    let mut command = vec!["logs", "--namespace", namespace, name, &tail, "--latest", RECEIPT];
    command.extend([&uid, &container].into_iter().flatten().map(String::as_str));
    command.extend(switches.into_iter().filter_map(|(set, switch)| set.then_some(switch)));
    Ok(fleet.print(agent, &command).await?.finish())
}
