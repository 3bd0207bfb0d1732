//! Which logs the pods of one name have, or had.
//!
//! The journal has only what we removed. CRI-O drops its records at a boot, and so does `crictl rm`, and both leave
//! the files. So the journal and the pod log folder are read as one list.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::gc::journal::PodHistory;
use crate::host::pod_log::PodFolder;

#[derive(Default)]
pub struct LoggedPod {
    pub uid: String,
    pub default_container: Option<String>,
    /// Whether all that the journal has of it is superseded records.
    pub lost_only_superseded: bool,
    pub logs_deleted_at: Option<Timestamp>,
    /// By container and number.
    attempts: BTreeMap<(String, u32), Attempt>,
    folder_made_at: Option<Timestamp>,
    last_removed_at: Option<Timestamp>,
}

/// One run of a container.
pub struct Attempt {
    pub container: String,
    pub number: u32,
    /// Empty if it had no log file.
    pub path: PathBuf,
    pub in_journal: bool,
    started_at: Option<Timestamp>,
}

impl LoggedPod {
    /// The pod that started last comes last.
    pub fn gather(journal: &[PodHistory], folders: Vec<PodFolder>) -> Vec<Self> {
        let mut by_uid = BTreeMap::<String, Self>::new();
        for PodFolder { path, uid, made_at, logs } in folders {
            // The runtime's word on whose logs these are counts for more than the folder's name.
            let owner =
                journal.iter().find(|pod| pod.containers().any(|it| Path::new(&it.log_path).starts_with(&path)));
            let pod = by_uid.entry(owner.map_or(uid, |owner| owner.uid.as_str().to_owned())).or_default();
            pod.folder_made_at = made_at;
            for log in logs {
                let (container, number, path, started_at) = (log.container, log.attempt, log.path, log.made_at);
                pod.add(Attempt { container, number, path, in_journal: false, started_at });
            }
        }
        for history in journal {
            let pod = by_uid.entry(history.uid.as_str().to_owned()).or_default();
            pod.default_container = history.default_container().map(str::to_owned);
            pod.lost_only_superseded = history.removal().next().is_none();
            pod.logs_deleted_at = history.logs_deleted_at();
            pod.last_removed_at = history.entries.last().map(|entry| entry.removed_at);
            for removed in history.containers() {
                let (container, path) = (removed.name.clone(), PathBuf::from(&removed.log_path));
                let (number, started_at) = (removed.attempt, removed.started_at);
                pod.add(Attempt { container, number, path, in_journal: true, started_at });
            }
        }
        let mut pods: Vec<Self> = by_uid.into_iter().map(|(uid, pod)| Self { uid, ..pod }).collect();
        pods.sort_by_cached_key(|pod| {
            let started_at = pod.attempts.values().filter_map(|attempt| attempt.started_at).max();
            (started_at.or(pod.folder_made_at), pod.last_removed_at)
        });
        pods
    }

    fn add(&mut self, attempt: Attempt) {
        self.attempts.insert((attempt.container.clone(), attempt.number), attempt);
    }

    pub fn attempt(&self, container: &str, number: u32) -> Option<&Attempt> {
        self.attempts.get(&(container.to_owned(), number))
    }

    /// The highest attempt of each container, in the order in which they started.
    pub fn last_attempts(&self) -> Vec<&Attempt> {
        let by_name: BTreeMap<_, _> = self.attempts.values().map(|attempt| (&attempt.container, attempt)).collect();
        let mut last: Vec<_> = by_name.into_values().collect();
        last.sort_by_key(|attempt| attempt.started_at);
        last
    }

    pub fn last_in_journal(&self, container: &str) -> Option<&Attempt> {
        self.attempts.values().rfind(|attempt| attempt.in_journal && attempt.container == container)
    }
}
