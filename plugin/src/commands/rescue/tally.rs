//! What the sweeps of one rescue have done together.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bilgepump_common::lists::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The fields of a sweep's summary that add up.
#[derive(Deserialize)]
pub struct Tally {
    before_bytes: Bytes,
    before_message_bytes: Option<Bytes>,
    removed: Removed,
    #[serde(default)]
    given_up: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
struct Removed {
    pods: usize,
    containers: usize,
    sandboxes: usize,
    pods_by_reason: BTreeMap<String, usize>,
}

impl Tally {
    /// Adds a sweep to the `earlier` ones, and makes its `summary` that of them all.
    pub fn add(earlier: Option<Self>, summary: &mut Value) -> Result<Self> {
        let later = Self::deserialize(&*summary).context("cannot read the agent's answer")?;
        let Some(mut all) = earlier else { return Ok(later) };
        let Removed { pods, containers, sandboxes, pods_by_reason } = &mut all.removed;
        *containers = containers.saturating_add(later.removed.containers);
        *sandboxes = sandboxes.saturating_add(later.removed.sandboxes);
        for (reason, more) in later.removed.pods_by_reason {
            let sum = pods_by_reason.entry(reason).or_default();
            *sum = sum.saturating_add(more);
        }
        // A pod that kubelet started again between two sweeps was given up in both.
        all.given_up.retain(|pod| !later.given_up.contains(pod));
        all.given_up.extend(later.given_up);
        pods_by_reason.entry("given_up".into()).and_modify(|sum| *sum = all.given_up.len().min(*sum));
        *pods = pods_by_reason.values().fold(0, |sum, &more| sum.saturating_add(more));
        (summary["before_bytes"], summary["removed"]) = (json!(all.before_bytes), json!(all.removed));
        (summary["before_message_bytes"], summary["given_up"]) = (json!(all.before_message_bytes), json!(all.given_up));
        Ok(all)
    }
}
