//! The same disk fills on a node with the agent, and on one without.

use std::fs::File;

use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::process::Daemon;
use crate::support::until;

fn logs_two_points(name: &str) -> serde_json::Value {
    task(name, "head -c 8300000 /dev/zero | tr '\\0' x")
}

/// A node with one disk of 400 MiB for kubelet, the runtime and the logs, on which a pod runs.
struct Twin {
    cluster: Cluster,
    has_agent: bool,
}

impl Twin {
    fn new(has_agent: bool) -> Self {
        let cluster = Cluster::with_kubelet("2", "podLogsDir: /var/lib/pod-logs");
        cluster.sh("mount -o remount,size=400M /var/lib");
        cluster.create(&[task("live", "exec sleep 9999")]);
        cluster.await_phase("live", "Running");
        Self { cluster, has_agent }
    }

    fn kubelet_said(&self, text: &str) -> usize {
        self.cluster.service("kubelet").log().matches(text).count()
    }

    /// Writes a point at a time, so much that `points` are left free unless something is deleted. Returns how many
    /// of the `jobs` have their logs once kubelet has found room enough.
    fn fill(&self, points: u64, jobs: &str, agent: Option<&Daemon>) -> usize {
        let disk = nix::sys::statvfs::statvfs(&self.cluster.path("/var/lib")).unwrap();
        let steps = ((disk.blocks_available() * disk.fragment_size()) >> 20) / 4 - points;
        let write = |points: u64| self.cluster.sh(&format!("head -c {}M /dev/zero >>/var/lib/fill", points * 4));
        write(steps.saturating_sub(7));
        for _ in 0..steps.min(7) {
            write(1);
            // The disk fills no faster than the agent looks, however slow this machine is.
            agent.inspect(|agent| agent.http.await_disk_check(&self.cluster.path("/var/lib")));
        }
        let calm = || self.kubelet_said("no resources are starved") + self.kubelet_said("without evicting pods");
        let before = calm();
        // The first may have measured before the last write.
        until("kubelet has measured", || calm() >= before + 2 || !self.cluster.runs("live"));
        assert!(self.cluster.runs("live") && self.kubelet_said("must evict pod") == 0);
        self.cluster.sh(&format!("find /var/lib/pod-logs -path '*_{jobs}*' -name 0.log")).lines().count()
    }

    /// How many of four logs, of two points each, are left at three points above kubelet's threshold, and then at
    /// two below it. Meanwhile a shipper has some `held_open`, and the API server is away if `api_is_away`.
    fn play(&self, threshold: u64, settings: &str, flags: &[&str], held_open: usize, api_is_away: bool) -> [usize; 2] {
        let (cluster, jobs) = (&self.cluster, format!("job-{threshold}-"));
        cluster.sh("rm -rf /var/lib/fill /var/lib/pod-logs/default_job-*/main");
        cluster.configure_kubelet(&format!("podLogsDir: /var/lib/pod-logs\n{settings}"));
        cluster.start(
            "kubelet",
            &[&["--vmodule=eviction_manager=4", "--eviction-pressure-transition-period=1s"], flags].concat(),
        );
        let names: Vec<String> = (0..4).map(|number| format!("{jobs}{number}")).collect();
        // Those that are held open end first, so that they are the first to go.
        for names in [&names[..held_open], &names[held_open..]].into_iter().filter(|names| !names.is_empty()) {
            cluster.create(&Vec::from_iter(names.iter().map(|name| logs_two_points(name))));
            names.iter().for_each(|name| cluster.await_dead(name));
        }
        if self.has_agent {
            cluster.bilgepump("sweep --retention 0s").ok().says("Removed 4 pods");
        }
        if api_is_away {
            cluster.stop("apiserver");
        }
        let logs = cluster.sh(&format!("find /var/lib/pod-logs -path '*_{jobs}*' -name 0.log | sort"));
        let _shipper = Vec::from_iter(logs.lines().take(held_open).map(|log| File::open(cluster.path(log)).unwrap()));
        let agent = self.has_agent.then(|| cluster.daemon(""));
        agent.iter().for_each(|it| it.http.await_metric("pass_duration_seconds_count", |passes| passes > 0.0));
        [threshold + 3, threshold - 2].map(|points| self.fill(points, &jobs, agent.as_ref()))
    }
}

