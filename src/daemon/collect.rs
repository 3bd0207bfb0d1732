//! The collection loop: look, hand the plan to the sweeper, and look again while it works.

use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::{debug, warn};

use super::list_pressure::ListPressure;
use super::reload::Settings;
use super::report::Report;
use super::restore::name_pods_that_came_back;
use super::schedule::{Headroom, Schedule};
use crate::backoff::Backoff;
use crate::cluster::{Activity, PodSource, PodWatcher};
use crate::config::{Config, ProofMode};
use crate::gc::policy::Keep;
use crate::gc::sweep::Sweeper;
use crate::gc::{Collector, Pass};
use crate::node::Access;
use crate::text::causes;

/// A plan in progress is renewed at least this often, well before its proof runs out.
const REPLAN: Duration = Duration::from_mins(1);
/// Between looks that pods call for.
const LEAST_GAP: Duration = Duration::from_millis(200);
const RECONNECT: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
/// How long the pods in flight get to finish when the daemon stops.
pub const DRAIN: Duration = Duration::from_secs(5);

pub struct Collection {
    settings: Settings,
    access: Access,
    collector: Collector,
    pods: PodWatcher,
    sweeper: Sweeper,
    schedule: Schedule,
    reconnect: Backoff,
    report: Report,
    /// How many lists of pods had come when the journal was last compared with them.
    compared: Option<u64>,
}

impl Collection {
    pub fn new(access: Access, settings: Settings, report: Report) -> Self {
        Self {
            settings,
            collector: Collector::new(access.clone()),
            access,
            pods: PodWatcher::default(),
            sweeper: Sweeper::default(),
            schedule: Schedule::default(),
            reconnect: RECONNECT,
            report,
            compared: None,
        }
    }

    pub async fn run(&mut self) -> Infallible {
        loop {
            let config = self.settings.borrow_and_update().clone();
            let mut settings = self.settings.clone();
            tokio::select! {
                biased;
                // The new settings may keep a pod that the old plan would remove.
                Ok(()) = settings.changed() => self.sweeper.cancel(),
                () = self.round(&config) => {}
            }
        }
    }

    pub async fn finish(&mut self) {
        self.sweeper.cancel();
        let deadline = tokio::time::Instant::now() + DRAIN;
        let drained = tokio::time::timeout_at(deadline, self.report.follow(&mut self.sweeper)).await;
        if drained.is_err() {
            warn!(pods = self.sweeper.pending(), "leaving removals unfinished; the next sweep resumes them");
        }
        if tokio::time::timeout_at(deadline, self.report.finish()).await.is_err() {
            warn!("leaving before every namespace has been told of its early removals");
        }
    }

    async fn round(&mut self, config: &Config) {
        match config.gc.enabled && config.gc.proof == ProofMode::Api {
            true => self.pods.start(self.access.connector(&config.kubelet), config.gc.label_keys()),
            false => self.pods.stop(),
        }
        let (began, before) = (Instant::now(), *self.pods.activity().borrow());
        let (pass, took) = (self.look(config).await, began.elapsed());
        let headroom = pass.as_ref().ok().and_then(|pass| headroom(pass, config));
        let may_stand = pass.is_ok() && !self.sweeper.has_failures();
        let wait = match pass {
            Ok(pass) => self.act(pass, config, took),
            Err(error) => {
                self.report.no_runtime(causes(error.as_ref()));
                self.reconnect.next_delay().min(config.gc.interval)
            }
        };
        loop {
            self.report.api_failures(self.pods.failures());
            if tokio::time::timeout(wait, self.cause_to_look(headroom.as_ref(), before, took)).await.is_ok() {
                return debug!("looking again early");
            }
            let checking = Instant::now();
            if !may_stand || !self.collector.plan_stands(config, &self.pods).await {
                return;
            }
            self.report.unchanged(config, checking.elapsed());
        }
    }

    /// The sweep goes on meanwhile. The last look began at the activity `before`, and `took` so long.
    async fn cause_to_look(&mut self, headroom: Option<&Headroom>, before: Activity, took: Duration) {
        let mut activity = self.pods.activity();
        // When a sweep ends, a fresh look brings the figures up to date and finds what it uncovered.
        let swept = async {
            if self.report.follow(&mut self.sweeper).await == 0 {
                std::future::pending().await
            }
        };
        let room_is_short = async {
            let headroom = headroom?;
            // However busy the node, the runtime spends at most half of its time on our lists.
            tokio::time::sleep(took.max(LEAST_GAP)).await;
            activity.wait_for(|now| headroom.calls_for_a_look(now.since(before))).await.ok().map(drop)
        };
        tokio::select! {
            () = swept => {}
            Some(()) = room_is_short => {}
            () = self.pods.next_list() => {}
        }
    }

    /// The sweep goes on meanwhile.
    async fn look(&mut self, config: &Config) -> Result<Pass> {
        let mut look = pin!(self.collector.pass(config, &mut self.pods, self.sweeper.backing_off()));
        tokio::select! {
            pass = &mut look => pass,
            _ = self.report.follow(&mut self.sweeper) => look.await,
        }
    }

    /// Returns the time until the next look.
    fn act(&mut self, pass: Pass, config: &Config, took: Duration) -> Duration {
        self.reconnect.reset();
        self.report.pass(&pass, config, took);
        self.report.list_pressure(ListPressure::of(&pass, config, &self.sweeper), config);
        self.report.node(&pass.inventory, self.pods.snapshot());
        // A restore of etcd ends every watch, so only a new list can bring word of one.
        if self.compared.replace(self.pods.lists()) != Some(self.pods.lists()) {
            name_pods_that_came_back(&pass, config);
        }
        let missing = pass.kept_for(Keep::UnconfirmedDeletion);
        let listing = self.pods.confirm_deletions(&pass.inventory, missing, pass.under_pressure());
        // Pods that the cache lacks may mean that it is stale, so removals wait for the list that corrects it.
        // Nor does anything go before the first list has shown whether this runtime is kubelet's.
        if config.collects() && !self.pods.is_starting() && (!listing || pass.is_urgent()) {
            let settled = pass.begin_sweep(&mut self.sweeper, &mut self.pods);
            self.report.state_dir(settled.err());
        } else {
            self.sweeper.cancel();
        }
        let wait = self.schedule.next_look(pass.inventory.began, pass.inventory.bytes(), config.gc.interval);
        if self.sweeper.pending() > 0 { wait.min(REPLAN) } else { wait }
    }
}

/// `None` if looking sooner would not help. Over the cap no pod starts, and kubelet sees none end.
fn headroom(Pass { inventory, plan, .. }: &Pass, config: &Config) -> Option<Headroom> {
    (config.collects() && !inventory.bytes().over_cap()).then(|| Headroom {
        bytes: inventory.bytes() + plan.incoming,
        successors: plan.successors,
        pressed: plan.pressed,
        high_watermark: config.gc.high_watermark.bytes(),
    })
}
