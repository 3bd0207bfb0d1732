//! Turns CRI's messages into our smaller records, which keep no annotations.

use std::collections::BTreeMap;
use std::time::Instant;

use internment::ArcIntern;
use k8s_cri::v1;
use prost::Message;

use super::labels::{CONTAINER_NAME, POD_NAME, POD_NAMESPACE, POD_UID};
use crate::model::{
    Container, ContainerState, ContainerStatus, Exit, LabelKeys, Origin, PodRef, Reported, Sandbox, SandboxId,
    SandboxState,
};

/// A sandbox's labels that its pod does not have in the API. Kubelet adds three, and CRI-O the container name `POD`.
const ADDED_LABELS: [&str; 4] = [POD_UID, POD_NAME, POD_NAMESPACE, CONTAINER_NAME];

/// What an item of `len` bytes adds to a list reply: its tag, its length and itself.
pub fn wire_size(len: usize) -> u64 {
    (1 + prost::length_delimiter_len(len) + len) as u64
}

fn pod(namespace: &str, name: &str, uid: &str) -> ArcIntern<PodRef> {
    ArcIntern::new(PodRef { namespace: namespace.into(), name: name.into(), uid: uid.into() })
}

/// The fields of CRI's `Container` that we keep. Its annotations and its image, most of its bytes, are skipped.
#[derive(Message)]
pub struct ListedContainer {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    pod_sandbox_id: String,
    #[prost(message, tag = "3")]
    metadata: Option<v1::ContainerMetadata>,
    #[prost(int32, tag = "6")]
    state: i32,
    #[prost(int64, tag = "7")]
    created_at: i64,
    #[prost(btree_map = "string, string", tag = "8")]
    labels: BTreeMap<String, String>,
}

pub fn container(wire: ListedContainer, bytes: u64) -> Container {
    let label = |key: &str| wire.labels.get(key).map_or("", String::as_str);
    let metadata = wire.metadata.unwrap_or_default();
    Container {
        id: wire.id.as_str().into(),
        sandbox: wire.pod_sandbox_id.into(),
        pod: (!label(POD_UID).is_empty()).then(|| pod(label(POD_NAMESPACE), label(POD_NAME), label(POD_UID))),
        name: metadata.name.into(),
        attempt: metadata.attempt,
        state: container_state(wire.state),
        created_at: Reported(wire.created_at),
        exit: None,
        bytes,
        seen: Instant::now(),
    }
}

pub fn sandbox(wire: v1::PodSandbox, bytes: u64, keys: &LabelKeys) -> Sandbox {
    let metadata = wire.metadata.unwrap_or_default();
    // Sandboxes made by hand may have no UID, and must not all count as one pod.
    let uid = if metadata.uid.is_empty() { &wire.id } else { &metadata.uid };
    Sandbox {
        id: wire.id.as_str().into(),
        pod: pod(&metadata.namespace, &metadata.name, uid),
        attempt: metadata.attempt,
        state: sandbox_state(wire.state),
        created_at: Reported(wire.created_at),
        origin: match wire.annotations.get("kubernetes.io/config.source").map(String::as_str) {
            None => Origin::Unmarked,
            Some("api") => Origin::Api,
            Some(_) => Origin::Static,
        },
        labelled: wire.labels.get(POD_UID).map_or("", String::as_str) == uid,
        labels: keys.pick(wire.labels.iter().filter(|(key, _)| !ADDED_LABELS.contains(&key.as_str()))),
        bytes,
        seen: Instant::now(),
    }
}

/// Rebuilds a list entry from a status. Its size is an estimate: the image fields differ.
pub fn container_from_status(status: v1::ContainerStatus, sandbox: &SandboxId) -> Container {
    let exit = exit(&status);
    let wire = v1::Container {
        id: status.id,
        pod_sandbox_id: sandbox.as_str().into(),
        metadata: status.metadata,
        image: status.image,
        image_ref: status.image_ref,
        state: status.state,
        created_at: status.created_at,
        labels: status.labels,
        annotations: status.annotations,
        image_id: status.image_id,
    };
    let bytes = wire_size(wire.encoded_len());
    let v1::Container { id, pod_sandbox_id, metadata, state, created_at, labels, .. } = wire;
    let labels = labels.into_iter().collect();
    Container { exit, ..container(ListedContainer { id, pod_sandbox_id, metadata, state, created_at, labels }, bytes) }
}

pub fn sandbox_from_status(status: v1::PodSandboxStatus, keys: &LabelKeys) -> Sandbox {
    let wire = v1::PodSandbox {
        id: status.id,
        metadata: status.metadata,
        state: status.state,
        created_at: status.created_at,
        labels: status.labels,
        annotations: status.annotations,
        runtime_handler: status.runtime_handler,
    };
    let bytes = wire_size(wire.encoded_len());
    sandbox(wire, bytes, keys)
}

pub fn container_status(wire: v1::ContainerStatus) -> ContainerStatus {
    ContainerStatus {
        state: container_state(wire.state),
        started_at: Reported(wire.started_at),
        exit: exit(&wire),
        grace_seconds: wire.annotations.get("io.kubernetes.pod.terminationGracePeriod").and_then(|it| it.parse().ok()),
        reason: wire.reason,
        log_path: wire.log_path,
    }
}

fn exit(status: &v1::ContainerStatus) -> Option<Exit> {
    (container_state(status.state) == ContainerState::Exited)
        .then_some(Exit { code: status.exit_code, at: Reported(status.finished_at) })
}

pub fn container_state(wire: i32) -> ContainerState {
    match v1::ContainerState::try_from(wire) {
        Ok(v1::ContainerState::ContainerCreated) => ContainerState::Created,
        Ok(v1::ContainerState::ContainerRunning) => ContainerState::Running,
        Ok(v1::ContainerState::ContainerExited) => ContainerState::Exited,
        Ok(v1::ContainerState::ContainerUnknown) | Err(_) => ContainerState::Unknown,
    }
}

pub fn sandbox_state(wire: i32) -> SandboxState {
    match v1::PodSandboxState::try_from(wire) {
        Ok(v1::PodSandboxState::SandboxNotready) => SandboxState::NotReady,
        Ok(v1::PodSandboxState::SandboxReady) | Err(_) => SandboxState::Ready,
    }
}
