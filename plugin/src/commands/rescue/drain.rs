//! The cordon and the evictions, and the account of them that is owed however the command ends.

use anyhow::{Context, Result};
use bilgepump_common::lists::Bytes;
use bilgepump_common::{CAP, CRITICAL};

use super::plan::PlannedPod;
use crate::cluster::{FIELD_MANAGER, Fleet, Node, is_forbidden};
use crate::output::say;
use crate::text::causes;

/// Unless it is finished, it says what it has done when it is dropped, as by Ctrl-C.
pub struct Drain<'a> {
    fleet: &'a Fleet,
    node: &'a str,
    /// Whether the node has a cordon that this or an earlier rescue has set.
    pub has_cordon: bool,
    /// The pods that it has evicted, and those of its plan that had been deleted already.
    pub leaving: Vec<PlannedPod>,
    /// A request that has been sent, and may have taken effect.
    in_doubt: Option<String>,
    is_finished: bool,
}

impl<'a> Drain<'a> {
    pub fn new(fleet: &'a Fleet, node: &'a str) -> Self {
        Self { fleet, node, has_cordon: false, leaving: Vec::new(), in_doubt: None, is_finished: false }
    }

    pub fn evicted(&self) -> impl Iterator<Item = &PlannedPod> {
        self.leaving.iter().filter(|pod| !pod.is_deleted)
    }

    /// Notes whether it has a cordon of ours.
    pub async fn read_node(&mut self) -> Result<Node> {
        let node = self.fleet.node(self.node).await?.context("the node is gone")?;
        let mut ours = node.metadata.managed_fields.iter().filter(|fields| fields.manager == FIELD_MANAGER);
        self.has_cordon =
            node.spec.unschedulable == Some(true) && ours.any(|fields| fields.fields_v1.spec.unschedulable.is_some());
        Ok(node)
    }

    /// Someone else's cordon stays theirs.
    pub async fn cordon(&mut self) -> Result<()> {
        if self.read_node().await?.spec.unschedulable != Some(true) {
            self.in_doubt = Some(format!("{} may be cordoned", self.node));
            let cordoned = self.fleet.api.set_cordon(self.node, true).await;
            self.settle(cordoned).context("cannot cordon the node")?;
            self.has_cordon = true;
            say(&format!("Cordoned {}.", self.node));
        }
        Ok(())
    }

    pub async fn evict(&mut self, pods: &[PlannedPod]) -> Result<()> {
        for pod in pods {
            if !pod.is_deleted {
                self.in_doubt = Some(format!("{} may be evicted", pod.name()));
                let evicted = self.fleet.api.evict(&pod.metadata(), false).await;
                self.settle(evicted).with_context(|| format!("cannot evict {}", pod.name()))?;
                say(&format!("Evicted {}.", pod.name()));
            }
            if self.leaving.iter().all(|known| known.uid != pod.uid) {
                self.leaving.push(pod.clone());
            }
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
        self.read_node().await.ok();
        let given_up = self.leaving.iter().map(|pod| pod.frees).reduce(|sum, more| sum + more);
        let (node, full) = (self.node, given_up.map(|gone| (left + gone).largest()));
        let why = match full {
            _ if !self.has_cordon => return None,
            None => "an earlier rescue cordoned it, and the size of what that gave up is not known".into(),
            Some(full @ CRITICAL..) => {
                format!("with what was given up it would be at {}% of the cap", full.saturating_mul(100) / CAP)
            }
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
        let evicted = self.evicted().map(|pod| format!("{} is evicted", pod.name()));
        let done = Vec::from_iter(cordon.into_iter().chain(evicted).chain(self.in_doubt.clone()));
        if !self.is_finished && !done.is_empty() {
            say(&format!("So far: {}. With --give-up, another rescue goes on from there.", done.join("; ")));
        }
    }
}
