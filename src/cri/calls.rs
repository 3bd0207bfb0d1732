//! The calls other than lists and removals.

use std::collections::HashMap;
use std::path::PathBuf;

use k8s_cri::v1;
use serde_json::Value;

use super::decode;
use super::error::{Error, ErrorKind};
use super::runtime::Runtime;
use crate::model::{Condition, ContainerId, ContainerStatus, Origin, SandboxId, SandboxState, Space, Storage};

impl Runtime {
    /// `None` if the container is gone.
    pub async fn container_status(&self, id: &ContainerId) -> Result<Option<ContainerStatus>, Error> {
        Ok(self.wire_container_status(id, false).await?.map(|(status, _)| decode::container_status(status)))
    }

    /// `None` if the sandbox is gone.
    pub async fn sandbox_state(&self, id: &SandboxId) -> Result<Option<SandboxState>, Error> {
        Ok(self.wire_sandbox_status(id).await?.map(|status| decode::sandbox_state(status.state)))
    }

    /// Where the sandbox's pod came from. `None` if the sandbox is gone.
    pub async fn sandbox_origin(&self, id: &SandboxId) -> Result<Option<Origin>, Error> {
        Ok(self
            .wire_sandbox_status(id)
            .await?
            .map(|status| decode::sandbox_from_status(status, &self.label_keys).origin))
    }

    /// The id of a running container's first process, in the host's PID namespace.
    pub async fn container_pid(&self, id: &ContainerId) -> Result<Option<i32>, Error> {
        #[derive(serde::Deserialize)]
        struct Info {
            pid: i32,
        }
        let info = self.wire_container_status(id, true).await?.and_then(|(_, mut details)| details.remove("info"));
        Ok(info.and_then(|json| serde_json::from_str::<Info>(&json).ok()).map(|info| info.pid).filter(|&pid| pid > 0))
    }

    /// Sends nothing but the cpuset, so the container's other limits stay.
    pub async fn set_cpus(&self, id: &ContainerId, cpus: &str) -> Result<(), Error> {
        let linux = Some(v1::LinuxContainerResources { cpuset_cpus: cpus.to_owned(), ..Default::default() });
        let request =
            v1::UpdateContainerResourcesRequest { container_id: id.as_str().into(), linux, ..Default::default() };
        self.within(self.limits.quick(), "UpdateContainerResources", self.client().update_container_resources(request))
            .await
            .map(drop)
    }

    pub async fn network_condition(&self) -> Result<Condition, Error> {
        const CALL: &str = "Status";
        let reply = self.within(self.limits.quick(), CALL, self.client().status(v1::StatusRequest::default())).await?;
        let mut conditions = reply.into_inner().status.into_iter().flat_map(|status| status.conditions);
        let network = self.required(CALL, conditions.find(|condition| condition.r#type == "NetworkReady"))?;
        Ok(Condition { holds: network.status, message: format!("{}: {}", network.reason, network.message) })
    }

    /// The CNI configs that containerd has loaded, as a list. Other runtimes do not tell.
    pub async fn cni_configs(&self) -> Result<Option<Value>, Error> {
        let reply = self
            .within(self.limits.quick(), "Status", self.client().status(v1::StatusRequest { verbose: true }))
            .await?;
        let loaded = reply.get_ref().info.get("cniconfig").and_then(|json| serde_json::from_str::<Value>(json).ok());
        let source = |network: &Value| serde_json::from_str::<Value>(network["Config"]["Source"].as_str()?).ok();
        Ok(loaded.map(|loaded| loaded["Networks"].as_array().into_iter().flatten().filter_map(source).collect()))
    }

    /// Folders on the filesystems that kubelet calls imagefs and containerfs.
    pub async fn storage(&self) -> Result<Storage, Error> {
        const CALL: &str = "ImageFsInfo";
        let mut client = v1::image_service_client::ImageServiceClient::new(self.channel.clone());
        let reply = self.within(self.limits.quick(), CALL, client.image_fs_info(v1::ImageFsInfoRequest {})).await?;
        let first = |all: Vec<v1::FilesystemUsage>| Some(all.into_iter().find_map(|it| it.fs_id)?.mountpoint.into());
        let reply = reply.into_inner();
        let images: PathBuf = self.required(CALL, first(reply.image_filesystems))?;
        Ok(Storage { layers: first(reply.container_filesystems).unwrap_or(images.clone()), images })
    }

    /// What each container has written outside its volumes, as the runtime last measured it.
    pub async fn writable_layers(&self) -> Result<HashMap<ContainerId, Space>, Error> {
        let mut client = self.client();
        let call = client.list_container_stats(v1::ListContainerStatsRequest::default());
        let layer = |stats: v1::ContainerStats| {
            let v1::FilesystemUsage { used_bytes, inodes_used, .. } = stats.writable_layer?;
            let space = Space { bytes: used_bytes?.value, inodes: inodes_used.map_or(0, |inodes| inodes.value) };
            Some((stats.attributes?.id.as_str().into(), space))
        };
        let reply = self.within(self.limits.timeout, "ListContainerStats", call).await?;
        Ok(reply.into_inner().stats.into_iter().filter_map(layer).collect())
    }

    /// The status and, if `verbose`, the runtime's own details. Those hold the container's
    /// environment, so they must never be logged.
    pub(super) async fn wire_container_status(
        &self,
        id: &ContainerId,
        verbose: bool,
    ) -> Result<Option<(v1::ContainerStatus, HashMap<String, String>)>, Error> {
        const CALL: &str = "ContainerStatus";
        let request = v1::ContainerStatusRequest { container_id: id.as_str().into(), verbose };
        let reply = self.within(self.limits.quick(), CALL, self.client().container_status(request)).await;
        let Some(reply) = unless_gone(reply)? else { return Ok(None) };
        Ok(Some((self.required(CALL, reply.status)?, reply.info)))
    }

    pub(super) async fn wire_sandbox_status(&self, id: &SandboxId) -> Result<Option<v1::PodSandboxStatus>, Error> {
        const CALL: &str = "PodSandboxStatus";
        let request = v1::PodSandboxStatusRequest { pod_sandbox_id: id.as_str().into(), verbose: false };
        let reply = self.within(self.limits.quick(), CALL, self.client().pod_sandbox_status(request)).await;
        unless_gone(reply)?.map(|reply| self.required(CALL, reply.status)).transpose()
    }

    /// An empty reply must not pass for "gone".
    fn required<T>(&self, call: &'static str, status: Option<T>) -> Result<T, Error> {
        status.ok_or_else(|| self.error(ErrorKind::Other, call, "the reply holds no status"))
    }
}

fn unless_gone<T>(reply: Result<tonic::Response<T>, Error>) -> Result<Option<T>, Error> {
    match reply {
        Ok(reply) => Ok(Some(reply.into_inner())),
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
