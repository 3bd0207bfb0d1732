//! Turns what the collection loop finds and does into logs, metrics, events and readiness.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use strum::VariantArray;
use tokio::sync::watch;
use tracing::{error, info, warn};

use super::events::{Events, NodeEvent, TenantEvents};
use super::http::Readiness;
use super::list_pressure::{ListPressure, PressureState};
use super::namespaces::NamespacePage;
use super::node_metrics::NodeMetrics;
use crate::clock;
use crate::config::{Config, Pause};
use crate::contract::Snapshot;
use crate::doctor::slots;
use crate::errors::{Cause, Errors};
use crate::gc::policy::{Decision, Reason, Removal};
use crate::gc::sweep::{End, Outcome, Sweeper};
use crate::gc::{CollectionMetrics, EventQueue, Pass, early_causes};
use crate::logging::Reminder;
use crate::metrics::{Metrics, set_flag};
use crate::model::{Inventory, Keep, PodRef};
use crate::text::{count, size};

const LIST: &str = "list the runtime";
const JOURNAL: &str = "write the journal";

pub struct Reporter {
    metrics: CollectionMetrics,
    node: NodeMetrics,
    pub namespaces: NamespacePage,
    errors: Errors,
    ready: watch::Sender<Readiness>,
    events: Events,
    tenants: TenantEvents,
    pressure: PressureState,
    condition: watch::Sender<Option<ListPressure>>,
    api_failures: u64,
    journal_failed_at: Option<Instant>,
    said: Reminders,
}

#[derive(Default)]
struct Reminders {
    no_runtime: Reminder,
    gap: Reminder,
    /// Why nothing is removed, as the log last gave it.
    pause: Option<Pause>,
    over_cap: Reminder,
    pressure: Reminder,
    early: Reminder,
    shortfall: Reminder,
    log_loss: Reminder,
    dry_run: Reminder,
    state_dir: Reminder,
}

impl Reporter {
    pub fn new(
        metrics: &mut Metrics,
        node: NodeMetrics,
        errors: Errors,
        ready: watch::Sender<Readiness>,
        events: Events,
        tenants: EventQueue,
    ) -> Self {
        Self {
            metrics: CollectionMetrics::register(metrics),
            node,
            namespaces: NamespacePage::default(),
            errors,
            ready,
            tenants: events.for_tenants(tenants),
            events,
            pressure: PressureState::default(),
            condition: watch::Sender::default(),
            api_failures: 0,
            journal_failed_at: None,
            said: Reminders::default(),
        }
    }

    pub fn node_condition(&self) -> watch::Receiver<Option<ListPressure>> {
        self.condition.subscribe()
    }

    pub fn no_runtime(&mut self, error: String) {
        self.errors.record(Cause::Runtime, LIST, Some(&error));
        if let Some(error) = self.said.no_runtime.due(Some(&error)) {
            warn!(error, "cannot list the runtime; will keep trying");
        }
        self.ready.send_modify(|ready| *ready = Err(error));
    }

    pub fn api_failures(&mut self, total: u64) {
        self.errors.count(Cause::Api, total.saturating_sub(self.api_failures));
        self.api_failures = total;
    }

    pub fn api_problem(&self, problem: Option<String>) {
        self.errors.remember(Cause::Api, "follow this node's pods", problem);
    }

