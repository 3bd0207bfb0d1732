//! The metrics of pinning.

use prometheus_client::metrics::counter::Counter;
use strum::VariantArray;

use super::status::{Cause, PinStatus, State};
use crate::metrics::{By, Gauge, Metrics, is_set, set_flag};

#[derive(Clone)]
pub struct PinMetrics {
    wanted: Gauge,
    pinned: Gauge,
    overlap: Gauge,
    checks: Counter,
    refusals: By<1, Counter>,
    pub drift: Counter,
}

impl PinMetrics {
    pub fn register(all: &mut Metrics) -> Self {
        let metrics = Self {
            wanted: all.add("etcd_pin_wanted", "Whether pin.cpus is set and this node has an etcd, or may have"),
            pinned: all.add(
                "etcd_pinned",
                "Whether every thread of etcd is on the wanted CPUs, or on exclusive ones of its own",
            ),
            overlap: all.add("etcd_exclusive_overlap_cpus", "How many of other pods' exclusive CPUs etcd may run on"),
            checks: all.add("etcd_pin_checks", "Times that the pin was checked"),
            refusals: all.add("etcd_pin_refusals", "Times that the pin came to be refused, by cause"),
            drift: all.add("etcd_pin_drift", "Times that etcd was found to have lost its pin"),
        };
        Cause::VARIANTS.iter().for_each(|&cause| drop(metrics.refusals(cause)));
        metrics
    }

    pub fn refusals(&self, cause: Cause) -> Counter {
        self.refusals.get_or_create_owned(&[("cause", cause.into_str())])
    }

    /// `None` if no pin is wanted.
    pub fn is_pinned(&self) -> Option<bool> {
        is_set(&self.wanted).then(|| is_set(&self.pinned))
    }

    pub fn record(&self, report: &PinStatus) {
        set_flag(&self.wanted, matches!(report.state, State::Pinned | State::Unpinned | State::OwnCpus));
        set_flag(&self.pinned, matches!(report.state, State::Pinned | State::OwnCpus));
        self.checks.inc();
        self.overlap.set(report.overlap.iter().count() as f64);
    }
}
