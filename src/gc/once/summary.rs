//! What came of a sweep, and what is left to do. This is the JSON of `sweep`, and of the plugin's `rescue`.

use std::collections::{BTreeMap, HashSet};
use std::io;

use bilgepump_common::exit::Shortcomings;
use serde::Serialize;
use strum::VariantArray;

use super::cut_short::CutShort;
use crate::config::Pause;
use crate::cri::ErrorKind;
use crate::gc::Pass;
use crate::gc::policy::{Decision, Reason, Shortfall};
use crate::gc::sweep::{End, Outcome};
use crate::model::{Bytes, CAP, CRITICAL, Keep, List, PodRef, PodUid};
use crate::text::{count, size};

const FAILURES_NAMED: usize = 10;

#[derive(Serialize)]
pub struct Summary {
    pub dry_run: bool,
    pub node: Option<String>,
    limit_bytes: u64,
    pub before_bytes: Bytes,
    pub after_bytes: Bytes,
    /// The largest messages that kubelet has to receive. They are the lists, unless it streams.
    pub before_message_bytes: Bytes,
    pub after_message_bytes: Bytes,
    /// A dry run has none.
    #[serde(flatten)]
    pub tally: Option<Tally>,
    pub shortfall: Option<Shortfall>,
    pub next_steps: Vec<String>,
    pub problems: Shortcomings,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub removed: Removed,
    pub given_up: Vec<PodRef>,
    pub failures: Vec<Failure>,
    pub journal_error: Option<String>,
    /// How many of the last pods have timed out.
    #[serde(skip)]
    pub(super) timeouts_in_a_row: usize,
}

#[derive(Default, Serialize)]
pub struct Removed {
    pub pods: usize,
    pub containers: usize,
    pub sandboxes: usize,
    pods_by_reason: BTreeMap<Reason, usize>,
}

#[derive(Serialize)]
pub struct Failure {
    #[serde(flatten)]
    pod: PodRef,
    error: String,
}

impl Summary {
    /// What would come of this pass's plan.
    pub(super) fn of_dry_run(pass: &Pass) -> Self {
        Self {
            dry_run: true,
            node: pass.node.as_deref().map(str::to_owned),
            limit_bytes: CAP,
            before_bytes: pass.inventory.bytes(),
            after_bytes: pass.plan.after,
            before_message_bytes: pass.messages(),
            after_message_bytes: pass.plan.messages(pass.plan.after),
            tally: None,
            shortfall: pass.shortfall.clone(),
            next_steps: Vec::new(),
            problems: problems(pass, pass.plan.after),
        }
    }

    /// From the dry run of the sweep's first look at the node, and its `last` look.
    pub(super) fn new(
        &Self { before_bytes, before_message_bytes, .. }: &Self,
        last: &Pass,
        after_bytes: Bytes,
        tally: Tally,
        cut_short: Option<CutShort>,
    ) -> Self {
        let mut problems = cut_short
            .map_or_else(|| problems(last, after_bytes), |why| vec![format!("the sweep was cut short: {why}")]);
        let named = tally.failures.iter().take(FAILURES_NAMED);
        problems.extend(named.map(|failure| format!("cannot remove {}: {}", failure.pod, failure.error)));
        if tally.failures.len() > FAILURES_NAMED {
            problems.push(format!("{} could not be removed in all", count(tally.failures.len(), "pod")));
        }
        Self {
            dry_run: false,
            before_bytes,
            after_bytes,
            before_message_bytes,
            after_message_bytes: last.plan.messages(after_bytes),
            tally: Some(tally),
            problems,
            ..Self::of_dry_run(last)
        }
    }

    pub fn gets_under_the_cap(&self) -> bool {
        self.before_message_bytes.over_cap() && !self.after_message_bytes.over_cap()
    }

    /// `pause` is why the node's agent removes nothing, if it does not.
    pub(super) fn add_next_steps(&mut self, last: &Pass, pause: Option<Pause>) {
        if !self.gets_under_the_cap() {
            return;
        }
        let restart = last.runtime.identity().is_cri_o().then(|| {
            "Run `systemctl restart crio` on the node, since CRI-O keeps the memory that it took over the cap.".into()
        });
        let unpause = pause.filter(|pause| matches!(pause, Pause::DryRun { .. } | Pause::Disabled { .. }));
        let unpause = unpause.map(|pause| format!("Turn collection on, or the node will sink again: {pause}."));
        let cordon = (self.after_message_bytes.largest() > CRITICAL).then(|| {
            "Keep the node cordoned until its large pods have ended, since a few more would take it over the cap again.".into()
        });
        self.next_steps = [restart, unpause, cordon].into_iter().flatten().collect();
    }
}

/// What makes a sweep fall short, if it leaves the lists at these sizes.
fn problems(pass: &Pass, left: Bytes) -> Shortcomings {
    let unconfirmed = pass.plan.count(Decision::Keep(Keep::UnconfirmedDeletion));
    let strangers = (unconfirmed > 0 && !pass.shares_a_pod() && pass.inventory.gap().is_none()).then(|| {
        let pods = count(unconfirmed, "pod");
        format!(
            "{pods} may be deleted, but the API server's list shares no pod with this runtime, so it proves \
             nothing; check --node-name and --kubeconfig"
        )
    });
    let no_proof = pass.no_proof.as_ref().map(|why| format!("no pod can be proven finished: {why}"));
    let over = List::VARIANTS.iter().filter(|&&list| pass.plan.messages(left)[list] > CAP);
    let over = over.map(|&list| format!("the list of {list} stays over the cap, at {}", size(left[list])));
    [no_proof, strangers, pass.inventory.gap()].into_iter().flatten().chain(over).collect()
}

impl Tally {
    pub fn records(&self) -> usize {
        self.removed.containers + self.removed.sandboxes
    }

    pub(super) fn add(&mut self, outcome: Outcome) {
        self.removed.containers += outcome.removed.containers;
        self.removed.sandboxes += outcome.removed.sandboxes;
        // A waking kubelet may have started it again.
        let is_new = !self.given_up.contains(&outcome.pod);
        if outcome.removed_pod() && is_new {
            self.removed.pods += 1;
            *self.removed.pods_by_reason.entry(outcome.first_reason).or_default() += 1;
        }
        if outcome.reason == Reason::GivenUp && outcome.records() > 0 && is_new {
            self.given_up.push(outcome.pod.clone());
        }
        let timed_out = matches!(&outcome.end, End::Failed(error) if error.kind == ErrorKind::Timeout);
        self.timeouts_in_a_row = if timed_out { self.timeouts_in_a_row + 1 } else { 0 };
        if let End::Failed(error) = outcome.end {
            self.failures.push(Failure { pod: outcome.pod, error: error.to_string() });
        }
        self.note_journal(outcome.journal_error);
    }

    pub(super) fn note_journal(&mut self, error: Option<io::Error>) {
        self.journal_error = self.journal_error.take().or(error.map(|error| error.to_string()));
    }

    pub(super) fn failed_pods(&self) -> HashSet<PodUid> {
        self.failures.iter().map(|failure| failure.pod.uid.clone()).collect()
    }
}
