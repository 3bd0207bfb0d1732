//! The daemon's failures: the counter that every loop shares, and what each loop is failing at now.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::metrics::{By, Metrics};
use crate::text::printable;

/// Where the daemon serves what it is [`Failing`] at, for `doctor`.
pub const ROUTE: &str = "/failures";
/// Of one cause. When the CNI breaks, the removal of every pod fails alike.
const MOST_SUBJECTS: usize = 20;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::IntoStaticStr, strum::VariantArray,
)]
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

#[derive(Serialize, Deserialize)]
pub struct Failing {
    /// A thread that stands still.
    pub stalled: Option<String>,
    pub failures: Vec<Failure>,
}

/// Something that has not worked since it last failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// A [`Cause`], in words that a `doctor` of another release can still read.
    pub cause: String,
    /// What the daemon cannot do, such as "write the journal".
    pub task: String,
    pub error: String,
    pub times: u64,
    pub since: Timestamp,
}

type Failures = BTreeMap<(Cause, String), Failure>;

/// Clones share one account.
#[derive(Clone, Debug)]
pub struct Errors {
    counter: By<1, Counter>,
    failing: Arc<Mutex<Failures>>,
}

impl Errors {
    pub fn register(metrics: &mut Metrics) -> Self {
        let errors = Self { counter: metrics.add("errors", "Failures, by what failed"), failing: Arc::default() };
        Cause::VARIANTS.iter().for_each(|&cause| errors.count(cause, 0));
        errors
    }

    pub fn count(&self, cause: Cause, count: u64) {
        self.counter.get_or_create(&[("cause", cause.into_str())]).inc_by(count);
    }

    /// Takes the outcome of one try at a task, and counts it if it failed.
    pub fn record(&self, cause: Cause, task: &str, error: Option<impl ToString>) {
        self.count(cause, error.is_some().into());
        self.remember(cause, task, error);
    }

    /// The same, for a task whose failures are counted elsewhere.
    pub fn remember(&self, cause: Cause, task: &str, error: Option<impl ToString>) {
        let (mut failing, key) = (self.lock(), (cause, task.to_owned()));
        let earlier = failing.remove(&key);
        let has_room = || failing.keys().filter(|(other, _)| *other == cause).count() < MOST_SUBJECTS;
        if let Some(error) = error.filter(|_| has_room()) {
            let (times, since) = earlier.map_or((1, Timestamp::now()), |earlier| (earlier.times + 1, earlier.since));
            let [task, error] = [task, &error.to_string()].map(|text| printable(text).into_owned());
            failing.insert(key, Failure { cause: cause.into_str().into(), task, error, times, since });
        }
    }

    /// Forgets the tasks of this cause that there is no longer a need for.
    pub fn retain(&self, cause: Cause, is_needed: impl Fn(&str) -> bool) {
        self.lock().retain(|(other, task), _| *other != cause || is_needed(task));
    }

    pub fn failing(&self) -> Vec<Failure> {
        self.lock().values().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, Failures> {
        self.failing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
