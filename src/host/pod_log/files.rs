//! Finds a pod's logs, and the files of one log: the current one, and those that kubelet has rotated.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use jiff::Timestamp;

use super::print::{Printed, View, print, start_of_tail};
use crate::file::naming;

/// A folder `NAMESPACE_POD_UID`.
pub struct PodFolder {
    pub path: PathBuf,
    pub uid: String,
    pub made_at: Option<Timestamp>,
    pub logs: Vec<FoundLog>,
}

/// A `CONTAINER/ATTEMPT.log` in it, of which perhaps only rotated files are left.
pub struct FoundLog {
    pub container: String,
    pub attempt: u32,
    pub path: PathBuf,
    /// Of its oldest file.
    pub made_at: Option<Timestamp>,
}

impl PodFolder {
    /// Those of the pods that have had this name. A link to a folder is not followed.
    pub fn find(root: &Path, namespace: &str, pod: &str) -> io::Result<Vec<Self>> {
        let (prefix, mut found) = (format!("{namespace}_{pod}_"), Vec::new());
        for (name, folder) in entries(root)? {
            let uid = name.strip_prefix(&prefix).filter(|uid| !uid.contains('_'));
            let Some(uid) = uid.filter(|_| is_folder(&folder)) else { continue };
            let mut logs = Vec::new();
            for (container, folder) in entries(&folder)?.into_iter().filter(|(_, path)| is_folder(path)) {
                let files = entries(&folder)?.into_iter();
                let mut files: Vec<_> =
                    files.filter_map(|(name, file)| Some((attempt_of(&name)?, made_at(&file)))).collect();
                files.sort_unstable();
                files.dedup_by_key(|(attempt, _)| *attempt);
                logs.extend(files.into_iter().map(|(attempt, made_at)| {
                    let path = folder.join(format!("{attempt}.log"));
                    FoundLog { container: container.clone(), attempt, path, made_at }
                }));
            }
            found.push(Self { uid: uid.to_owned(), made_at: made_at(&folder), path: folder, logs });
        }
        Ok(found)
    }
}

/// Each name with its path. A folder that has gone has none, since kubelet may delete it at any time.
fn entries(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let entries = match fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries.map_err(naming(folder))?,
    };
    Ok(entries.iter().filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))).collect())
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_dir())
}

/// Not every filesystem has a time of birth, and the last write then has to do.
fn made_at(path: &Path) -> Option<Timestamp> {
    let metadata = path.symlink_metadata().ok()?;
    [metadata.created(), metadata.modified()].into_iter().flatten().min()?.try_into().ok()
}

fn attempt_of(file_name: &str) -> Option<u32> {
    let (digits, suffix) = file_name.split_once(".log")?;
    let attempt = digits.parse().ok().filter(|attempt: &u32| attempt.to_string() == digits);
    attempt.filter(|_| suffix.is_empty() || is_rotation(suffix))
}

pub struct Log {
    folder: PathBuf,
    /// `None` if it is missing.
    current: Option<File>,
    /// Oldest first.
    pub rotated: Vec<PathBuf>,
}

impl Log {
    /// Fails with `NotFound` if no file of the log at `path` is left.
    pub fn find(folder: &Path, path: &Path) -> io::Result<Self> {
        let rotated = rotated(path);
        let current = match open(folder, path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !rotated.is_empty() => None,
            file => Some(file?),
        };
        Ok(Self { folder: folder.to_owned(), current, rotated })
    }

    /// Whether all that is left of the output is in rotated files.
    pub fn is_all_rotated(&self) -> bool {
        let is_empty = |file: &File| file.metadata().is_ok_and(|file| file.len() == 0);
        !self.rotated.is_empty() && self.current.as_ref().is_none_or(is_empty)
    }

    /// Prints the current file, as kubelet does, or the rotated ones if they are all there is.
    pub fn print(&self, view: View, out: &mut impl Write) -> io::Result<Printed> {
        if let Some(mut file) = self.current.as_ref().filter(|_| !self.is_all_rotated()) {
            file.seek(SeekFrom::Start(view.tail.map_or(Ok(0), |lines| start_of_tail(file, lines))?))?;
            return print(BufReader::new(file), view, out);
        }
        let mut text = self.read_rotated()?;
        // A compressed file cannot be read from its end.
        if let Some(tail) = view.tail {
            let (mut counted, mut lines) = (self.read_rotated()?, 0u64);
            while counted.skip_until(b'\n')? > 0 {
                lines += 1;
            }
            for _ in tail..lines {
                text.skip_until(b'\n')?;
            }
        }
        print(text, view, out)
    }

    fn read_rotated(&self) -> io::Result<impl BufRead + use<>> {
        let mut text: Box<dyn Read> = Box::new(io::empty());
        for path in &self.rotated {
            let file = open(&self.folder, path).map_err(naming(path))?;
            text = match path.extension().is_some_and(|extension| extension == "gz") {
                true => Box::new(text.chain(MultiGzDecoder::new(file))),
                false => Box::new(text.chain(file)),
            };
        }
        Ok(BufReader::new(text))
    }
}

/// Kubelet renames `0.log` to `0.log.20260102-030405`, and later compresses that by way of a `.tmp`.
fn is_rotation(suffix: &str) -> bool {
    jiff::civil::DateTime::strptime(".%Y%m%d-%H%M%S", suffix.strip_suffix(".gz").unwrap_or(suffix)).is_ok()
}

fn rotated(current: &Path) -> Vec<PathBuf> {
    /// Far more than any `containerLogMaxFiles`, and few enough to hold open.
    const MOST: usize = 256;
    let is_rotated = |path: &PathBuf| {
        let suffix = path.to_str().zip(current.to_str()).and_then(|(path, current)| path.strip_prefix(current));
        suffix.is_some_and(is_rotation)
    };
    let entries = current.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_rotated).collect();
    paths.sort();
    // A kubelet that stopped while compressing leaves both.
    paths.dedup_by(|later, earlier| *later == earlier.with_added_extension("gz"));
    paths.split_off(paths.len().saturating_sub(MOST))
}

/// Opens a regular file under `folder`, wherever links lead. A pod can write to its own log folder.
fn open(folder: &Path, path: &Path) -> io::Result<File> {
    let folder = folder.canonicalize()?;
    let inside = |real: &Path| match real.starts_with(&folder) && real.metadata()?.is_file() {
        true => Ok(()),
        false => Err(io::Error::other(format!("it is not a regular file under {}", folder.display()))),
    };
    let path = path.canonicalize()?;
    inside(&path)?;
    let file = File::options().read(true).custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK).open(path)?;
    // A folder on the way may have been swapped for a link meanwhile.
    inside(&fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?)?;
    Ok(file)
}
