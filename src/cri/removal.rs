//! The only calls that stop or remove. The runtime asks no questions, so each takes what only the recheck can make.

use std::time::Duration;

use k8s_cri::v1;

use super::error::Error;
use super::runtime::Runtime;
use crate::contract::Rechecked;
use crate::model::{Container, Sandbox};

impl Runtime {
    /// Releases the sandbox's network, and kills whatever still runs in it.
    pub async fn stop_sandbox(&self, sandbox: Rechecked<'_, Sandbox>) -> Result<(), Error> {
        let request = v1::StopPodSandboxRequest { pod_sandbox_id: sandbox.record().id.as_str().into() };
        self.within(self.limits.timeout, "StopPodSandbox", self.client().stop_pod_sandbox(request)).await.map(drop)
    }

    /// Signals a running container to end, and kills it after `grace`.
    pub async fn stop_container(&self, container: Rechecked<'_, Container>, grace: Duration) -> Result<(), Error> {
        let timeout = grace.as_secs().cast_signed();
        let request = v1::StopContainerRequest { container_id: container.record().id.as_str().into(), timeout };
        self.within(self.limits.timeout + grace, "StopContainer", self.client().stop_container(request)).await.map(drop)
    }

    /// Unconditional: a running container is killed.
    pub async fn remove_container(&self, container: Rechecked<'_, Container>) -> Result<(), Error> {
        let request = v1::RemoveContainerRequest { container_id: container.record().id.as_str().into() };
        self.within(self.limits.timeout, "RemoveContainer", self.client().remove_container(request)).await.map(drop)
    }

    /// Unconditional: every container in the sandbox goes with it.
    pub async fn remove_sandbox(&self, sandbox: Rechecked<'_, Sandbox>) -> Result<(), Error> {
        let request = v1::RemovePodSandboxRequest { pod_sandbox_id: sandbox.record().id.as_str().into() };
        self.within(self.limits.timeout, "RemovePodSandbox", self.client().remove_pod_sandbox(request)).await.map(drop)
    }
}
