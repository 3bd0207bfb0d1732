//! `sweep`: passes until nothing more is due, and what came of them.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use strum::VariantArray;
use tracing::warn;

use super::dry_run;
use super::interrupt::Interrupt;
use super::output::{Out, Shortcomings};
use super::sizes::print_sizes;
use crate::cluster::PodLister;
use crate::config::{Config, ProofMode, Sources, removes_more};
use crate::gc::logs::LogPreview;
use crate::gc::policy::{Decision, Reason, Shortfall};
use crate::gc::sweep::{End, Outcome, Sweeper};
use crate::gc::{Collector, EventQueue, Pass, Relist, post_events};
use crate::logging::Reminder;
use crate::model::{Bytes, CAP, Keep, List, PodRef, PodUid};
use crate::node::Access;
use crate::text::{age, causes, count, size};

/// A long sweep stops to look again this often, well before its proof runs out.
const ROUND: Duration = Duration::from_mins(1);
/// Rounds that may pass without a removal, as when the daemon holds the last pods.
const IDLE_ROUNDS: u32 = 10;
const FAILURES_NAMED: usize = 10;
/// How often a sweep looks for a new keep rule.
const REREAD: Duration = Duration::from_millis(500);
/// How long the tenants' events may hold up the result.
const TELLING: Duration = Duration::from_secs(5);
const INTERRUPTED: &str = "it was interrupted";
const ABANDONED: &str = "it was interrupted twice; the next sweep resumes the pods that were in flight";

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
    #[serde(skip)]
    events: EventQueue,
}

#[derive(Serialize)]
struct Failure {
    #[serde(flatten)]
    pod: PodRef,
    error: String,
}

#[derive(Serialize)]
struct Document<'a> {
    dry_run: bool,
    node: Option<&'a str>,
    limit_bytes: u64,
    before_bytes: Bytes,
    after_bytes: Bytes,
    removed: &'a Tally,
    failures: &'a [Failure],
    journal_error: Option<&'a str>,
    shortfall: Option<&'a Shortfall>,
    problems: &'a [String],
}

/// The removals of one `sweep`, over all of its rounds.
struct Sweep<'a> {
    sources: &'a Sources,
    config: &'a Config,
    interrupt: Interrupt,
    sweeper: Sweeper,
    bar: ProgressBar,
    tally: Tally,
    /// The lists' sizes at the last look, less what has gone since.
    left: Bytes,
}

