//! `history`: the journal, oldest first.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use bilgepump_common::summary;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use tracing::warn;

use super::output::{Out, Shortcomings, node_label, or_dash};
use crate::config::{Config, duration};
use crate::gc::journal::{Entry, History, Journal, RemovedContainer};
use crate::gc::policy::Reason;
use crate::model::{Owner, Run};
use crate::node::{Access, NodeName};
use crate::text::count;

#[derive(clap::Args)]
pub struct Filter {
    /// Only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only pods whose name, or NAMESPACE/NAME, begins with this
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// Only pods of the run or owner with this KIND/NAME or NAME, such as cronjob/nightly; repeatable
    #[arg(long, value_name = "NAME")]
    owner: Vec<String>,
    /// Only what was removed within this time, such as 2h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    since: Option<Duration>,
    /// Only pods that failed, or in which a container did
    #[arg(long)]
    failed: bool,
    /// A row for each run, with how many of its pods went early, and why
    #[arg(long)]
    summary: bool,
}

impl Filter {
    fn admits(&self, entry: &Entry, now: Timestamp) -> bool {
        let earliest = self.since.and_then(|since| now.checked_sub(since).ok());
        let named = |name: &String| {
            entry.pod.name.starts_with(name) || (name.contains('/') && entry.pod.to_string().starts_with(name))
        };
        self.namespace.as_ref().is_none_or(|namespace| **namespace == *entry.pod.namespace)
            && self.pod.as_ref().is_none_or(named)
            && (self.owner.is_empty() || self.owner.iter().any(|wanted| is_of(entry, wanted)))
            && earliest.is_none_or(|earliest| entry.removed_at >= earliest)
            && (!self.failed
                || entry.failed
                || entry.containers.iter().any(|c| c.exit_code.is_some_and(|code| code != 0)))
    }
}

/// `wanted` may be as `kubectl get -o name` prints it: `job.batch/nightly`.
fn is_of(entry: &Entry, wanted: &str) -> bool {
    let is_owner = |owner: &Owner| {
        let (kind, name) = wanted.split_once('/').unwrap_or((&owner.kind, wanted));
        let without_group = kind.split_once('.').map_or(kind, |(kind, _)| kind);
        *owner.name == *name && owner.kind.eq_ignore_ascii_case(without_group)
    };
    let mut runs = entry.runs.iter().filter_map(|run| Run::parse(run));
    entry.owner.as_ref().is_some_and(is_owner)
        || runs.any(|run| *run.name == *wanted || Some(run) == Run::parse(wanted))
}

#[derive(Serialize)]
struct Document<'a> {
    node: Option<&'a str>,
    #[serde(flatten)]
    history: &'a History,
}

pub async fn run(config: &Config, access: Access, filter: &Filter, out: &mut Out) -> Result<Shortcomings> {
    let now = Timestamp::now();
    let history = Journal::new(config).read(|entry| filter.admits(entry, now))?;
    if history.skipped_lines > 0 {
        warn!(
            "skipped {} of the journal: torn, over 4 MiB, or from a later release",
            count(history.skipped_lines, "line")
        );
    }
    let node = NodeName::new(access).get(&config.kubelet).await;
    let node = node.as_deref().or_else(|| history.entries.last()?.node.as_deref());
    let runs = filter.summary.then(|| by_run(&history, filter)).transpose()?;
    if let Some(runs) = runs.as_ref().filter(|_| out.wants_json()) {
        out.json(&json!({ "node": node, "runs": runs, "skipped_lines": history.skipped_lines }))?;
    } else if out.wants_json() {
        out.json(&Document { node, history: &history })?;
    } else if runs.as_ref().map_or(history.entries.is_empty(), Vec::is_empty) {
        writeln!(out, "The journal in {} has no such removal.", config.state_dir.display())?;
        out.name_node(node)?;
    } else if let Some(runs) = runs {
        out.table(summary::HEADER, runs.iter().map(summary::Row::cells))?;
        out.name_node(node)?;
    } else {
        let rows = history.entries.iter().flat_map(|entry| {
            let containers = entry.containers.iter().map(Some).chain(entry.containers.is_empty().then_some(None));
            containers.map(move |container| row(entry, container, node))
        });
        let header = [
            "REMOVED",
            "WHY",
            "POD",
            "CONTAINER",
            "ATTEMPT",
            "EXIT",
            "STARTED",
            "FINISHED",
            "NODE",
            "OWNER",
            "WAS DUE",
        ];
        out.table(header, rows)?;
    }
    Ok(Vec::new())
}

/// From the entries' JSON, as the plugin makes it for many nodes.
fn by_run(history: &History, filter: &Filter) -> serde_json::Result<Vec<summary::Row>> {
    let entries = history.entries.iter().map(|entry| serde_json::from_value(serde_json::to_value(entry)?));
    let named = filter.owner.first().and_then(|owner| Run::parse(owner));
    Ok(summary::summarize(&entries.collect::<Result<Vec<_>, _>>()?, named.as_ref()))
}

fn row(entry: &Entry, container: Option<&RemovedContainer>, node: Option<&str>) -> [String; 11] {
    let time = |time: Option<Timestamp>| or_dash(time.map(|time| format!("{time:.0}")));
    let exit = container.and_then(|container| match (container.exit_code?, container.exit_reason.as_str()) {
        (code, "" | "Completed" | "Error") => Some(code.to_string()),
        (code, reason) => Some(format!("{code} {reason}")),
    });
    let was_due = match entry.due_at {
        Some(_) => Some(time(entry.due_at)),
        // A retention with no end has no time. Nor has a line from before the journal held either.
        None => entry.decided_by.as_ref().map(|_| "never".to_owned()),
    };
    [
        time(Some(entry.removed_at)),
        entry.reason.to_string(),
        entry.pod.to_string(),
        or_dash(container.map(|container| &container.name)),
        or_dash(container.map(|container| container.attempt)),
        or_dash(exit),
        time(container.and_then(|container| container.started_at)),
        time(container.and_then(|container| container.finished_at)),
        node_label(entry.node.as_deref().or(node)).into_owned(),
        or_dash(entry.owner.as_ref()),
        or_dash(was_due.filter(|_| entry.reason.known().is_some_and(Reason::is_early))),
    ]
}
