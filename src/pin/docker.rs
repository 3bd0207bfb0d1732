//! etcd as a Docker container outside kubelet, through the Engine API.

use std::path::Path;

use anyhow::{Context, Result};
use bollard::errors::Error::DockerResponseServerError;
use bollard::models::ContainerUpdateBody;

use crate::host::Process;
use crate::model::CpuSet;

const TIMEOUT_SECONDS: u64 = 5;

pub struct Container {
    docker: bollard::Docker,
    id: String,
    pub name: String,
    pub pid: i32,
}

impl Container {
    /// The running container of exactly this name or id, unless it is kubelet's.
    pub async fn find(socket: &Path, name: &str) -> Result<Option<Self>> {
        if !socket.exists() {
            return Ok(None);
        }
        let context = || format!("cannot ask Docker at {}", socket.display());
        let docker = bollard::Docker::connect_with_unix(
            &socket.to_string_lossy(),
            TIMEOUT_SECONDS,
            bollard::API_DEFAULT_VERSION,
        );
        let docker = docker.with_context(context)?;
        let found = match docker.inspect_container(name, None).await {
            Err(DockerResponseServerError { status_code: 404, .. }) => return Ok(None),
            found => found.with_context(context)?,
        };
        let labels = found.config.and_then(|config| config.labels).unwrap_or_default();
        let kubelets = labels.keys().any(|key| key.starts_with("io.kubernetes."));
        let pid = found.state.and_then(|state| state.pid?.try_into().ok()).filter(|&pid| pid > 0);
        let found = found.id.zip(found.name).zip(pid).filter(|_| !kubelets);
        let found = found.map(|((id, name), pid)| Self { docker, id, name: name.trim_start_matches('/').into(), pid });
        // Docker also answers to a prefix of an id.
        Ok(found.filter(|found| found.name == name || found.id == name))
    }

    /// The name of the one that this process runs in, if Docker says.
    pub async fn name_of(socket: &Path, process: &Process) -> Option<String> {
        Some(Self::find(socket, &process.container_id()?).await.ok()??.name)
    }

    /// Docker keeps this across a restart of the container, and leaves the other limits alone.
    pub async fn set_cpus(&self, cpus: &CpuSet) -> Result<()> {
        let update = ContainerUpdateBody { cpuset_cpus: Some(cpus.to_string()), ..ContainerUpdateBody::default() };
        self.docker.update_container(&self.id, update).await.context("Docker would not update the container")
    }
}