    pub fn pass(&mut self, pass: &Pass, config: &Config, took: Duration) {
        let (gc, gap, bytes) = (&config.gc, pass.inventory.gap(), pass.inventory.bytes());
        let (containers, sandboxes) = (size(bytes.containers), size(bytes.sandboxes));
        let readiness = pass.no_proof.clone().filter(|_| gc.enabled).map_or(Ok(()), Err);
        self.metrics.record_pass(pass, took, readiness.is_ok() && gap.is_none());
        self.tenants.post_due(config);
        set_flag(&self.metrics.collecting, config.collects());
        self.record_failures(pass, readiness.as_ref().err());
        if self.ready.send_replace(readiness.clone()).is_err() && readiness.is_ok() {
            let runtime = pass.runtime.identity();
            info!(
                runtime = runtime.name,
                version = runtime.version,
                socket = runtime.socket,
                containers,
                sandboxes,
                "ready"
            );
        }

        let said = &mut self.said;
        said.no_runtime = Reminder::default();
        if let Some(gap) = said.gap.due(gap) {
            warn!("{gap}");
        }
        if said.pause != config.pause {
            (said.pause, said.over_cap) = (config.pause.clone(), Reminder::default());
            config.pause.iter().for_each(|pause| info!("nothing is being removed, because {pause}"));
        }
        if said.over_cap.due(pass.messages().over_cap().then_some(())).is_some() {
            over_the_cap(pass, config);
        }
        if !gc.enabled {
            return;
        }
        if said.pressure.due(pass.under_pressure().then_some(())).is_some() {
            let outcome =
                config.pause.as_ref().map_or("so finished pods go early".to_owned(), |why| format!("but {why}"));
            warn!(containers, sandboxes, "a list is past the high watermark, {outcome}");
        }
        let early = Reason::VARIANTS.iter().filter(|reason| reason.is_early());
        let early = early.map(|&reason| (reason, pass.plan.count(Decision::Remove(reason))));
        let pods: usize = early.clone().map(|(_, pods)| pods).sum();
        if pods > 0 && config.collects() {
            let what = format!("{} ahead of retention: {}", count(pods, "finished pod"), early_causes(early));
            if said.early.due(Some(())).is_some() {
                warn!("removing {what}");
            }
            let lists = format!("The lists hold {containers} of containers and {sandboxes} of sandboxes");
            self.events.post(config, NodeEvent::EarlyRemovalBegan, format!("Removing {what}. {lists}."));
        }
        if said.log_loss.due((pass.plan.count(Decision::Keep(Keep::LogLoss)) > 0).then_some(())).is_some() {
            warn!("finished pods are kept: {}", Keep::LogLoss.advice());
        }
        let dry_run = matches!(config.pause, Some(Pause::DryRun { .. }));
        if said.dry_run.due(pass.plan.removals.first().filter(|_| dry_run)).is_some() {
            let freed = size(bytes.less(pass.plan.after).total());
            info!(
                pods = pass.plan.removals.len(),
                freed, "dry run: would remove; `bilgepump sweep --dry-run` names them"
            );
        }
    }

    pub fn shortfall(&mut self, pass: &Pass, config: &Config) {
        if let Some(shortfall) = self.said.shortfall.due(pass.shortfall.as_ref()) {
            error!("{shortfall}");
            self.events.post(config, NodeEvent::SafeRemovalsNotEnough, shortfall.to_string());
        }
    }

    fn record_failures(&mut self, pass: &Pass, no_proof: Option<&String>) {
        self.errors.record(Cause::Runtime, LIST, None::<&str>);
        self.errors.record(Cause::Incomplete, "list every record", pass.inventory.gap());
        self.errors.remember(Cause::Api, "prove that pods have finished", no_proof);
        // On a quiet node, no later write may come to show that it works again.
        if self.journal_failed_at.take_if(|at| at.elapsed() > Duration::from_mins(10)).is_some() {
            self.errors.record(Cause::StateDir, JOURNAL, None::<&str>);
        }
    }

    /// A removal that has failed counts for as long as it is to be tried again.
    pub fn forget_settled_removals(&self, Pass { plan, inventory, .. }: &Pass, sweeper: &Sweeper) {
        let to_be_tried = LazyCell::new(|| -> HashSet<String> {
            let waiting = sweeper.backing_off().into_iter().filter_map(|uid| Some(&*inventory.pods.get(&uid)?.name));
            waiting.chain(plan.removals.iter().map(Removal::pod)).map(removal).collect()
        });
        self.errors.retain(Cause::Removal, |task| to_be_tried.contains(task));
    }

