//! A locked note for each pod that is being removed.
//!
//! The lock keeps the daemon and a command off the same pod. A record enters the note just before
//! the call that removes it. So after a crash the journal still gets what we removed, and nothing
//! that we never asked for, and the pod is finished off.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::file;
use crate::gc::journal::{CONTAINERS_PER_LINE, Entry, Journal, RemovedContainer};
use crate::gc::policy::Reason;
use crate::model::{Inventory, PodUid, RecordId, SandboxId};

const VERSION: u32 = 2;
/// A note of version 1 lists a whole pod, which may be all that fits in kubelet's list.
const LARGEST_NOTE: u64 = 16 << 20;
/// A call that got no answer may still take effect, but not after this long.
const CALL_LIFETIME: SignedDuration = SignedDuration::from_mins(5);

/// The folder of notes.
#[derive(Clone)]
pub struct Notes {
    folder: PathBuf,
    journal: Journal,
}

/// One pod's note. It holds in memory even if it cannot be written.
pub struct Note {
    /// Locked for as long as this lives.
    file: Option<(File, PathBuf)>,
    journal: Journal,
    contents: Option<Contents>,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    /// Absent in version 1, whose entry is all that the sweep meant to remove, asked for or not.
    note_version: Option<u32>,
    /// What the runtime was asked to remove, and the journal does not have yet.
    #[serde(flatten)]
    entry: Entry,
    /// Whether the journal has a part of the pod.
    begun: bool,
}

pub enum Asked {
    Container(RemovedContainer),
    Sandbox(SandboxId),
}

impl Notes {
    pub fn new(config: &Config) -> Self {
        Self { folder: config.state_dir.join("sweeping"), journal: Journal::new(config) }
    }

    /// `None` if another process is removing this pod.
    pub fn lock(&self, uid: &PodUid) -> io::Result<Option<Note>> {
        let name = uid.as_str().chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
        let note = self.lock_file(self.folder.join(name.collect::<String>()).with_added_extension("json"))?;
        Ok(note.map(|note| Note { contents: note.contents.filter(|contents| contents.entry.pod.uid == *uid), ..note }))
    }

    /// For when the folder cannot be written, which must stop no removal.
    pub fn in_memory(&self) -> Note {
        Note { file: None, journal: self.journal.clone(), contents: None }
    }

    fn lock_file(&self, path: PathBuf) -> io::Result<Option<Note>> {
        let file = file::open(&path, File::options().read(true).write(true))?;
        match file.try_lock() {
            Err(TryLockError::Error(error)) => Err(file::naming(&path)(error)),
            // With no link left, its holder finished between our open and our lock.
            Ok(()) if file.metadata()?.nlink() > 0 => {
                Ok(Some(Note { contents: read(&path), file: Some((file, path)), journal: self.journal.clone() }))
            }
            _ => Ok(None),
        }
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file())).map(|entry| entry.path())
    }

    /// Pods of which a sweep has removed a part. Only reads.
    pub fn half_removed(&self, inventory: &Inventory) -> HashSet<PodUid> {
        let begun = |Contents { entry, begun, .. }: &Contents| {
            let lost =
                |id: &RecordId| inventory.pods.get(&entry.pod.uid).is_some_and(|pod| pod.complete && !pod.holds(id));
            is_resumable(entry) && (*begun || entry.ids().next().is_some_and(lost))
        };
        self.files().filter_map(|path| read(&path)).filter(begun).map(|contents| contents.entry.pod.uid).collect()
    }

    /// Journals what went after its sweep had died, or had stopped waiting.
    pub fn settle(&self, inventory: &Inventory) -> io::Result<()> {
        let whole = inventory.gap().is_none();
        for path in self.files() {
            let Some(mut note) = self.lock_file(path)? else { continue };
            let pod = note.contents.as_ref().map(|contents| inventory.pods.get(&contents.entry.pod.uid));
            if pod.is_some_and(|pod| pod.map_or(!whole, |pod| !pod.complete)) {
                continue;
            }
            let pod = pod.flatten();
            note.journal(|id| pod.is_none_or(|pod| !pod.holds(id)))?;
            note.expire(Timestamp::now())?;
            note.release(pod.is_none())?;
        }
        Ok(())
    }
}

impl Note {
    /// Takes the pod's name and the reason from `header`. What an earlier sweep asked for stays.
    pub fn begin(&mut self, mut header: Entry) {
        let mut begun = false;
        if let Some(earlier) = self.contents.take() {
            begun = earlier.begun && is_resumable(&earlier.entry);
            (header.containers, header.sandboxes) = (earlier.entry.containers, earlier.entry.sandboxes);
        }
        self.contents = Some(Contents { note_version: Some(VERSION), entry: header, begun });
    }

