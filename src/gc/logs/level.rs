//! How much of the log disk has to be free. Pure.

use crate::model::{Percent, Space, Thresholds, quantity};

/// Kubelet evicts on the first reading that is past a threshold, so we have to be ahead of it.
const MARGIN: Percent = Percent(2.0);

#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// Below this, live pods suffer.
    threshold: Space,
    pub min_free: Space,
}

impl Level {
    /// By the highest of kubelet's thresholds for these `filesystems`, to which it adds its minimum reclaim while it
    /// `is_reclaiming`. With none, it is zero: a live pod's log is cut when the disk is full.
    pub fn of(thresholds: &Thresholds, filesystems: &[&str], is_reclaiming: bool, size: Space) -> Self {
        let highest = |resource: &str, size: u64| {
            let amount = |text: &str| match text.strip_suffix('%') {
                Some(share) => Some((share.parse::<f64>().ok()? * size as f64 / 100.0) as u64),
                None => quantity(text),
            };
            let levels = thresholds.evicts_below.iter().filter_map(|(signal, at)| {
                signal.split_once('.').filter(|&(on, of)| filesystems.contains(&on) && of == resource)?;
                let more = thresholds.minimum_reclaim.get(signal).filter(|_| is_reclaiming).and_then(|it| amount(it));
                // Both turn a threshold off.
                let at = amount(at).filter(|_| at != "0%" && at != "100%")?;
                Some(at.saturating_add(more.unwrap_or(0)).min(size))
            });
            levels.max().unwrap_or(0)
        };
        let threshold = Space { bytes: highest("available", size.bytes), inodes: highest("inodesFree", size.inodes) };
        Self { threshold, min_free: size.less(size.less(threshold + size.share(MARGIN))) }
    }

    /// By `gc.log_min_free`.
    pub fn set(min_free: Percent, size: Space) -> Self {
        let min_free = size.share(min_free);
        Self { threshold: min_free.less(size.share(MARGIN)), min_free }
    }

    pub fn is_past_the_threshold(self, free: Space) -> bool {
        !self.threshold.less(free).is_zero()
    }

    /// What deleted files that are `held_open` will free counts only in the upper half of the margin, since their
    /// holder may never let go.
    pub fn lacking(self, free: Space, held_open: Space) -> Space {
        let lacking = |threshold: u64, min_free: u64, free: u64, held_open: u64| {
            let can_wait = free > threshold.midpoint(min_free);
            min_free.saturating_sub(free).saturating_sub(if can_wait { held_open } else { 0 })
        };
        Space {
            bytes: lacking(self.threshold.bytes, self.min_free.bytes, free.bytes, held_open.bytes),
            inodes: lacking(self.threshold.inodes, self.min_free.inodes, free.inodes, held_open.inodes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DEFAULT_EVICTION;

    const SIZE: Space = Space { bytes: 10_000, inodes: 1000 };

    #[test]
    fn the_highest_threshold_of_the_log_disk_s_filesystems_decides() {
        let defaults = DEFAULT_EVICTION.map(|(signal, at)| format!("{signal}<{at}")).join(",");
        let both: &[&str] = &["nodefs", "imagefs"];
        // The bytes and the inodes that have to be free, and the bytes while kubelet reclaims.
        for (settings, filesystems, expected) in [
            (&*defaults, both, (1700, 70, 1700)),
            (&defaults, &["nodefs"], (1200, 70, 1200)),
            (&defaults, &[], (200, 20, 200)),
            ("nodefs.available<5%,nodefs.available<7.5%,memory.available<50%", both, (950, 20, 950)),
            ("nodefs.available<1Ki,imagefs.inodesFree<100", both, (1224, 120, 1224)),
            ("nodefs.available<0%,imagefs.available<100%,nodefs.available=10%", both, (200, 20, 200)),
            ("nodefs.available<5%,nodefs.available=10%,imagefs.available=50%", both, (700, 20, 1700)),
            ("nodefs.available<5%,nodefs.available=1Gi", both, (700, 20, 10_000)),
        ] {
            let pairs =
                |sign| settings.split(',').flat_map(move |it| it.split_once(sign)).map(|(a, b)| (a.into(), b.into()));
            let thresholds = Thresholds { evicts_below: pairs('<').collect(), minimum_reclaim: pairs('=').collect() };
            let [calm, reclaiming] = [false, true].map(|it| Level::of(&thresholds, filesystems, it, SIZE).min_free);
            assert_eq!((calm.bytes, calm.inodes, reclaiming.bytes), expected, "{settings} on {filesystems:?}");
        }
    }
}
