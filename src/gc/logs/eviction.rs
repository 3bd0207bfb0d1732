//! How much of the log disk has to stay free: two points more than where this node's kubelet evicts.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tracing::info;

use crate::backoff::{Backoff, jitter};
use crate::cluster::configz;
use crate::config::Config;
use crate::host::pod_log::disk_of;
use crate::host::{Host, Kubelet};
use crate::model::{DEFAULT_EVICTION, Disk, Percent, Space, Thresholds, quantity};
use crate::node::{Access, Locator, find_kubelet, in_a_pod};
use crate::text::causes;

/// Kubelet evicts on the first reading that is past a threshold, so we have to be ahead of it.
const MARGIN: Percent = Percent(2.0);
/// The logs wait for the first reading while the disk may be filling, so each request has little time.
const PATIENCE: Duration = Duration::from_secs(2);
/// Kubelet first asks the API server who we are.
const CONFIGZ_PATIENCE: Duration = Duration::from_secs(5);
/// Kubelet may be restarted with other settings. Asking it from a pod costs the API server too, so that is rarer.
const REREAD: Duration = Duration::from_mins(1);
const REREAD_IN_A_POD: Duration = Duration::from_mins(10);
const RETRY: Backoff = Backoff::new(Duration::from_secs(2), REREAD_IN_A_POD);

pub const READ_ONLY: &str = "the folder is read-only here, so collected pods' logs can fill its disk until kubelet \
                             evicts live pods; mount it writable, or add it to the unit's ReadWritePaths";

#[derive(Clone, Debug)]
pub struct Eviction {
    /// Kubelet's folder of pod logs.
    pub folder: PathBuf,
    /// Why kubelet's defaults stand in for its thresholds, if they do.
    pub assumed: Option<String>,
    thresholds: Thresholds,
    /// `gc.log_min_free`, which wins over them.
    set: Option<Percent>,
    /// A path on each of the two filesystems that kubelet watches.
    nodefs: PathBuf,
    imagefs: Option<PathBuf>,
}

impl Eviction {
    pub async fn read(access: &Access, config: &Config) -> Self {
        let (kubelet, set) = (find_kubelet(&Host::real(), &config.kubelet), config.gc.log_min_free);
        let thresholds = if set.is_some() { Ok(Vec::new()) } else { thresholds(access, config, &kubelet).await };
        let defaults = DEFAULT_EVICTION.map(|(signal, at)| (signal.into(), at.into()));
        let (nodefs, imagefs) = match in_a_pod() {
            // Kubelet keeps the one under its root folder, and the runtime the other beside its images.
            true => ("/dev/termination-log".into(), Some("/".into())),
            false => (kubelet.root_dir(), image_folder(config).await),
        };
        Self {
            folder: kubelet.pod_logs_dir(),
            assumed: thresholds.as_ref().err().map(|error| causes(error.as_ref())),
            thresholds: thresholds.unwrap_or(defaults.into()),
            set,
            nodefs,
            imagefs,
        }
    }

    /// Keeps `latest` up to date, and logs what changes.
    pub(super) async fn follow(access: &Access, config: &Config, latest: &watch::Sender<Option<Self>>) -> Infallible {
        let (mut retry, describe) = (RETRY, |it: &Self| Some(it.describe(disk_of(&it.folder).ok()?)));
        loop {
            let (mut read, last) = (Self::read(access, config).await, latest.borrow().clone());
            let mut wait = jitter(if in_a_pod() { REREAD_IN_A_POD } else { REREAD });
            if read.assumed.is_none() {
                retry.reset();
            } else {
                wait = retry.next_delay();
                // Kubelet's last word is better than its defaults.
                if let Some(last) = last.clone().filter(|last| last.assumed.is_none() && last.set.is_none()) {
                    (read.thresholds, read.assumed) = (last.thresholds, None);
                }
            }
            if let Some(state) =
                describe(&read).filter(|state| last.as_ref().and_then(describe).as_ref() != Some(state))
            {
                info!(folder = %read.folder.display(), "{state}");
            }
            latest.send_replace(Some(read));
            tokio::time::sleep(wait).await;
        }
    }

    /// Zero for a disk that kubelet does not watch, since it would neither evict for it nor free it.
    pub fn min_free(&self, logs: Disk) -> Space {
        if let Some(share) = self.set {
            return logs.size.share(share);
        }
        let is_on =
            |path: Option<&Path>| path.and_then(|path| disk_of(path).ok()).is_none_or(|it| it.is_shared_with(logs));
        let watched = [("nodefs", Some(&*self.nodefs)), ("imagefs", self.imagefs.as_deref())];
        let watched: Vec<&str> = watched.into_iter().filter(|&(_, path)| is_on(path)).map(|(name, _)| name).collect();
        ahead_of(&self.thresholds, &watched, logs.size)
    }

