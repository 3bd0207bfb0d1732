//! Reads the journals of one node or many.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::args::Selection;
use crate::cluster::{Agent, Fleet, Member, NoAgent};
use crate::output::{Shortcomings, progress, say};
use crate::text::{causes, count};

/// Each is a kubectl, of some 50 MiB.
pub const AT_ONCE: usize = 16;
const NODES_NAMED: usize = 20;

#[derive(Default, Serialize)]
pub struct Journals {
    /// As the agents gave them, each with its `node`, oldest first.
    pub entries: Vec<Value>,
    pub skipped_lines: u64,
    /// Why, for each node whose agent did not answer.
    pub failed_nodes: BTreeMap<String, String>,
    pub nodes_without_agent: Vec<String>,
}

impl Journals {
    /// Of one `node`, or else of all that are selected.
    pub async fn of(fleet: &Fleet, node: Option<&str>, selection: &Selection, filter: &[String]) -> Result<Self> {
        let Some(node) = node else { return Self::of_nodes(fleet, selection.selector.as_deref(), filter).await };
        Self::of_node(fleet, &fleet.agent_on(node).await?, filter).await.with_context(|| format!("on {node}"))
    }

    async fn of_node(fleet: &Fleet, agent: &Agent, filter: &[String]) -> Result<Self> {
        let command = ["history", "--output=json"].into_iter().chain(filter.iter().map(String::as_str));
        let mut history = fleet.ask(agent, &command.collect::<Vec<_>>()).await?.json()?;
        let mut entries: Vec<Value> =
            serde_json::from_value(history["entries"].take()).context("it gave no entries")?;
        for entry in &mut entries {
            entry
                .as_object_mut()
                .context("an entry is not an object")?
                .insert("node".into(), agent.node.clone().into());
        }
        Ok(Self { entries, skipped_lines: history["skipped_lines"].as_u64().unwrap_or(0), ..Self::default() })
    }

    async fn of_nodes(fleet: &Fleet, selector: Option<&str>, filter: &[String]) -> Result<Self> {
        let (mut all, mut agents) = (Self::default(), Vec::new());
        for Member { node, agent, .. } in fleet.members(selector).await? {
            match agent {
                Ok(agent) => agents.push(agent),
                Err(NoAgent::Absent(_)) => all.nodes_without_agent.push(node),
                Err(why) => drop(all.failed_nodes.insert(node, why.to_string())),
            }
        }
        ensure!(!agents.is_empty() || !all.failed_nodes.is_empty(), "no node has an agent");
        let bar = progress("Reading the journals", Some(agents.len()));
        let read = |agent| async move { (agent, Self::of_node(fleet, agent, filter).await) };
        let mut answers = stream::iter(&agents).map(read).buffer_unordered(AT_ONCE);
        while let Some((agent, journal)) = answers.next().await {
            bar.inc(1);
            match journal {
                Ok(journal) => {
                    all.entries.extend(journal.entries);
                    all.skipped_lines = all.skipped_lines.saturating_add(journal.skipped_lines);
                }
                Err(error) => drop(all.failed_nodes.insert(agent.node.clone(), causes(error.as_ref()))),
            }
        }
        all.entries.sort_by_cached_key(|entry| (time(&entry["removed_at"]), entry["node"].to_string()));
        Ok(all)
    }

    /// Warns of what was not read, and returns a line for each way in which nodes failed.
    pub fn gaps(&self) -> Shortcomings {
        if !self.nodes_without_agent.is_empty() {
            say(&format!("warning: no agent runs on {}", some_of(&self.nodes_without_agent)));
        }
        if self.skipped_lines > 0 {
            say(&format!("warning: {} of the journals could not be read", count(self.skipped_lines as usize, "line")));
        }
        by_cause(&self.failed_nodes)
    }
}

/// A line for each way in which nodes failed.
pub fn by_cause(failed_nodes: &BTreeMap<String, String>) -> Shortcomings {
    let mut by_cause = BTreeMap::<&str, Vec<String>>::new();
    failed_nodes.iter().for_each(|(node, why)| by_cause.entry(why).or_default().push(node.clone()));
    by_cause.iter().map(|(why, nodes)| format!("{}: {why}", some_of(nodes))).collect()
}

/// As many names as leave room for the rest of the line.
pub fn some_of(nodes: &[String]) -> String {
    let mut length = 0;
    let fits = |node: &&String| {
        length += node.len();
        length < 512
    };
    let (named, rest) = nodes.split_at(nodes.iter().take(NODES_NAMED).take_while(fits).count());
    named.join(", ") + &if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) }
}

/// Whether an entry or a verdict is of exactly this NAMESPACE/NAME. The agent's filter takes a prefix.
pub fn is_of(entry: &Value, pod: &str) -> bool {
    pod.split_once('/').is_some_and(|(namespace, name)| entry["namespace"] == namespace && entry["pod"] == name)
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

pub fn containers(entry: &Value) -> &[Value] {
    entry["containers"].as_array().map_or(&[], Vec::as_slice)
}
