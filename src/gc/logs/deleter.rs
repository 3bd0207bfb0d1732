//! The daemon's loop that deletes logs. While the disk has room, it only measures it.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;
use tracing::{info, warn};

use super::collected::Collected;
use super::eviction::{Eviction, READ_ONLY};
use super::last_pass::LastPass;
use super::metrics::LogDiskMetrics;
use super::plan::{owed, plan};
use crate::config::Config;
use crate::errors::{Cause, Errors};
use crate::gc::journal::{Entry, Journal};
use crate::gc::tenant_events::EventQueue;
use crate::host::pod_log::{LogRoot, OpenFiles, disk_of};
use crate::logging::Reminder;
use crate::metrics::Metrics;
use crate::model::{Disk, Percent, PodRef, Space};
use crate::node::Access;
use crate::text::count;

const POLL: Duration = Duration::from_secs(1);
/// Within `NEAR` of being short, one burst of writes could cross the margin.
const POLL_WHEN_NEAR: Duration = Duration::from_millis(200);
const NEAR: Percent = Percent(8.0);
/// A disk that hovers at its level has one shortage, not many.
const SHORTAGE_OVER: Duration = Duration::from_mins(1);
/// Kubelet looks every ten seconds, and stops reclaiming only once it has seen the room.
const RECLAIMING_OVER: Duration = Duration::from_mins(1);

pub struct LogDeleter {
    pub metrics: LogDiskMetrics,
    errors: Errors,
    tenants: EventQueue,
    last_pass: watch::Receiver<Option<LastPass>>,
    open_files: OpenFiles,
    /// When kubelet last lacked its minimum reclaim.
    reclaiming_at: Option<Instant>,
    /// While the disk is short, and when it last was.
    collected: Option<(Collected, Instant)>,
    /// Of the check that is under way.
    error: Option<String>,
    said_paused: Reminder,
    said_error: Reminder,
}

impl LogDeleter {
    pub fn new(
        metrics: &mut Metrics,
        errors: Errors,
        tenants: EventQueue,
        last_pass: watch::Receiver<Option<LastPass>>,
    ) -> Self {
        Self {
            metrics: LogDiskMetrics::register(metrics),
            errors,
            tenants,
            last_pass,
            open_files: OpenFiles::default(),
            reclaiming_at: None,
            collected: None,
            error: None,
            said_paused: Reminder::default(),
            said_error: Reminder::default(),
        }
    }

    pub async fn run(&mut self, access: Access, mut settings: watch::Receiver<Arc<Config>>) -> Infallible {
        let latest = watch::Sender::new(None);
        loop {
            let config = settings.borrow_and_update().clone();
            let current = settings.clone();
            let mut eviction = latest.subscribe();
            self.collected = None;
            let checks = async {
                eviction.changed().await.ok();
                loop {
                    let eviction = eviction.borrow().clone();
                    let wait = eviction.map_or(POLL, |it| self.check(&it, &config, &current));
                    self.errors.remember(Cause::PodLogs, "free the disk of collected pods' logs", self.error.take());
                    tokio::time::sleep(wait).await;
                }
            };
            tokio::select! {
                biased;
                Ok(()) = settings.changed() => {}
                never = Eviction::follow(&access, &config, &latest) => return never,
                never = checks => return never,
            }
        }
    }

