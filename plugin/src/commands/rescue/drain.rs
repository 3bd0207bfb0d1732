//! The cordon and the evictions, and the account of them that is owed however the command ends.

use anyhow::{Context, Result};
use bilgepump_common::CAP;
use bilgepump_common::lists::Bytes;

use super::plan::PlannedPod;
use crate::cluster::{FIELD_MANAGER, Fleet, is_forbidden};
use crate::output::say;
use crate::text::causes;

/// The most that a node may hold, with the replacements of what was given up, for its cordon to be lifted.
const ROOMY_PERCENT: u64 = 90;

/// Unless it is finished, it says what it has done when it is dropped, as by Ctrl-C.
pub struct Drain<'a> {
    fleet: &'a Fleet,
    node: &'a str,
    /// Whether the node has a cordon that this or an earlier rescue has set.
    pub has_cordon: bool,
    pub evicted: Vec<PlannedPod>,
    /// Those, and the pods of its plan that had been deleted already.
    pub leaving: Vec<PlannedPod>,
    /// A request that has been sent, and may have taken effect.
    in_doubt: Option<String>,
    is_finished: bool,
}

impl<'a> Drain<'a> {
    pub fn new(fleet: &'a Fleet, node: &'a str) -> Self {
        Self {
            fleet,
            node,
            has_cordon: false,
            evicted: Vec::new(),
            leaving: Vec::new(),
            in_doubt: None,
            is_finished: false,
        }
    }

    /// Returns whether the node is cordoned, by anyone.
    pub async fn read_cordon(&mut self) -> Result<bool> {
        let node = self.fleet.node(self.node).await?.context("the node is gone")?;
        let mut ours = node.metadata.managed_fields.iter().filter(|fields| fields.manager == FIELD_MANAGER);
        let is_cordoned = node.spec.unschedulable == Some(true);
        self.has_cordon = is_cordoned && ours.any(|fields| fields.fields_v1.spec.unschedulable.is_some());
        Ok(is_cordoned)
    }

    /// Someone else's cordon stays theirs.
    pub async fn cordon(&mut self) -> Result<()> {
        if !self.read_cordon().await? {
            self.in_doubt = Some(format!("{} may be cordoned", self.node));
            let cordoned = self.fleet.api.set_cordon(self.node, true).await;
            self.settle(cordoned).context("cannot cordon the node")?;
            self.has_cordon = true;
            say(&format!("Cordoned {}.", self.node));
        }
        Ok(())
    }

    pub async fn evict(&mut self, pods: &[PlannedPod]) -> Result<()> {
        self.leaving.extend_from_slice(pods);
        for pod in pods.iter().filter(|pod| !pod.is_deleted) {
            self.in_doubt = Some(format!("{} may be evicted", pod.name()));
            let evicted = self.fleet.api.evict(&pod.metadata(), false).await;
            self.settle(evicted).with_context(|| format!("cannot evict {}", pod.name()))?;
            self.evicted.push(pod.clone());
            say(&format!("Evicted {}.", pod.name()));
        }
        Ok(())
    }

    /// A request that got no clear answer may have taken effect all the same.
    fn settle(&mut self, answer: Result<()>) -> Result<()> {
        self.in_doubt.take_if(|_| answer.as_ref().err().is_none_or(is_forbidden));
        answer
    }

    /// For a node that is back, and holds `left`. Lifts our cordon, or returns the step that is left to the user.
    pub async fn finish(&mut self, left: Bytes) -> Option<String> {
        self.is_finished = true;
        // Someone may have lifted it meanwhile, or have set one of their own.
        self.read_cordon().await.ok();
        let given_up = self.leaving.iter().map(|pod| pod.frees).reduce(|sum, more| sum + more);
        let (node, full) = (self.node, given_up.map(|gone| (left + gone).largest().saturating_mul(100) / CAP));
        let why = match full {
            _ if !self.has_cordon => return None,
            None => "an earlier rescue cordoned it, and the size of what that gave up is not known".into(),
            Some(full @ ROOMY_PERCENT..) => format!("with what was given up it would be at {full}% of the cap"),
            Some(_) => match self.fleet.api.set_cordon(node, false).await {
                Err(error) => causes(error.as_ref()),
                Ok(()) => {
                    self.has_cordon = false;
                    say(&format!("Uncordoned {node}."));
                    return None;
                }
            },
        };
        Some(format!(
            "{node} stays cordoned, since {why}. Run `kubectl uncordon {node}` once its large pods have ended or been made smaller."
        ))
    }
}

impl Drop for Drain<'_> {
    fn drop(&mut self) {
        let cordon = self.has_cordon.then(|| format!("{0} is cordoned, until `kubectl uncordon {0}`", self.node));
        let evicted = self.evicted.iter().map(|pod| format!("{} is evicted", pod.name()));
        let done = Vec::from_iter(cordon.into_iter().chain(evicted).chain(self.in_doubt.take()));
        if !self.is_finished && !done.is_empty() {
            say(&format!("So far: {}. With --give-up, another rescue goes on from there.", done.join("; ")));
        }
    }
}
