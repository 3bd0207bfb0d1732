//! Twenty minutes of Jobs on a real cluster, among pods that must not be disturbed.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::until;
use crate::{Target, quantile, row};

pub fn run() {
    let (cluster, forever) = (Cluster::up("2"), "exec sleep 9999");
    let mut meshed = pod("meshed", "Always", &[container("main", "sleep 20")]);
    let mut sidecar = container("sidecar", forever);
    sidecar["restartPolicy"] = "Always".into();
    meshed["spec"]["initContainers"] = json!([container("init", "true"), sidecar]);
    let half_done = pod("half-done", "Never", &[container("done", "true"), container("main", forever)]);
    cluster.create(&[meshed, half_done, pod("crashing", "Always", &[container("main", "exit 1")])]);
    let daemon = cluster.daemon("--retention 10s --set gc.min_age=0s --set gc.interval=2s");

    let (began, mut jobs, mut not_ready, mut memory) = (Instant::now(), 0, 0, Vec::new());
    while began.elapsed() < Duration::from_mins(20) {
        let wave: Vec<_> = (jobs..jobs + 10).map(job).collect();
        jobs += wave.len();
        cluster.create(&wave);
        until("the wave has ended", || cluster.count("Pending") + cluster.count("Running") == 3);
        not_ready += u32::from(!cluster.is_ready());
        memory.push(daemon.process.mebibytes("VmRSS"));
        if jobs % 300 == 0 {
            cluster.start("kubelet", &[]);
        }
        std::thread::sleep(Duration::from_secs(3));
    }
    until("all have ended", || cluster.count("Pending") + cluster.count("Running") == 3);

    let starts = cluster.starts();
    let once = starts.iter().filter(|(name, _)| !["meshed.main", "crashing.main"].contains(&name.as_str()));
    let surplus = once.map(|(_, &starts)| starts).sum::<u64>() as f64 - (jobs + 4) as f64;
    let collected = daemon.http.metric("removed_pods_total");
    row(
        &format!("Starts beyond one each, over {jobs} Jobs of which {collected} were collected"),
        "",
        "",
        (surplus.abs(), ""),
        Target::AtMost(0.0),
    );
    row("Times seen NotReady", "", "", (not_ready.into(), ""), Target::AtMost(0.0));
    let quarter = |index: usize| quantile(memory.chunks(memory.len() / 4).nth(index).unwrap().to_vec(), 0.5);
    let (early, late) = (quarter(1), quarter(3));
    row(
        "Memory, second quarter and last",
        &format!("{early:.1} MiB"),
        &format!("{late:.1} MiB"),
        (late - early, " MiB more"),
        Target::AtMost(1.0),
    );
}

/// One in five fails, and one in three is fat. Each is deleted five minutes after it ends.
fn job(number: usize) -> serde_json::Value {
    let pod = task("", if number.is_multiple_of(5) { "exit 1" } else { "true" });
    let mut pod = if number.is_multiple_of(3) { fat(pod) } else { pod };
    let metadata = json!({"annotations": pod["metadata"]["annotations"].take()});
    let spec = json!({"backoffLimit": 0, "ttlSecondsAfterFinished": 300, "template": {"metadata": metadata, "spec": pod["spec"]}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": format!("job-{number}")}, "spec": spec})
}
