//! The collection loop. It makes the passes that the schedule asks for, and tells the schedule what happens.

use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tracing::warn;

use super::orders::Turn;
use super::reload::Settings;
use super::reporter::Reporter;
use super::restore::name_pods_that_came_back;
use super::schedule::{Event, Findings, Headroom, Schedule};
use crate::cluster::{Activity, PodSource, PodWatcher};
use crate::config::{Config, ProofMode};
use crate::gc::logs::LastPass;
use crate::gc::sweep::Sweeper;
use crate::gc::{Collector, Pass, Progress, Relist, WrongRuntime};
use crate::model::{Keep, OwnPod, PerList};
use crate::node::{Access, KubeletListing, OWN_POD};
use crate::text::causes;

/// How long the pods in flight get to finish when the daemon stops.
pub const DRAIN: Duration = Duration::from_secs(5);

pub struct Collection {
    settings: Settings,
    access: Access,
    collector: Collector,
    pods: PodWatcher,
    sweeper: Sweeper,
    /// As in the last plan.
    pressed: PerList<bool>,
    report: Reporter,
    /// For the loop that deletes logs.
    last_pass: watch::Sender<Option<LastPass>>,
    /// The watch's totals, as far as a pass or the schedule has taken them in.
    activity: Activity,
    /// How many lists of pods had come when the journal was last compared with them.
    compared: Option<u64>,
}

impl Collection {
    pub fn new(
        access: Access,
        settings: Settings,
        report: Reporter,
        last_pass: watch::Sender<Option<LastPass>>,
    ) -> Self {
        Self {
            settings,
            collector: Collector::new(access.clone()),
            access,
            pods: PodWatcher::default(),
            sweeper: Sweeper::default(),
            pressed: PerList::default(),
            report,
            last_pass,
            activity: Activity::default(),
            compared: None,
        }
    }

    pub fn own_pod(&self) -> watch::Receiver<Option<OwnPod>> {
        self.pods.own_pod()
    }

    pub async fn run(&mut self, mut turns: mpsc::Receiver<Turn>) -> Infallible {
        let mut schedule = Schedule::new(Instant::now());
        loop {
            let config = self.settings.borrow_and_update().clone();
            let mut settings = self.settings.clone();
            let event = tokio::select! {
                biased;
                Ok(()) = settings.changed() => {
                    // The new settings may keep a pod that the old plan would remove.
                    self.sweeper.cancel();
                    Event::SettingsChanged
                }
                Some(turn) = turns.recv() => {
                    self.give_way_to(turn).await;
                    Event::OrderEnded
                }
                event = self.next_event(&schedule, &config) => event,
            };
            self.report.failures.count_those_of_the_api(&self.pods);
            schedule = schedule.step(event, Instant::now(), config.gc.interval);
        }
    }

    /// The pods in flight finish first, and no pass is made until the order has ended.
    async fn give_way_to(&mut self, turn: Turn) {
        self.sweeper.cancel();
        sweep_to_the_end(&mut self.sweeper, &mut self.report).await;
        Box::pin(turn.take(&mut self.collector, &self.access)).await;
    }

    pub async fn finish(&mut self) {
        self.sweeper.cancel();
        let deadline = tokio::time::Instant::now() + DRAIN;
        let drained = tokio::time::timeout_at(deadline, sweep_to_the_end(&mut self.sweeper, &mut self.report)).await;
        if drained.is_err() {
            warn!(pods = self.sweeper.pending(), "leaving removals unfinished; the next sweep resumes them");
        }
        if tokio::time::timeout_at(deadline, self.report.tenants.post_last()).await.is_err() {
            warn!("leaving before every namespace has been told of its early removals");
        }
    }

    async fn next_event(&mut self, schedule: &Schedule, config: &Config) -> Event {
        let (mut activity, known) = (self.pods.activity(), self.activity);
        let changed = async { activity.wait_for(|&now| now != known).await.ok().map(|now| *now) };
        tokio::select! {
            biased;
            () = tokio::time::sleep_until(schedule.next_pass.into()) => self.pass(schedule.relist, config).await,
            Some(records) = sweep_a_pod(&mut self.sweeper, &mut self.report) => {
                Event::Swept { removed_any: records > 0, pending: self.sweeper.pending() }
            }
            Some(now) = changed => Event::PodsChanged(now.since(std::mem::replace(&mut self.activity, now))),
            () = self.pods.next_list() => Event::PodsListed,
        }
    }

