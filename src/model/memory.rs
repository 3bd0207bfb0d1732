//! What dead records cost the runtime in memory, and how much they may.

use super::percent::Percent;
use super::pod::Pod;
use super::record::{Container, Sandbox, SandboxState};

/// The value of `gc.max_memory`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryLimit {
    /// Of the node's memory.
    Share(Percent),
    Size(u64),
}

impl MemoryLimit {
    /// `None` for a share of a node whose memory is unknown.
    pub fn bytes(self, node_memory: Option<u64>) -> Option<u64> {
        match self {
            Self::Share(Percent(share)) => Some((node_memory? as f64 * share / 100.0) as u64),
            Self::Size(bytes) => Some(bytes),
        }
    }
}

/// The bytes of a runtime's memory that each dead record takes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryCost {
    pub container: u64,
    pub sandbox: u64,
    /// On top of those, for each byte that the record takes in kubelet's list.
    pub per_listed_byte: u64,
}

impl MemoryCost {
    pub fn of_container(self, container: &Container) -> u64 {
        u64::from(!container.state.may_be_running()) * (self.container + self.per_listed_byte * container.bytes)
    }

    pub fn of_sandbox(self, sandbox: &Sandbox) -> u64 {
        u64::from(sandbox.state == SandboxState::NotReady) * (self.sandbox + self.per_listed_byte * sandbox.bytes)
    }

    /// Of its dead records alone.
    pub fn of_pod(self, pod: &Pod) -> u64 {
        let containers = pod.containers.iter().map(|container| self.of_container(container));
        containers.chain(pod.sandboxes.iter().map(|sandbox| self.of_sandbox(sandbox))).sum()
    }
}
