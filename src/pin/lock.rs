//! `pin.lock`: a daemon locks it for as long as it enforces a pin, and writes its `pin.cpus` in it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use crate::file;
use crate::model::Cpus;

const LOCK: &str = "pin.lock";
const SIZE_LIMIT: u64 = 64 << 10;

pub struct DaemonLock {
    file: File,
    cpus: Cpus,
}

/// Who holds the lock.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum LockHolder {
    Nobody,
    /// With its `pin.cpus`, unless it is just writing them.
    Daemon(Option<Cpus>),
    /// The file cannot be tried, or is gone. A daemon may still hold one that was deleted.
    #[default]
    Unknown,
}

impl DaemonLock {
    /// Keeps `held` without a gap, or locks anew if its file has been deleted or replaced.
    pub fn hold(held: Option<Self>, state_dir: &Path, cpus: &Cpus) -> io::Result<Self> {
        let path = state_dir.join(LOCK);
        let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|file| (file.dev(), file.ino()));
        let file = match held.filter(|held| identity(held.file.metadata()) == identity(fs::metadata(&path))) {
            Some(held) if held.cpus == *cpus => return Ok(held),
            Some(held) => held.file,
            None => {
                let file = file::open(&path, File::options().write(true))?;
                // Whoever asks who holds the lock takes it for an instant.
                file.try_lock().or_else(|_| {
                    std::thread::sleep(std::time::Duration::from_millis(20));
                    file.try_lock()
                })?;
                file
            }
        };
        // The text serves only a warning, so a full disk must not cost the lock.
        file.set_len(0).and_then(|()| file.write_all_at(cpus.to_string().as_bytes(), 0)).ok();
        Ok(Self { file, cpus: cpus.clone() })
    }
}

pub fn holder(state_dir: &Path) -> LockHolder {
    let path = state_dir.join(LOCK);
    let cpus = || String::from_utf8(file::read(&path, SIZE_LIMIT).ok()?).ok()?.parse().ok();
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(&path);
    match file.map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => LockHolder::Nobody,
        Ok(Err(TryLockError::WouldBlock)) => LockHolder::Daemon(cpus()),
        Ok(Err(TryLockError::Error(_))) | Err(_) => LockHolder::Unknown,
    }
}
