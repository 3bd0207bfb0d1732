//! Pinning's use of `state_dir`. A disk that is full, emptied or stalled never stops the pin.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::task::JoinHandle;
use tracing::warn;

use super::lock::{DaemonLock, LockHolder};
use super::record::{Record, Stored};
use super::{lock, record};
use crate::model::Cpus;

pub struct Store {
    timeout: Duration,
    /// The last piece of file I/O. Until it ends no other begins, so a stall costs one thread and one wait.
    io: Option<JoinHandle<()>>,
    lock: Arc<Mutex<Option<DaemonLock>>>,
    /// The last record that this process made, whether or not it reached the disk.
    own: Option<Record>,
    /// Whether a failure to save has been logged.
    warned: bool,
}

impl Store {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, io: None, lock: Arc::default(), own: None, warned: false }
    }

    /// Whether the pin is one that this process made or took over.
    pub fn has_own_record(&self) -> bool {
        self.own.is_some()
    }

    /// Holds the daemon's lock for `enforcing` or lets it go, and tells the record and who else holds the lock.
    pub async fn load(&mut self, state_dir: &Path, enforcing: Option<Cpus>) -> (Stored, LockHolder) {
        let held = self.lock.clone();
        let loaded = self.off_thread(state_dir, move |state_dir| {
            let mut held = held.lock().unwrap_or_else(PoisonError::into_inner);
            *held = enforcing.and_then(|cpus| DaemonLock::hold(held.take(), state_dir, &cpus).ok());
            (record::load(state_dir), if held.is_some() { LockHolder::Nobody } else { lock::holder(state_dir) })
        });
        let (stored, holder) = loaded.await.unwrap_or_else(|why| (Stored::Unavailable(why), LockHolder::Unknown));
        let stored = match (self.own.clone(), stored) {
            // Ours may have been made while the file, which is older, could not be read.
            (Some(own), Stored::Found(Record { target, original, .. })) if target == own.target => {
                Stored::Found(Record { original, ..own })
            }
            (Some(own), _) => Stored::Found(own),
            (None, stored) => stored,
        };
        (stored, holder)
    }

    pub async fn save(&mut self, state_dir: &Path, record: Option<Record>) {
        self.own.clone_from(&record);
        let saved = self.off_thread(state_dir, move |state_dir| {
            let mut record = record;
            // The file may have become readable only since this record was made.
            if let (Some(record), Stored::Found(stored)) = (&mut record, record::load(state_dir))
                && stored.target == record.target
            {
                record.original = stored.original;
            }
            record::save(state_dir, record.as_ref()).map_err(|error| error.to_string())
        });
        let saved = saved.await.flatten();
        if let (Err(error), false) = (&saved, self.warned) {
            warn!(error, "cannot record the pin, so `pin --undo` may not know of it");
        }
        self.warned = saved.is_err();
    }

    async fn off_thread<T: Send + 'static>(
        &mut self,
        state_dir: &Path,
        work: impl FnOnce(&Path) -> T + Send + 'static,
    ) -> Result<T, String> {
        let stalled = || format!("{} does not answer", state_dir.display());
        if self.io.as_ref().is_some_and(|io| !io.is_finished()) {
            return Err(stalled());
        }
        let ((sender, result), folder) = (tokio::sync::oneshot::channel(), state_dir.to_owned());
        self.io = Some(tokio::task::spawn_blocking(move || drop(sender.send(work(&folder)))));
        let result = tokio::time::timeout(self.timeout, result).await.map_err(|_| stalled())?;
        self.io = None;
        result.map_err(|_| stalled())
    }
}
