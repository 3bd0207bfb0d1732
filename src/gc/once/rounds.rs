//! Passes and their removals, until nothing more is due.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tracing::warn;

use super::summary::Tally;
use crate::cluster::PodLister;
use crate::config::{Config, Sources, removes_more};
use crate::cri::ErrorKind;
use crate::gc::policy::Reason;
use crate::gc::sweep::{End, Outcome, Sweeper};
use crate::gc::{Collector, EventQueue, Pass, Progress};
use crate::interrupt::Interrupt;
use crate::model::{Bytes, PodUid};
use crate::text::{causes, count};

/// A long sweep stops to look again this often, well before its proof runs out.
const ROUND: Duration = Duration::from_mins(1);
/// Rounds that may pass without a removal, as when the daemon holds the last pods.
const IDLE_ROUNDS: u32 = 10;
/// The wait after such a round grows by this much each time.
const IDLE_WAIT: Duration = Duration::from_millis(100);
/// When this many pods in a row time out, the fault is not theirs, and each further one would take as long.
const TIMEOUTS: usize = 4;
/// How often a sweep looks for a new keep rule.
const REREAD: Duration = Duration::from_millis(500);
const INTERRUPTED: &str = "it was interrupted";
pub const ABANDONED: &str = "it was interrupted twice; the next sweep resumes the pods that were in flight";

pub struct Rounds<'a> {
    sources: &'a Sources,
    config: &'a Config,
    interrupt: &'a mut Interrupt,
    bar: &'a ProgressBar,
    collector: &'a mut Collector,
    pods: PodLister,
    sweeper: Sweeper,
    timeouts_in_a_row: usize,
    pub named: HashSet<PodUid>,
    pub tally: Tally,
    pub events: EventQueue,
    /// The lists' sizes at the last look, less what has gone since.
    pub left: Bytes,
}

impl<'a> Rounds<'a> {
    pub fn new(
        sources: &'a Sources,
        config: &'a Config,
        interrupt: &'a mut Interrupt,
        bar: &'a ProgressBar,
        collector: &'a mut Collector,
        pods: PodLister,
        left: Bytes,
    ) -> Self {
        let (sweeper, named, tally, events) = Default::default();
        Self {
            sources,
            config,
            interrupt,
            bar,
            collector,
            pods,
            sweeper,
            timeouts_in_a_row: 0,
            named,
            tally,
            events,
            left,
        }
    }

    /// Leaves the last look in `pass`. An error says what cut the sweep short.
    pub async fn run(&mut self, pass: &mut Pass) -> Result<(), String> {
        let mut idle = 0;
        loop {
            let (planned, records) = (pass.plan.removals.len(), self.tally.records());
            let tidy = self.round(pass).await? && pass.inventory.gap().is_none();
            if planned == 0 {
                return Ok(());
            }
            let mut wait = Duration::ZERO;
            if self.tally.records() == records {
                idle += 1;
                wait = IDLE_WAIT * idle;
            }
            self.look_after(wait, pass).await?;
            if tidy && !pass.messages().over_cap() {
                return Ok(());
            }
            if let (IDLE_ROUNDS.., due @ 1..) = (idle, pass.plan.removals.len()) {
                let due = count(due, "pod");
                return Err(format!("{due} still due, but changing or held by another bilgepump; sweep again"));
            }
        }
    }

    /// Gives the pods this long, and looks again. That also measures what the sweep has really left.
    pub async fn look_after(&mut self, wait: Duration, pass: &mut Pass) -> Result<(), String> {
        let (named, backing_off) = (self.named.clone(), self.tally.failed_pods());
        let progress = Progress { named, backing_off, pressed: pass.plan.pressed, ..Progress::default() };
        let look = async {
            tokio::time::sleep(wait).await;
            self.collector.pass(self.config, &mut self.pods, progress).await
        };
        *pass = self.interrupt.unless(look).await.ok_or(INTERRUPTED)?.map_err(|error| causes(error.as_ref()))?;
        self.left = pass.inventory.bytes();
        Ok(())
    }

    /// Returns whether all of it went as planned. Even when it is cut short, the pods in flight finish
    /// and reach the journal, unless a second signal comes.
    pub async fn round(&mut self, pass: &Pass) -> Result<bool, String> {
        let due: usize = pass.plan.removals.iter().map(|removal| removal.removable.records().record_count()).sum();
        self.bar.set_length((self.tally.records() + due) as u64);
        let (began, mut tidy) = (Instant::now(), true);
        let (mut settings_read, mut stop) = (began, self.overruled());
        self.tally.note_journal(pass.begin_sweep(&mut self.sweeper, &mut self.pods).err());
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
                    tidy &= matches!(outcome.end, End::Done);
                    stop = stop.or(self.note(outcome, pass));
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

    /// Returns why the sweep should stop, if this outcome shows that it should.
    fn note(&mut self, outcome: Outcome, pass: &Pass) -> Option<String> {
        self.bar.inc(outcome.records() as u64);
        self.left = self.left.less(outcome.freed);
        self.events.add(&outcome, Instant::now());
        let timed_out = matches!(&outcome.end, End::Failed(error) if error.kind == ErrorKind::Timeout);
        self.timeouts_in_a_row = if timed_out { self.timeouts_in_a_row + 1 } else { 0 };
        let stop = match &outcome.end {
            End::Unwatched(why) => Some(format!("a pod may have been marked to stay unseen: {why}")),
            End::Failed(_) if outcome.reason == Reason::GivenUp => {
                Some(format!("{} could not be given up, so no other pod is", outcome.pod))
            }
            _ if self.timeouts_in_a_row >= TIMEOUTS && !pass.plan.messages(self.left).over_cap() => {
                Some("one pod after another times out, as when the CNI hangs; mend that, and sweep again".into())
            }
            _ => None,
        };
        self.tally.add(outcome);
        stop
    }

    /// Whether the files now keep more than the settings that this sweep began with.
    fn overruled(&self) -> Option<String> {
        let now = self.sources.read().load().ok()?.config;
        removes_more(&now, self.config).then(|| "the settings have changed, and may keep more; sweep again".into())
    }
}