pub async fn run(sources: &Sources, access: Access, out: &mut Out) -> Result<Shortcomings> {
    let mut interrupt = Interrupt::catch()?;
    let untouched = || anyhow!("interrupted before anything was removed");
    let (config, asked_for_dry_run) = &interrupt.unless(settled_settings(sources)).await.ok_or_else(untouched)??;
    if let Some(pause) = config.pause.as_ref().filter(|_| !config.gc.dry_run) {
        bail!("{pause}; to sweep anyway, add --set gc.enabled=true");
    }
    config.warnings().for_each(|warning| warn!("{warning}"));
    let bar =
        ProgressBar::new_spinner().with_message("Listing the runtime").with_finish(indicatif::ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    let (mut collector, mut pods) = (Collector::new(access.clone()), PodLister::new(access.connector(&config.kubelet)));
    let mut pass = interrupt
        .unless(collector.pass(config, &mut pods, Relist::Always, HashSet::new()))
        .await
        .ok_or_else(untouched)??;
    let before_bytes = pass.inventory.bytes();
    if config.gc.dry_run {
        bar.finish_and_clear();
        let mut problems = problems(&pass, pass.plan.after);
        if let Some(pause) = config.pause.as_ref().filter(|_| !asked_for_dry_run) {
            let (why, command) = (format!("nothing was removed, because {pause}"), config.sweep_command());
            match before_bytes.over_cap() {
                true => problems.push(format!("the node is over the cap and {why}; `{command}` rescues it")),
                false => warn!("{why}; `{command}` removes"),
            }
        }
        let logs = LogPreview::after(&pass.plan, &access, config).await;
        let logs = logs.inspect_err(|error| problems.push(format!("cannot tell which logs would go: {error}")));
        dry_run::print(&pass, &logs.unwrap_or_default(), &problems, out)?;
        return Ok(problems);
    }

    bar.set_style(ProgressStyle::with_template("Removing {wide_bar} {pos}/{len} records, {eta} left")?);
    let (sweeper, tally) = (Sweeper::default(), Tally::default());
    let mut sweep = Sweep { sources, config, interrupt, sweeper, bar, tally, left: before_bytes };
    let cut_short = sweep.rounds(&mut collector, &mut pods, &mut pass).await.err();
    let Sweep { bar, tally, mut interrupt, left: after_bytes, .. } = sweep;
    bar.finish_and_clear();
    if config.gc.proof == ProofMode::Api && cut_short.as_deref() != Some(ABANDONED) {
        let posts = post_events(access.connector(&config.kubelet), tally.events.take_last());
        if let Some(Err(_)) = interrupt.unless(tokio::time::timeout(TELLING, posts)).await {
            warn!("cannot tell every namespace of its early removals: no answer in {TELLING:?}");
        }
    }

    let mut problems =
        cut_short.map_or_else(|| problems(&pass, after_bytes), |why| vec![format!("the sweep was cut short: {why}")]);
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
        node: pass.node.as_deref(),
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

/// The settings once they have settled, and whether the command line asks for a dry run.
async fn settled_settings(sources: &Sources) -> Result<(Config, bool)> {
    let (mut seen, mut since, mut said) = (sources.read(), Instant::now(), Reminder::default());
    loop {
        let loaded = seen.load()?;
        let settle_time = loaded.config.gc.settle_time;
        // The clock may have been set back, so the files' own times must not be the only way out.
        let unsettled = sources.unsettled(&loaded.config).filter(|_| since.elapsed() < settle_time);
        if let Some(why) = said.due(unsettled.as_ref()) {
            warn!(
                "{why}, and may be in the middle of a save; waiting until it has stood for {}, which \
                 --set gc.settle_time=0s skips",
                age(settle_time)
            );
        }
        if unsettled.is_some() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        match sources.read() {
            now if now != seen => (seen, since) = (now, Instant::now()),
            _ if unsettled.is_some() => {}
            _ => return Ok((loaded.config.clone(), loaded.is_from_a_flag("gc.dry_run"))),
        }
    }
}

impl Sweep<'_> {
    /// Leaves the last look in `pass`. An error says what cut the sweep short.
    async fn rounds(&mut self, collector: &mut Collector, pods: &mut PodLister, pass: &mut Pass) -> Result<(), String> {
        let mut idle = 0;
        loop {
            let (planned, records) = (pass.plan.removals.len(), self.tally.records());
            let due: usize = pass.plan.removals.iter().map(|removal| removal.removable.records().record_count()).sum();
            self.bar.set_length((records + due) as u64);
            let tidy = self.round(pass, pods).await? && pass.inventory.gap().is_none();
            if planned == 0 {
                return Ok(());
            }
            if self.tally.records() == records {
                idle += 1;
                tokio::time::sleep(Duration::from_millis(100) * idle).await;
            }
            // This look also measures what the sweep has really left.
            let look = self
                .interrupt
                .unless(collector.pass(self.config, pods, Relist::Always, self.tally.failed_pods()))
                .await;
            *pass = look.ok_or(INTERRUPTED)?.map_err(|error| causes(error.as_ref()))?;
            self.left = pass.inventory.bytes();
            if tidy && !self.left.over_cap() {
                return Ok(());
            }
            if let (IDLE_ROUNDS.., due @ 1..) = (idle, pass.plan.removals.len()) {
                let due = count(due, "pod");
                return Err(format!("{due} still due, but changing or held by another bilgepump; sweep again"));
            }
        }
    }

    /// Returns whether all of it went as planned. Even when it is cut short, the pods in flight finish
    /// and reach the journal, unless a second signal comes.
    async fn round(&mut self, pass: &Pass, pods: &mut PodLister) -> Result<bool, String> {
        let (began, mut tidy) = (Instant::now(), true);
        let (mut settings_read, mut stop) = (began, self.overruled());
        self.tally.note_journal(pass.begin_sweep(&mut self.sweeper, pods).err());
        loop {
            if settings_read.elapsed() >= REREAD {
                (settings_read, stop) = (Instant::now(), stop.or_else(|| self.overruled()));
            }
            if stop.is_some() || began.elapsed() > ROUND {
                self.sweeper.cancel();
                tidy = false;
            }
            match self.interrupt.unless(tokio::time::timeout(REREAD, self.sweeper.next())).await {
                Some(Ok(Some(outcome))) => {
                    self.bar.inc(outcome.records() as u64);
                    self.left = self.left.less(outcome.freed);
                    tidy &= matches!(outcome.end, End::Done);
                    if let End::Unwatched(why) = &outcome.end {
                        stop.get_or_insert(format!("a pod may have been marked to stay unseen: {why}"));
                    }
                    self.tally.add(outcome);
                }
                Some(Ok(None)) => return stop.map_or(Ok(tidy), Err),
                Some(Err(_time_to_reread)) => {}
                None if stop.as_deref() == Some(INTERRUPTED) => return Err(ABANDONED.into()),
                None => {
                    stop = Some(INTERRUPTED.into());
                    self.bar.suspend(|| warn!("finishing the pods in flight; interrupt again to leave them"));
                }
            }
        }
    }

    /// Whether the files now keep more than the settings that this sweep began with.
    fn overruled(&self) -> Option<String> {
        let now = self.sources.read().load().ok()?.config;
        removes_more(&now, self.config).then(|| "the settings have changed, and may keep more; sweep again".into())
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
    let over = List::VARIANTS.iter().filter(|&&list| left[list] > CAP);
    let over = over.map(|&list| format!("the list of {list} stays over the cap, at {}", size(left[list])));
    [no_proof, strangers, pass.inventory.gap()].into_iter().flatten().chain(over).collect()
}

impl Tally {
    fn records(&self) -> usize {
        self.containers + self.sandboxes
    }

    fn add(&mut self, outcome: Outcome) {
        self.containers += outcome.removed.containers;
        self.sandboxes += outcome.removed.sandboxes;
        if outcome.removed_early() {
            self.events.add(&outcome.pod.namespace, outcome.reason, outcome.age, Instant::now());
        }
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
        print_sizes(self.before_bytes, self.after_bytes, self.dry_run, self.shortfall, out)?;
        out.name_node(self.node)
    }
}