    /// When logs go on this disk, and what decides that.
    pub fn describe(&self, logs: Disk) -> String {
        let min_free = self.min_free(logs);
        let by = match (self.set, &self.assumed) {
            (Some(_), _) => "gc.log_min_free".to_owned(),
            (None, None) => "kubelet's eviction thresholds".to_owned(),
            (None, Some(why)) => format!("kubelet's default eviction thresholds, which are assumed: {why}"),
        };
        let percent = |part: u64, whole: u64| (part as f64 * 100.0 / whole.max(1) as f64).round();
        let (bytes, inodes) = (percent(min_free.bytes, logs.size.bytes), percent(min_free.inodes, logs.size.inodes));
        match min_free.is_zero() {
            true => format!("no log is deleted from this disk, by {by}"),
            false if logs.read_only => READ_ONLY.to_owned(),
            false => format!("collected pods' logs may go below {bytes}% free, or {inodes}% of the inodes, by {by}"),
        }
    }
}

async fn thresholds(access: &Access, config: &Config, kubelet: &Kubelet) -> Result<Thresholds> {
    let from_files = kubelet.eviction();
    // Without its process, its flags are unknown, and may say something else than its files.
    if !in_a_pod() || (kubelet.is_running() && from_files.is_ok()) {
        return from_files;
    }
    let port = async { access.open(&config.kubelet).await.ok()?.node_info().await.ok()?.kubelet_port };
    let port = tokio::time::timeout(PATIENCE, port).await.ok().flatten().unwrap_or(kubelet.port());
    let ask = async { tokio::time::timeout(CONFIGZ_PATIENCE, configz(Host::real().root_listener(port)?)).await? };
    ask.await.context("cannot read kubelet's /configz")
}

async fn image_folder(config: &Config) -> Option<PathBuf> {
    let ask = async { Locator::default().connect(config).await.ok()?.image_folder().await.ok() };
    tokio::time::timeout(PATIENCE, ask).await.ok()?
}

/// The margin above the highest of the thresholds for these `filesystems`.
fn ahead_of(thresholds: &Thresholds, filesystems: &[&str], size: Space) -> Space {
    let highest = |resource: &str, size: u64, margin: u64| {
        let applies =
            |signal: &str| signal.split_once('.').is_some_and(|(on, of)| filesystems.contains(&on) && of == resource);
        let levels = thresholds.iter().filter(|(signal, _)| applies(signal)).filter_map(|(_, at)| match &**at {
            // Both turn a threshold off.
            "0%" | "100%" => None,
            at => match at.strip_suffix('%') {
                Some(share) => Some((share.parse::<f64>().ok()? * size as f64 / 100.0) as u64),
                None => quantity(at),
            },
        });
        levels.max().map_or(0, |level| level.saturating_add(margin).min(size))
    };
    let margin = size.share(MARGIN);
    Space {
        bytes: highest("available", size.bytes, margin.bytes),
        inodes: highest("inodesFree", size.inodes, margin.inodes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_threshold_of_the_log_disk_s_filesystems_decides() {
        let defaults = DEFAULT_EVICTION.map(|(signal, at)| format!("{signal}<{at}")).join(",");
        let both: &[&str] = &["nodefs", "imagefs"];
        for (thresholds, filesystems, (bytes, inodes)) in [
            (&*defaults, both, (1700, 70)),
            (&defaults, &["nodefs"], (1200, 70)),
            (&defaults, &[], (0, 0)),
            ("nodefs.available<5%,nodefs.available<7.5%,memory.available<50%", both, (950, 0)),
            ("nodefs.available<1Ki,imagefs.inodesFree<100", both, (1224, 120)),
            ("nodefs.available<0%,imagefs.available<100%", both, (0, 0)),
        ] {
            let pairs = thresholds.split(',').flat_map(|pair| pair.split_once('<'));
            let pairs = pairs.map(|(signal, at)| (signal.into(), at.into())).collect();
            let size = Space { bytes: 10_000, inodes: 1000 };
            assert_eq!(ahead_of(&pairs, filesystems, size), Space { bytes, inodes }, "{thresholds} on {filesystems:?}");
        }
    }
}
