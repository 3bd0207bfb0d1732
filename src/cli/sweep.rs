//! `sweep`: passes until nothing more is due, and what came of them.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tracing::warn;

use super::Shortcomings;
use super::output::{Out, share_of_cap};
use crate::cluster::{Access, Witness};
use crate::config::Config;
use crate::cri::{CAP, PodRef, PodUid};
use crate::gc::{Collector, End, Fate, Keep, Outcome, Pass, Reason, Shortfall, Sweeper};
use crate::inventory::{Bytes, List};
use crate::text::{count, size};

/// A long sweep stops to look again this often, well before its proof runs out.
const ROUND: Duration = Duration::from_mins(1);
/// Rounds that may pass without a removal, as when the daemon holds the last pods.
const IDLE_ROUNDS: u32 = 10;
const FAILURES_NAMED: usize = 10;

#[derive(Default, Serialize)]
struct Tally {
    pods: usize,
    containers: usize,
    sandboxes: usize,
    pods_by_reason: BTreeMap<Reason, usize>,
    #[serde(skip)]
    failures: Vec<Failure>,
    #[serde(skip)]
    journal_error: Option<String>,
}

#[derive(Serialize)]
struct Failure {
    #[serde(flatten)]
    pod: Arc<PodRef>,
    error: String,
}

#[derive(Serialize)]
struct Document<'a> {
    dry_run: bool,
    limit_bytes: u64,
    before_bytes: Bytes,
    after_bytes: Bytes,
    removed: &'a Tally,
    failures: &'a [Failure],
    journal_error: Option<&'a str>,
    shortfall: Option<&'a Shortfall>,
    problems: &'a [String],
}

