//! The agent's own footprint. `BILGEPUMP_BASELINE` names an earlier build to measure beside it.

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::fixture::{JOB_LABELS, PER_POD};
use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::process::{Daemon, Process, product, run};
use crate::support::sim::fleet::Fleet;
use crate::support::sim::*;
use crate::support::{promptly, until};
use crate::{Target, median_of_three, quantile, row, seconds};

/// The baseline if there is one, and then this build.
fn builds() -> Vec<PathBuf> {
    std::env::var_os("BILGEPUMP_BASELINE").map(PathBuf::from).into_iter().chain([product()]).collect()
}

/// One figure for each of [`builds`].
fn compare(what: &str, figures: impl IntoIterator<Item = f64>, unit: &str, target: Target) {
    let mut figures = Vec::from_iter(figures);
    let ours = figures.pop().unwrap();
    let baseline = figures.pop().map(|figure| format!("{figure:.2}{unit}")).unwrap_or_default();
    row(what, &baseline, &format!("{ours:.2}{unit}"), (ours, unit), target);
}

/// Of several runs, each with a figure for each of [`builds`].
fn medians(runs: Vec<Vec<f64>>) -> Vec<f64> {
    (0..builds().len()).map(|build| quantile(runs.iter().map(|run| run[build]).collect(), 0.5)).collect()
}

fn start(sim: &Sim, build: &Path, flags: &str) -> Daemon {
    let daemon = Daemon::start_settling(&mut sim.command_of(build, &format!("run {flags}")), None);
    until("the daemon is ready", || daemon.http.is_ready());
    daemon
}

fn peak(daemon: &Daemon) -> f64 {
    daemon.process.mebibytes("VmHWM")
}

pub fn on_an_ordinary_node() {
    let cluster = Cluster::up("2");
    cluster.create(&(0..110).map(|number| task(&format!("pod-{number}"), "exec sleep 9999")).collect::<Vec<_>>());
    until("the pods run", || cluster.count("Running") == 110);
    let start = |build: &PathBuf| Daemon::start_settling(cluster.command(build).arg("run"), Some(cluster.pid));
    let daemons = Vec::from_iter(builds().iter().map(start));
    until("the daemons are ready", || daemons.iter().all(|daemon| daemon.http.is_ready()));
    let cpu_seconds = || Vec::from_iter(daemons.iter().map(|daemon| daemon.process.cpu_seconds()));
    // Kubelet probes it every ten seconds, and Prometheus scrapes it every thirty.
    let minute = |_| {
        let (began, before) = (Instant::now(), cpu_seconds());
        for tick in 0..6 {
            sleep(Duration::from_secs(10));
            for Daemon { http, .. } in &daemons {
                assert!(http.is_ready() && (tick % 3 > 0 || http.metric("pod_slots_used") == 110.0));
            }
        }
        let millicores = |(after, before): (f64, f64)| 1000.0 * (after - before) / began.elapsed().as_secs_f64();
        Vec::from_iter(cpu_seconds().into_iter().zip(before).map(millicores))
    };
    let cpu = medians((0..3).map(minute).collect());
    compare("CPU with 110 running pods", cpu, " millicores", Target::AtMost(0.6));
    compare("Peak memory", daemons.iter().map(peak), " MiB", Target::AtMost(12.0));
}

fn filled(flavor: Flavor, containers: usize, per_pod: usize) -> Sim {
    let sim = Sim::new(flavor);
    let pod = Pod { containers: per_pod, container_padding: 60, labels: JOB_LABELS, ..Pod::young() };
    sim.world().add_many("job", containers / per_pod, pod);
    sim
}

/// As [`filled`], but each pod has a Job of its own, so that no two share their labels or their owner.
fn filled_by_jobs(flavor: Flavor, pods: usize) -> Sim {
    let sim = Sim::new(flavor);
    for number in 0..pods {
        let own = |value: &str| &*format!("{}{number:08}", &value[..value.len() - 8]).leak();
        let labels = Vec::from_iter(JOB_LABELS.iter().map(|&(key, value)| (key, own(value)))).leak();
        let (name, mut world) = (format!("{}-x7k2p", labels[1].1), sim.world());
        world.add(&name, Pod { container_padding: 60, labels, ..Pod::young() });
        world.modify(&name, |pod| pod["metadata"]["ownerReferences"] = json!([{"kind": "Job", "name": labels[1].1}]));
    }
    sim
}

/// A daemon that has made several passes, between which the lists have changed. It is a dry run, so that each build
/// meets the same node.
fn seasoned_daemon(sim: &Sim, build: &Path) -> Daemon {
    let daemon = start(sim, build, "--dry-run --set gc.interval=1s");
    for _ in 0..2 {
        sim.world().add(&format!("late-{}", fastrand::u32(..)), Pod::young());
        daemon.http.await_pass();
    }
    daemon
}

fn peak_memory(what: &str, sim: &Sim, target: Target) {
    let peaks = builds().into_iter().map(|build| peak(&seasoned_daemon(sim, &build)));
    compare(&format!("Peak memory with {what}"), peaks, " MiB", target);
}

/// A sweep holds the last plan while the next one is made, and the API server keeps the pods that have gone.
fn peak_memory_in_a_rescue(sim: &Sim, target: Target) {
    let daemon = start(sim, &product(), "--set gc.interval=20s");
    while sim.world().containers.len() > 20_000 {
        daemon.http.await_pass();
    }
    daemon.http.await_pass();
    compare("The same while it removes them, until the node is under the cap", [peak(&daemon)], " MiB", target);
}

