//! Where this node's kubelet evicts, and which of its thresholds hold for the log disk.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tracing::info;

use super::level::Level;
use crate::backoff::{Backoff, jitter};
use crate::config::Config;
use crate::host::pod_log::disk_of;
use crate::host::{Host, Kubelet};
use crate::model::{DEFAULT_EVICTION, Disk, Percent, Space, Storage, Thresholds};
use crate::node::{Access, Locator, find_kubelet, in_a_pod, refresh_kubelet};
use crate::text::causes;

/// The logs wait for the first reading while the disk may be filling, so each request has little time.
const PATIENCE: Duration = Duration::from_secs(2);
/// The Node is read for kubelet's port, and kubelet asks the API server who we are.
const CONFIGZ_PATIENCE: Duration = Duration::from_secs(7);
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
    /// Each filesystem that kubelet watches, by the name of its thresholds, with a path on it if one is known.
    watched: Vec<(&'static str, Option<PathBuf>)>,
    /// The Node's condition. Kubelet may have begun to reclaim before we first looked.
    has_disk_pressure: bool,
}

impl Eviction {
    pub async fn read(access: &Access, config: &Config) -> Self {
        Self::of(&find_kubelet(&Host::real(), &config.kubelet), &mut Locator::default(), access, config).await
    }

    async fn of(kubelet: &Kubelet, locator: &mut Locator, access: &Access, config: &Config) -> Self {
        let set = config.gc.log_min_free;
        let thresholds =
            async { if set.is_some() { Ok(Thresholds::default()) } else { thresholds(access, config, kubelet).await } };
        let (thresholds, storage) = tokio::join!(thresholds, storage(locator, config));
        let evicts_below = DEFAULT_EVICTION.map(|(signal, at)| (signal.into(), at.into())).into();
        let mut read = Self {
            folder: kubelet.pod_logs_dir(),
            assumed: thresholds.as_ref().err().map(|error| causes(error.as_ref())),
            thresholds: thresholds.unwrap_or(Thresholds { evicts_below, ..Thresholds::default() }),
            set,
            watched: watched((!in_a_pod()).then(|| kubelet.root_dir()), storage),
            has_disk_pressure: false,
        };
        if disk_of(&read.folder).is_ok_and(|disk| read.is_reclaiming(disk, true) != read.is_reclaiming(disk, false)) {
            let mut conditions = access.node_info(&config.kubelet).await.into_iter().flat_map(|node| node.conditions);
            read.has_disk_pressure = conditions.any(|it| it.r#type == "DiskPressure" && it.status == "True");
        }
        read
    }

    /// Keeps `latest` up to date, and logs what changes.
    pub(super) async fn follow(access: &Access, config: &Config, latest: &watch::Sender<Option<Self>>) -> Infallible {
        let (mut retry, describe) = (RETRY, |it: &Self| Some(it.describe(disk_of(&it.folder).ok()?)));
        // Finding either means reading every process's name.
        let (mut known, mut locator) = (None, Locator::default());
        loop {
            // Another kubelet may have another runtime.
            if !known.as_ref().is_some_and(Kubelet::is_running) {
                locator.forget();
            }
            let kubelet = refresh_kubelet(known.take(), &Host::real(), &config.kubelet);
            let (mut read, last) =
                (Self::of(known.insert(kubelet), &mut locator, access, config).await, latest.borrow().clone());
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

    pub fn level(&self, logs: Disk, is_reclaiming: bool) -> Level {
        if let Some(share) = self.set {
            return Level::set(share, logs.size);
        }
        let is_on = |path: &Option<PathBuf>| {
            path.as_deref().and_then(|path| disk_of(path).ok()).is_none_or(|it| it.is_shared_with(logs))
        };
        let watched = Vec::from_iter(self.watched.iter().filter(|(_, path)| is_on(path)).map(|&(name, _)| name));
        Level::of(&self.thresholds, &watched, is_reclaiming, logs.size)
    }

    /// Once a disk is past its threshold, kubelet evicts until it has its minimum reclaim too.
    pub fn is_reclaiming(&self, logs: Disk, was_reclaiming: bool) -> bool {
        self.level(logs, was_reclaiming || self.has_disk_pressure).is_past_the_threshold(logs.free)
    }

    /// For whoever looks only once.
    pub fn lacking(&self, logs: Disk) -> Space {
        self.level(logs, self.is_reclaiming(logs, false)).min_free.less(logs.free)
    }

    /// When logs go on this disk, and what decides that.
    pub fn describe(&self, logs: Disk) -> String {
        let min_free = self.level(logs, self.is_reclaiming(logs, false)).min_free;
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
    let ask = async { access.open_kubelet(&config.kubelet).await?.eviction().await };
    async { tokio::time::timeout(CONFIGZ_PATIENCE, ask).await? }.await.context("cannot read kubelet's /configz")
}

async fn storage(locator: &mut Locator, config: &Config) -> Option<Storage> {
    let ask = async { locator.connect(config).await.ok()?.storage().await.ok() };
    tokio::time::timeout(PATIENCE, ask).await.ok()?
}

/// A pod sees none of the host's folders, and so has no `root_dir`. But kubelet keeps its termination log there, and
/// its root is a writable layer. Layers that are apart from the images have the thresholds of nodefs.
fn watched(root_dir: Option<PathBuf>, storage: Option<Storage>) -> Vec<(&'static str, Option<PathBuf>)> {
    let of_the_layers = if storage.as_ref().is_some_and(|it| it.layers != it.images) { "nodefs" } else { "imagefs" };
    match (root_dir, storage) {
        (None, _) => vec![("nodefs", Some("/dev/termination-log".into())), (of_the_layers, Some("/".into()))],
        (root_dir, None) => vec![("nodefs", root_dir), ("imagefs", None)],
        (root_dir, Some(it)) => {
            vec![("nodefs", root_dir), (of_the_layers, Some(it.layers)), ("imagefs", Some(it.images))]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_cri_o_s_imagestore_the_layers_have_the_thresholds_of_nodefs() {
        let thresholds_of = |path: &str, root_dir: Option<&str>, images: &str| {
            let storage = Storage { images: images.into(), layers: "/layers".into() };
            let all = watched(root_dir.map(Into::into), Some(storage));
            all.into_iter().find(|(_, on)| *on == Some(path.into())).unwrap().0
        };
        assert_eq!(["/layers", "/images"].map(|images| thresholds_of("/", None, images)), ["imagefs", "nodefs"]);
        assert_eq!(
            ["/layers", "/images"].map(|path| thresholds_of(path, Some("/k"), "/images")),
            ["nodefs", "imagefs"]
        );
    }
}
