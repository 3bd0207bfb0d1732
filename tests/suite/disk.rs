//! The log disk: collecting costs the node no live pod, and tenants no log that kubelet would have left them.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::deploy::{await_agent, load_image};
use crate::support::cluster::{Cluster, task};
use crate::support::cri::uid_of;
use crate::support::node::{Node, ROOT};
use crate::support::process::Daemon;
use crate::support::sim::*;
use crate::support::until;

const MIB: usize = 1 << 20;

/// A simulated node whose pod logs are on a real filesystem of 100 MiB, so that a MiB is a point.
struct LogDisk {
    sim: Sim,
    node: Node,
    root: PathBuf,
}

impl LogDisk {
    /// `kubelet` is its config file.
    fn new(kubelet: &str) -> Self {
        let (sim, node) = (Sim::new(CRI_O), Node::bare());
        node.sh("mount --mkdir -t tmpfs -o size=100M,nr_inodes=1000 tmpfs /var/log/pods");
        fs::write(sim.path("kubelet.yaml"), kubelet).unwrap();
        Self { root: node.path("/var/log/pods"), sim, node }
    }

    fn flags(&self) -> String {
        let (root, config) = (self.root.display(), self.sim.path("kubelet.yaml"));
        format!(
            "--set kubelet.pod_logs_dir={root} --set kubelet.root_dir={root} --set kubelet.config={}",
            config.display()
        )
    }

    fn folder(&self, pod: &str) -> PathBuf {
        let namespace = self.sim.world().pods[pod]["metadata"]["namespace"].as_str().unwrap().to_owned();
        self.root.join(format!("{namespace}_{pod}_{}", uid_of(pod)))
    }

    fn log(&self, pod: &str) -> PathBuf {
        self.folder(pod).join("main/0.log")
    }

    fn add(&self, name: &str, bytes: usize, pod: Pod) {
        self.sim.world().add(name, pod);
        write(&self.log(name), bytes);
    }

    /// Pods `0` and on, oldest first, all of them collected.
    fn collected(&self, pods: i64, bytes: usize) {
        (0..pods).for_each(|number| self.add(&number.to_string(), bytes, ended(90 - number)));
        self.sim.bilgepump("sweep").ok();
    }

    fn free(&self) -> usize {
        nix::sys::statvfs::statvfs(&self.root).map(|disk| disk.blocks_available() * disk.fragment_size()).unwrap()
            as usize
    }

    /// Has something else take all but this many points of the disk, at one stroke.
    fn leave_free(&self, points: usize) {
        self.node.sh(&format!("fallocate -l {} /var/log/pods/other-{}", self.free() - points * MIB, fastrand::u32(..)));
    }

    fn daemon(&self, flags: &str) -> Daemon {
        self.sim.daemon(&format!("{} {flags}", self.flags()))
    }

    /// The pods whose logs the journal shows deleted, in order, once the daemon has acted on the disk as it is.
    fn deleted(&self, daemon: &Daemon) -> Vec<String> {
        // Each change shows that another check has begun, so the one before it has ended.
        for _ in 0..3 {
            self.node.sh(&format!("touch /var/log/pods/mark-{}", fastrand::u32(..)));
            let inodes = || nix::sys::statvfs::statvfs(&self.root).map(|it| it.files_free() as f64 / it.files() as f64);
            daemon.http.await_metric(r#"log_disk_free_ratio{resource="inodes"}"#, |free| Ok(free) == inodes());
        }
        let lines = self.sim.journal().into_iter().filter(|line| line["reason"] == "log_disk");
        lines.map(|line| line["pod"].as_str().unwrap().to_owned()).collect()
    }
}

fn write(path: &Path, bytes: usize) {
    fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, vec![b'x'; bytes])).unwrap();
}

fn ended(hours_ago: i64) -> Pod {
    Pod { finished_at: now() - hours_ago * HOUR, ..Pod::old() }
}

#[test]
#[ignore = "real node"]
fn on_a_disk_that_other_things_fill_small_logs_stay() {
    let disk = LogDisk::new("");
    disk.collected(8, 10);
    disk.leave_free(16);
    let daemon = disk.daemon("");
    assert!(disk.deleted(&daemon).is_empty() && daemon.http.metric("log_disk_short") == 1.0);
    assert!((0..8).all(|pod| disk.log(&pod.to_string()).exists()));
}

#[test]
#[ignore = "real node"]
fn logs_go_only_near_kubelet_s_own_threshold_for_their_disk_or_below_what_the_operator_has_set() {
    let disk = LogDisk::new("evictionHard: {nodefs.available: 10%}");
    disk.collected(10, 2 * MIB);
    disk.leave_free(13);
    let daemon = disk.daemon("");
    assert!(disk.deleted(&daemon).is_empty());
    disk.leave_free(9);
    assert_eq!(disk.deleted(&daemon), ["0", "1"]);
    drop(daemon);

    // Kubelet neither evicts for a disk that it does not watch, nor frees it.
    disk.leave_free(5);
    assert_eq!(disk.deleted(&disk.daemon("--set kubelet.root_dir=/")), ["0", "1"]);
    assert_eq!(disk.deleted(&disk.daemon("--set gc.log_min_free=0%")), ["0", "1"]);
    assert_eq!(disk.deleted(&disk.daemon("--set gc.enabled=false")), ["0", "1"]);
    assert_eq!(disk.deleted(&disk.daemon("--set kubelet.root_dir=/ --set gc.log_min_free=6%")), ["0", "1", "2"]);

    let doctor = |flags: &str| disk.sim.bilgepump(&format!("doctor {} {flags}", disk.flags()));
    doctor("").says("log_disk_ok").says("below 12% free");
    doctor("--set kubelet.config=/absent").says("eviction_assumed").says("below 17% free, or 7% of the inodes");
}

