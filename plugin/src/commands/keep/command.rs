//! Annotates the pods, and says what came of each.

use anyhow::{Result, bail, ensure};
use bilgepump_common::retention::Retention;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{bound, outlook};
use crate::args::KeepRequest;
use crate::cluster::{AgentError, Api, ApiError, Fleet, Pod, is_forbidden};
use crate::commands::kubelet_log;
use crate::commands::subject::{RunPods, Subject, What, unknown_kind};
use crate::output::{self, Shortcomings, or_dash};
use crate::text::{causes, count};

const AT_ONCE: usize = 16;

#[derive(Serialize)]
struct Row {
    pod: String,
    state: State,
    /// Its annotation's value.
    retention: Option<String>,
    /// When that ends, for a pod that has finished.
    until: Option<Timestamp>,
    error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Kept,
    AlreadyKept,
    Collected,
    Deleted,
    Failed,
}

pub async fn run(fleet: &Fleet, request: &KeepRequest) -> Result<Shortcomings> {
    let subject = Subject::of(fleet, &request.target).await?;
    let pods = find(fleet, &subject, request).await?;
    let rows: Vec<Row> =
        stream::iter(&pods).map(|pod| keep(fleet, pod, &request.length)).buffered(AT_ONCE).collect().await;
    let is_kept = |row: &Row| matches!(row.state, State::Kept | State::AlreadyKept);
    let kept = Vec::from_iter(pods.iter().zip(&rows).filter(|(_, row)| is_kept(row)).map(|(pod, _)| pod));

    let (mut notes, later) = tokio::join!(bound::notes(fleet, &kept, &request.length), async {
        let What::Run(run) = &subject.what else { return Vec::new() };
        outlook::notes(fleet, &subject.namespace, run, &request.length).await
    });
    notes.extend(later);
    let collected = rows.iter().filter(|row| row.state == State::Collected).count();
    notes.extend((collected > 0).then(|| {
        let (pods, it) = (count(collected, "pod"), subject.arguments());
        format!("{pods} had been collected already. An operator may still read the logs: kubectl bilgepump logs {it}")
    }));
    if fleet.wants_json() {
        output::json(&json!({"namespace": subject.namespace, "pods": rows, "notes": notes}))?;
    } else {
        output::table(["POD", "STATE", "RETENTION", "UNTIL"], rows.iter().map(Row::cells))?;
        notes.iter().try_for_each(|note| output::print(&format!("\n{note}")))?;
    }
    let mut shortcomings = Vec::from_iter(rows.iter().filter_map(|row| row.error.clone()).take(AT_ONCE));
    shortcomings.extend((kept.is_empty() && shortcomings.is_empty()).then(|| "no pod was left to keep".to_owned()));
    Ok(shortcomings)
}

async fn find(fleet: &Fleet, Subject { namespace, what }: &Subject, request: &KeepRequest) -> Result<Vec<Pod>> {
    match what {
        What::Run(run) => {
            let pods = RunPods::find(fleet, namespace, run).await?.pods;
            ensure!(!pods.is_empty(), "{run} has no pods in namespace {namespace}, so nothing was changed");
            Ok(pods)
        }
        What::Pod(name) => {
            match (fleet.api.get(&format!("namespaces/{namespace}/pods/{name}")).await, &request.target.prefix) {
                (Ok(Some(pod)), _) => Ok(vec![pod]),
                (Err(error), prefix) if prefix.is_none() || !is_forbidden(&error) => Err(error),
                (_, Some(prefix)) => {
                    bail!(AgentError::BadInput(format!("{}, and you see no pod {prefix}/{name}", unknown_kind(prefix))))
                }
                (_, None) => bail!("there is no pod {name} in namespace {namespace}"),
            }
        }
    }
}

/// Returns the value that the pod had, if that was as long. The second annotation keeps the first from cutting short
/// a retention that the node's settings give, which a tenant cannot read.
async fn annotate(api: &Api, pod: &Pod, length: &str) -> Result<Option<String>> {
    let mut metadata = pod.metadata.clone();
    loop {
        let has = metadata.annotations.get(Retention::ANNOTATION);
        let longer = has.filter(|has| Retention::asked_by(has) >= Retention::asked_by(length));
        if longer.is_some() && longer == metadata.annotations.get(Retention::AT_LEAST_ANNOTATION) {
            return Ok(longer.cloned());
        }
        let value = longer.map_or(length, String::as_str);
        let annotations = json!({Retention::ANNOTATION: value, Retention::AT_LEAST_ANNOTATION: value});
        let Err(error) = api.annotate_unless_changed(&metadata, annotations).await else { return Ok(longer.cloned()) };
        // Someone may have asked for longer meanwhile.
        let has_changed =
            |now: &Pod| now.metadata.uid == metadata.uid && now.metadata.resource_version != metadata.resource_version;
        match api.get(&metadata.pod_path()).await {
            Ok(Some(now)) if has_changed(&now) && !is_forbidden(&error) => metadata = now.metadata,
            _ => return Err(error),
        }
    }
}

/// A collected pod is annotated too, in case that kubelet's word on it is wrong.
async fn keep(fleet: &Fleet, pod: &Pod, length: &str) -> Row {
    let annotated = annotate(&fleet.api, pod, length).await;
    let longer = annotated.as_ref().ok().and_then(Option::as_deref);
    let value = longer.unwrap_or(length);
    // Only now, since it may have gone while it was being annotated.
    let state = match &annotated {
        Err(error) if matches!(error.downcast_ref(), Some(ApiError::NotFound(_))) => State::Deleted,
        Err(_) => State::Failed,
        Ok(_) if pod.metadata.deletion_timestamp.is_some() => State::Deleted,
        Ok(_) if kubelet_log::was_collected(&fleet.api, pod).await => State::Collected,
        Ok(_) if longer.is_some() => State::AlreadyKept,
        Ok(_) => State::Kept,
    };
    let retention = matches!(state, State::Kept | State::AlreadyKept).then(|| value.to_owned());
    let until = match (retention.as_deref().map(Retention::asked_by), pod.finished_at()) {
        (Some(Retention::For(length)), Some(end)) => end.checked_add(length).ok(),
        _ => None,
    };
    let error = annotated.err().filter(|_| state == State::Failed).map(|error| causes(error.as_ref()));
    Row { pod: pod.metadata.name.clone(), state, retention, until, error }
}

impl Row {
    fn cells(&self) -> [String; 4] {
        let state = match self.state {
            State::Kept => "kept",
            State::AlreadyKept => "already kept",
            State::Collected => "already collected",
            State::Deleted => "deleted",
            State::Failed => "not annotated",
        };
        let until =
            self.until.map(|until| format!("{until:.0}{}", if until < Timestamp::now() { " (past)" } else { "" }));
        [self.pod.clone(), state.to_owned(), or_dash(self.retention.as_ref()), or_dash(until)]
    }
}
