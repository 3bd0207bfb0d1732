//! A pod as the runtime holds it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use bilgepump_common::lists::{Bytes, List};
use internment::ArcIntern;

use super::ids::{PodRef, PodUid, RecordId};
use super::record::{Container, Origin, Sandbox, SandboxState};

pub type Pods = BTreeMap<PodUid, Arc<Pod>>;

/// Records that share a pod UID. A record that is listed again unchanged is shared with the earlier inventory.
#[derive(Clone, Debug)]
pub struct Pod {
    pub name: ArcIntern<PodRef>,
    /// Oldest first.
    pub containers: Vec<Arc<Container>>,
    /// Oldest first.
    pub sandboxes: Vec<Arc<Sandbox>>,
    /// Whether these are known to be all of its records, and its alone.
    pub complete: bool,
}

impl Pod {
    pub fn record_count(&self) -> usize {
        self.containers.len() + self.sandboxes.len()
    }

    pub fn bytes(&self) -> Bytes {
        Bytes {
            containers: self.containers.iter().map(|container| container.bytes).sum(),
            sandboxes: self.sandboxes.iter().map(|sandbox| sandbox.bytes).sum(),
        }
    }

    pub fn record_sizes(&self, list: List) -> impl Iterator<Item = u64> {
        let containers = self.containers.iter().filter(move |_| list == List::Containers).map(|it| it.bytes);
        containers.chain(self.sandboxes.iter().filter(move |_| list == List::Sandboxes).map(|it| it.bytes))
    }

    pub fn has_ready_sandbox(&self) -> bool {
        self.sandboxes.iter().any(|sandbox| sandbox.state == SandboxState::Ready)
    }

    /// Static if any sandbox says so.
    pub fn origin(&self) -> Origin {
        self.sandboxes.iter().map(|sandbox| sandbox.origin).max().unwrap_or(Origin::Unmarked)
    }

    /// Since when we have known all of its records as they are now.
    pub fn seen(&self) -> Option<Instant> {
        self.containers.iter().map(|c| c.seen).chain(self.sandboxes.iter().map(|s| s.seen)).max()
    }

    /// Whether lists filtered by its UID label find all of its records.
    pub fn labelled(&self) -> bool {
        self.containers.iter().all(|c| c.pod.is_some()) && self.sandboxes.iter().all(|s| s.labelled)
    }

    /// Whether it has a container or a sandbox of this id.
    pub fn holds(&self, id: &RecordId) -> bool {
        self.containers.iter().any(|c| c.id.0 == *id) || self.sandboxes.iter().any(|s| s.id.0 == *id)
    }
}
