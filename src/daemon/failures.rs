//! Keeps the account of what the collection loop is failing at.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use tracing::warn;

use crate::cluster::PodWatcher;
use crate::errors::{Cause, Errors};
use crate::gc::Pass;
use crate::gc::policy::Removal;
use crate::gc::sweep::{End, Outcome, Sweeper};
use crate::logging::Reminder;
use crate::model::PodRef;

const LIST: &str = "list the runtime";
const JOURNAL: &str = "write the journal";

pub struct Failures {
    errors: Errors,
    api_failures: u64,
    journal_failed_at: Option<Instant>,
    said_no_runtime: Reminder,
    said_no_journal: Reminder,
}

impl Failures {
    pub fn new(errors: Errors) -> Self {
        let (api_failures, journal_failed_at, said_no_runtime, said_no_journal) = Default::default();
        Self { errors, api_failures, journal_failed_at, said_no_runtime, said_no_journal }
    }

    /// Takes the outcome of a try to list it.
    pub fn runtime(&mut self, error: Option<&str>) {
        self.errors.record(Cause::Runtime, LIST, error);
        if let Some(error) = self.said_no_runtime.due(error) {
            warn!(error, "cannot list the runtime; will keep trying");
        }
    }

    pub fn count_those_of_the_api(&mut self, pods: &PodWatcher) {
        self.errors.count(Cause::Api, pods.failures().saturating_sub(self.api_failures));
        self.api_failures = pods.failures();
    }

    pub fn pass(&mut self, pass: &Pass, no_proof: Option<&String>, pods: &PodWatcher, sweeper: &Sweeper) {
        self.runtime(None);
        self.errors.record(Cause::Incomplete, "list every record", pass.inventory.gap());
        self.errors.remember(Cause::Api, "prove that pods have finished", no_proof);
        self.errors.remember(Cause::Api, "follow this node's pods", pods.problem());
        // On a quiet node, no later write may come to show that it works again.
        if self.journal_failed_at.take_if(|at| at.elapsed() > Duration::from_mins(10)).is_some() {
            self.errors.record(Cause::StateDir, JOURNAL, None::<&str>);
        }
        // A removal that has failed counts for as long as it is to be tried again.
        let to_be_tried = LazyCell::new(|| -> HashSet<String> {
            let waiting =
                sweeper.backing_off().into_iter().filter_map(|uid| Some(&*pass.inventory.pods.get(&uid)?.name));
            waiting.chain(pass.plan.removals.iter().map(Removal::pod)).map(removal).collect()
        });
        self.errors.retain(Cause::Removal, |task| to_be_tried.contains(task));
    }

    pub fn outcome(&mut self, outcome: &Outcome) {
        let task = &removal(&outcome.pod);
        match &outcome.end {
            End::Failed(error) => {
                self.errors.record(Cause::Removal, task, Some(error));
                let (pod, uid) = (outcome.pod.to_string(), outcome.pod.uid.to_string());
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
        match &outcome.journal_error {
            Some(error) => self.journal(error),
            None if outcome.records() > 0 => self.errors.record(Cause::StateDir, JOURNAL, None::<&str>),
            None => {}
        }
    }

    pub fn journal(&mut self, error: &io::Error) {
        self.errors.record(Cause::StateDir, JOURNAL, Some(error));
        self.journal_failed_at = Some(Instant::now());
        if let Some(error) = self.said_no_journal.due(Some(error)) {
            warn!(%error, "cannot write the journal; removals go on without it");
        }
    }
}

fn removal(pod: &PodRef) -> String {
    format!("remove {pod}")
}
