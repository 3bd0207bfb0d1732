//! The metrics of the disk that holds the pods' logs.

use prometheus_client::metrics::counter::Counter;

use crate::metrics::{By, Gauge, Metrics, set_flag};
use crate::model::Disk;

pub struct LogDiskMetrics {
    free: By<1, Gauge>,
    pub short: Gauge,
    pub pods: Counter,
    pub bytes: Counter,
}

impl LogDiskMetrics {
    pub fn register(all: &mut Metrics) -> Self {
        Self {
            free: all.add("log_disk_free_ratio", "The free share of the disk that holds the pods' logs"),
            short: all.add("log_disk_short", "Whether it is so full that collected pods' logs may go"),
            pods: all.add("deleted_log_pods", "Collected pods whose logs were deleted because the disk was short"),
            bytes: all.add("deleted_log_bytes", "What those logs took of the disk"),
        }
    }

    pub fn record(&self, disk: Option<Disk>, short: bool) {
        set_flag(&self.short, short);
        let Some(Disk { free, size, .. }) = disk else { return self.free.clear() };
        for (resource, free, size) in [("bytes", free.bytes, size.bytes), ("inodes", free.inodes, size.inodes)] {
            if size > 0 {
                self.free.get_or_create(&[("resource", resource)]).set(free as f64 / size as f64);
            }
        }
    }
}
