//! The logs that may go: those of the pods that the journal shows collected, and that have not run since.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use jiff::Timestamp;

use super::plan::PodLogs;
use crate::config::{self, Config, Gc};
use crate::contract::log_may_go;
use crate::gc::journal::{Entry, Journal, Reader};
use crate::host::pod_log::LogRoot;
use crate::model::{PodUid, Retention, Space};

/// A healthy disk can stay short for good, so this reads each line of the journal only once.
#[derive(Default)]
pub struct Collected {
    journal: Option<Reader>,
    /// Each with the line that ended it, less its records.
    pods: HashMap<PodUid, (PodLogs, Entry)>,
}

impl Collected {
    pub fn logs(&self) -> impl Iterator<Item = &PodLogs> {
        self.pods.values().map(|(logs, _)| logs)
    }

    /// Adds the pods that were collected since the last call.
    pub fn read_journal(&mut self, root: &LogRoot, config: &Config) -> io::Result<()> {
        if self.journal.as_ref().is_none_or(Reader::is_outdated) {
            *self = Self { journal: Some(Journal::new(config).open()?), pods: HashMap::new() };
        }
        let Some(mut journal) = self.journal.take() else { return Ok(()) };
        journal.read_on(|entry| {
            if entry.ends_a_pod() {
                self.add(root, entry, &config.gc);
            }
        })?;
        self.journal = Some(journal);
        Ok(())
    }

    pub fn add(&mut self, root: &LogRoot, mut entry: Entry, gc: &Gc) {
        let space = measure(root, &entry);
        if space.is_zero() {
            return;
        }
        let last_exit = entry.containers.iter().filter_map(|container| container.finished_at).max();
        let by_age = || entry.removed_at.checked_sub(Duration::from_secs(entry.age_seconds?)).ok();
        let ended_at = last_exit.filter(|&exit| exit <= entry.removed_at).or_else(by_age).unwrap_or(entry.removed_at);
        let logs = PodLogs { pod: entry.pod.clone(), space, ended_at, asks_to_be_kept: asks_to_be_kept(&entry, gc) };
        (entry.containers, entry.sandboxes, entry.decided_by) = (Vec::new(), Vec::new(), None);
        self.pods.insert(entry.pod.uid.clone(), (logs, entry));
    }

    /// Forgets the pods whose folders kubelet has deleted, and those that have run again.
    pub fn measure_again(&mut self, root: &LogRoot) {
        self.pods.retain(|_, (logs, entry)| {
            logs.space = measure(root, entry);
            !logs.space.is_zero()
        });
    }

    pub fn remove(&mut self, uid: &PodUid) -> Option<Entry> {
        self.pods.remove(uid).map(|(_, entry)| entry)
    }
}

/// A folder that cannot be read has nothing to give, and holds back no other.
fn measure(root: &LogRoot, collected: &Entry) -> Space {
    let may_go = |written_at| log_may_go(collected.removed_at, written_at, Timestamp::now());
    root.measure(&collected.pod, may_go).unwrap_or_default()
}

/// Whether it had more than the default retention, or its namespace has been given a keep rule since.
fn asks_to_be_kept(entry: &Entry, gc: &Gc) -> bool {
    let default = gc.failed_retention.filter(|_| entry.failed).unwrap_or(gc.retention.length());
    let had_more = entry.decided_by.as_ref().is_some_and(|by| match default {
        Retention::Never => by.setting == Retention::ANNOTATION,
        default => config::retention(&by.retention).is_ok_and(|had| had > default),
    });
    had_more
        || gc
            .rules
            .iter()
            .any(|rule| rule.keep && rule.selector.is_none() && rule.might_match(&entry.pod.namespace, None))
}
