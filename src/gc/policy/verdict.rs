//! What a plan can say about a pod. The names are stable: they appear in JSON, metrics and the journal.

use std::sync::Arc;
use std::time::Duration;

use internment::ArcIntern;
use jiff::Timestamp;

use super::decided_by::DecidedBy;
use crate::model::{Keep, Pod};

/// Why records go.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Reason {
    /// The pod is gone from the API.
    Deleted,
    Retention,
    /// An old attempt of a pod that stays.
    Superseded,
    /// Early, because a list passed the high watermark.
    Pressure,
    /// Early, because of `max_finished_pods`.
    Count,
    /// Early, because of `max_memory`.
    Memory,
    /// An earlier sweep removed part of it.
    Resumed,
    /// It is not proven finished, but a person has given it up.
    GivenUp,
}

impl Reason {
    /// Whether a budget has cut the pod's retention short.
    pub fn is_early(self) -> bool {
        matches!(self, Self::Pressure | Self::Count | Self::Memory)
    }

    /// Whether the pod is proven finished, so that kubelet will not start it again.
    pub fn is_for_a_finished_pod(self) -> bool {
        !matches!(self, Self::Superseded | Self::GivenUp)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(tag = "verdict", content = "reason", rename_all = "lowercase")]
pub enum Decision {
    Remove(Reason),
    Keep(Keep),
}

/// All that a plan can tell of one pod.
#[derive(Debug)]
pub struct Verdict {
    pub pod: Arc<Pod>,
    pub decision: Decision,
    /// How many of a kept pod's records go as superseded.
    pub superseded: usize,
    pub terms: Terms,
}

/// How long a pod is to be kept, and how much of that has passed.
#[derive(Clone, Debug)]
pub struct Terms {
    /// Known for a pod that is proven finished.
    pub age: Option<Duration>,
    /// When its retention ends.
    pub due_at: Option<Timestamp>,
    /// For a pod that has not finished, what it will get if it succeeds. A deleted pod has no retention.
    pub decided_by: Option<ArcIntern<DecidedBy>>,
    /// Whether a sweep has removed a part of it.
    pub is_half_removed: bool,
    pub has_keep_rule: bool,
}
