//! Filesystems, as kubelet's eviction counts them.

use std::collections::BTreeMap;
use std::ops::Add;
use std::path::PathBuf;

use super::percent::Percent;

/// Kubelet's settings for eviction, as it spells them. Each is a signal with a share or a quantity.
#[derive(Clone, Debug, Default)]
pub struct Thresholds {
    /// Hard and soft.
    pub evicts_below: Vec<(String, String)>,
    /// How much more it wants free, once it has been below a threshold.
    pub minimum_reclaim: BTreeMap<String, String>,
}

/// Kubelet's `evictionHard` for its disks, if it has a config file that sets none.
pub const DEFAULT_EVICTION: [(&str, &str); 4] = [
    ("nodefs.available", "10%"),
    ("nodefs.inodesFree", "5%"),
    ("imagefs.available", "15%"),
    ("imagefs.inodesFree", "5%"),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Space {
    pub bytes: u64,
    pub inodes: u64,
}

impl Space {
    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    pub fn less(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_sub(other.bytes), inodes: self.inodes.saturating_sub(other.inodes) }
    }

    pub fn share(self, Percent(share): Percent) -> Self {
        let of = |whole: u64| (whole as f64 * share / 100.0).ceil() as u64;
        Self { bytes: of(self.bytes), inodes: of(self.inodes) }
    }
}

impl Add for Space {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), inodes: self.inodes.saturating_add(other.inodes) }
    }
}

impl std::iter::Sum for Space {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Disk {
    /// What is reserved for root is not free.
    pub free: Space,
    /// Zero for what it does not limit, as btrfs does not its inodes.
    pub size: Space,
    pub read_only: bool,
}

impl Disk {
    /// Whether both draw on the same room. Device numbers cannot tell, since a container's root has one of its own.
    /// The datasets of a ZFS pool differ in size, but share what is free.
    pub fn is_shared_with(self, other: Self) -> bool {
        self.size.bytes == other.size.bytes || self.free.bytes == other.free.bytes
    }
}

/// The runtime's folders. They are one, except under CRI-O's `imagestore`.
pub struct Storage {
    pub images: PathBuf,
    /// The containers' writable ones.
    pub layers: PathBuf,
}
