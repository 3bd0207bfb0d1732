//! The logs that may go. It starts from the folders on the disk, and the contract rules on each.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::plan::PodLogs;
use crate::config::{self, Config, Gc};
use crate::contract::{Evidence, RemovableLogs, rule_on_logs};
use crate::gc::journal::{Entry, Journal, Reader, RecordedReason};
use crate::host::pod_log::LogRoot;
use crate::model::{ApiPod, Inventory, Phase, PodRef, PodUid, Retention, Space};

/// For how long logs that could not be deleted leave their turn to others.
const RETRY: Duration = Duration::from_mins(1);

/// A healthy disk can stay short for good, so this reads each line of the journal and measures each folder only once.
#[derive(Default)]
pub struct Collected {
    journal: Option<Reader>,
    /// The line that ended each pod that has a folder, less its containers.
    lines: HashMap<PodUid, Line>,
    pods: HashMap<PodUid, (PodLogs, RemovableLogs)>,
    tried_at: HashMap<PodUid, Instant>,
}

struct Line {
    entry: Entry,
    ended_at: Timestamp,
}

impl Collected {
    pub fn logs(&self) -> impl Iterator<Item = &PodLogs> {
        self.pods.values().map(|(logs, _)| logs)
    }

    /// Adds the pods that have been collected since the last call.
    pub fn read_journal(
        &mut self,
        root: &LogRoot,
        config: &Config,
        inventory: &Inventory,
        evidence: &Evidence,
    ) -> io::Result<()> {
        let mut journal = match self.journal.take().filter(|journal| !journal.is_outdated()) {
            Some(journal) => journal,
            None => Journal::new(config).open()?,
        };
        journal.read_on(|entry| {
            if entry.ends_a_pod() && root.measure(&entry.pod, |_| true).is_ok_and(|space| !space.is_zero()) {
                let pod = entry.pod.clone();
                self.add_line(entry);
                self.rule_on(pod, None, root, inventory, evidence);
            }
        })?;
        self.journal = Some(journal);
        Ok(())
    }

    pub fn add_line(&mut self, mut entry: Entry) {
        let last_exit = entry.containers.iter().filter_map(|container| container.finished_at).max();
        let by_age = || entry.removed_at.checked_sub(Duration::from_secs(entry.age_seconds?)).ok();
        let ended_at = last_exit.filter(|&exit| exit <= entry.removed_at).or_else(by_age).unwrap_or(entry.removed_at);
        entry.containers = Vec::new();
        self.lines.insert(entry.pod.uid.clone(), Line { entry, ended_at });
    }

    /// Rules on every folder anew.
    pub fn find(&mut self, root: &LogRoot, inventory: &Inventory, evidence: &Evidence) -> io::Result<()> {
        let (folders, measured) = (root.pods()?, std::mem::take(&mut self.pods));
        let uids = HashSet::<&PodUid>::from_iter(folders.iter().map(|pod| &pod.uid));
        self.lines.retain(|uid, _| uids.contains(uid));
        self.tried_at.retain(|_, at| at.elapsed() < RETRY);
        for pod in folders {
            let known = measured.get(&pod.uid).map(|(logs, _)| logs.space);
            self.rule_on(pod, known, root, inventory, evidence);
        }
        Ok(())
    }

    /// A folder that cannot be read has nothing to give, and holds back no other.
    fn rule_on(
        &mut self,
        pod: PodRef,
        known: Option<Space>,
        root: &LogRoot,
        inventory: &Inventory,
        evidence: &Evidence,
    ) {
        let line = self.lines.get(&pod.uid);
        let collected = line.map(|line| (line.entry.removed_at, &*line.entry.sandboxes));
        let Some(removable) = rule_on_logs(&pod, collected, inventory, evidence) else { return };
        let measure = || root.measure(&pod, |at| removable.covers(at, Timestamp::now())).unwrap_or_default();
        let by_api = || api_pod(&pod, evidence)?.finished_at.timestamp();
        let ended_at = line.map(|line| line.ended_at).or_else(by_api).unwrap_or(evidence.now.wall);
        let asks_to_be_kept = removable.goes_last || line.is_some_and(|line| had_more(&line.entry, &evidence.gc));
        let space = known.unwrap_or_else(measure);
        if !space.is_zero() && !self.tried_at.contains_key(&pod.uid) {
            self.pods.insert(pod.uid.clone(), (PodLogs { pod, space, ended_at, asks_to_be_kept }, removable));
        }
    }

    /// Has the next [`Self::find`] measure every folder again.
    pub fn forget_sizes(&mut self) {
        self.pods.clear();
    }

    /// With the journal's line for their deletion.
    pub fn remove(&mut self, pod: &PodRef, evidence: &Evidence) -> Option<(RemovableLogs, Entry)> {
        let ((_, removable), mut line) =
            (self.pods.remove(&pod.uid)?, Entry::new(pod.clone(), RecordedReason::LogDisk));
        self.tried_at.insert(pod.uid.clone(), Instant::now());
        if let Some(Line { entry, .. }) = self.lines.get(&pod.uid) {
            (line.owner, line.runs, line.failed) = (entry.owner.clone(), entry.runs.clone(), entry.failed);
        } else if let Some(api) = api_pod(pod, evidence) {
            let runs = api.runs().iter().map(ToString::to_string).collect();
            (line.owner, line.runs, line.failed) = (api.owner.clone(), runs, api.phase == Phase::Failed);
        }
        Some((removable, line))
    }
}

fn api_pod<'a>(pod: &PodRef, evidence: &'a Evidence) -> Option<&'a ApiPod> {
    evidence.proof.api_pods(evidence.now)?.get(&pod.uid).map(AsRef::as_ref)
}

/// Whether it had more than the default retention.
fn had_more(entry: &Entry, gc: &Gc) -> bool {
    let default = gc.failed_retention.filter(|_| entry.failed).unwrap_or(gc.retention.length());
    entry.decided_by.as_ref().is_some_and(|by| match default {
        Retention::Never => by.setting == Retention::ANNOTATION,
        default => config::retention(&by.retention).is_ok_and(|had| had > default),
    })
}
