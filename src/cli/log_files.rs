//! The log files of a container, or why they are gone.

use std::io;
use std::os::unix::fs::MetadataExt;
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

    pub fn open(&self, path: &Path) -> Result<Log> {
        ensure!(!path.as_os_str().is_empty(), "the container had no log file");
        let (folder, name) = (&self.0, printable(&path.to_string_lossy()).into_owned());
        folder.metadata().with_context(|| format!("cannot read {}; see kubelet.pod_logs_dir", folder.display()))?;
        match Log::find(folder, path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && path.starts_with(folder) => {
                bail!("{name} is gone: {}", self.why_gone(path))
            }
            log => log.with_context(|| format!("cannot read {name}")),
        }
    }

    /// Kubelet deletes a pod's whole folder, and the daemon only the containers' folders in it.
    fn why_gone(&self, path: &Path) -> String {
        let pod = path.ancestors().nth(2).filter(|pod| pod.parent() == Some(&self.0));
        let Some(pod) = pod.and_then(|pod| pod.metadata().ok()) else {
            return "kubelet deletes a pod's log files when the pod is deleted".into();
        };
        if path.parent().is_some_and(Path::exists) {
            return "something deleted the file, and left its folder".into();
        }
        let when = Timestamp::from_second(pod.mtime()).unwrap_or_default();
        format!("its pod's logs were deleted at {when}, as the daemon does when their disk is below gc.log_min_free")
    }
}