pub async fn run(config: &Config, access: Access, out: &mut Out) -> Result<Shortcomings> {
    ensure!(config.gc.enabled || config.gc.dry_run, "gc.enabled is false; to sweep anyway, add --set gc.enabled=true");
    config.warnings().for_each(|warning| warn!("{warning}"));
    let bar =
        ProgressBar::new_spinner().with_message("Listing the runtime").with_finish(indicatif::ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    let mut collector = Collector::new(Witness::asking(access));
    let mut pass = collector.look(config, HashSet::new()).await?;
    if config.gc.dry_run {
        bar.finish_and_clear();
        let problems = problems(&pass, pass.plan.after);
        super::dry_run::print(&pass, &problems, out)?;
        return Ok(problems);
    }

    bar.set_style(ProgressStyle::with_template("Removing {wide_bar} {pos}/{len} records, {eta} left")?);
    let before_bytes = pass.inventory.bytes();
    let (mut sweeper, mut tally, mut idle) = (Sweeper::default(), Tally::default(), 0);
    let mut lost_runtime = None;
    loop {
        let (planned, records) = (pass.plan.removals.len(), tally.containers + tally.sandboxes);
        bar.set_length((records + pass.plan.removals.iter().map(|removal| removal.records()).sum::<usize>()) as u64);
        let tidy = sweep(&mut pass, &mut sweeper, &mut tally, &bar).await && pass.inventory.gap().is_none();
        if planned == 0 {
            break;
        }
        if tally.containers + tally.sandboxes == records {
            idle += 1;
            tokio::time::sleep(Duration::from_millis(100) * idle).await;
        }
        // This look also measures what the sweep has really left.
        match collector.look(config, tally.failed_pods()).await {
            Ok(next) => pass = next,
            Err(error) => break lost_runtime = Some(crate::text::causes(error.as_ref())),
        }
        if (tidy && !pass.inventory.bytes().over_cap()) || idle >= IDLE_ROUNDS {
            break;
        }
    }
    bar.finish_and_clear();

    let after_bytes = pass.inventory.bytes();
    let mut problems = lost_runtime
        .map_or_else(|| problems(&pass, after_bytes), |error| vec![format!("the sweep was cut short: {error}")]);
    problems.extend(
        tally
            .failures
            .iter()
            .take(FAILURES_NAMED)
            .map(|failure| format!("cannot remove {}: {}", failure.pod, failure.error)),
    );
    if tally.failures.len() > FAILURES_NAMED {
        problems.push(format!("{} could not be removed in all", count(tally.failures.len(), "pod")));
    }
    if let Some(error) = &tally.journal_error {
        warn!("the journal misses some of these removals: {error}");
    }
    let document = Document {
        dry_run: false,
        limit_bytes: CAP,
        before_bytes,
        after_bytes,
        removed: &tally,
        failures: &tally.failures,
        journal_error: tally.journal_error.as_deref(),
        shortfall: pass.shortfall.as_ref(),
        problems: &problems,
    };
    if out.wants_json() { out.json(&document) } else { document.print(out) }?;
    Ok(problems)
}

/// One round. Returns whether all of it went as planned.
async fn sweep(pass: &mut Pass, sweeper: &mut Sweeper, tally: &mut Tally, bar: &ProgressBar) -> bool {
    let (began, mut tidy) = (Instant::now(), true);
    tally.note_journal(pass.begin_sweep(sweeper).err());
    while let Some(outcome) = sweeper.next().await {
        bar.inc(outcome.records() as u64);
        tidy &= matches!(outcome.end, End::Done);
        tally.add(outcome);
        if began.elapsed() > ROUND {
            sweeper.cancel();
            tidy = false;
        }
    }
    tidy
}

/// What makes a sweep fall short, if it leaves the lists at these sizes.
fn problems(pass: &Pass, left: Bytes) -> Shortcomings {
    let unconfirmed = pass.count(Fate::Keep(Keep::UnconfirmedDeletion));
    let strangers = (unconfirmed > 0 && !pass.shares_a_pod).then(|| {
        let pods = count(unconfirmed, "pod");
        format!(
            "{pods} may be deleted, but the API server's list shares no pod with this runtime, so it proves \
             nothing; check --node-name and --kubeconfig"
        )
    });
    let no_proof = pass.no_proof.as_ref().map(|why| format!("no pod can be proven finished: {why}"));
    let over = List::ALL.iter().filter(|&&list| left[list] > CAP);
    let over = over.map(|&list| format!("the list of {list} stays over the cap, at {}", size(left[list])));
    [no_proof, strangers, pass.inventory.gap()].into_iter().flatten().chain(over).collect()
}

impl Tally {
    fn add(&mut self, outcome: Outcome) {
        self.containers += outcome.removed.containers;
        self.sandboxes += outcome.removed.sandboxes;
        if outcome.removed_pod() {
            self.pods += 1;
            *self.pods_by_reason.entry(outcome.reason).or_default() += 1;
        }
        if let End::Failed(error) = outcome.end {
            self.failures.push(Failure { pod: outcome.pod, error: error.to_string() });
        }
        self.note_journal(outcome.journal_error);
    }

    fn note_journal(&mut self, error: Option<io::Error>) {
        self.journal_error = self.journal_error.take().or(error.map(|error| error.to_string()));
    }

    fn failed_pods(&self) -> HashSet<PodUid> {
        self.failures.iter().map(|failure| failure.pod.uid.clone()).collect()
    }
}

impl Document<'_> {
    fn print(&self, out: &mut Out) -> io::Result<()> {
        let Tally { pods, containers, sandboxes, .. } = *self.removed;
        if containers + sandboxes == 0 {
            writeln!(out, "Removed nothing. `bilgepump sweep --dry-run` gives each pod's reason.")?;
        } else {
            let records = format!("{} and {}", count(containers, "container"), count(sandboxes, "sandbox"));
            writeln!(out, "Removed {}: {records}.", count(pods, "pod"))?;
        }
        print_sizes(self.before_bytes, self.after_bytes, self.shortfall, out)
    }
}

pub fn print_sizes(before: Bytes, after: Bytes, shortfall: Option<&Shortfall>, out: &mut Out) -> io::Result<()> {
    writeln!(out)?;
    let rows = List::ALL.iter().map(|&list| [list.to_string(), share_of_cap(before[list]), share_of_cap(after[list])]);
    out.table(["LIST", "BEFORE", "AFTER"], rows)?;
    shortfall.map_or(Ok(()), |shortfall| writeln!(out, "\n{shortfall:#}"))
}