#[test]
#[ignore = "real node"]
fn a_log_that_a_shipper_holds_open_counts_as_freed_until_it_lets_go() {
    let disk = LogDisk::new("");
    disk.collected(10, 2 * MIB);
    let open: Vec<File> = (0..10).map(|pod| File::open(disk.log(&pod.to_string())).unwrap()).collect();
    disk.leave_free(14);
    let daemon = disk.daemon("");
    assert_eq!((disk.deleted(&daemon), disk.free()), (vec!["0".to_owned(), "1".to_owned()], 14 * MIB));

    // What the disk now shows is not counted a second time.
    drop(open);
    assert_eq!((disk.deleted(&daemon).len(), disk.free()), (2, 18 * MIB));
    disk.leave_free(16);
    assert_eq!(disk.deleted(&daemon), ["0", "1", "2"]);
}

#[test]
#[ignore = "real node"]
fn the_largest_namespace_pays_in_the_open_and_only_with_what_the_journal_shows_collected() {
    let disk = LogDisk::new("");
    (0..3).for_each(|number| disk.add(&format!("line-{number}"), 10, Pod { namespace: "quiet", ..ended(99) }));
    disk.add("asks", 4 * MIB, ended(98));
    disk.sim.world().modify("asks", |pod| pod["metadata"]["annotations"] = json!({"bilgepump/retention": "3d"}));
    disk.add("came-back", 4 * MIB, ended(97));
    disk.add("large", 4 * MIB, ended(30));
    disk.add("live", 4 * MIB, Pod::live());
    disk.add("retained", 4 * MIB, Pod::young());
    disk.add("removed-by-another", 4 * MIB, Pod { containers: 0, ..ended(96) });
    disk.sim.world().sandboxes.retain(|_, sandbox| sandbox.labels["io.kubernetes.pod.name"] != "removed-by-another");
    disk.leave_free(12);

    let dry_run = |flags: &str| disk.sim.bilgepump(&format!("sweep --dry-run {} {flags}", disk.flags())).ok();
    let listed =
        || Value::from_iter(dry_run("-o json").json()["logs"].as_array().unwrap().iter().map(|it| it["pod"].clone()));
    assert_eq!(listed(), json!(["came-back", "large"]));
    disk.sim.bilgepump("sweep").ok().says("Removed 6 pods");
    File::open(disk.log("came-back")).unwrap().set_modified(std::time::SystemTime::now()).unwrap();
    assert_eq!(listed(), json!(["large", "asks"]));
    dry_run("").says("would then delete the logs of 2 pods");
    let daemon = disk.daemon("--dry-run");
    assert!(disk.deleted(&daemon).is_empty() && daemon.process.log().contains("the logs of 2 collected pods stay"));
    drop(daemon);

    // The API server is not needed, and hears of it afterwards.
    disk.sim.world().api_refusal = Some(503);
    let mut daemon = disk.daemon("");
    assert_eq!(disk.deleted(&daemon), ["large", "asks"]);
    assert_eq!(daemon.http.metric("deleted_log_bytes_total"), (8 * MIB) as f64);
    disk.sim.world().api_refusal = None;
    daemon.process.signal(Signal::SIGTERM);
    daemon.process.wait();
    let told = disk
        .sim
        .world()
        .posted_events
        .iter()
        .filter(|it| it.0 == "batch")
        .map(|it| it.1.to_string())
        .collect::<String>();
    assert!(told.contains("deleted the log files of 2 collected pods"), "{told}");
    let history = disk.sim.bilgepump("history --pod large -o json").ok().json();
    assert_eq!(history["entries"][1]["deleted_log_bytes"], 4 * MIB);
    disk.sim.bilgepump("history").ok().says("log_disk");

    disk.leave_free(1);
    assert_eq!(disk.deleted(&disk.daemon("")), ["large", "asks"]);
}

