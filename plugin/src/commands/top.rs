//! `top`: what each namespace holds and has lost, summed over the nodes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use bilgepump_common::CAP;
use bilgepump_common::page::{HOURS, Held, Page, Removed};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;

use super::journals::by_cause;
use super::scrape::{AT_ONCE, Scraper};
use crate::args::Selection;
use crate::cluster::{Fleet, Member, NoAgent};
use crate::output::{self, Shortcomings, or_dash, progress, say};
use crate::text::{age, causes, size};

#[derive(Default, Serialize)]
struct Row {
    namespace: String,
    #[serde(flatten)]
    held: Held,
    /// On how many it has records.
    nodes: usize,
    fullest_node: Option<String>,
    /// In that node's larger list.
    fullest_node_bytes: u64,
    #[serde(skip)]
    removed: Removed,
    removed_due: u64,
    removed_early: u64,
    mean_log_seconds: Option<u64>,
    shortest_log_seconds: Option<u64>,
}

pub async fn run(fleet: &Fleet, selection: &Selection) -> Result<Shortcomings> {
    let mut members = fleet.members(selection.selector.as_deref()).await?;
    members.retain(|member| !matches!(member.agent, Err(NoAgent::Absent(_))));
    ensure!(!members.is_empty(), "no node has an agent");
    let (bar, scraper) = (progress("Asking the agents", Some(members.len())), &Scraper::new(fleet));
    let read = async |Member { node, agent, .. }| (node, async { scraper.page(&agent?).await }.await);
    let mut pages = stream::iter(members).map(read).buffer_unordered(AT_ONCE);
    let (mut rows, mut failed_nodes) = (BTreeMap::new(), BTreeMap::new());
    while let Some((node, page)) = pages.next().await {
        bar.inc(1);
        if let Err(error) = page.and_then(|page| add(&mut rows, &node, page)) {
            failed_nodes.insert(node, causes(error.as_ref()));
        }
    }
    drop(bar);

    let is_wanted = |(namespace, _): &(String, Row)| fleet.options.namespace.as_ref().is_none_or(|it| it == namespace);
    let mut rows: Vec<Row> = rows.into_iter().filter(is_wanted).map(|(namespace, row)| row.finish(namespace)).collect();
    rows.sort_by_key(|row| Reverse((row.bytes(), row.removed_early, row.removed_due)));
    if fleet.wants_json() {
        output::json(&json!({"hours": HOURS, "namespaces": rows, "failed_nodes": failed_nodes}))?;
    } else {
        let header = ["NAMESPACE", "PODS", "NEWEST", "HELD", "FULLEST NODE", "DUE", "EARLY", "LOGS LAST", "SHORTEST"];
        output::table(header, rows.iter().map(Row::cells))?;
        output::print(&format!(
            "\nNEWEST pods are past their retention, and stay as their namespace's ten newest on a node.\n\
             The last four columns are of the pods that were collected in the last {HOURS} hours."
        ))?;
    }
    scraper.advice().iter().for_each(|advice| say(&format!("warning: {advice}")));
    Ok(by_cause(&failed_nodes))
}

/// Adds as much as the agent knows, and fails if that is not all.
fn add(rows: &mut BTreeMap<String, Row>, node: &str, Page { held, removed, .. }: Page) -> Result<()> {
    for (namespace, &held) in held.iter().flatten() {
        let (row, bytes) = (rows.entry(namespace.clone()).or_default(), held.container_bytes.max(held.sandbox_bytes));
        row.held.add(held);
        row.nodes += 1;
        // Among equals the first by name, in whatever order they answer.
        if (bytes, row.fullest_node.as_deref()) > (row.fullest_node_bytes, Some(node)) {
            (row.fullest_node, row.fullest_node_bytes) = (Some(node.to_owned()), bytes);
        }
    }
    removed.iter().flatten().for_each(|(namespace, &it)| rows.entry(namespace.clone()).or_default().removed.add(it));
    ensure!(held.is_some(), "the agent has not listed the runtime whole");
    ensure!(removed.is_some(), "the agent has not been able to read its journal");
    Ok(())
}

impl Row {
    fn finish(self, namespace: String) -> Self {
        let Removed { due, early, dated, total_age_seconds, youngest_age_seconds } = self.removed;
        Self {
            namespace,
            removed_due: due,
            removed_early: early,
            mean_log_seconds: total_age_seconds.checked_div(dated),
            shortest_log_seconds: youngest_age_seconds,
            ..self
        }
    }

    fn bytes(&self) -> u64 {
        self.held.container_bytes.saturating_add(self.held.sandbox_bytes)
    }

    fn cells(&self) -> [String; 9] {
        let span = |seconds: Option<u64>| or_dash(seconds.map(|seconds| age(Duration::from_secs(seconds))));
        let share = self.fullest_node_bytes.saturating_mul(100) / CAP;
        [
            self.namespace.clone(),
            self.held.pods.to_string(),
            self.held.newest_pods.to_string(),
            size(self.bytes()),
            or_dash(self.fullest_node.as_ref().map(|node| format!("{node} ({share}%)"))),
            self.removed_due.to_string(),
            self.removed_early.to_string(),
            span(self.mean_log_seconds),
            span(self.shortest_log_seconds),
        ]
    }
}