    async fn pass(&mut self, relist: Relist, config: &Config) -> Event {
        // In a pod the watch also brings orders.
        match (config.gc.enabled && config.gc.proof == ProofMode::Api) || OWN_POD.is_some() {
            true => self.pods.start(self.access.connector(&config.kubelet), config.gc.label_keys()),
            false => self.pods.stop(),
        }
        self.activity = *self.pods.activity().borrow();
        // The first list may come after the pass has looked for it, so this is asked before.
        let (began, was_starting) = (Instant::now(), self.pods.is_starting());
        let pass = {
            let progress = Progress {
                relist,
                pressed: self.pressed,
                backing_off: self.sweeper.backing_off(),
                ..Progress::default()
            };
            let mut pass = pin!(self.collector.pass(config, &mut self.pods, progress));
            // The sweep goes on meanwhile.
            tokio::select! {
                pass = &mut pass => pass,
                () = sweep_to_the_end(&mut self.sweeper, &mut self.report) => pass.await,
            }
        };
        match pass {
            Ok(pass) => {
                let findings = findings(&pass, config, began.elapsed());
                self.act(&pass, config, findings.took, was_starting && pass.no_proof.is_some());
                Event::Passed(findings)
            }
            Err(error) => {
                if error.is::<WrongRuntime>() {
                    self.sweeper.cancel();
                    self.last_pass.send_replace(None);
                }
                self.report.no_runtime(causes(error.as_ref()));
                Event::Failed
            }
        }
    }

    fn act(&mut self, pass: &Pass, config: &Config, took: Duration, awaits_proof: bool) {
        self.pressed = pass.plan.pressed;
        self.last_pass.send_replace(Some(LastPass::new(pass, self.pods.current())));
        let missing = pass.kept_for(Keep::UnconfirmedDeletion);
        let listing = self.pods.confirm_deletions(&pass.inventory, missing, pass.under_pressure());
        self.report.pass(pass, took, config, &self.pods, &self.sweeper);
        // A list of the pods that is on its way may well show that safe removals are enough.
        if config.gc.enabled && !awaits_proof && !listing {
            self.report.log.shortfall(pass, config);
        }
        // A restore of etcd ends every watch, so only a new list can bring word of one.
        if self.compared.replace(self.pods.lists()) != Some(self.pods.lists()) {
            name_pods_that_came_back(pass, config);
        }
        // Pods that the cache lacks may mean that it is stale, so removals wait for the list that corrects it.
        // Nor does anything go before the first list has shown whether this runtime is kubelet's.
        if config.collects() && !awaits_proof && (!listing || pass.is_urgent()) {
            let settled = pass.begin_sweep(&mut self.sweeper, &mut self.pods);
            settled.unwrap_or_else(|error| self.report.failures.journal(&error));
        } else {
            self.sweeper.cancel();
        }
    }
}

/// Safe to cancel.
async fn sweep_to_the_end(sweeper: &mut Sweeper, report: &mut Reporter) {
    while sweep_a_pod(sweeper, report).await.is_some() {}
}

/// Runs the sweep until it is through with a pod, and returns how many records went. Safe to cancel.
async fn sweep_a_pod(sweeper: &mut Sweeper, report: &mut Reporter) -> Option<usize> {
    report.metrics.pending.set(sweeper.pending() as f64);
    let outcome = sweeper.next().await?;
    report.outcome(&outcome);
    report.metrics.pending.set(sweeper.pending() as f64);
    Some(outcome.records())
}

fn findings(Pass { inventory, plan, reused, listing, .. }: &Pass, config: &Config, took: Duration) -> Findings {
    let bytes = inventory.bytes();
    Findings {
        took,
        listed_at: inventory.began,
        bytes: plan.messages(bytes),
        streams: *listing == KubeletListing::Streams,
        complete: inventory.gap().is_none(),
        reused: *reused,
        has_work: config.collects() && !plan.removals.is_empty(),
        headroom: config.collects().then(|| Headroom {
            bytes: bytes + plan.incoming,
            with_successors: plan.messages(bytes) + plan.incoming + plan.successors,
            pressed: plan.pressed,
            high_watermark: config.gc.high_watermark.bytes(),
        }),
    }
}