    pub fn holds(&self, id: &RecordId) -> bool {
        self.contents.as_ref().is_some_and(|contents| contents.entry.ids().any(|held| held == id))
    }

    /// Whether it holds a line of the journal. Each call rewrites the note, so it should not grow further.
    pub fn is_full(&self) -> bool {
        self.contents.as_ref().is_some_and(|contents| contents.entry.ids().count() >= CONTAINERS_PER_LINE)
    }

    /// Notes a record whose removal is the very next call.
    pub fn add(&mut self, record: Asked) -> io::Result<()> {
        let Some(Contents { entry, .. }) = &mut self.contents else { return Ok(()) };
        entry.removed_at = Timestamp::now();
        match record {
            Asked::Container(container) => {
                entry.containers.retain(|held| held.id != container.id);
                entry.containers.push(container);
            }
            Asked::Sandbox(id) => {
                entry.sandboxes.retain(|held| *held != id);
                entry.sandboxes.push(id);
            }
        }
        self.save()
    }

    /// Forgets a record that our call did not remove.
    pub fn withdraw(&mut self, id: &RecordId) -> io::Result<()> {
        if let Some(contents) = &mut self.contents {
            contents.entry.extract(|held| held == id);
        }
        self.save()
    }

    /// Moves the records that are `gone` from the note to the journal.
    pub fn journal(&mut self, gone: impl Fn(&RecordId) -> bool) -> io::Result<()> {
        let Some(contents) = &mut self.contents else { return Ok(()) };
        let upgraded = contents.upgrade(&gone);
        let mut rest = contents.entry.clone();
        let removed = rest.extract(gone);
        if removed.is_empty() {
            return if upgraded { self.save() } else { Ok(()) };
        }
        contents.begun = true;
        // What the journal cannot take stays in the note, for a later sweep.
        let appended = self.journal.append(&removed).map(|()| contents.entry = rest);
        appended.and(self.save())
    }

    /// Forgets records that have outlived the call to remove them. Whoever removes them now, it is not we.
    fn expire(&mut self, now: Timestamp) -> io::Result<()> {
        let Some(Contents { entry, .. }) = &mut self.contents else { return Ok(()) };
        let expired = now.duration_since(entry.removed_at) > CALL_LIFETIME && !entry.extract(|_| true).is_empty();
        if expired { self.save() } else { Ok(()) }
    }

    /// Lets go of the pod. The file stays while it notes a record, or a pod that is half removed.
    pub fn release(self, finished: bool) -> io::Result<()> {
        let needed = self.contents.is_some_and(|Contents { entry, begun, .. }| {
            !entry.is_empty() || (begun && !finished && is_resumable(&entry))
        });
        match self.file {
            Some((_locked, path)) if !needed => fs::remove_file(&path).map_err(file::naming(&path)),
            _ => Ok(()),
        }
    }

    /// Writes in place, since the lock is on this very file. A reader ignores what follows the
    /// first value, so a crash before the truncation does no harm.
    fn save(&self) -> io::Result<()> {
        let Some((file, path)) = &self.file else { return Ok(()) };
        let json = serde_json::to_vec(&self.contents)?;
        file.write_all_at(&json, 0).and_then(|()| file.set_len(json.len() as u64)).map_err(file::naming(path))
    }
}

impl Contents {
    /// Cuts a note of version 1 down to what its sweep is shown to have removed. That sweep went in
    /// the note's order, so a pod that lacks just its first records is its work. Kubelet takes
    /// superseded records and whole pods, so those show nothing.
    fn upgrade(&mut self, gone: impl Fn(&RecordId) -> bool) -> bool {
        if self.note_version.is_some() {
            return false;
        }
        let first_left = self.entry.ids().position(|id| !gone(id)).filter(|_| self.entry.reason != Reason::Superseded);
        let ours: HashSet<RecordId> = self.entry.ids().take(first_left.unwrap_or(0)).cloned().collect();
        self.entry.extract(|id| !ours.contains(id));
        self.note_version = Some(VERSION);
        true
    }
}

/// Only a finished pod is finished off. Kubelet goes on with any other, whose later records are not ours to take.
fn is_resumable(entry: &Entry) -> bool {
    entry.reason.known().is_some_and(Reason::is_for_a_finished_pod)
}

/// `None` for a note that is torn, too large, or of a version or a reason whose meaning we do not know.
fn read(path: &Path) -> Option<Contents> {
    let bytes = file::read(path.is_file().then_some(path)?, LARGEST_NOTE).ok()?;
    let contents: Contents = serde_json::Deserializer::from_slice(&bytes).into_iter().next()?.ok()?;
    contents.entry.reason.known()?;
    contents.note_version.is_none_or(|version| version == VERSION).then_some(contents)
}
