//! What an agent tells the plugin of its node, for `nodes`, `top` and `keep`. The port is open, so it names no pod.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::estimate::Estimate;
use crate::lists::Bytes;

pub const ROUTE: &str = "/namespaces";
/// Stands for the namespaces that are not named. Kubernetes allows no such name.
pub const OTHER: &str = "_other";
/// How far back removals are counted.
pub const HOURS: i64 = 24;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Page {
    pub version: String,
    pub collecting: bool,
    pub dry_run: bool,
    pub has_bad_settings: bool,
    /// The most that an annotation can ask for. `None` if there is no limit.
    pub max_pod_retention: Option<Duration>,
    /// `None` if no pin is wanted.
    pub etcd_pinned: Option<bool>,
    pub log_disk_short: bool,
    /// `None` until the runtime has been listed.
    pub list_bytes: Option<Bytes>,
    /// The largest messages that kubelet has to receive.
    pub message_bytes: Option<Bytes>,
    pub plan: PlanFigures,
    /// Of the last hour.
    pub youngest_early_removal: Option<Youngest>,
    /// `None` until the runtime has been listed whole.
    pub held: Option<BTreeMap<String, Held>>,
    /// `None` until the journal has been read, and while it cannot be.
    pub removed: Option<BTreeMap<String, Removed>>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct PlanFigures {
    pub by_namespace: BTreeMap<String, Planned>,
    pub estimate: Option<Estimate>,
    pub is_incomplete: bool,
    pub lacks_proof: bool,
    pub falls_short: bool,
}

#[derive(Clone, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Youngest {
    pub age_seconds: u64,
    pub namespace: String,
}

/// A namespace's records, whether its pods have finished or not.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Held {
    pub pods: u64,
    /// Those that are past their retention, and stay as its newest.
    pub newest_pods: u64,
    pub container_bytes: u64,
    pub sandbox_bytes: u64,
}

/// A namespace's pods that were collected while they were in the API.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Removed {
    pub due: u64,
    pub early: u64,
    /// How many of them have a known age.
    pub dated: u64,
    pub total_age_seconds: u64,
    pub youngest_age_seconds: Option<u64>,
}

/// A namespace's pods that a plan would remove.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Planned {
    pub due: u64,
    pub early: u64,
    pub youngest_early_age_seconds: Option<u64>,
}

impl Planned {
    pub fn add(&mut self, other: Self) {
        self.due = self.due.saturating_add(other.due);
        self.early = self.early.saturating_add(other.early);
        let ages = [self.youngest_early_age_seconds, other.youngest_early_age_seconds];
        self.youngest_early_age_seconds = ages.into_iter().flatten().min();
    }

    pub fn pods(self) -> u64 {
        self.due.saturating_add(self.early)
    }
}

impl Held {
    pub fn add(&mut self, other: Self) {
        self.pods = self.pods.saturating_add(other.pods);
        self.newest_pods = self.newest_pods.saturating_add(other.newest_pods);
        self.container_bytes = self.container_bytes.saturating_add(other.container_bytes);
        self.sandbox_bytes = self.sandbox_bytes.saturating_add(other.sandbox_bytes);
    }
}

impl Removed {
    pub fn add(&mut self, other: Self) {
        self.due = self.due.saturating_add(other.due);
        self.early = self.early.saturating_add(other.early);
        self.dated = self.dated.saturating_add(other.dated);
        self.total_age_seconds = self.total_age_seconds.saturating_add(other.total_age_seconds);
        self.youngest_age_seconds = self.youngest_age_seconds.into_iter().chain(other.youngest_age_seconds).min();
    }
}
