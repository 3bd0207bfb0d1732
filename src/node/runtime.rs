//! Which runtime is this node's.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::kubelet::find_kubelet;
use crate::config::{Config, Limits};
use crate::cri::Runtime;
use crate::host::Host;

const USUAL_SOCKETS: [&str; 6] = [
    "/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
];

/// Connects to the socket that the settings or kubelet name, and to no other. If neither names one, it finds one
/// and stays with it for as long as it answers.
#[derive(Default)]
pub struct Locator {
    found: Option<PathBuf>,
}

impl Locator {
    pub async fn connect(&mut self, config: &Config) -> Result<Runtime> {
        let limits = config.runtime.limits;
        if let Some(socket) = &config.runtime.endpoint {
            return Ok(Runtime::connect(socket, limits).await?);
        }
        if let Some(socket) = &self.found
            && let Ok(runtime) = Runtime::connect(socket, limits).await
        {
            return Ok(runtime);
        }
        let runtime = match find_kubelet(&Host::real(), &config.kubelet).runtime_endpoint() {
            Some(socket) => kubelets(&socket, limits).await?,
            None => the_one_that_answers(limits).await?,
        };
        self.found = Some(runtime.identity().socket.clone().into());
        Ok(runtime)
    }

    /// For a socket that has turned out not to be kubelet's.
    pub fn forget(&mut self) {
        self.found = None;
    }
}

async fn kubelets(socket: &Path, limits: Limits) -> Result<Runtime> {
    // CRI-O takes its socket away when it stops.
    if matches!(socket.try_exists(), Ok(false)) {
        bail!("kubelet's runtime is stopped: its socket, {}, is missing; start it", socket.display());
    }
    Runtime::connect(socket, limits).await.context("kubelet's runtime does not answer")
}

async fn the_one_that_answers(limits: Limits) -> Result<Runtime> {
    let (mut answered, mut refused, mut files) = (Vec::new(), Vec::new(), Vec::new());
    for socket in USUAL_SOCKETS.map(Path::new) {
        match socket.metadata().map(|file| (file.dev(), file.ino())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Ok(file) if files.contains(&file) => continue,
            file => files.extend(file),
        }
        match Runtime::connect(socket, limits).await {
            Ok(runtime) => answered.push(runtime),
            Err(error) => refused.push(error.to_string()),
        }
    }
    if answered.len() > 1 {
        let sockets: Vec<&str> = answered.iter().map(|runtime| runtime.identity().socket.as_str()).collect();
        bail!("several runtimes answer ({}); name kubelet's with --runtime-endpoint", sockets.join(", "));
    }
    match answered.pop() {
        Some(runtime) => Ok(runtime),
        None if refused.is_empty() => {
            let usual = USUAL_SOCKETS.join(", ");
            bail!("found no runtime socket at {usual}; start the runtime, or name it with --runtime-endpoint")
        }
        None => bail!("{}; name another socket with --runtime-endpoint", refused.join("; ")),
    }
}

/// The runtime's resident memory. A socket that systemd has made leads to systemd, and so gives none.
pub fn runtime_memory(runtime: &Runtime, host: &Host) -> Option<u64> {
    host.process(runtime.pid().filter(|&pid| pid != 1)?)?.resident_bytes()
}