    /// Returns the time until the next check.
    fn check(&mut self, eviction: &Eviction, config: &Config, settings: &watch::Receiver<Arc<Config>>) -> Duration {
        let held_open = self.open_files.space();
        let disk = match disk_of(&eviction.folder) {
            Ok(disk) => disk,
            Err(error) => {
                // If it is missing, kubelet has yet to make it.
                if error.kind() != io::ErrorKind::NotFound {
                    self.failed(&eviction.folder, &error);
                }
                self.metrics.record(None, false);
                return POLL;
            }
        };
        self.reclaiming_at.take_if(|at| at.elapsed() > RECLAIMING_OVER);
        if eviction.is_reclaiming(disk, self.reclaiming_at.is_some()) {
            self.reclaiming_at = Some(Instant::now());
        }
        let level = eviction.level(disk, self.reclaiming_at.is_some());
        let (min_free, lacking) = (level.min_free, level.lacking(disk.free, held_open));
        self.metrics.record(Some(disk), !min_free.less(disk.free).is_zero());
        if lacking.is_zero() || !config.gc.enabled {
            self.collected.take_if(|(_, last_short)| last_short.elapsed() > SHORTAGE_OVER);
        } else {
            if self.collected.is_none() {
                self.last_pass.mark_changed();
            }
            let mut collected = self.collected.take().map(|(collected, _)| collected).unwrap_or_default();
            let is_current = || !settings.has_changed().unwrap_or(true);
            let relieved = self.relieve(&mut collected, &eviction.folder, disk, lacking, config, is_current);
            self.collected = Some((collected, Instant::now()));
            if let Err(error) = relieved {
                self.failed(&eviction.folder, &error);
                return POLL;
            }
        }
        let is_near = !min_free.is_zero() && !(min_free + disk.size.share(NEAR)).less(disk.free).is_zero();
        if is_near && config.collects() { POLL_WHEN_NEAR } else { POLL }
    }

    fn relieve(
        &mut self,
        collected: &mut Collected,
        folder: &Path,
        disk: Disk,
        lacking: Space,
        config: &Config,
        settings_are_current: impl Fn() -> bool,
    ) -> io::Result<()> {
        let is_new = self.last_pass.has_changed().unwrap_or(false);
        let Some(last_pass) = self.last_pass.borrow_and_update().clone() else { return Ok(()) };
        let (root, evidence) = (LogRoot::open(folder)?, last_pass.evidence(config));
        // The API server's word will do without it.
        if let Err(error) = collected.read_journal(&root, config, &last_pass.inventory, &evidence) {
            self.failed(folder, &error);
        }
        if is_new {
            collected.find(&root, &last_pass.inventory, &evidence)?;
        }
        let is_owed = !owed(collected.logs(), lacking, disk.size).is_zero();
        if !is_owed || (!config.collects() && self.said_paused.due(Some(())).is_none()) {
            return Ok(());
        }
        if disk.read_only && config.collects() {
            return Err(io::Error::other(READ_ONLY));
        }
        collected.forget_sizes();
        collected.find(&root, &last_pass.inventory, &evidence)?;
        let chosen = plan(collected.logs().collect(), lacking, disk.size, Timestamp::now());
        let chosen: Vec<PodRef> = chosen.into_iter().map(|logs| logs.pod.clone()).collect();
        if let Some(pause) = &config.pause {
            warn!(
                "the log disk is short, but the logs of {} stay, because {pause}",
                count(chosen.len(), "collected pod")
            );
            return Ok(());
        }
        for pod in chosen.iter().take_while(|_| settings_are_current()) {
            let Some((removable, entry)) = collected.remove(pod, &evidence) else { continue };
            let (mut freed, may_go) = (Space::default(), |at| removable.covers(at, Timestamp::now()));
            let mut result = root.delete(pod, may_go, &mut self.open_files, &mut freed);
            if !freed.is_zero() {
                let entry = Entry { node: last_pass.node.clone(), deleted_log_bytes: Some(freed.bytes), ..entry };
                result = result.and(Journal::new(config).append(&entry));
                info!(pod = pod.to_string(), uid = %pod.uid, bytes = freed.bytes, "deleted its logs, since their disk is short");
                self.tenants.add_log(&pod.namespace, Instant::now());
                self.metrics.bytes.inc_by(freed.bytes);
                self.metrics.pods.inc();
            }
            if let Err(error) = result {
                self.failed(folder, &io::Error::other(format!("pod {pod}: {error}")));
            }
        }
        Ok(())
    }

    fn failed(&mut self, folder: &Path, error: &io::Error) {
        self.errors.count(Cause::PodLogs, 1);
        self.error = Some(format!("{}: {error}", folder.display()));
        if self.said_error.due(Some(())).is_some() {
            warn!(folder = %folder.display(), %error, "cannot free the disk of collected pods' logs");
        }
    }
}
