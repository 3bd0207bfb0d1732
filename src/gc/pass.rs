//! One pass, short of the sweep: inventory, proof, plan. The commands and the daemon share it.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use anyhow::{Result, bail};
use bilgepump_common::give_up::Outlook;

use super::policy::{Decision, Pace, Plan, Shortfall, SweepState, outlook, plan};
use super::sweep::{Notes, Sweeper, SweptNode};
use crate::clock;
use crate::cluster::PodSource;
use crate::config::{Config, ProofMode};
use crate::contract::{Evidence, Proof, RuntimeCheck, can_be_given_up};
use crate::cri::Runtime;
use crate::host::{Host, boot_time};
use crate::inventory::{Depth, Lister};
use crate::model::{Bytes, Inventory, Keep, PerList, PodUid};
use crate::node::{Access, KubeletListing, ListingWatcher, Locator, NodeName, OWN_POD};
use crate::text::causes;

/// What one pass has learnt of the node, and the next need not ask again. It holds nothing that settings decide, so the
/// daemon and the orders that it obeys share one.
pub struct Collector {
    node: NodeName,
    locator: Locator,
    runtime_check: RuntimeCheck,
    lister: Lister,
    kubelet: ListingWatcher,
}

/// What a pass is told by the sweep that it is a part of.
#[derive(Clone, Default)]
pub struct Progress {
    pub relist: Relist,
    /// Set by a caller that removes nothing, and so is better served by a quick refusal than by a part of a huge list.
    pub only_measures: bool,
    /// As in the last plan.
    pub pressed: PerList<bool>,
    pub backing_off: HashSet<PodUid>,
    /// The pods that a person has named under clause 12.
    pub named: HashSet<PodUid>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongRuntime(String);

/// Whether a pass reads the lists again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Relist {
    #[default]
    Always,
    IfChanged,
}

pub struct Pass {
    /// This node's name, unless it cannot be found.
    pub node: Option<Arc<str>>,
    pub runtime: Runtime,
    pub inventory: Arc<Inventory>,
    /// Whether that is the last pass's, by which nothing may be removed.
    pub reused: bool,
    pub listing: KubeletListing,
    pub evidence: Evidence,
    pub plan: Plan,
    pub outlook: Outlook,
    pub shortfall: Option<Shortfall>,
    /// Why there is no proof to be had, if there is none.
    pub no_proof: Option<String>,
    notes: Notes,
}

impl Collector {
    pub fn new(access: Access) -> Self {
        Self {
            node: NodeName::new(access.clone()),
            kubelet: ListingWatcher::new(access),
            locator: Locator::default(),
            runtime_check: RuntimeCheck::default(),
            lister: Lister::default(),
        }
    }

    /// Changes nothing, in the runtime or on disk.
    pub async fn pass(&mut self, config: &Config, pods: &mut impl PodSource, progress: Progress) -> Result<Pass> {
        let runtime = self.locator.connect(config).await?.keeping_labels(config.gc.label_keys());
        if progress.relist == Relist::IfChanged
            && let Some(inventory) = self.lister.unchanged(&runtime).await
        {
            let proof = gather_proof(config, pods, &inventory).await;
            return Ok(Pass { reused: true, ..self.decide(config, runtime, inventory, proof, progress).await? });
        }

        let depth = if config.gc.proof == ProofMode::Api { Depth::ExitsUnlessOverCap } else { Depth::Exits };
        let unhinted = pods.snapshot().is_none();
        self.lister.only_measures = progress.only_measures;
        let mut inventory = self.lister.take(&runtime, depth, || pods.known_pods()).await?;
        let mut proof = gather_proof(config, pods, &inventory).await;
        if unhinted && self.lister.wants_hints() && pods.snapshot().is_some() {
            inventory = self.lister.take(&runtime, depth, || pods.known_pods()).await?;
            proof = gather_proof(config, pods, &inventory).await;
        }
        self.decide(config, runtime, inventory, proof, progress).await
    }

