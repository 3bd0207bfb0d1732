//! The same disk fills on a node with the agent, and on one without.

use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::process::Daemon;
use crate::support::until;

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
    /// two below it. Meanwhile the API server is away, if `api_is_away`.
    fn play(&self, threshold: u64, settings: &str, flags: &[&str], api_is_away: bool) -> [usize; 2] {
        let (cluster, jobs) = (&self.cluster, format!("job-{threshold}-"));
        cluster.sh("rm -rf /var/lib/fill /var/lib/pod-logs/default_job-*/main");
        cluster.configure_kubelet(&format!("podLogsDir: /var/lib/pod-logs\n{settings}"));
        cluster.start(
            "kubelet",
            &[&["--vmodule=eviction_manager=4", "--eviction-pressure-transition-period=1s"], flags].concat(),
        );
        let names: Vec<String> = (0..4).map(|number| format!("{jobs}{number}")).collect();
        cluster
            .create(&names.iter().map(|name| task(name, "head -c 8300000 /dev/zero | tr '\\0' x")).collect::<Vec<_>>());
        names.iter().for_each(|name| cluster.await_dead(name));
        if self.has_agent {
            cluster.bilgepump("sweep --retention 0s").ok().says("Removed 4 pods");
        }
        if api_is_away {
            cluster.stop("apiserver");
        }
        let agent = self.has_agent.then(|| cluster.daemon(""));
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
            twin.play(5, "evictionHard: {nodefs.available: 50%}", &["--eviction-hard=nodefs.available<20Mi"], false),
            twin.play(10, soft, &[], false),
            twin.play(15, "evictionHard: {nodefs.available: 10%, imagefs.available: 15%}", &[], true),
        ];
        (twin, left)
    };
    let ((ours, with), (_, without)) = std::thread::scope(|scope| {
        let without = scope.spawn(|| plays(false));
        (plays(true), without.join().unwrap())
    });
    assert_eq!(without, [[4, 0]; 3]);
    assert!(with.iter().all(|left| matches!(left, [4, 2] | [4, 1])), "{with:?}");
    let gone = (0..4).map(|number| ours.cluster.bilgepump(&format!("logs default/job-15-{number}")));
    assert_eq!(gone.filter(|logs| logs.stderr.contains("their disk was short")).count(), 4 - with[2][1]);
}
