//! The counter of failures, which every loop shares.

use prometheus_client::metrics::counter::Counter;
use strum::VariantArray;

use crate::metrics::{By, Metrics};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Cause {
    /// The runtime could not be reached or listed.
    Runtime,
    Incomplete,
    Api,
    Removal,
    /// A file under `state_dir` could not be written.
    StateDir,
    Config,
    /// Collected pods' logs could not be deleted, or their disk measured.
    PodLogs,
}

#[derive(Clone, Debug)]
pub struct Errors(By<1, Counter>);

impl Errors {
    pub fn register(metrics: &mut Metrics) -> Self {
        let errors = Self(metrics.add("errors", "Failures, by what failed"));
        Cause::VARIANTS.iter().for_each(|&cause| errors.add(cause, 0));
        errors
    }

    pub fn add(&self, cause: Cause, count: u64) {
        self.of(cause).inc_by(count);
    }

    pub fn of(&self, cause: Cause) -> Counter {
        self.0.get_or_create(&[("cause", cause.into_str())]).clone()
    }
}
