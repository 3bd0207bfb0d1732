//! The pinning loop. It shares nothing with collection, so no sweep and no full list holds it up.

use std::convert::Infallible;

use tokio::time::Instant;
use tracing::{info, warn};

use super::events::{Events, NodeEvent};
use super::reload::Settings;
use crate::config::Config;
use crate::metrics::Metrics;
use crate::model::CpuSet;
use crate::pin::{PinMetrics, PinStatus, Pinner, Role, State};

/// Most nodes have none, and only look for one that another daemon has left behind.
const SLOWER_WITH_NO_PIN: u32 = 5;

pub struct Pinning {
    settings: Settings,
    pub metrics: PinMetrics,
    events: Events,
    last: PinStatus,
    /// The set that etcd was last seen pinned to. It outlasts a restart of etcd.
    held: Option<CpuSet>,
}

impl Pinning {
    pub fn new(settings: Settings, metrics: &mut Metrics, events: Events) -> Self {
        Self { settings, metrics: PinMetrics::register(metrics), events, last: PinStatus::default(), held: None }
    }

    pub async fn run(&mut self) -> Infallible {
        let mut pinner = Pinner::new(Role::Daemon);
        loop {
            let config = self.settings.borrow_and_update().clone();
            let (began, report) = (Instant::now(), pinner.reconcile(&config, config.pin.cpus.as_ref()).await);
            let next =
                began + config.pin.interval * if report == PinStatus::default() { SLOWER_WITH_NO_PIN } else { 1 };
            self.publish(&config, report);
            if let Ok(Ok(())) = tokio::time::timeout_at(next, self.settings.changed()).await {
                pinner.reconsider();
            }
        }
    }

    fn publish(&mut self, config: &Config, mut report: PinStatus) {
        self.metrics.record(&report);
        let found_on = report.was.as_ref().or(report.actual.as_ref());
        // One stray thread is drift too, though it may leave the set of all threads as it was.
        let drifted =
            self.held.as_ref().zip(found_on).is_some_and(|(held, found)| held != found || report.was == report.actual);
        if report.actual.is_some() || report.state == State::Off {
            self.held = report.actual.clone().filter(|_| report.state == State::Pinned);
        }
        // Every worker's pod gets the cluster's `pin.cpus` too, and is not meant to see the host.
        let cause = |report: &PinStatus| {
            report.refusal.as_ref().filter(|_| report.state != State::CannotLook).map(|refusal| refusal.cause)
        };
        let refused = cause(&report).filter(|&now| Some(now) != cause(&self.last));

        if let Some(cause) = refused {
            self.metrics.refusals(cause).inc();
            warn!(cause = cause.into_str(), "{report}");
            self.events.post(config, NodeEvent::EtcdPinRefused, report.to_string());
        }
        if drifted {
            self.metrics.drift.inc();
            warn!("the pin had drifted: {report}");
            self.events.post(config, NodeEvent::EtcdPinDrifted, report.to_string());
        } else if refused.is_none() && report != self.last && report.state != State::Off {
            info!("{report}");
        }
        report.was = None;
        self.last = report;
    }
}
