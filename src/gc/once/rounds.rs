//! Passes and their removals, until nothing more is due. The daemon's schedule says when to look; this says when to
//! end.

use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tracing::warn;

use super::cut_short::CutShort;
use super::summary::Tally;
use crate::cluster::PodLister;
use crate::config::{Config, Sources, removes_more};
use crate::gc::policy::{REPLAN, Reason};
use crate::gc::sweep::{End, Outcome, Sweeper};
use crate::gc::{Collector, EventQueue, Pass, Progress};
use crate::interrupt::Interrupt;
use crate::model::{Bytes, PodUid};
use crate::text::causes;

/// Rounds that may pass without a removal, as when the daemon holds the last pods.
const IDLE_ROUNDS: u32 = 10;
/// The wait after such a round grows by this much each time.
const IDLE_WAIT: Duration = Duration::from_millis(100);
/// When this many pods in a row time out, the fault is not theirs, and each further one would take as long.
const TIMEOUTS: usize = 4;
/// How often a sweep looks for a new keep rule.
const REREAD: Duration = Duration::from_millis(500);

pub struct Rounds<'a> {
    pub sources: &'a Sources,
    pub config: &'a Config,
    /// The pods that a person has named under clause 12.
    pub named: &'a HashSet<PodUid>,
    pub interrupt: &'a mut Interrupt,
    pub bar: &'a ProgressBar,
    pub collector: &'a mut Collector,
    pub pods: PodLister,
    pub sweeper: Sweeper,
    pub tally: Tally,
    pub events: EventQueue,
    /// The lists' sizes at the last look, less what has gone since.
    pub left: Bytes,
}

impl Rounds<'_> {
    /// Leaves the last look in `pass`.
    pub async fn run(&mut self, pass: &mut Pass) -> Result<(), CutShort> {
        let mut idle = 0;
        loop {
            let (planned, records) = (pass.plan.removals.len(), self.tally.records());
            let as_planned = self.round(pass).await? && pass.inventory.gap().is_none();
            if planned == 0 {
                return Ok(());
            }
            let is_idle = self.tally.records() == records;
            idle += u32::from(is_idle);
            self.look_after(if is_idle { IDLE_WAIT * idle } else { Duration::ZERO }, pass).await?;
            if as_planned && !pass.messages().over_cap() {
                return Ok(());
            }
            if let (IDLE_ROUNDS.., due @ 1..) = (idle, pass.plan.removals.len()) {
                return Err(CutShort::StillDue(due));
            }
        }
    }

    /// Gives the pods this long, and looks again. That also measures what the sweep has really left.
    pub async fn look_after(&mut self, wait: Duration, pass: &mut Pass) -> Result<(), CutShort> {
        let (named, backing_off) = (self.named.clone(), self.tally.failed_pods());
        let progress = Progress { named, backing_off, pressed: pass.plan.pressed, ..Progress::default() };
        let look = async {
            tokio::time::sleep(wait).await;
            self.collector.pass(self.config, &mut self.pods, progress).await
        };
        let look = self.interrupt.unless(look).await.ok_or(CutShort::Interrupted)?;
        *pass = look.map_err(|error| CutShort::Runtime(causes(error.as_ref())))?;
        self.left = pass.inventory.bytes();
        Ok(())
    }

    /// Returns whether all of it went as planned. Even when it is cut short, the pods in flight finish
    /// and reach the journal, unless a second signal comes.
    pub async fn round(&mut self, pass: &Pass) -> Result<bool, CutShort> {
        let due: usize = pass.plan.removals.iter().map(|removal| removal.removable.records().record_count()).sum();
        self.bar.set_length((self.tally.records() + due) as u64);
        self.tally.note_journal(pass.begin_sweep(&mut self.sweeper, &mut self.pods).err());
        let (mut overruled, mut replan) =
            (pin!(overruled(self.sources, self.config)), pin!(tokio::time::sleep(REPLAN)));
        let mut result = Ok(true);
        loop {
            tokio::select! {
                biased;
                () = self.interrupt.next() => {
                    if matches!(std::mem::replace(&mut result, Err(CutShort::Interrupted)), Err(CutShort::Interrupted)) {
                        return Err(CutShort::Abandoned);
                    }
                    self.bar.suspend(|| warn!("finishing the pods in flight; interrupt again to leave them"));
                }
                () = &mut overruled, if result.is_ok() => result = Err(CutShort::Overruled),
                () = &mut replan, if self.sweeper.has_more() => {
                    self.sweeper.cancel();
                    result = result.and(Ok(false));
                }
                outcome = self.sweeper.next() => {
                    let Some(outcome) = outcome else { return result };
                    let noted = self.note(outcome, pass);
                    result = result.and_then(|as_planned| Ok(noted? && as_planned));
                }
            }
            if result.is_err() {
                self.sweeper.cancel();
            }
        }
    }

    /// Returns whether the pod went as planned, unless its outcome shows that the sweep should stop.
    fn note(&mut self, outcome: Outcome, pass: &Pass) -> Result<bool, CutShort> {
        self.bar.inc(outcome.records() as u64);
        self.left = self.left.less(outcome.freed);
        self.events.add(&outcome, Instant::now());
        let result = match &outcome.end {
            End::Unwatched(why) => Err(CutShort::Unwatched(why.clone())),
            End::Failed(_) if outcome.reason == Reason::GivenUp => Err(CutShort::NotGivenUp(outcome.pod.clone())),
            end => Ok(matches!(end, End::Done)),
        };
        self.tally.add(outcome);
        let is_hopeless = self.tally.timeouts_in_a_row >= TIMEOUTS && !pass.plan.messages(self.left).over_cap();
        result.and_then(|as_planned| if is_hopeless { Err(CutShort::TimeOuts) } else { Ok(as_planned) })
    }
}

/// Waits until the files keep more than the settings that the sweep began with.
async fn overruled(sources: &Sources, config: &Config) {
    while !sources.read().load().is_ok_and(|now| removes_more(&now.config, config)) {
        tokio::time::sleep(REREAD).await;
    }
}
