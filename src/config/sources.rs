//! Which files make up the settings, and reading them as editors save them.

use std::collections::HashMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;
use std::{fs, io};

use super::document::{Loaded, Place, Problems};
use super::pause::Pause;
use super::schema::Config;
use super::set_in::LayerKind;
use crate::file;

const NODE_FILE: &str = "/etc/bilgepump/config.toml";
/// The daemon's copy of the cluster's layer, in `state_dir`.
const CLUSTER_COPY: &str = "cluster.toml";
/// A ConfigMap can hold no more.
const LARGEST: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Sources {
    cluster: Option<PathBuf>,
    files: Vec<PathBuf>,
    flags: Vec<(String, String)>,
    /// What each pipe gave. A second read would find it empty.
    pipes: Arc<Mutex<HashMap<PathBuf, Layer>>>,
}

/// The sources' contents at one moment, so that a change can be noticed.
#[derive(Clone, Debug, PartialEq)]
pub struct Layers {
    cluster: Option<Layer>,
    /// Whether `cluster` stands for the cluster's own file. If not, it is a copy that some daemon has left.
    given: bool,
    files: Vec<Layer>,
    flags: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
struct Layer {
    path: PathBuf,
    /// Or why it cannot be read.
    text: Result<String, String>,
}

impl Sources {
    /// `flags` are keys and values from the command line.
    pub fn new(cluster: Option<PathBuf>, files: Vec<PathBuf>, flags: Vec<(String, String)>) -> Self {
        Self { cluster, files, flags, pipes: Arc::default() }
    }

    /// The same, with these on top.
    pub fn with_flags(&self, flags: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { flags: self.flags.iter().cloned().chain(flags).collect(), ..self.clone() }
    }

    pub fn read(&self) -> Layers {
        let named = self.files.iter().any(|path| path == Path::new(NODE_FILE));
        let node = (!named).then(|| Layer::if_present(NODE_FILE.as_ref())).flatten();
        let files = node.into_iter().chain(self.files.iter().map(|path| self.named(path))).collect();
        let own = Layers { cluster: None, given: self.cluster.is_some(), files, flags: self.flags.clone() };
        let cluster = self.cluster.as_ref().map(|path| self.named(path)).or_else(|| own.stored_copy());
        Layers { cluster, ..own }
    }

    fn named(&self, path: &Path) -> Layer {
        let mut pipes = self.pipes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(layer) = pipes.get(path) {
            return layer.clone();
        }
        let kind = fs::metadata(path).map(|metadata| metadata.file_type());
        let text = match read_text(path) {
            // Whatever was to write the rules has failed, or has not begun.
            Ok(text) if text.is_empty() && kind.as_ref().is_ok_and(FileTypeExt::is_fifo) => {
                Err("it is a pipe, and nothing came through it".to_owned())
            }
            text => text.map_err(|error| error.to_string()),
        };
        let layer = Layer { path: path.to_owned(), text };
        if kind.is_ok_and(|kind| !kind.is_file() && !kind.is_dir()) {
            pipes.insert(path.to_owned(), layer.clone());
        }
        layer
    }

    /// Why a process that has just read `config` may not remove by it yet. Nothing tells it what the files held
    /// before, so one that has changed within `gc.settle_time` may be in the middle of a save.
    pub fn unsettled(&self, config: &Config) -> Option<Pause> {
        // Kubelet and the daemon swap the cluster's layer whole, so that is in doubt only when it is empty.
        let cluster = self.cluster.as_deref().filter(|path| fs::metadata(path).is_ok_and(|file| file.len() == 0));
        let files = cluster.into_iter().chain(self.files.iter().map(PathBuf::as_path));
        let node = Path::new(NODE_FILE);
        let changes = files.map(|path| (path, changed_at(path))).chain([(node, changed_at(node).or(taken_at(node)))]);
        let (path, latest) = changes.max_by_key(|&(_, changed)| changed)?;
        let is_fresh = latest?.elapsed().unwrap_or_default() < config.gc.settle_time;
        (is_fresh && config.collects()).then(|| Pause::Unsettled { source: path.display().to_string() })
    }
}

fn changed_at(path: &Path) -> Option<SystemTime> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    // Unlike the time of modification, no editor and no `cp -p` can set this one back.
    jiff::Timestamp::new(file.ctime(), file.ctime_nsec().try_into().ok()?).ok().map(Into::into)
}

/// When a file that is not there may have been taken away. A folder that has not changed since it was made never held it.
fn taken_at(path: &Path) -> Option<SystemTime> {
    let folder = fs::metadata(path.parent()?).ok().filter(|_| !path.exists())?;
    folder.modified().ok().filter(|&changed| folder.created().ok() != Some(changed))
}

impl Layer {
    fn if_present(path: &Path) -> Option<Self> {
        match read_text(path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => None,
            text => Some(Self { path: path.to_owned(), text: text.map_err(|error| error.to_string()) }),
        }
    }

    fn is_blank(&self) -> bool {
        self.text.as_ref().is_ok_and(|text| text.trim().is_empty())
    }

