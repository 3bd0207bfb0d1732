//! What the list calls need to know of a container or a sandbox: how to ask for it, and how to read it.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use k8s_cri::v1;
use prost::{DecodeError, Message};

use super::decode;
use super::decode::{container_state, sandbox_state, wire_size};
use super::labels::{CONTAINER_NAME, POD_NAMESPACE, POD_UID};
use crate::model::{Container, ContainerId, ContainerState, LabelKeys, PodUid, Sandbox, SandboxId, SandboxState};

/// A container or a sandbox.
pub trait Record: Clone + Send + Sync + 'static {
    type Id: Clone + Ord + Hash + Send + Sync;
    type State: Copy + Debug + PartialEq + Send + Sync;

    /// The states in the order in which a record passes through them. Asking for them in this
    /// order cannot miss one that moves on between two calls.
    const LIFECYCLE: &[Self::State];
    const LIST_CALL: &str;
    const STREAM_CALL: &str;
    /// Whether containerd keeps each one in its store. It keeps a sandbox there only as its pause container.
    const ALWAYS_STORED: bool;

    fn id(&self) -> &Self::Id;
    fn state(&self) -> Self::State;
    fn bytes(&self) -> u64;
    /// The same record with this share of kubelet's list. It is copied only if that differs.
    fn with_bytes(self: &Arc<Self>, bytes: u64) -> Arc<Self>;
    fn encode_filter(filter: &Filter<Self>) -> Vec<u8>;
    /// Only as much of a list's item as tells whether it is a known record.
    fn decode_head(item: &[u8]) -> Result<(Self::Id, Self::State), DecodeError>;
    fn decode(item: &[u8], keys: &LabelKeys) -> Result<Self, DecodeError>;
}

/// Conditions that are ANDed. Whatever they are, containerd scans every record to answer.
pub struct Filter<R: Record> {
    state: Option<R::State>,
    sandbox: String,
    labels: HashMap<String, String>,
}

impl<R: Record> Filter<R> {
    pub fn all() -> Self {
        Self { state: None, sandbox: String::new(), labels: HashMap::new() }
    }

    pub fn state(state: R::State) -> Self {
        Self { state: Some(state), ..Self::all() }
    }

    pub fn sandbox(id: &SandboxId) -> Self {
        Self { sandbox: id.as_str().into(), ..Self::all() }
    }

    pub fn pod(uid: &PodUid) -> Self {
        Self::all().label(POD_UID, uid.as_str())
    }

    fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }
}

impl Filter<Container> {
    /// Only the containers of this name in this namespace.
    pub fn named(self, namespace: &str, name: &str) -> Self {
        self.label(POD_NAMESPACE, namespace).label(CONTAINER_NAME, name)
    }
}

/// The fields of CRI's `Container` that tell a known one. Its labels and annotations are skipped.
#[derive(Message)]
struct ContainerHead {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int32, tag = "6")]
    state: i32,
}

/// The same for `PodSandbox`.
#[derive(Message)]
struct SandboxHead {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int32, tag = "3")]
    state: i32,
}

impl Record for Container {
    type Id = ContainerId;
    type State = ContainerState;

    // A container can become UNKNOWN and come back, so that state is asked for on both sides of RUNNING.
    const LIFECYCLE: &[ContainerState] = {
        use ContainerState::*;
        &[Created, Unknown, Running, Unknown, Exited]
    };
    const LIST_CALL: &str = "ListContainers";
    const STREAM_CALL: &str = "StreamContainers";
    const ALWAYS_STORED: bool = true;

    fn id(&self) -> &ContainerId {
        &self.id
    }

    fn state(&self) -> ContainerState {
        self.state
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn with_bytes(self: &Arc<Self>, bytes: u64) -> Arc<Self> {
        if self.bytes == bytes { self.clone() } else { Arc::new(Self { bytes, ..Self::clone(self) }) }
    }

    fn encode_filter(filter: &Filter<Self>) -> Vec<u8> {
        let state = filter.state.map(|state| match state {
            ContainerState::Created => v1::ContainerState::ContainerCreated,
            ContainerState::Running => v1::ContainerState::ContainerRunning,
            ContainerState::Exited => v1::ContainerState::ContainerExited,
            ContainerState::Unknown => v1::ContainerState::ContainerUnknown,
        });
        let filter = v1::ContainerFilter {
            id: String::new(),
            state: state.map(|state| v1::ContainerStateValue { state: state.into() }),
            pod_sandbox_id: filter.sandbox.clone(),
            label_selector: filter.labels.clone(),
        };
        filter.encode_to_vec()
    }

    fn decode_head(item: &[u8]) -> Result<(ContainerId, ContainerState), DecodeError> {
        ContainerHead::decode(item).map(|head| (head.id.into(), container_state(head.state)))
    }

    fn decode(item: &[u8], _: &LabelKeys) -> Result<Self, DecodeError> {
        Ok(decode::container(Message::decode(item)?, wire_size(item.len())))
    }
}

impl Record for Sandbox {
    type Id = SandboxId;
    type State = SandboxState;

    const LIFECYCLE: &[SandboxState] = &[SandboxState::Ready, SandboxState::NotReady];
    const LIST_CALL: &str = "ListPodSandbox";
    const STREAM_CALL: &str = "StreamPodSandboxes";
    const ALWAYS_STORED: bool = false;

    fn id(&self) -> &SandboxId {
        &self.id
    }

    fn state(&self) -> SandboxState {
        self.state
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn with_bytes(self: &Arc<Self>, bytes: u64) -> Arc<Self> {
        if self.bytes == bytes { self.clone() } else { Arc::new(Self { bytes, ..Self::clone(self) }) }
    }

    fn encode_filter(filter: &Filter<Self>) -> Vec<u8> {
        let state = filter.state.map(|state| match state {
            SandboxState::Ready => v1::PodSandboxState::SandboxReady,
            SandboxState::NotReady => v1::PodSandboxState::SandboxNotready,
        });
        let filter = v1::PodSandboxFilter {
            id: filter.sandbox.clone(),
            state: state.map(|state| v1::PodSandboxStateValue { state: state.into() }),
            label_selector: filter.labels.clone(),
        };
        filter.encode_to_vec()
    }

    fn decode_head(item: &[u8]) -> Result<(SandboxId, SandboxState), DecodeError> {
        SandboxHead::decode(item).map(|head| (head.id.into(), sandbox_state(head.state)))
    }

    fn decode(item: &[u8], keys: &LabelKeys) -> Result<Self, DecodeError> {
        Ok(decode::sandbox(Message::decode(item)?, wire_size(item.len()), keys))
    }
}
