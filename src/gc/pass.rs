//! One pass, short of the sweep: inventory, proof, plan. The commands and the daemon share it.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::policy::{Decision, Keep, Pace, Plan, PlanInput, Shortfall, SweepState, plan};
use super::sweep::{Notes, Sweeper, Target};
use crate::clock;
use crate::cluster::PodSource;
use crate::config::{Config, ProofMode};
use crate::cri::Runtime;
use crate::host::{Host, boot_time};
use crate::inventory::{Depth, Lister};
use crate::model::{ApiPods, Inventory, PerList, PodUid, Proof, Snapshot};
use crate::node::{Access, Locator, NodeName, wrong_runtime};
use crate::text::causes;

/// A plan with nothing to do stands this long while nothing changes. It is within the life of its proof.
const PLAN_STANDS: Duration = Duration::from_mins(4);

pub struct Collector {
    node: NodeName,
    locator: Locator,
    wrong_runtime: Option<String>,
    lister: Lister,
    pressed: PerList<bool>,
    /// Set if the last pass left nothing to do. Over the cap, where listing is costly, its work may be used again.
    idle: Option<Idle>,
}

struct Idle {
    planned_at: Instant,
    /// The API's pods that the plan was made from. `None` if time alone could change the plan, which then cannot stand.
    api_pods: Option<Arc<ApiPods>>,
}

pub struct Pass {
    /// This node's name, unless it cannot be found.
    pub node: Option<Arc<str>>,
    pub runtime: Runtime,
    pub inventory: Arc<Inventory>,
    pub plan: Plan,
    pub shortfall: Option<Shortfall>,
    /// Why there is no proof to be had, if there is none.
    pub no_proof: Option<String>,
    notes: Notes,
}

impl Collector {
    pub fn new(access: Access) -> Self {
        Self {
            node: NodeName::new(access),
            locator: Locator::default(),
            wrong_runtime: None,
            lister: Lister::default(),
            pressed: PerList::default(),
            idle: None,
        }
    }

    /// For a caller that removes nothing, and so is better served by a quick refusal than by a part of a huge list.
    pub fn only_measuring(mut self) -> Self {
        self.lister.only_measures = true;
        self
    }

    /// Changes nothing, in the runtime or on disk.
    pub async fn pass(
        &mut self,
        config: &Config,
        pods: &mut impl PodSource,
        backing_off: HashSet<PodUid>,
    ) -> Result<Pass> {
        let runtime = self.connect(config).await?;
        if self.idle.is_some()
            && let Some(inventory) = self.lister.unchanged(&runtime).await
        {
            let proof = gather_proof(config, pods, &inventory).await;
            let pass = self.decide(config, runtime.clone(), inventory, proof, backing_off.clone()).await?;
            if self.idle.is_some() {
                return Ok(pass);
            }
        }

        let depth = if config.gc.proof == ProofMode::Api { Depth::ExitsUnlessOverCap } else { Depth::Exits };
        let unhinted = pods.snapshot().is_none();
        let mut inventory = self.lister.take(&runtime, depth, || pods.known_pods()).await?;
        let mut proof = gather_proof(config, pods, &inventory).await;
        if unhinted && self.lister.wants_hints() && pods.snapshot().is_some() {
            inventory = self.lister.take(&runtime, depth, || pods.known_pods()).await?;
            proof = gather_proof(config, pods, &inventory).await;
        }
        self.decide(config, runtime, inventory, proof, backing_off).await
    }

    /// Keeps the next pass from using the last inventory again.
    pub fn list_afresh(&mut self) {
        self.idle = None;
    }

    /// Whether the last pass left nothing to do, and another with the same settings would find just the same.
    pub async fn plan_stands(&mut self, config: &Config, pods: &impl PodSource) -> bool {
        let Some(Idle { planned_at, api_pods: Some(api_pods) }) = &self.idle else { return false };
        // While we hold them, any change to the pods is made in a copy.
        let is_same = |snapshot: Snapshot| snapshot.is_fresh(clock::now()) && Arc::ptr_eq(&snapshot.pods, api_pods);
        if planned_at.elapsed() >= PLAN_STANDS || !pods.snapshot().is_some_and(is_same) {
            return false;
        }
        let unchanged = async {
            let runtime = self.connect(config).await.ok()?;
            self.lister.unchanged(&runtime).await
        };
        if unchanged.await.is_none() {
            self.list_afresh();
        }
        self.idle.is_some()
    }