    async fn decide(
        &mut self,
        config: &Config,
        runtime: Runtime,
        inventory: Arc<Inventory>,
        proof: Result<Proof, String>,
        Progress { pressed, backing_off, named, .. }: Progress,
    ) -> Result<Pass> {
        let node = self.node.get(&config.kubelet).await;
        let (no_proof, proof) = (proof.as_ref().err().cloned(), proof.unwrap_or(Proof::NONE));
        if let Some(why) = self.runtime_check.objection(&runtime, &inventory, &proof, clock::now()).await {
            self.locator.forget();
            bail!(WrongRuntime(why));
        }
        let (listing, notes) = (self.kubelet.look(&inventory, config).await, Notes::new(config));
        let (removal_deletes_logs, own_pod) = (runtime.removal_deletes_logs(), OWN_POD.clone());
        let evidence = Evidence { proof, gc: config.gc.clone(), removal_deletes_logs, own_pod, now: clock::now() };
        let named = named.iter().filter_map(|uid| inventory.pods.get(uid));
        let given = SweepState {
            memory_cost: runtime.memory_cost(),
            node_memory: Host::real().memory().map(|memory| memory.total),
            pressed,
            half_removed: notes.half_removed(&inventory),
            backing_off,
            outside_batch: listing.outside_batch(&inventory),
            to_be_given_up: named.filter(|pod| can_be_given_up(pod, &evidence)).map(|pod| pod.bytes()).sum(),
        };
        let plan = plan(&inventory, &evidence, &given);
        let outlook = outlook(&plan, &inventory, &evidence);
        let shortfall = Shortfall::of(&plan, &outlook, &inventory, &evidence);
        Ok(Pass {
            node,
            runtime,
            inventory,
            reused: false,
            listing,
            evidence,
            plan,
            outlook,
            shortfall,
            no_proof,
            notes,
        })
    }
}

/// The mode is the operator's choice alone: no failure here falls back to runtime proof.
pub async fn gather_proof(config: &Config, pods: &mut impl PodSource, inventory: &Inventory) -> Result<Proof, String> {
    match config.gc.proof {
        ProofMode::Api => pods.proof(inventory, &config.gc.label_keys()).await,
        ProofMode::Runtime => {
            boot_time().map(|booted| Proof::Runtime { booted }).map_err(|error| causes(error.as_ref()))
        }
    }
}

impl Pass {
    /// Gives the sweeper the plan's removals, in place of any that wait. An error is the journal's, and stops nothing.
    pub fn begin_sweep(&self, sweeper: &mut Sweeper, pods: &mut impl PodSource) -> io::Result<()> {
        if self.reused {
            sweeper.cancel();
            return Ok(());
        }
        let settled = self.notes.settle(&self.inventory);
        let by_api = matches!(self.evidence.proof, Proof::Api { pods: Some(_), .. });
        let pods = (by_api && !self.plan.removals.is_empty()).then(|| pods.current()).flatten();
        let node =
            SweptNode { runtime: self.runtime.clone(), pods, notes: self.notes.clone(), node: self.node.clone() };
        sweeper.assign(self.plan.removals.clone().into(), node);
        settled
    }

    /// For each list, the largest message that kubelet has to receive. Whatever means an emergency goes by these.
    pub fn messages(&self) -> Bytes {
        self.plan.messages(self.inventory.bytes())
    }

    /// Whether a list has come from the API server that can show a pod to be deleted.
    pub fn shares_a_pod(&self) -> bool {
        matches!(self.evidence.proof, Proof::Api { consistent_list: Some(_), .. })
    }

    pub fn kept_for(&self, why: Keep) -> Vec<PodUid> {
        self.plan.with(Decision::Keep(why)).map(|verdict| verdict.pod.name.uid.clone()).collect()
    }

    pub fn is_urgent(&self) -> bool {
        self.plan.removals.first().is_some_and(|removal| removal.pace == Pace::Urgent)
    }

    pub fn under_pressure(&self) -> bool {
        self.plan.pressed.containers || self.plan.pressed.sandboxes
    }
}
