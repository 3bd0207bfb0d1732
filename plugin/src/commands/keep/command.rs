//! Annotates the pods, and says what came of each.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use bilgepump_common::retention::Retention;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::bound::Bounds;
use super::deletion::Owners;
use super::outlook;
use crate::args::KeepRequest;
use crate::cluster::{AgentError, ApiError, ApiProxy, Fleet, Pod, is_forbidden};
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
    /// For a pod that has finished: when that ends, or what its node and its owner allow of it.
    until: Option<Timestamp>,
    /// Whether its owner may delete it before that.
    may_be_deleted: bool,
    error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Kept,
    AlreadyKept,
    /// It is annotated, but may have been collected.
    Unconfirmed,
    /// Its node ignores the annotation.
    Ignored,
    Collected,
    Deleted,
    Failed,
}

pub async fn run(fleet: &Fleet, request: &KeepRequest) -> Result<Shortcomings> {
    let subject = Subject::of(fleet, &request.target).await?;
    let pods = find(fleet, &subject, request).await?;
    let mut rows: Vec<Row> =
        stream::iter(&pods).map(|pod| keep(fleet, pod, &request.length)).buffered(AT_ONCE).collect().await;
    let (bounds, owners, later) =
        tokio::join!(Bounds::read(fleet, &pods), Owners::read(fleet, &subject.namespace, &pods), async {
            let What::Run(run) = &subject.what else { return None };
            outlook::note(fleet, &subject.namespace, run, &request.length).await
        });
    let mut notes = if rows.iter().any(Row::is_kept) { bounds.notes(&request.length) } else { Vec::new() };
    let kept = rows.iter_mut().zip(&pods).filter(|(row, _)| row.is_kept());
    notes.extend(BTreeSet::from_iter(kept.flat_map(|(row, pod)| row.promise(pod, bounds.of(pod), &owners))));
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
    shortcomings.extend(
        (!rows.iter().any(Row::is_kept) && shortcomings.is_empty()).then(|| "no pod was left to keep".to_owned()),
    );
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
async fn annotate(api: &ApiProxy, pod: &Pod, length: &str) -> Result<Option<String>> {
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
    let name = &pod.metadata.name;
    let (state, error) = match &annotated {
        Err(error) if matches!(error.downcast_ref(), Some(ApiError::NotFound(_))) => (State::Deleted, None),
        Err(error) => (State::Failed, Some(causes(error.as_ref()))),
        Ok(_) if pod.metadata.deletion_timestamp.is_some() => (State::Deleted, None),
        // Only now, since it may have gone while it was being annotated.
        Ok(_) => match kubelet_log::was_collected(&fleet.api, pod).await {
            Err(error) => {
                let why = causes(error.as_ref());
                (
                    State::Unconfirmed,
                    Some(format!("{name} is annotated, but kubelet does not show that it has a log: {why}")),
                )
            }
            Ok(true) => (State::Collected, None),
            Ok(false) if longer.is_some() => (State::AlreadyKept, None),
            Ok(false) => (State::Kept, None),
        },
    };
    let retention = matches!(state, State::Kept | State::AlreadyKept | State::Unconfirmed).then(|| value.to_owned());
    Row { pod: name.clone(), state, retention, until: None, may_be_deleted: false, error }
}

impl Row {
    fn is_kept(&self) -> bool {
        matches!(self.state, State::Kept | State::AlreadyKept)
    }

    /// Cuts what was asked down to what will hold, and returns a note on each deletion that comes before that.
    fn promise(&mut self, pod: &Pod, bound: Retention, owners: &Owners) -> Vec<String> {
        if bound == Retention::ZERO {
            (self.state, self.retention) = (State::Ignored, None);
            self.error = Some(format!("the node of {} ignores the annotation", self.pod));
            return Vec::new();
        }
        let length = self.retention.as_deref().map_or(bound, Retention::asked_by).min(bound);
        let deletions = owners.deletions(pod, length);
        let length = deletions.iter().filter_map(|it| it.after).map(Retention::For).fold(length, Retention::min);
        if let (Retention::For(length), Some(end)) = (length, pod.finished_at()) {
            self.until = end.checked_add(length).ok();
        }
        self.may_be_deleted = deletions.iter().any(|it| it.after.is_none());
        deletions.into_iter().map(|it| it.note).collect()
    }

    fn cells(&self) -> [String; 4] {
        let state = match self.state {
            State::Kept | State::AlreadyKept if self.may_be_deleted => "kept unless deleted",
            State::Kept => "kept",
            State::AlreadyKept => "already kept",
            State::Unconfirmed => "unconfirmed",
            State::Ignored => "ignored",
            State::Collected => "already collected",
            State::Deleted => "deleted",
            State::Failed => "not annotated",
        };
        let until =
            self.until.map(|until| format!("{until:.0}{}", if until < Timestamp::now() { " (past)" } else { "" }));
        [self.pod.clone(), state.to_owned(), or_dash(self.retention.as_ref()), or_dash(until)]
    }
}
