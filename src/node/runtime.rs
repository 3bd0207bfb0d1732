//! Which runtime is this node's.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::access::OWN_POD;
use super::kubelet::find_kubelet;
use crate::config::{Config, Limits};
use crate::cri::{Filter, Runtime};
use crate::host::Host;
use crate::model::{PodUid, Sandbox, SandboxState};

const USUAL_SOCKETS: [&str; 6] = [
    "/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
];
/// The chart mounts the host's `/run` under this.
const HOST_IN_A_POD: &str = "/host";

/// Connects to the socket that the settings or kubelet name, and to no other. If neither names one, it finds one
/// and stays with it for as long as it answers.
#[derive(Default)]
pub struct Locator {
    /// What the settings named at the last connection, and the socket that answered.
    found: Option<(Option<PathBuf>, PathBuf)>,
}

impl Locator {
    pub async fn connect(&mut self, config: &Config) -> Result<Runtime> {
        let limits = config.runtime.limits;
        let named = config.runtime.endpoint.as_ref();
        if let Some((_, socket)) = self.found.as_ref().filter(|(then, _)| then.as_ref() == named) {
            match Runtime::reconnect(socket, limits).await {
                Err(_) if named.is_none() => {}
                runtime => return Ok(runtime?),
            }
        }
        let runtime = if let Some(socket) = named {
            Runtime::connect(socket, limits).await?
        } else if let Some(pod) = &*OWN_POD {
            the_one_that_runs(pod, limits).await?
        } else if let Some(socket) = find_kubelet(&Host::real(), &config.kubelet).runtime_endpoint() {
            kubelets(&socket, limits).await?
        } else {
            the_one_that_answers(limits).await?
        };
        self.found = Some((named.cloned(), runtime.identity().socket.clone().into()));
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

/// Only kubelet's runtime can be running our own pod. All are asked at once, since another may hang.
async fn the_one_that_runs(pod: &PodUid, limits: Limits) -> Result<Runtime> {
    let ask = async |socket: PathBuf| {
        let runtime = Runtime::connect(&socket, limits).await?;
        let sandboxes = runtime.list::<Sandbox>(Filter::pod(pod)).await?;
        match sandboxes.iter().any(|sandbox| sandbox.state == SandboxState::Ready) {
            true => Ok(runtime),
            false => Err(anyhow!("{} does not run this pod", runtime.identity())),
        }
    };
    let mut answers = FuturesUnordered::from_iter(usual_sockets(&[HOST_IN_A_POD, ""]).into_iter().map(ask));
    let mut passed_over = Vec::new();
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(runtime) => return Ok(runtime),
            Err(error) => passed_over.push(format!("; {error}")),
        }
    }
    passed_over.sort();
    bail!(
        "kubelet's runtime is stopped, or has its socket in an unusual place, which the chart's host.runtimeSocket \
         must then name{}",
        passed_over.concat()
    )
}

/// Those that may exist under any of these roots, each only once.
fn usual_sockets(roots: &[&str]) -> Vec<PathBuf> {
    let all = roots.iter().flat_map(|root| USUAL_SOCKETS.map(|socket| PathBuf::from(format!("{root}{socket}"))));
    let mut files = HashSet::new();
    all.filter(|socket| match socket.metadata() {
        Ok(file) => files.insert((file.dev(), file.ino())),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    })
    .collect()
}

async fn the_one_that_answers(limits: Limits) -> Result<Runtime> {
    let (mut answered, mut refused) = (Vec::new(), Vec::new());
    for socket in &usual_sockets(&[""]) {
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