    fn add_to(&self, loaded: &mut Loaded, kind: LayerKind) {
        loaded.layer = kind;
        match &self.text {
            Ok(text) => loaded.add_file(&self.path, text),
            Err(cause) => loaded.complain(&Place::File(self.path.clone()), &format!("cannot read it: {cause}")),
        }
    }
}

impl Layers {
    pub fn load(&self) -> Result<Loaded, Problems> {
        self.apply().finish()
    }

    /// Whatever part of the settings is good. Nothing may be removed on the strength of it.
    pub fn salvage(&self) -> Config {
        self.apply().config
    }

    pub fn paths(&self) -> Vec<String> {
        self.all().map(|layer| layer.path.display().to_string()).collect()
    }

    /// Whether a file that said something in `before` is now empty, or away.
    pub fn has_lost_a_file_of(&self, before: &Self) -> bool {
        let said = |layers: &Self| layers.all().filter(|layer| !layer.is_blank()).count();
        said(self) < said(before)
    }

    /// What the cluster's layer says by itself. A command on the host may have none of the others.
    pub fn cluster_alone(&self) -> Option<Config> {
        let cluster = Some(self.cluster.clone()?);
        Some(Self { cluster, given: self.given, files: Vec::new(), flags: Vec::new() }.salvage())
    }

    /// The same, with the copy of the cluster's layer that was last in force, if there is one.
    pub fn with_stored_copy(&self) -> Option<Self> {
        let own = self.without_cluster();
        Some(Self { cluster: Some(own.stored_copy()?), ..own })
    }

    /// Settings that measure and pin but remove nothing, if only the cluster's layer is at fault.
    pub fn despite_bad_cluster_layer(&self) -> Option<Config> {
        let own = Some(self.without_cluster().apply()).filter(|own| self.cluster.is_some() && !own.has_problems())?;
        let Config { state_dir, gc, pause, .. } = own.config;
        Some(Config { state_dir, gc, pause, ..self.salvage() }.paused(Pause::BadClusterLayer))
    }

    /// The same, with the cluster's layer of `other`, if that has one.
    pub fn with_cluster_of(&self, other: &Self) -> Option<Self> {
        Some(Self { cluster: Some(other.cluster.clone()?), ..self.clone() })
    }

    pub fn without_cluster(&self) -> Self {
        Self { cluster: None, ..self.clone() }
    }

    pub fn without_flags(self) -> Self {
        Self { flags: Vec::new(), ..self }
    }

    /// Leaves the cluster's layer where a command on the host finds it, and so obeys the same rules.
    pub fn share(&self, state_dir: &Path) -> io::Result<()> {
        let copy = state_dir.join(CLUSTER_COPY);
        let text = self.cluster.as_ref().filter(|_| self.given).and_then(|layer| layer.text.as_ref().ok());
        let stale = text.filter(|&text| read_text(&copy).ok().as_ref() != Some(text));
        stale.map_or(Ok(()), |text| file::replace(&copy, text.as_bytes()))
    }

    fn all(&self) -> impl Iterator<Item = &Layer> {
        self.cluster.iter().chain(&self.files)
    }

    fn stored_copy(&self) -> Option<Layer> {
        Layer::if_present(&self.salvage().state_dir.join(CLUSTER_COPY))
    }

    fn apply(&self) -> Loaded {
        let mut loaded = Loaded::default();
        if let Some(cluster) = &self.cluster {
            cluster.add_to(&mut loaded, LayerKind::Cluster);
            loaded.copy = (!self.given).then(|| cluster.path.clone());
            if self.given && loaded.config.state_dir != Config::default().state_dir {
                let cause = "state_dir: only the node's file or a flag may move it, or a command on the host \
                             would not find the cluster's rules there";
                loaded.complain(&Place::File(cluster.path.clone()), cause);
            }
        }
        for layer in &self.files {
            layer.add_to(
                &mut loaded,
                if layer.path == Path::new(NODE_FILE) { LayerKind::Node } else { LayerKind::File },
            );
        }
        loaded.layer = LayerKind::Flag;
        for (key, value) in &self.flags {
            loaded.set(key, Ok(value.clone()), Place::Flag);
        }
        loaded.note_pause();
        loaded
    }
}

/// UTF-8, or what a BOM says. A byte that is not text does no harm in a comment, and is valid nowhere else.
fn read_text(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&file::read(path, LARGEST)?).0.into_owned())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::Retention;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let windows = "\u{feff}[gc]\r\nretention = '1h'\r\n";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
        let (file, old_mac) = (tempfile::NamedTempFile::new().unwrap(), b"[gc]\rretention = '1h'\r".to_vec());
        for bytes in [windows.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), old_mac] {
            fs::write(&file, bytes).unwrap();
            let mut loaded = Loaded::default();
            loaded.add_file(file.path(), &read_text(file.path()).unwrap());
            assert_eq!(loaded.finish().unwrap().config.gc.retention.length(), Retention::For(Duration::from_hours(1)));
        }
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert!(read_text("/dev/zero".as_ref()).unwrap_err().to_string().contains("larger than 1 MiB"));
    }
}
