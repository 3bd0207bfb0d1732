//! The agent's own footprint.

use std::thread::sleep;
use std::time::Duration;

use crate::fixture::{JOB_LABELS, PER_POD};
use crate::support::cluster::{Cluster, task};
use crate::support::process::Daemon;
use crate::support::sim::*;
use crate::support::until;
use crate::{Target, median_of_three, row, seconds};

pub fn on_an_ordinary_node() {
    let cluster = Cluster::up("2");
    cluster.create(&(0..110).map(|number| task(&format!("pod-{number}"), "exec sleep 9999")).collect::<Vec<_>>());
    until("the pods run", || cluster.count("Running") == 110);
    let daemon = cluster.daemon("");
    until("the daemon is ready", || daemon.http.is_ready());
    let before = daemon.process.cpu_seconds();
    // Kubelet probes it every ten seconds, and Prometheus scrapes it every thirty.
    let elapsed = seconds(|| {
        for tick in 0..12 {
            sleep(Duration::from_secs(10));
            assert!(daemon.http.is_ready() && (tick % 3 > 0 || daemon.http.metric("pod_slots_used") == 110.0));
        }
    });
    let millicores = 1000.0 * (daemon.process.cpu_seconds() - before) / elapsed;
    row("Peak memory with 110 running pods", "", "", (daemon.process.mebibytes("VmHWM"), " MiB"), Target::AtMost(16.0));
    row("CPU", "", "", (millicores, " millicores"), Target::AtMost(3.0));
}

fn filled(flavor: Flavor, containers: usize, per_pod: usize) -> Sim {
    let sim = Sim::new(flavor);
    let pod = Pod { containers: per_pod, container_padding: 60, labels: JOB_LABELS, ..Pod::young() };
    sim.world().add_many("job", containers / per_pod, pod);
    sim
}

/// The time of `status`, which is one whole pass, and the peak memory of a daemon over several.
fn pass(flavor: Flavor, containers: usize, per_pod: usize) -> (f64, f64) {
    let sim = filled(flavor, containers, per_pod);
    let took = median_of_three(|| drop(sim.bilgepump("status").says("Over the cap")));
    let daemon = Daemon::start(&mut sim.command("run --dry-run --set gc.interval=1s"), None);
    until("the daemon is ready", || daemon.http.is_ready());
    for change in 0..2 {
        sim.world().add(&format!("late-{change}"), Pod::young());
        daemon.http.await_pass();
    }
    (took, daemon.process.mebibytes("VmHWM"))
}

pub fn at_scale() {
    for (name, flavor) in [("the Stream calls", CONTAINERD_2_4), ("containerd's store", CONTAINERD_1_6)] {
        let ((small, _), (large, memory)) = (pass(flavor, 25_000, PER_POD), pass(flavor, 250_000, PER_POD));
        let what = format!("A pass over 250,000 containers against 25,000, by {name}");
        row(&what, &format!("{small:.2} s"), &format!("{large:.2} s"), (large / small, "×"), Target::AtMost(12.0));
        row("Its peak memory", "", "", (memory, " MiB"), Target::AtMost(200.0));
    }
}

/// Shapes that cost more than the fixture's. The default `runtime.max_records` is 300,000.
pub fn at_the_limits() {
    let (_, memory) = pass(CONTAINERD_2, 23_000, 1);
    row("Peak memory with 23,000 pods of one container", "", "", (memory, " MiB"), Target::AtMost(64.0));
    let (_, memory) = pass(CONTAINERD_2_4, 250_000, 3);
    row("Peak memory with 250,000 containers in 83,333 pods", "", "", (memory, " MiB"), Target::AtMost(200.0));
    let (_, memory) = pass(CRI_O_1_36, 299_990, 1);
    row("Peak memory at the limit, with 300,000 pods of one container", "", "", (memory, " MiB"), Target::None);

    let sim = filled(CRI_O_1_36, 600_000, PER_POD);
    let took = seconds(|| drop(sim.bilgepump("status").exits(1).says("runtime.max_records")));
    row("`status` refuses 600,000 containers after", "", "", (took, " s"), Target::None);
    let daemon = Daemon::start(&mut sim.command("run"), None);
    daemon.http.await_metric("removed_pods_total", |pods| pods > 0.0);
    daemon.http.await_pass();
    let what = "Peak memory of a daemon that is removing some of them";
    row(what, "", "", (daemon.process.mebibytes("VmHWM"), " MiB"), Target::None);
}

pub fn under_a_flood() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("live", 110, Pod::live());
    let daemon = sim.daemon("");
    daemon.http.await_metric("proof_available", |proof| proof == 1.0);
    let flood = || {
        let idle: Vec<_> = (0..500).map(|_| daemon.http.connect()).collect();
        (0..20_000).for_each(|_| assert_eq!(daemon.http.get("/metrics").unwrap().0, 200));
        drop(idle);
        daemon.process.mebibytes("VmRSS")
    };
    let (before, _, after) = (daemon.process.mebibytes("VmRSS"), flood(), flood());
    let what = "Memory before and after 1,000 idle clients and 40,000 scrapes";
    row(
        what,
        &format!("{before:.1} MiB"),
        &format!("{after:.1} MiB"),
        (after - before, " MiB more"),
        Target::AtMost(2.0),
    );
}
