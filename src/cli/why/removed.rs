//! What the journal says that a pod has lost, and which of its logs are left.

use std::time::Duration;

use internment::ArcIntern;
use jiff::Timestamp;
use serde::Serialize;

use super::meaning;
use crate::cli::log_files::LogFolder;
use crate::gc::journal::{PodHistory, RecordedReason, RemovedContainer};
use crate::gc::policy::{DecidedBy, Reason};
use crate::model::Owner;
use crate::text::{age, causes, count};

/// The removal of the pod itself.
#[derive(Serialize)]
pub struct Removed {
    removed_at: Timestamp,
    reason: RecordedReason,
    meaning: &'static str,
    early: bool,
    /// Null too if its retention had no end, or the journal's line does not have it.
    early_by_seconds: Option<u64>,
    age_seconds: Option<u64>,
    due_at: Option<Timestamp>,
    decided_by: Option<ArcIntern<DecidedBy>>,
    owner: Option<Owner>,
}

impl Removed {
    /// A sweep that resumes another has a reason of its own, but it is the first that tells why the pod went.
    pub fn of(pod: &PodHistory) -> Option<Self> {
        let first = pod.removal().next()?;
        let early = first.reason.known().is_some_and(Reason::is_early);
        let early_by = first.due_at.filter(|_| early).map(|due_at| due_at.duration_since(first.removed_at));
        Some(Self {
            removed_at: first.removed_at,
            reason: first.reason.clone(),
            meaning: first.reason.known().map_or("a later release gave this reason", meaning::of_removal),
            early,
            early_by_seconds: early_by.map(|by| by.as_secs().try_into().unwrap_or(0)),
            age_seconds: first.age_seconds,
            due_at: first.due_at,
            decided_by: first.decided_by.clone(),
            owner: first.owner.clone(),
        })
    }

    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let span = |seconds| age(Duration::from_secs(seconds));
        let after = self.age_seconds.map(|seconds| format!(", {} after it ended", span(seconds))).unwrap_or_default();
        let early = match self.early_by_seconds.zip(self.due_at) {
            Some((seconds, due_at)) => format!("by {}; it was due at {due_at}", span(seconds)),
            None if self.decided_by.as_ref().is_some_and(|by| by.newest.is_some()) => {
                "yes; it was among its namespace's newest".to_owned()
            }
            None if self.decided_by.is_some() => "yes; its retention had no end".to_owned(),
            None => "yes; the journal does not say by how much".to_owned(),
        };
        let facts = [
            ("Removed", Some(format!("at {:.0}{after}", self.removed_at))),
            ("Reason", Some(format!("{}: {}", self.reason, self.meaning))),
            ("Early", self.early.then_some(early)),
            ("Retention", self.decided_by.as_ref().map(ToString::to_string)),
            ("Owner", self.owner.as_ref().map(ToString::to_string)),
        ];
        facts.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
    }
}

/// The old attempts that went while the pod stayed.
#[derive(Serialize)]
pub struct Superseded {
    records: usize,
    last_removed_at: Timestamp,
}

impl Superseded {
    pub fn of(pod: &PodHistory) -> Option<Self> {
        let last_removed_at = pod.superseded().last()?.removed_at;
        Some(Self { records: pod.superseded().map(|entry| entry.ids().count()).sum(), last_removed_at })
    }

    pub fn fact(&self) -> (&'static str, String) {
        let (records, at) = (count(self.records, "superseded record"), self.last_removed_at);
        ("Lost", format!("{records}, the last at {at:.0}, since a newer attempt had replaced each"))
    }
}

/// The log of a container's last collected attempt.
#[derive(Serialize)]
pub struct LogState {
    container: String,
    attempt: u32,
    readable: bool,
    problem: Option<String>,
}

impl LogState {
    pub fn of(pod: &PodHistory, container: &RemovedContainer, folder: &LogFolder) -> Self {
        let problem =
            folder.open(container.log_path.as_ref(), pod.logs_deleted_at()).err().map(|error| causes(error.as_ref()));
        Self { container: container.name.clone(), attempt: container.attempt, readable: problem.is_none(), problem }
    }

    /// `pod` is the arguments by which `logs` finds this pod.
    pub fn fact(&self, pod: &str) -> (&'static str, String) {
        let Self { container, attempt, .. } = self;
        let state = self.problem.clone().unwrap_or_else(|| format!("`bilgepump logs {pod} -c {container}` prints it"));
        ("Log", format!("{container}, attempt {attempt}: {state}"))
    }
}
