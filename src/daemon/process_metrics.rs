//! The daemon's metrics of itself.

use std::fmt;

use procfs::WithCurrentSystemInfo;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::logging::dropped_lines;
use crate::metrics::{By, Gauge, Metrics};

pub fn register_process(metrics: &mut Metrics) {
    metrics.add_collector(ProcessCollector);
    let build: By<1, Gauge> = metrics.add("build_info", "The running release");
    build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1.0);
}

/// The lost lines of the log and the standard `process_` figures, read at each scrape.
#[derive(Debug)]
struct ProcessCollector;

impl Collector for ProcessCollector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let help = "Lines of the daemon's own log that were lost while standard error was stalled.";
        encoder
            .encode_descriptor("bilgepump_dropped_log_lines", help, None, MetricType::Counter)?
            .encode_counter::<NoLabelSet, u64, u64>(&dropped_lines(), None)?;
        let Ok(process) = procfs::process::Process::myself() else { return Ok(()) };
        let Ok(stat) = process.stat() else { return Ok(()) };
        let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
        encoder
            .encode_descriptor("process_cpu_seconds", "CPU time used.", None, MetricType::Counter)?
            .encode_counter::<NoLabelSet, f64, f64>(&seconds(stat.utime + stat.stime), None)?;
        let started = procfs::boot_time_secs().ok().map(|boot| boot as f64 + seconds(stat.starttime));
        for (name, help, value) in [
            ("process_resident_memory_bytes", "Resident memory.", Some(stat.rss_bytes().get() as f64)),
            ("process_open_fds", "Open file descriptors.", process.fd_count().ok().map(|count| count as f64)),
            ("process_start_time_seconds", "When the process started.", started),
        ] {
            if let Some(value) = value {
                encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}
