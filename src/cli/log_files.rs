//! The log files of a container, or why they are gone.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::pod_name::PodName;
use crate::config::Config;
use crate::host::Host;
use crate::host::pod_log::{Log, PodFolder};
use crate::node::find_kubelet;
use crate::text::printable;

pub struct LogFolder(PathBuf);

impl LogFolder {
    pub fn find(config: &Config) -> Self {
        Self(find_kubelet(&Host::real(), &config.kubelet).pod_logs_dir())
    }

    pub fn pods_named(&self, name: PodName<'_>) -> Result<Vec<PodFolder>> {
        PodFolder::find(&self.0, name.namespace, name.pod).context("cannot look through the pod log folder")
    }

    /// `deleted_at` is when the journal says that the daemon deleted its pod's logs.
    pub fn open(&self, path: &Path, deleted_at: Option<Timestamp>) -> Result<Log> {
        ensure!(!path.as_os_str().is_empty(), "the container had no log file");
        let (folder, name) = (&self.0, printable(&path.to_string_lossy()).into_owned());
        folder.metadata().with_context(|| format!("cannot read {}; see kubelet.pod_logs_dir", folder.display()))?;
        match Log::find(folder, path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && path.starts_with(folder) => {
                bail!("{name} is gone: {}", self.why_gone(path, deleted_at))
            }
            log => log.with_context(|| format!("cannot read {name}")),
        }
    }

    fn why_gone(&self, path: &Path, deleted_at: Option<Timestamp>) -> String {
        let pod_folder = path.ancestors().nth(2).filter(|pod| pod.parent() == Some(&self.0));
        match deleted_at {
            Some(when) => format!("the daemon deleted its pod's logs at {when:.0}, because their disk was short"),
            None if pod_folder.is_some_and(Path::exists) => "the journal does not say what deleted it".into(),
            None => "kubelet deletes a pod's log files when the pod is deleted".into(),
        }
    }
}
