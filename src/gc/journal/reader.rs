//! Reads the journal's lines, oldest first, and then those that are added.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::entry::{ENTRY_VERSION, Entry};
use crate::file;

/// A line may name all the sandboxes that fit in kubelet's list, which takes half of this.
const LONGEST_LINE: u64 = 4 << 20;
/// Half of the largest `journal.max_size`. The setting of the day is no bound: it may have been lowered.
const LARGEST_FILE: u64 = (2 << 30) + LONGEST_LINE;
const MOST_SKIPPED_LINES: usize = 100_000;

/// The older file, then the one being written. Either may be missing.
pub struct Reader([(PathBuf, Option<BufReader<File>>); 2]);

impl Reader {
    pub(super) fn open(older: PathBuf, current: PathBuf) -> io::Result<Self> {
        // In this order, a rotation in between gives one file twice and not one too few.
        let (current_file, older_file) = (open_to_read(&current)?, open_to_read(&older)?);
        Ok(Self([(older, older_file), (current, current_file)]))
    }

    /// Whether new lines now go to a file that it does not have.
    pub fn is_outdated(&self) -> bool {
        let [_, (path, file)] = &self.0;
        let held = file.as_ref().and_then(|file| file.get_ref().metadata().ok());
        held.map(|held| held.ino()) != fs::metadata(path).ok().map(|named| named.ino())
    }

    /// Visits each entry that it has not read yet. Returns how many lines could not be read.
    pub fn read_on(&mut self, mut visit: impl FnMut(Entry)) -> io::Result<usize> {
        let (mut skipped, mut line) = (0, Vec::new());
        for (path, file) in self.0.iter_mut().filter_map(|(path, file)| Some((&*path, file.as_mut()?))) {
            while read_line(file, &mut line).map_err(file::naming(path))? {
                if let Some(entry) = serde_json::from_slice(&line).ok().filter(|it: &Entry| it.version == ENTRY_VERSION)
                {
                    visit(entry);
                    continue;
                }
                skipped += 1;
                if skipped > MOST_SKIPPED_LINES {
                    return Err(not_a_journal(path, &format!("over {MOST_SKIPPED_LINES} lines cannot be read")));
                }
                // The last line may be in the middle of being written.
                if !line.is_empty() && !line.ends_with(b"\n") {
                    file.seek_relative(-(line.len() as i64))?;
                    break;
                }
            }
        }
        Ok(skipped)
    }
}

/// `None` if there is no such file.
fn open_to_read(path: &Path) -> io::Result<Option<BufReader<File>>> {
    // Opening a FIFO that nobody writes to would otherwise wait for ever.
    let file = match File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.map_err(file::naming(path))?,
    };
    match file.metadata()? {
        metadata if !metadata.is_file() => Err(not_a_journal(path, "it is not a regular file")),
        metadata if metadata.len() > LARGEST_FILE => Err(not_a_journal(path, "it is larger than 2 GiB")),
        _ => Ok(Some(BufReader::with_capacity(64 << 10, file))),
    }
}

/// Returns false at the end of the file. A line that is too long is passed over, and comes back empty.
fn read_line(file: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    let length = file.by_ref().take(LONGEST_LINE).read_until(b'\n', line)?;
    if length as u64 == LONGEST_LINE && !line.ends_with(b"\n") {
        line.clear();
        file.skip_until(b'\n')?;
    }
    Ok(length > 0)
}

fn not_a_journal(path: &Path, why: &str) -> io::Error {
    file::naming(path)(io::Error::new(io::ErrorKind::InvalidData, format!("{why}; move it away")))
}
