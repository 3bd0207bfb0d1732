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
use super::metrics::LogDiskMetrics;
use super::plan::{owed, plan};
use crate::config::Config;
use crate::errors::{Cause, Errors};
use crate::gc::journal::{Entry, Journal, RecordedReason};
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

pub struct LogDeleter {
    metrics: LogDiskMetrics,
    errors: Errors,
    tenants: EventQueue,
    open_files: OpenFiles,
    /// While the disk is short, and when it last was.
    collected: Option<(Collected, Instant)>,
    /// Of the check that is under way.
    error: Option<String>,
    said_paused: Reminder,
    said_error: Reminder,
}

impl LogDeleter {
    pub fn new(metrics: &mut Metrics, errors: Errors, tenants: EventQueue) -> Self {
        Self {
            metrics: LogDiskMetrics::register(metrics),
            errors,
            tenants,
            open_files: OpenFiles::default(),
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
        let min_free = eviction.min_free(disk);
        self.metrics.record(Some(disk), !min_free.less(disk.free).is_zero());
        let lacking = min_free.less(disk.free + held_open);
        if lacking.is_zero() || !config.gc.enabled {
            self.collected.take_if(|(_, last_short)| last_short.elapsed() > SHORTAGE_OVER);
        } else {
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
        let root = LogRoot::open(folder)?;
        collected.read_journal(&root, config)?;
        let is_owed = !owed(collected.logs(), lacking, disk.size).is_zero();
        if !is_owed || (!config.collects() && self.said_paused.due(Some(())).is_none()) {
            return Ok(());
        }
        if disk.read_only && config.collects() {
            return Err(io::Error::other(READ_ONLY));
        }
        collected.measure_again(&root);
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
            let Some(Entry { owner, runs, node, failed, .. }) = collected.remove(&pod.uid) else { continue };
            let mut freed = Space::default();
            let mut result = root.delete(pod, &mut self.open_files, &mut freed);
            if !freed.is_zero() {
                let entry = Entry::new(pod.clone(), RecordedReason::LogDisk);
                let entry = Entry { owner, runs, node, failed, deleted_log_bytes: Some(freed.bytes), ..entry };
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
