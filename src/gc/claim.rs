//! A locked file for each pod that is being removed.
//!
//! The lock keeps the daemon and a command off the same pod. The contents say what is about to go,
//! so that after a crash the journal still gets its entry and the pod is finished off.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::journal::{Entry, Journal};
use super::verdict::Reason;
use crate::cri::PodUid;
use crate::inventory::Inventory;
use crate::state;

const FOLDER: &str = "sweeping";

pub struct Claim {
    file: File,
    path: PathBuf,
    journal: Journal,
    intent: Option<Intent>,
}

#[derive(Serialize, Deserialize)]
struct Intent {
    /// What is not yet known to be gone.
    #[serde(flatten)]
    entry: Entry,
    /// Whether anything else of it is.
    begun: bool,
}

impl Journal {
    /// `None` if another process is removing this pod.
    pub(super) fn claim(&self, uid: &PodUid) -> io::Result<Option<Claim>> {
        let name = uid.as_str().chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
        let claim = self.lock(self.dir.join(FOLDER).join(name.collect::<String>()).with_added_extension("json"))?;
        Ok(claim.map(|claim| Claim { intent: claim.intent.filter(|intent| intent.entry.pod.uid == *uid), ..claim }))
    }

    fn lock(&self, path: PathBuf) -> io::Result<Option<Claim>> {
        let file = state::open(&path, File::options().read(true).write(true))?;
        match file.try_lock() {
            Err(TryLockError::Error(error)) => Err(state::naming(&path)(error)),
            // With no link left, its holder finished between our open and our lock.
            Ok(()) if file.metadata()?.nlink() > 0 => {
                Ok(Some(Claim { intent: read(&path), file, path, journal: self.clone() }))
            }
            _ => Ok(None),
        }
    }

    fn claim_files(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.dir.join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// Pods of which a sweep has removed a part. Only reads.
    pub(super) fn half_removed(&self, inventory: &Inventory) -> HashSet<PodUid> {
        let begun = |Intent { entry, begun }: &Intent| {
            let lost = |id: &str| inventory.pod(&entry.pod.uid).is_some_and(|pod| pod.complete && !pod.holds(id));
            entry.reason != Reason::Superseded && (*begun || entry.containers.iter().any(|c| lost(c.id.as_str())))
        };
        self.claim_files().filter_map(|path| read(&path)).filter(begun).map(|intent| intent.entry.pod.uid).collect()
    }

    /// Journals what went after its sweep had died, or had stopped waiting.
    pub(super) fn settle(&self, inventory: &Inventory) -> io::Result<()> {
        let whole = inventory.gap().is_none();
        for path in self.claim_files() {
            let Some(mut claim) = self.lock(path)? else { continue };
            let pod = claim.intent.as_ref().and_then(|intent| inventory.pod(&intent.entry.pod.uid));
            claim.account(|id| pod.map_or(whole, |pod| pod.complete && !pod.holds(id)))?;
            claim.release()?;
        }
        Ok(())
    }
}

impl Claim {
    /// Notes what is about to go. The note holds in memory even if it cannot be written.
    pub fn intend(&mut self, entry: Entry) -> io::Result<()> {
        self.intent = Some(Intent { entry, begun: self.intent.as_ref().is_some_and(|intent| intent.begun) });
        self.save()
    }

    /// Moves the records that are `gone` from the note to the journal.
    pub fn account(&mut self, gone: impl Fn(&str) -> bool) -> io::Result<()> {
        let Some(intent) = &mut self.intent else { return Ok(()) };
        let mut rest = intent.entry.clone();
        let removed = rest.extract(gone);
        if removed.is_empty() {
            return Ok(());
        }
        intent.begun = true;
        // What the journal cannot take stays in the note, for a later sweep.
        let appended = self.journal.append(&removed).map(|()| intent.entry = rest);
        appended.and(self.save())
    }

    /// Lets go of the pod. The file stays for as long as it notes anything.
    pub fn release(self) -> io::Result<()> {
        match self.intent {
            Some(intent) if !intent.entry.is_empty() => Ok(()),
            _ => fs::remove_file(&self.path).map_err(state::naming(&self.path)),
        }
    }

    /// Writes in place, since the lock is on this very file. A reader ignores what follows the
    /// first value, so a crash before the truncation does no harm.
    fn save(&self) -> io::Result<()> {
        let json = serde_json::to_vec(&self.intent)?;
        self.file
            .write_all_at(&json, 0)
            .and_then(|()| self.file.set_len(json.len() as u64))
            .map_err(state::naming(&self.path))
    }
}

fn read(path: &Path) -> Option<Intent> {
    serde_json::Deserializer::from_reader(BufReader::new(File::open(path).ok()?)).into_iter().next()?.ok()
}