#[test]
#[ignore = "real node"]
fn a_node_with_the_agent_evicts_no_pod_and_loses_no_log_that_its_twin_keeps() {
    let soft = "evictionSoft: {nodefs.available: 10%}\nevictionSoftGracePeriod: {nodefs.available: 0s}";
    let plays = |has_agent| {
        let twin = Twin::new(has_agent);
        let left = [
            twin.play(5, "evictionHard: {nodefs.available: 50%}", &["--eviction-hard=nodefs.available<20Mi"], 0, false),
            twin.play(10, soft, &[], 0, false),
            twin.play(12, "evictionHard: {nodefs.available: 12%}", &[], 1, false),
            twin.play(15, "evictionHard: {nodefs.available: 10%, imagefs.available: 15%}", &[], 0, true),
        ];
        (twin, left)
    };
    let ((ours, with), (_, without)) = std::thread::scope(|scope| {
        let without = scope.spawn(|| plays(false));
        (plays(true), without.join().unwrap())
    });
    assert_eq!(without, [[4, 0]; 4]);
    // A log that is held open frees nothing, so another goes in its place.
    assert!(matches!(with, [[4, 1 | 2], [4, 1 | 2], [4, 0 | 1], [4, 1 | 2]]), "{with:?}");
    let gone = (0..4).map(|number| ours.cluster.bilgepump(&format!("logs default/job-15-{number}")));
    assert_eq!(gone.filter(|logs| logs.stderr.contains("their disk was short")).count(), 4 - with[3][1]);
}

#[test]
#[ignore = "real node"]
fn if_the_disk_dipped_while_the_agent_was_away_logs_go_until_kubelet_has_its_minimum_reclaim() {
    let k3s = "evictionHard: {nodefs.available: 5%}\nevictionMinimumReclaim: {nodefs.available: 10%}";
    let cluster = Cluster::with_kubelet("2", &format!("podLogsDir: /var/lib/pod-logs\n{k3s}"));
    cluster.start("kubelet", &["--eviction-pressure-transition-period=1s"]);
    cluster.sh("mount -o remount,size=400M /var/lib");
    // Kubelet evicts no such pod, and it keeps the image in use.
    let mut live = task("live", "exec sleep 9999");
    live["spec"]["priorityClassName"] = "system-node-critical".into();
    let jobs = Vec::from_iter((0..10).map(|number| format!("job-{number}")));
    let mut pods = Vec::from_iter(jobs.iter().map(|name| logs_two_points(name)));
    pods.push(live);
    cluster.create(&pods);
    jobs.iter().for_each(|name| cluster.await_dead(name));
    cluster.await_phase("live", "Running");
    cluster.bilgepump("sweep --retention 0s").ok().says("Removed 10 pods");

    let leave_free = |points: u64| {
        let disk = nix::sys::statvfs::statvfs(&cluster.path("/var/lib")).unwrap();
        let filled = cluster.path("/var/lib/fill").metadata().map_or(0, |fill| fill.len());
        let size = filled + disk.blocks_available() * disk.fragment_size() - (points << 22);
        cluster.sh(&format!("truncate -s {size} /var/lib/fill; fallocate -l {size} /var/lib/fill"));
    };
    let has_pressure = || {
        let conditions = cluster.node()["status"]["conditions"].take();
        conditions.as_array().unwrap().iter().any(|it| it["type"] == "DiskPressure" && it["status"] == "True")
    };
    leave_free(4);
    until("kubelet reclaims", has_pressure);
    leave_free(8);
    cluster.bilgepump("doctor").says("log_disk_short").says("below 17% free");

    let _agent = cluster.daemon("");
    until("kubelet is content", || !has_pressure());
    cluster.run_probe();
    let left = cluster.sh("find /var/lib/pod-logs -path '*_job-*' -name 0.log").lines().count();
    assert!((4..=6).contains(&left) && cluster.runs("live"), "{left} logs are left");
}
