//! `sweep --dry-run`: each pod's verdict, and the reason for it.

use std::io::{self, Write};

use bilgepump_common::estimate::Estimate;
use jiff::Timestamp;
use serde::Serialize;

use super::output::{Lazily, Out, or_dash};
use super::sizes::print_sizes;
use crate::gc::Pass;
use crate::gc::logs::LogPreview;
use crate::gc::once::Summary;
use crate::gc::policy::{DecidedBy, Decision};
use crate::model::{Bytes, Keep, PodRef};
use crate::text::{age, count, size};

#[derive(Serialize)]
struct Document<'a, P> {
    #[serde(flatten)]
    summary: &'a Summary,
    pods: P,
    logs: &'a [LogPreview],
    estimate: Option<Estimate>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    pod: &'a PodRef,
    #[serde(flatten)]
    decision: Decision,
    age_seconds: Option<u64>,
    due_at: Option<Timestamp>,
    decided_by: Option<&'a DecidedBy>,
    containers: usize,
    sandboxes: usize,
    superseded: usize,
    bytes: Bytes,
}

pub fn print(pass: &Pass, logs: &[LogPreview], summary: &Summary, out: &mut Out) -> io::Result<()> {
    let mut verdicts = Vec::from_iter(&pass.plan.verdicts);
    verdicts.sort_by_key(|verdict| (verdict.decision, &verdict.pod.name.namespace, &verdict.pod.name.name));
    let pods = verdicts.iter().map(|verdict| (&verdict.pod, verdict));
    if out.wants_json() {
        let pods = Lazily(pods.map(|(pod, verdict)| Row {
            pod: &pod.name,
            decision: verdict.decision,
            age_seconds: verdict.terms.age.map(|age| age.as_secs()),
            due_at: verdict.terms.due_at,
            decided_by: verdict.terms.decided_by.as_deref(),
            containers: pod.containers.len(),
            sandboxes: pod.sandboxes.len(),
            superseded: verdict.superseded,
            bytes: pod.bytes(),
        }));
        return out.json(&Document { summary, pods, logs, estimate: pass.estimate() });
    }

    let rows = pods.map(|(pod, verdict)| {
        let (decision, reason) = match verdict.decision {
            Decision::Remove(why) => ("remove".to_owned(), why.into_str()),
            Decision::Keep(why) if verdict.superseded > 0 => {
                (format!("keep, less {} superseded", verdict.superseded), why.into_str())
            }
            Decision::Keep(why) => ("keep".to_owned(), why.into_str()),
        };
        let containers = pod.containers.len().to_string();
        [
            pod.name.to_string(),
            decision,
            reason.to_owned(),
            or_dash(verdict.terms.age.map(age)),
            containers,
            size(pod.bytes().total()),
            or_dash(verdict.terms.due_at),
            or_dash(verdict.terms.decided_by.as_deref()),
        ]
    });
    out.table(["POD", "VERDICT", "REASON", "AGE", "CONTAINERS", "SIZE", "DUE", "RETENTION"], rows)?;
    let whole = verdicts.iter().filter(|verdict| matches!(verdict.decision, Decision::Remove(_))).count();
    let superseded = count(verdicts.iter().map(|verdict| verdict.superseded).sum(), "superseded record");
    writeln!(out, "\nDry run: a sweep would remove {} and {superseded}.", count(whole, "pod"))?;
    if let newest @ 1.. = pass.plan.count(Decision::Keep(Keep::Newest)) {
        writeln!(
            out,
            "It would spare {} past retention, since each namespace's ten newest stay.",
            count(newest, "pod")
        )?;
    }
    if let Some(estimate) = pass.estimate().and_then(|it| it.describe()) {
        writeln!(out, "{estimate}")?;
    }
    if !logs.is_empty() {
        writeln!(
            out,
            "The log disk is short, so the daemon would then delete the logs of {}.\n",
            count(logs.len(), "pod")
        )?;
        out.table(["LOGS OF", "SIZE"], logs.iter().map(|logs| [logs.pod.to_string(), size(logs.space.bytes)]))?;
    }
    print_sizes(summary, out)?;
    out.name_node(pass.node.as_deref())
}
