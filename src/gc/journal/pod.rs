//! All that the journal holds of one pod, which may be spread over many lines.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::entry::{Entry, RecordedReason, RemovedContainer};
use crate::gc::policy::Reason;
use crate::model::PodUid;

pub struct PodHistory {
    pub uid: PodUid,
    /// Oldest first.
    pub entries: Vec<Entry>,
}

impl PodHistory {
    /// A name can be used again. The pod that started last comes last.
    pub fn group(entries: Vec<Entry>) -> Vec<Self> {
        let mut by_uid: HashMap<PodUid, Vec<Entry>> = HashMap::new();
        for entry in entries {
            by_uid.entry(entry.pod.uid.clone()).or_default().push(entry);
        }
        let mut pods: Vec<Self> = by_uid.into_iter().map(|(uid, entries)| Self { uid, entries }).collect();
        pods.sort_by_cached_key(|pod| {
            let started = pod.containers().filter_map(|container| container.started_at).max();
            (started, pod.entries.last().map(|entry| entry.removed_at), pod.uid.clone())
        });
        pods
    }

    pub fn name(&self) -> &str {
        self.entries.first().map_or("", |entry| &entry.pod.name)
    }

    pub fn containers(&self) -> impl Iterator<Item = &RemovedContainer> {
        self.entries.iter().flat_map(|entry| &entry.containers)
    }

    /// The highest attempt of each container, in the order in which they started.
    pub fn last_attempts(&self) -> Vec<&RemovedContainer> {
        let mut all: Vec<_> = self.containers().collect();
        all.sort_by_key(|container| container.attempt);
        let by_name: BTreeMap<_, _> = all.into_iter().map(|container| (&container.name, container)).collect();
        let mut last: Vec<_> = by_name.into_values().collect();
        last.sort_by_key(|container| container.started_at);
        last
    }

    /// The lines of the pod's own removal. There are none if it has lost only superseded records.
    pub fn removal(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(|entry| entry.reason != Reason::Superseded && entry.reason != RecordedReason::LogDisk)
    }

    pub fn logs_deleted_at(&self) -> Option<Timestamp> {
        self.entries.iter().rfind(|entry| entry.reason == RecordedReason::LogDisk).map(|entry| entry.removed_at)
    }

    pub fn superseded(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.reason == Reason::Superseded)
    }

    pub fn default_container(&self) -> Option<&str> {
        self.entries.iter().rev().find_map(|entry| entry.default_container.as_deref())
    }
}
