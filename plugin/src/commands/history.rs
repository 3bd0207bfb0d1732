//! `history`: the nodes' journals as one, oldest first.

use anyhow::Result;
use bilgepump_common::run::Run;
use bilgepump_common::summary;
use serde::Deserialize;
use serde_json::{Value, json};

use super::journals::{Journals, containers, time};
use super::subject::{unknown_kind, with_jobs_made_by_hand};
use crate::args::HistoryFilter;
use crate::cluster::Fleet;
use crate::output::{self, Shortcomings, field, or_dash, say};

pub async fn run(fleet: &Fleet, filter: &HistoryFilter) -> Result<Shortcomings> {
    let namespace = if filter.all_namespaces { None } else { Some(fleet.namespace().await?) };
    let flags = [
        namespace.as_ref().map(|namespace| format!("--namespace={namespace}")),
        filter.pod.as_ref().map(|pod| format!("--pod={pod}")),
        filter.since.map(|since| format!("--since={}s", since.as_secs())),
        filter.failed.then(|| "--failed".to_owned()),
    ];
    let run = filter.owner.as_deref().and_then(Run::parse);
    let mut owners = Vec::from_iter(filter.owner.clone());
    if let Some((namespace, run)) = namespace.as_ref().zip(run.as_ref()) {
        owners.extend(with_jobs_made_by_hand(fleet, namespace, run).await.iter().skip(1).map(Run::to_string));
    }
    let owners = owners.iter().map(|owner| format!("--owner={owner}"));
    let flags: Vec<String> = flags.into_iter().flatten().chain(owners).collect();
    let journals = Journals::of(fleet, filter.node.as_deref(), &filter.selection, &flags).await?;
    let entries = || journals.entries.iter().map(summary::Entry::deserialize).collect::<Result<Vec<_>, _>>();
    let runs = filter.summary.then(entries).transpose()?.map(|entries| summary::summarize(&entries, run.as_ref()));
    if let Some(runs) = runs.as_ref().filter(|_| fleet.wants_json()) {
        let Journals { skipped_lines, failed_nodes, nodes_without_agent, .. } = &journals;
        output::json(&json!({
            "runs": runs,
            "skipped_lines": skipped_lines,
            "failed_nodes": failed_nodes,
            "nodes_without_agent": nodes_without_agent,
        }))?;
    } else if fleet.wants_json() {
        output::json(&journals)?;
    } else if let Some(runs) = runs.as_ref().filter(|runs| !runs.is_empty()) {
        output::table(summary::HEADER, runs.iter().map(summary::Row::cells))?;
    } else if !journals.entries.is_empty() && !filter.summary {
        let rows = journals.entries.iter().flat_map(|entry| {
            let none = containers(entry).is_empty().then_some(&Value::Null);
            containers(entry).iter().chain(none).map(move |container| row(entry, container))
        });
        output::table(["REMOVED", "NODE", "WHY", "POD", "CONTAINER", "ATTEMPT", "EXIT", "FINISHED", "OWNER"], rows)?;
    } else if journals.failed_nodes.is_empty() {
        let scope =
            namespace.map(|namespace| format!(" in namespace {namespace}; -A looks in all")).unwrap_or_default();
        output::print(&format!("No journal has such a removal{scope}."))?;
        // An owner can be of any kind, so that is no error.
        if let Some((kind, _)) = filter.owner.as_ref().and_then(|owner| owner.split_once('/')).filter(|_| run.is_none())
        {
            say(&format!("warning: {}", unknown_kind(kind)));
        }
    }
    Ok(journals.gaps())
}

fn row(entry: &Value, container: &Value) -> [String; 9] {
    let to_the_second = |value| or_dash(time(value).map(|time| format!("{time:.0}")));
    let exit = match container["exit_reason"].as_str() {
        None | Some("" | "Completed" | "Error") => field(&container["exit_code"]),
        Some(reason) => format!("{} {reason}", field(&container["exit_code"])),
    };
    let owner = &entry["owner"];
    [
        to_the_second(&entry["removed_at"]),
        field(&entry["node"]),
        field(&entry["reason"]),
        format!("{}/{}", field(&entry["namespace"]), field(&entry["pod"])),
        field(&container["name"]),
        field(&container["attempt"]),
        exit,
        to_the_second(&container["finished_at"]),
        or_dash(owner.is_object().then(|| format!("{}/{}", field(&owner["kind"]), field(&owner["name"])))),
    ]
}