#[test]
#[ignore = "real node"]
fn nothing_is_deleted_through_a_link_and_no_file_but_a_log() {
    let disk = LogDisk::new("");
    let outside = disk.root.join("outside");
    write(&outside.join("main/0.log"), MIB);
    ["pod", "container", "file", "mixed"].iter().for_each(|pod| disk.add(pod, MIB, Pod::old()));
    let link = |path: PathBuf, target: &str| {
        fs::rename(&path, disk.root.join(target.len().to_string())).unwrap();
        symlink(outside.join(target), path).unwrap();
    };
    link(disk.folder("pod"), "");
    link(disk.folder("container").join("main"), "main");
    link(disk.log("file"), "main/0.log");
    let mixed = |name: &str| disk.folder("mixed").join(name);
    let (goes, stays) = (["main/0.log", "main/1.log.20260102-030405.gz"], ["0.log", "main/notes", "main/2.log/0.log"]);
    goes.iter().chain(&stays).for_each(|name| write(&mixed(name), MIB));
    disk.sim.bilgepump("sweep").ok();

    assert_eq!(disk.deleted(&disk.daemon("--set gc.log_min_free=100%")), ["mixed"]);
    assert!(["pod", "container", "file"].iter().all(|pod| disk.log(pod).exists()));
    assert!(stays.iter().all(|name| mixed(name).exists()) && !goes.iter().any(|name| mixed(name).exists()));
}

#[test]
#[ignore = "real node"]
fn inodes_are_freed_too_and_a_read_only_disk_is_named() {
    let disk = LogDisk::new("evictionSoft: {nodefs.inodesFree: 8%}");
    disk.collected(10, 1);
    // That leaves 95 of 1000, and each pod's logs hold two. Looking takes three more, of which the last costs no log.
    disk.node.sh("cd /var/log/pods; touch other-{1..874}");
    let daemon = disk.daemon("");
    until("the first logs have gone", || !disk.log("2").exists());
    assert_eq!(disk.deleted(&daemon), ["0", "1", "2", "3"]);

    disk.node.sh("until mount -o remount,ro,nr_inodes=950 /var/log/pods; do :; done");
    daemon.http.await_metric(r#"errors_total{cause="pod_logs"}"#, |errors| errors > 0.0);
    until("it says why", || daemon.process.log().contains("is read-only here"));
    disk.sim.bilgepump(&format!("doctor {}", disk.flags())).says("log_disk_read_only");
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
        self.cluster.service("kubelet", |kubelet| kubelet.log().matches(text).count())
    }

    /// Writes a point at a time, so much that `points` are left free unless something is deleted. Returns how many
    /// of the `jobs` have their logs once kubelet has found room enough.
    fn fill(&self, points: u64, jobs: &str) -> usize {
        let disk = nix::sys::statvfs::statvfs(&self.cluster.path("/var/lib")).unwrap();
        let steps = ((disk.blocks_available() * disk.fragment_size()) >> 20) / 4 - points;
        let slowly =
            format!("for _ in {{1..{}}}; do head -c 4M /dev/zero >>/var/lib/fill; sleep 0.5; done", steps.min(7));
        self.cluster.sh(&format!("head -c {}M /dev/zero >>/var/lib/fill; {slowly}", steps.saturating_sub(7) * 4));
        let calm = || self.kubelet_said("no resources are starved") + self.kubelet_said("without evicting pods");
        let before = calm();
        until("kubelet has measured", || calm() > before || !self.cluster.runs("live"));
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
        let _agent = self.has_agent.then(|| cluster.daemon(""));
        [threshold + 3, threshold - 2].map(|points| self.fill(points, &jobs))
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

#[test]
#[ignore = "real node"]
fn the_daemon_set_s_pod_reads_kubelet_s_thresholds_by_configz_alone_and_may_delete_logs() {
    let guarded =
        "authentication: {anonymous: {enabled: false}, webhook: {enabled: true}}\nauthorization: {mode: Webhook}";
    let cluster = Cluster::with_kubelet("2", &format!("{guarded}\nevictionHard: {{imagefs.available: 30%}}"));
    load_image(&cluster);
    cluster.write("/etc/bilgepump/config.toml", "[gc]\nretention = '0s'\ninterval = '1s'\nsettle_time = '0s'");
    cluster.create(&[task("job", "head -c 8300000 /dev/zero | tr '\\0' x")]);
    cluster.kubectl(&format!("apply -f {ROOT}/deploy/bilgepump.yaml"));
    await_agent(&cluster, "agent");
    let may = |what: &str| {
        let question =
            format!("auth can-i get nodes --subresource={what} --as=system:serviceaccount:kube-system:bilgepump");
        cluster.try_kubectl(&question, "").code == Some(0)
    };
    assert!(may("configz") && !may("proxy"));
    let own_log = || cluster.sh("cat /var/log/pods/kube-system_bilgepump-*/bilgepump/0.log");
    until("it has asked kubelet", || {
        own_log().contains("below 32% free, or 0% of the inodes, by kubelet's eviction thresholds")
    });
    cluster.await_dead("job");
    until("the job is collected", || cluster.cri().records_of("job").is_empty());
    assert_eq!(cluster.bilgepump("logs default/job").ok().bytes.len(), 8_300_000);

    // Filesystems of one size count as one disk. Kubelet sees only the first, which has room.
    cluster.sh(
        "mount -o remount,size=1500M /var/lib; mount -o remount,size=1500M /var/log; fallocate -l 1100M /var/log/fill",
    );
    until("its log has gone", || cluster.bilgepump("logs default/job").stderr.contains("their disk was short"));
    assert!(own_log().contains("starting"));
}
