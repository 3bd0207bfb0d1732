//! The journal on disk: JSON lines in two files, which together stay under a bound.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use serde::Serialize;

use super::entry::Entry;
use super::reader::Reader;
use crate::config::Config;
use crate::file;
use crate::model::Owner;

/// A pod with more takes several lines, so that no line can outgrow the journal.
pub const CONTAINERS_PER_LINE: usize = 32;

#[derive(Default, Serialize)]
pub struct History {
    /// Oldest first.
    pub entries: Vec<Entry>,
    pub skipped_lines: usize,
}

#[derive(Clone, Debug)]
pub struct Journal {
    dir: PathBuf,
    max_size: u64,
}

impl Journal {
    pub fn new(config: &Config) -> Self {
        Self { dir: config.state_dir.clone(), max_size: config.journal.max_size }
    }

    /// The older file, then the one being written.
    fn files(&self) -> [PathBuf; 2] {
        ["journal.1.jsonl", "journal.jsonl"].map(|name| self.dir.join(name))
    }

    /// The entries that are `wanted`. A sweep that was killed may have written a record twice, and it comes once.
    pub fn read(&self, wanted: impl Fn(&Entry) -> bool) -> io::Result<History> {
        let (mut entries, mut seen) = (Vec::new(), HashSet::new());
        let skipped_lines = self.open()?.read_on(|mut entry| {
            // A line from before the journal held runs has only the owner.
            if entry.runs.is_empty() {
                entry.runs = entry.owner.iter().flat_map(Owner::runs).map(|run| run.to_string()).collect();
            }
            if wanted(&entry) {
                entry.containers.retain(|container| seen.insert(container.id.0.clone()));
                entry.sandboxes.retain(|id| seen.insert(id.0.clone()));
                entries.extend((!entry.is_empty()).then_some(entry));
            }
        })?;
        Ok(History { entries, skipped_lines })
    }

    pub fn open(&self) -> io::Result<Reader> {
        let [older, current] = self.files();
        Reader::open(older, current)
    }

    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        let mut batches = entry.containers.chunks(CONTAINERS_PER_LINE);
        let last = batches.next_back().unwrap_or_default();
        for batch in batches {
            self.append_line(&entry.with(batch.to_vec(), Vec::new()))?;
        }
        self.append_line(&entry.with(last.to_vec(), entry.sandboxes.clone()))
    }

    /// One appending write for each line keeps the daemon's lines and a command's apart.
    fn append_line(&self, entry: &Entry) -> io::Result<()> {
        let [older, current] = self.files();
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        let open = || file::open(&current, File::options().read(true).append(true));
        let mut file = open()?;
        let opened = file.metadata()?;
        if !opened.is_file() {
            return Err(file::naming(&current)(io::Error::other("it is not a regular file")));
        }
        if opened.len() + line.len() as u64 >= self.max_size / 2 {
            // Whoever else holds the lock is rotating this same file, or has.
            if file.try_lock().is_ok() && fs::metadata(&current).is_ok_and(|named| named.ino() == opened.ino()) {
                fs::rename(&current, &older).map_err(file::naming(&older))?;
            }
            file = open()?;
        }
        // A crash or a full disk may have left half a line, which must not swallow this one.
        let mut last = [b'\n'];
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, end)?;
        }
        if last != [b'\n'] {
            line.insert(0, b'\n');
        }
        file.write_all(&line).map_err(file::naming(&current))
    }
}
