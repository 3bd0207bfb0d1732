//! Hands what the collection loop finds and does to each of those that tell of it.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tracing::info;

use super::events::{Events, TenantEvents};
use super::failures::Failures;
use super::http::Readiness;
use super::list_pressure::{ListPressure, PressureState};
use super::node_metrics::NodeMetrics;
use super::page::PassPart;
use super::pass_log::PassLog;
use crate::cluster::{PodSource, PodWatcher};
use crate::config::Config;
use crate::errors::Errors;
use crate::gc::sweep::{Outcome, Sweeper};
use crate::gc::{CollectionMetrics, EventQueue, Pass};
use crate::metrics::{Metrics, set_flag};

pub struct Reporter {
    pub metrics: CollectionMetrics,
    node: NodeMetrics,
    pub page: PassPart,
    pub failures: Failures,
    pub log: PassLog,
    pub tenants: TenantEvents,
    pressure: PressureState,
    pub condition: watch::Sender<Option<ListPressure>>,
    pub ready: watch::Sender<Readiness>,
}

impl Reporter {
    pub fn new(metrics: &mut Metrics, node: NodeMetrics, errors: Errors, events: Events, tenants: EventQueue) -> Self {
        Self {
            metrics: CollectionMetrics::register(metrics),
            node,
            page: PassPart::default(),
            failures: Failures::new(errors),
            tenants: events.for_tenants(tenants),
            log: PassLog::new(events),
            pressure: PressureState::default(),
            condition: watch::Sender::default(),
            ready: watch::Sender::new(Err("the first pass has not finished".into())),
        }
    }

    pub fn no_runtime(&mut self, error: String) {
        self.failures.runtime(Some(&error));
        self.ready.send_modify(|ready| *ready = Err(error));
    }

    pub fn pass(&mut self, pass: &Pass, took: Duration, config: &Config, pods: &PodWatcher, sweeper: &Sweeper) {
        let (namespaces, estimate) = (pass.by_namespace(), pass.estimate());
        let no_proof = pass.no_proof.as_ref().filter(|_| config.gc.enabled);
        let succeeded = no_proof.is_none() && pass.inventory.gap().is_none();
        self.metrics.record_pass(pass, &namespaces, estimate, took, succeeded);
        set_flag(&self.metrics.collecting, config.collects());
        self.node.record_pass(&pass.inventory, pods.snapshot());
        self.page.refresh(pass, &namespaces, estimate, self.metrics.early.youngest(), config);
        self.failures.pass(pass, no_proof, pods, sweeper);
        self.tenants.post_due(config);
        let was_ready = self.ready.send_replace(no_proof.cloned().map_or(Ok(()), Err)).is_ok();
        self.log.pass(pass, config, no_proof.is_none() && !was_ready);
        let seen = ListPressure::of(pass, config, sweeper);
        let pressure = self.pressure.next(seen, config.node_condition.delay, Instant::now());
        self.condition.send_replace(pressure.filter(|_| config.node_condition.enabled));
    }

    pub fn outcome(&mut self, outcome: &Outcome) {
        self.tenants.note(outcome);
        if outcome.records() > 0 {
            let (pod, uid, reason) = (outcome.pod.to_string(), outcome.pod.uid.to_string(), outcome.reason.into_str());
            info!(
                pod,
                uid,
                reason,
                containers = outcome.removed.containers,
                sandboxes = outcome.removed.sandboxes,
                "removed"
            );
        }
        self.failures.outcome(outcome);
        // Last, so that a scrape which shows the removal also shows its errors.
        self.metrics.record_outcome(outcome);
    }
}