    async fn connect(&mut self, config: &Config) -> Result<Runtime> {
        Ok(self.locator.connect(config).await?.keeping_labels(config.gc.label_keys()))
    }

    /// Once a runtime has been found wrong, only the API server's word clears it.
    async fn check_runtime(&mut self, runtime: &Runtime, inventory: &Inventory, proof: &Proof) -> Result<()> {
        match proof.api_pods(clock::now()) {
            Some(pods) => self.wrong_runtime = wrong_runtime(runtime, inventory, pods).await,
            None if matches!(proof, Proof::Runtime { .. }) => self.wrong_runtime = None,
            None => {}
        }
        let Some(why) = self.wrong_runtime.clone() else { return Ok(()) };
        self.locator.forget();
        bail!(why)
    }

    async fn decide(
        &mut self,
        config: &Config,
        runtime: Runtime,
        inventory: Arc<Inventory>,
        proof: Result<Proof, String>,
        backing_off: HashSet<PodUid>,
    ) -> Result<Pass> {
        let node = self.node.get(&config.kubelet).await;
        let (no_proof, proof) = (proof.as_ref().err().cloned(), proof.unwrap_or(Proof::NONE));
        self.check_runtime(&runtime, &inventory, &proof).await?;
        let notes = Notes::new(config);
        let given = SweepState {
            removal_deletes_logs: runtime.removal_deletes_logs(),
            memory_cost: runtime.memory_cost(),
            node_memory: Host::real().memory().map(|memory| memory.total),
            pressed: self.pressed,
            half_removed: notes.half_removed(&inventory),
            backing_off,
        };
        let plan =
            plan(PlanInput { inventory: inventory.clone(), proof, gc: config.gc.clone(), now: clock::now() }, &given);
        self.pressed = plan.pressed;
        self.idle = (plan.removals.is_empty() || !config.collects()).then(|| Idle::after(&plan));
        Ok(Pass { node, runtime, inventory, shortfall: Shortfall::of(&plan), plan, no_proof, notes })
    }
}

impl Idle {
    fn after(plan: &Plan) -> Self {
        let PlanInput { inventory, proof, now, .. } = &*plan.input;
        // Over the cap and with API proof, age holds back no pod that would help.
        let waits_for_nothing =
            inventory.bytes().over_cap() && plan.count(Decision::Keep(Keep::UnconfirmedDeletion)) == 0;
        Self { planned_at: now.steady, api_pods: proof.api_pods(*now).filter(|_| waits_for_nothing).cloned() }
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
        let settled = self.notes.settle(&self.inventory);
        let pods = (self.no_proof.is_none() && !self.plan.removals.is_empty()).then(|| pods.current()).flatten();
        let target = Target { runtime: self.runtime.clone(), pods, notes: self.notes.clone(), node: self.node.clone() };
        sweeper.assign(self.plan.removals.clone(), target);
        settled
    }

    /// Whether a list has come from the API server that can show a pod to be deleted.
    pub fn shares_a_pod(&self) -> bool {
        matches!(self.plan.input.proof, Proof::Api { consistent_list: Some(_), .. })
    }

    pub fn kept_for(&self, why: Keep) -> Vec<PodUid> {
        let kept = self.plan.pods().filter(|&(_, decision)| decision == Decision::Keep(why));
        kept.map(|(pod, _)| pod.name.uid.clone()).collect()
    }

    pub fn is_urgent(&self) -> bool {
        self.plan.removals.first().is_some_and(|removal| removal.pace() == Pace::Urgent)
    }

    pub fn under_pressure(&self) -> bool {
        self.plan.pressed.containers || self.plan.pressed.sandboxes
    }
}
