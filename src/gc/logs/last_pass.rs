//! What the collection loop knows, and the loop that deletes logs goes by.

use std::sync::Arc;

use crate::clock;
use crate::cluster::CurrentPods;
use crate::config::Config;
use crate::contract::{Evidence, Proof};
use crate::gc::Pass;
use crate::model::{Inventory, LabelKeys};

#[derive(Clone)]
pub struct LastPass {
    pub(super) node: Option<Arc<str>>,
    pub(super) inventory: Arc<Inventory>,
    /// The watch, if the pass had the API server's word, and so has shown the runtime to be kubelet's.
    pods: Option<CurrentPods>,
    /// The labels that the watch keeps.
    keys: LabelKeys,
}

impl LastPass {
    pub fn new(Pass { node, inventory, evidence, .. }: &Pass, pods: Option<CurrentPods>) -> Self {
        let pods = pods.filter(|_| evidence.proof.snapshot(evidence.now).is_some());
        Self { node: node.clone(), inventory: inventory.clone(), pods, keys: evidence.gc.label_keys() }
    }

    /// As of now.
    pub(super) fn evidence(&self, config: &Config) -> Evidence {
        // A label that was not kept would look like one that the pod does not have.
        let pods = self.pods.as_ref().filter(|_| self.keys == config.gc.label_keys()).and_then(CurrentPods::snapshot);
        let proof = Proof::Api { pods, consistent_list: None };
        Evidence { proof, gc: config.gc.clone(), removal_deletes_logs: false, own_pod: None, now: clock::now() }
    }
}
