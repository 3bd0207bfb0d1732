//! What pinning keeps in `state_dir`: how to undo the pin, and whether a daemon enforces one.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::cpuset::CpuSet;
use super::plan::Cpus;
use crate::state;

pub const VERSION: u32 = 1;
const RECORD: &str = "pin.json";
const NOTICE: &str = "pin.lock";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub target: String,
    /// etcd's CPUs before our first change.
    pub original: CpuSet,
    pub wanted: CpuSet,
    /// What the kernel made of `wanted`, of which a parent cgroup may allow only a part.
    pub granted: CpuSet,
    /// A daemon undoes only its own pin when it has no `pin.cpus`, and not one made by hand.
    pub by_daemon: bool,
}

pub fn load(state_dir: &Path) -> Result<Option<Record>> {
    let path = state_dir.join(RECORD);
    let read = || match fs::read(&path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        json => {
            let record: Record = serde_json::from_slice(&json?)?;
            ensure!(record.version == VERSION, "it is of version {}", record.version);
            Ok(Some(record))
        }
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn store(state_dir: &Path, record: Option<&Record>) -> io::Result<()> {
    let path = state_dir.join(RECORD);
    match record {
        Some(record) => state::replace(&path, &serde_json::to_vec_pretty(record)?),
        None => fs::remove_file(&path).map_err(state::naming(&path)),
    }
}

/// A lock that a daemon holds for as long as it enforces a pin, on a file that says which.
pub struct Notice {
    _file: File,
}

impl Notice {
    pub fn post(state_dir: &Path, cpus: &Cpus) -> io::Result<Self> {
        let mut file = state::open(&state_dir.join(NOTICE), File::options().write(true))?;
        file.try_lock()?;
        file.set_len(0)?;
        file.write_all(cpus.to_string().as_bytes())?;
        Ok(Self { _file: file })
    }
}

/// The `pin.cpus` of a running daemon.
pub fn enforced(state_dir: &Path) -> Option<Cpus> {
    let file = File::open(state_dir.join(NOTICE)).ok()?;
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
        .then(|| io::read_to_string(file).ok()?.parse().ok())?
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_record_of_version_1_opens_whole() {
        let dir = tempfile::tempdir().unwrap();
        let json =
            r#"{"version":1,"target":"docker:etcd","original":"0-7","wanted":"0-1","granted":"0","by_daemon":true}"#;
        std::fs::write(dir.path().join("pin.json"), json).unwrap();
        assert_eq!(serde_json::to_string(&super::load(dir.path()).unwrap()).unwrap(), json);
    }
}