    pub fn list_pressure(&mut self, seen: Option<ListPressure>, config: &Config) {
        let pressure = self.pressure.next(seen, config.node_condition.delay, Instant::now());
        self.condition.send_replace(pressure.filter(|_| config.node_condition.enabled));
    }

    pub fn node(&self, inventory: &Inventory, pods: Option<Snapshot>) {
        let pods = pods.filter(|snapshot| snapshot.is_fresh(clock::now()));
        self.node.slots_used.set(slots::used(pods.as_ref().map(|snapshot| &*snapshot.pods), Some(inventory)));
        self.node.record_requests(pods.as_ref());
        self.node.record_control_plane(inventory);
    }

    pub fn state_dir(&mut self, error: Option<io::Error>) {
        let Some(error) = error else { return };
        self.errors.record(Cause::StateDir, JOURNAL, Some(&error));
        self.journal_failed_at = Some(Instant::now());
        if let Some(error) = self.said.state_dir.due(Some(error)) {
            warn!(%error, "cannot write the journal; removals go on without it");
        }
    }

    /// Runs the sweep to its end. Safe to cancel.
    pub async fn follow(&mut self, sweeper: &mut Sweeper) {
        while self.next_outcome(sweeper).await.is_some() {}
    }

    /// Runs the sweep until it is through with a pod, and returns how many records went. Safe to cancel.
    pub async fn next_outcome(&mut self, sweeper: &mut Sweeper) -> Option<usize> {
        self.metrics.pending.set(sweeper.pending() as f64);
        let outcome = sweeper.next().await?;
        let records = outcome.records();
        self.outcome(outcome);
        self.metrics.pending.set(sweeper.pending() as f64);
        Some(records)
    }

    /// Tells the tenants whose events were still waiting.
    pub async fn finish(&mut self) {
        self.tenants.post_last().await;
    }

    fn outcome(&mut self, mut outcome: Outcome) {
        self.tenants.note(&outcome);
        let (pod, uid) = (outcome.pod.to_string(), outcome.pod.uid.to_string());
        if outcome.records() > 0 {
            let removed = outcome.removed;
            info!(
                pod,
                uid,
                reason = outcome.reason.into_str(),
                containers = removed.containers,
                sandboxes = removed.sandboxes,
                "removed"
            );
        }
        let task = &removal(&outcome.pod);
        match &outcome.end {
            End::Failed(error) => {
                self.errors.record(Cause::Removal, task, Some(error));
                warn!(pod, uid, error = error.to_string(), "cannot remove; will try again later");
            }
            // containerd can be stuck in a removal for good.
            End::Contended => {
                let why = "another removal of it is under way, by the runtime's word or by another bilgepump's lock";
                self.errors.remember(Cause::Removal, task, Some(why));
            }
            End::Done | End::SandboxesPutOff | End::Outdated | End::Unwatched(_) => {
                self.errors.remember(Cause::Removal, task, None::<&str>);
            }
        }
        if outcome.records() > 0 && outcome.journal_error.is_none() {
            self.errors.record(Cause::StateDir, JOURNAL, None::<&str>);
        }
        self.state_dir(outcome.journal_error.take());
        // Last, so that a scrape which shows the removal also shows its errors.
        self.metrics.record_outcome(&outcome);
    }
}

fn removal(pod: &PodRef) -> String {
    format!("remove {pod}")
}

fn over_the_cap(Pass { inventory, listing, .. }: &Pass, config: &Config) {
    let (containers, sandboxes) = (size(inventory.bytes().containers), size(inventory.bytes().sandboxes));
    let held_back = match &config.pause {
        Some(pause @ (Pause::DryRun { .. } | Pause::Disabled { .. })) => {
            format!("; nothing is being removed, because {pause}; `{}` rescues it", config.sweep_command())
        }
        Some(pause) => format!("; nothing is being removed, because {pause}"),
        None => String::new(),
    };
    error!(containers, sandboxes, "over the cap: {listing}{held_back}");
}