pub fn at_scale() {
    for (name, flavor) in [("the Stream calls", CONTAINERD_2_4), ("containerd's store", CONTAINERD_1_6)] {
        // `status` is one whole pass.
        let pass = |sim: &Sim| median_of_three(|| drop(sim.bilgepump("status").says("Over the cap")));
        let (small, sim) = (pass(&filled(flavor, 24_750, PER_POD)), filled(flavor, 99_000, PER_POD));
        let (large, what) = (pass(&sim), format!("A pass over 99,000 containers against 24,750, by {name}"));
        row(&what, &format!("{small:.2} s"), &format!("{large:.2} s"), (large / small, "×"), Target::AtMost(4.8));
        peak_memory("those", &sim, Target::AtMost(50.0));
    }
}

/// A node that a CronJob has sunk.
pub fn with_the_usual_shape() {
    let sim = filled(CONTAINERD_2, 23_000, 1);
    peak_memory("23,000 pods of one container", &sim, Target::AtMost(44.0));
    let share_of_the_first = |build: PathBuf| {
        let daemon = start(&sim, &build, "--dry-run --set gc.interval=1s");
        let first = daemon.process.cpu_seconds();
        daemon.http.await_pass();
        let read = || (daemon.http.metric("pass_duration_seconds_count"), daemon.process.cpu_seconds());
        let before = read();
        // Waiting by the metrics would add the cost of many scrapes.
        sleep(Duration::from_secs(20));
        let after = read();
        100.0 * (after.1 - before.1) / (after.0 - before.0) / first
    };
    let what = "CPU for a pass in which nothing changed, against that until the daemon is ready";
    compare(what, builds().into_iter().map(share_of_the_first), "%", Target::AtMost(20.0));
    let sim = filled_by_jobs(CONTAINERD_2, 23_000);
    peak_memory("23,000 pods that each have a Job of their own", &sim, Target::AtMost(48.0));
}

/// The default `runtime.max_records` is 100,000. Records cost the most when each pod has one container, and its own Job.
pub fn at_the_limits() {
    let sim = filled_by_jobs(CRI_O_1_36, 99_990);
    peak_memory("100,000 pods that each have a Job of their own", &sim, Target::AtMost(185.0));
    peak_memory_in_a_rescue(&sim, Target::AtMost(185.0));
}

/// An order takes the daemon's turn and its inventory, so it should add little to what the daemon holds anyway.
pub fn under_an_order() {
    let (sim, fleet) = (filled_by_jobs(CRI_O_1_36, 99_990), Fleet::new());
    fleet.add_agent("n1", None);
    let daemon = fleet.start_daemon("n1", &sim, "--dry-run --set gc.interval=20s");
    until("the daemon is ready", || daemon.http.is_ready());
    daemon.http.await_pass();
    let before = peak(&daemon);
    let _rescue = Process::spawn(&mut fleet.command("rescue n1"));
    while sim.world().containers.len() > 20_000 {
        sleep(Duration::from_secs(1));
    }
    let after = peak(&daemon);
    let what = "Peak memory with 100,000 pods that each have a Job, before an order and once that has rescued the node";
    row(what, &format!("{before:.1} MiB"), &format!("{after:.1} MiB"), (after, " MiB"), Target::AtMost(195.0));
}

/// The seconds until the runtime has built its first list, and from then until `status` has refused it.
fn refusal(sim: &Sim, build: &Path) -> (f64, f64) {
    sim.world().calls.clear();
    let began = Instant::now();
    std::thread::scope(|scope| {
        let status =
            scope.spawn(|| drop(run(&mut sim.command_of(build, "status")).exits(1).says("runtime.max_records")));
        // The world stays locked while the runtime builds an answer.
        promptly("the runtime has answered", || sim.world().calls.iter().any(|call| call.name.ends_with("Containers")));
        (began.elapsed().as_secs_f64(), seconds(|| status.join().unwrap()))
    })
}

pub fn past_the_limits() {
    let sim = filled(CRI_O_1_36, 600_000, PER_POD);
    let run = |_| builds().iter().map(|build| refusal(&sim, build)).unzip();
    let (building, refusing) = (0..3).map(run).unzip();
    let (building, refusing) = (medians(building).pop().unwrap(), medians(refusing));
    let (what, ours) =
        ("From the runtime's first answer until `status` has refused 600,000 containers", refusing[refusing.len() - 1]);
    let against = |whom: &str, theirs: f64, most: f64| {
        let [baseline, text] = [theirs, ours].map(|seconds| format!("{seconds:.1} s"));
        row(&format!("{what}, against {whom}"), &baseline, &text, (ours / theirs, "×"), Target::AtMost(most));
    };
    against("the time until that answer", building, 1.5);
    if let [baseline, _] = refusing[..] {
        against("the earlier build", baseline, 1.0);
    }
    let daemon = Daemon::start(&mut sim.command("run"), None);
    daemon.http.await_metric(r#"removed_total{kind="container",reason="pressure"}"#, |containers| containers > 0.0);
    daemon.http.await_pass();
    compare("Peak memory of a daemon that is removing some of them", [peak(&daemon)], " MiB", Target::AtMost(96.0));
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
