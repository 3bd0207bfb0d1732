//! Clause 2: what the API server has said of this node's pods, and how long its word holds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::model::{ApiPods, Inventory, Now, PodUid};

/// How long the API server's word holds once we have stopped hearing from it.
pub const PROOF_TTL: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug)]
pub enum Proof {
    Api { pods: Option<Snapshot>, consistent_list: Option<Arc<ConsistentList>> },
    Runtime { booted: Timestamp },
}

impl Proof {
    /// API proof, with nothing from the API server.
    pub const NONE: Self = Self::Api { pods: None, consistent_list: None };

    /// The API server's word, if it is fresh.
    pub fn snapshot(&self, now: Now) -> Option<&Snapshot> {
        match self {
            Self::Api { pods: Some(snapshot), .. } if snapshot.is_fresh(now) => Some(snapshot),
            _ => None,
        }
    }

    pub fn api_pods(&self, now: Now) -> Option<&Arc<ApiPods>> {
        self.snapshot(now).map(|snapshot| &snapshot.pods)
    }
}

/// This node's pods as the API server last told them.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub pods: Arc<ApiPods>,
    pub confirmed_at: Instant,
}

impl Snapshot {
    pub fn expires(&self) -> Instant {
        self.confirmed_at + PROOF_TTL
    }

    pub fn is_fresh(&self, now: Now) -> bool {
        now.steady < self.expires()
    }
}

/// A complete, consistent list of this node's pods: the only thing that can show a pod to be deleted.
#[derive(Debug)]
pub struct ConsistentList {
    began: Instant,
    pods: Arc<ApiPods>,
}

impl ConsistentList {
    /// `None` unless the list shares a pod with the runtime, since a wrong node name or a wrong
    /// cluster also gives a list without our pods. Mirror pods do not count: two clusters can have
    /// the same static pod on nodes of the same name.
    pub fn new(began: Instant, pods: Arc<ApiPods>, inventory: &Inventory) -> Option<Self> {
        inventory.pods.keys().any(|uid| pods.contains_key(uid)).then_some(Self { began, pods })
    }

    /// Whether a pod that we had `seen` before the list began is missing from it.
    pub fn shows_deleted(&self, uid: &PodUid, seen: Instant, now: Now) -> bool {
        seen < self.began && now.steady < self.expires() && !self.pods.contains_key(uid)
    }

    pub fn expires(&self) -> Instant {
        self.began + PROOF_TTL
    }
}
