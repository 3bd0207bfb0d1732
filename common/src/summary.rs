//! `history --summary`: the journal's entries as a row for each run.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::objects::Owner;
use crate::output::or_dash;
use crate::run::Run;
use crate::text::age;

/// The reasons for which a pod goes ahead of its retention.
const EARLY_REASONS: [&str; 3] = ["pressure", "count", "memory"];
pub const HEADER: [&str; 8] = ["LAST REMOVED", "NAMESPACE", "RUN", "PODS", "FAILED", "EARLY", "YOUNGEST EARLY", "WHY"];

/// What is needed of an entry of `history -o json`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    namespace: String,
    uid: String,
    removed_at: Timestamp,
    reason: String,
    failed: bool,
    age_seconds: Option<u64>,
    owner: Option<Owner>,
    runs: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Row {
    namespace: String,
    /// For pods of no run it is their owner, if they have one.
    run: Option<String>,
    pods: usize,
    failed: usize,
    early: usize,
    youngest_early_age_seconds: Option<u64>,
    pods_by_reason: BTreeMap<String, usize>,
    /// How many pods have lost their log files too.
    logs_deleted: usize,
    last_removed_at: Timestamp,
}

impl Entry {
    /// The `named` run if it is one of the pod's, else the widest.
    fn run(&self, named: Option<&Run>) -> Option<String> {
        let named = named.map(Run::to_string).filter(|run| self.runs.contains(run));
        let owner = self.owner.as_ref().map(|owner| format!("{}/{}", owner.kind.to_lowercase(), owner.name));
        named.or_else(|| self.runs.first().cloned()).or(owner)
    }
}

/// Each pod counts once, under the reason for which it began to go. `entries` and the rows are oldest first.
pub fn summarize(entries: &[Entry], named: Option<&Run>) -> Vec<Row> {
    let mut pods = HashMap::<&str, Vec<&Entry>>::new();
    // A pod that has lost only superseded records is still there.
    for entry in entries.iter().filter(|entry| entry.reason != "superseded") {
        pods.entry(&entry.uid).or_default().push(entry);
    }
    let mut rows = BTreeMap::<(&str, Option<String>), Row>::new();
    for entries in pods.values() {
        let (first, run) = (entries[0], entries.iter().find_map(|entry| entry.run(named)));
        let empty = Row { namespace: first.namespace.clone(), run: run.clone(), ..Row::default() };
        let row = rows.entry((&first.namespace, run)).or_insert(empty);
        row.logs_deleted += usize::from(entries.iter().any(|entry| entry.reason == "log_disk"));
        row.last_removed_at = row.last_removed_at.max(entries[entries.len() - 1].removed_at);
        if first.reason == "log_disk" {
            continue;
        }
        row.pods += 1;
        row.failed += usize::from(first.failed);
        *row.pods_by_reason.entry(first.reason.clone()).or_default() += 1;
        if EARLY_REASONS.contains(&&*first.reason) {
            row.early += 1;
            row.youngest_early_age_seconds = row.youngest_early_age_seconds.into_iter().chain(first.age_seconds).min();
        }
    }
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by_key(|row| row.last_removed_at);
    rows
}

impl Row {
    pub fn cells(&self) -> [String; 8] {
        let reasons = self.pods_by_reason.iter().map(|(reason, pods)| format!("{pods} {reason}"));
        let logs = (self.logs_deleted > 0).then(|| format!("logs of {} deleted", self.logs_deleted));
        [
            format!("{:.0}", self.last_removed_at),
            self.namespace.clone(),
            or_dash(self.run.as_ref()),
            self.pods.to_string(),
            self.failed.to_string(),
            self.early.to_string(),
            or_dash(self.youngest_early_age_seconds.map(|seconds| age(Duration::from_secs(seconds)))),
            reasons.chain(logs).collect::<Vec<_>>().join(", "),
        ]
    }
}
