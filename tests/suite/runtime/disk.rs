//! The log disk: collecting costs the node no live pod, and tenants no log that kubelet would have left them.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::cri::uid_of;
use crate::support::node::Node;
use crate::support::process::{Daemon, Ran};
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

    fn doctor(&self, flags: &str) -> Ran {
        self.sim.bilgepump(&format!("doctor {} {flags}", self.flags()))
    }

    /// The pods whose logs the journal shows deleted, in order, once the daemon has acted on the disk as it is.
    fn deleted(&self, daemon: &Daemon) -> Vec<String> {
        daemon.http.await_pass();
        daemon.http.await_disk_check(&self.root);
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
    disk.doctor("").says("log_disk_short");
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

    // Kubelet does not evict for a disk that it does not watch.
    disk.leave_free(5);
    assert_eq!(disk.deleted(&disk.daemon("--set kubelet.root_dir=/")), ["0", "1"]);
    assert_eq!(disk.deleted(&disk.daemon("--set gc.log_min_free=0%")), ["0", "1"]);
    assert_eq!(disk.deleted(&disk.daemon("--set gc.enabled=false")), ["0", "1"]);
    assert_eq!(disk.deleted(&disk.daemon("--set kubelet.root_dir=/ --set gc.log_min_free=6%")), ["0", "1", "2"]);
    disk.doctor("").says("log_disk_short").says("below 12% free");
    disk.doctor("--set kubelet.root_dir=/").says("log_disk_ok").says("below 2% free");

    // But a live pod's log is cut when that disk is full.
    disk.leave_free(1);
    disk.doctor("--set kubelet.root_dir=/").says("log_disk_short");
    assert_eq!(disk.deleted(&disk.daemon("--set kubelet.root_dir=/")), ["0", "1", "2", "3"]);

    disk.node.sh("rm /var/log/pods/other-*");
    disk.doctor("--set kubelet.config=/absent").says("eviction_assumed").says("below 17% free, or 7% of the inodes");
}

#[test]
#[ignore = "real node"]
fn only_once_kubelet_s_threshold_is_passed_do_logs_go_for_its_minimum_reclaim() {
    let disk = LogDisk::new("evictionHard: {nodefs.available: 5%}\nevictionMinimumReclaim: {nodefs.available: 10%}");
    disk.collected(10, 2 * MIB);
    disk.leave_free(6);
    let daemon = disk.daemon("");
    assert_eq!((disk.deleted(&daemon).len(), disk.free()), (1, 8 * MIB));
    disk.leave_free(4);
    assert_eq!((disk.deleted(&daemon).len(), disk.free()), (8, 18 * MIB));
}

#[test]
#[ignore = "real node"]
fn a_log_that_a_shipper_holds_open_counts_as_freed_until_it_lets_go_or_the_threshold_is_a_point_away() {
    let disk = LogDisk::new("evictionHard: {nodefs.available: 14.5%}");
    disk.collected(10, 2 * MIB);
    let hold =
        |pods: std::ops::Range<i32>| Vec::from_iter(pods.map(|pod| File::open(disk.log(&pod.to_string())).unwrap()));
    let open = hold(0..10);
    disk.leave_free(16);
    let daemon = disk.daemon("");
    assert_eq!((disk.deleted(&daemon), disk.free()), (vec!["0".to_owned()], 16 * MIB));

    // What the disk now shows is not counted a second time.
    drop(open);
    assert_eq!((disk.deleted(&daemon).len(), disk.free()), (1, 18 * MIB));

    let _stalled = hold(1..3);
    disk.leave_free(13);
    assert_eq!((disk.deleted(&daemon).len(), disk.free()), (5, 17 * MIB));
}

#[test]
#[ignore = "real node"]
fn a_log_that_cannot_be_deleted_holds_back_no_other() {
    let disk = LogDisk::new("");
    disk.collected(4, 2 * MIB);
    disk.node.sh("cd /var/log/pods/batch_0_*; mount --bind -o ro main main");
    disk.leave_free(16);
    let daemon = disk.daemon("");
    assert!(disk.deleted(&daemon) == ["1"] && daemon.http.metric(r#"errors_total{cause="pod_logs"}"#) == 1.0);
}

#[test]
#[ignore = "real node"]
fn a_log_can_go_as_soon_as_its_pod_has_been_collected_with_no_further_pass() {
    let disk = LogDisk::new("");
    (0..2).for_each(|number| disk.add(&number.to_string(), 2 * MIB, ended(9 - number)));
    disk.leave_free(16);
    let daemon = disk.daemon("--set gc.interval=1h");
    daemon.http.await_metric("last_success_timestamp_seconds", |time| time > 0.0);
    disk.sim.bilgepump("sweep --retention 0s").ok();
    daemon.http.await_metric("deleted_log_pods_total", |pods| pods == 1.0);
}

#[test]
#[ignore = "real node"]
fn with_the_journal_on_the_same_full_disk_the_api_server_s_word_frees_it() {
    let disk = LogDisk::new("evictionHard: {nodefs.available: 5%}");
    (0..8).for_each(|number| disk.add(&number.to_string(), 2 * MIB, ended(90 - number)));
    disk.leave_free(0);
    let state = format!("--set state_dir={}", disk.root.join("state").display());
    disk.sim.bilgepump(&format!("sweep {state}")).says("Removed 8 pods").says("the journal misses");
    disk.doctor(&state).says("log_disk_short");
    let daemon = disk.daemon(&state);
    daemon.http.await_metric("deleted_log_pods_total", |pods| pods == 4.0);
    assert!((0..8).all(|pod| disk.log(&pod.to_string()).exists() == (pod >= 4)));
    disk.sim.bilgepump(&format!("logs batch/0 {state} {}", disk.flags())).exits(1).says("their disk was short");
}

#[test]
#[ignore = "real node"]
fn whoever_removed_the_records_a_log_goes_only_if_its_pod_has_ended_has_none_and_is_under_no_keep_rule() {
    let disk = LogDisk::new("");
    disk.add("retained", MIB, Pod::young());
    disk.add("live", MIB, Pod::live());
    for (name, pod) in [
        ("ended", Pod::old()),
        ("unfinished", Pod { phase: Some("Pending"), ..Pod::old() }),
        ("unreported", Pod { phase: Some("Failed"), ..Pod::live() }),
        ("unknown", Pod::old()),
        ("audited", Pod { labels: &[("audit", "true")], ..Pod::old() }),
    ] {
        disk.add(name, MIB, pod);
        let mut world = disk.sim.world();
        world.sandboxes.retain(|_, it| it.labels["io.kubernetes.pod.name"] != name);
        world.containers.retain(|_, it| it.listed.labels["io.kubernetes.pod.name"] != name);
    }
    disk.sim.world().delete("unknown");
    disk.sim.configure("gc.log_min_free = '100%'\ngc.rules = [{selector = 'audit', keep = true}]");
    // Nothing shows that a pod has no records.
    assert!(disk.deleted(&disk.daemon("--set runtime.max_records=1")).is_empty());
    assert_eq!(disk.deleted(&disk.daemon("")), ["ended"]);
}

#[test]
#[ignore = "real node"]
fn the_largest_namespace_pays_in_the_open_and_with_the_api_server_away_only_with_what_the_journal_shows_collected() {
    let disk = LogDisk::new("");
    (0..3).for_each(|number| disk.add(&format!("line-{number}"), 10, Pod { namespace: "quiet", ..ended(99) }));
    disk.add("asks", 4 * MIB, ended(98));
    disk.sim.world().modify("asks", |pod| pod["metadata"]["annotations"] = json!({"bilgepump/retention": "3d"}));
    disk.add("came-back", 4 * MIB, ended(97));
    disk.add("large", 4 * MIB, ended(30));
    disk.add("live", 4 * MIB, Pod::live());
    disk.add("retained", 4 * MIB, Pod::young());
    disk.leave_free(12);

    let dry_run = |flags: &str| disk.sim.bilgepump(&format!("sweep --dry-run {} {flags}", disk.flags())).ok();
    let listed =
        || Value::from_iter(dry_run("-o json").json()["logs"].as_array().unwrap().iter().map(|it| it["pod"].clone()));
    assert_eq!(listed(), json!(["came-back", "large"]));
    disk.sim.bilgepump("sweep").ok().says("Removed 6 pods");
    File::open(disk.log("came-back")).unwrap().set_modified(std::time::SystemTime::now()).unwrap();
    disk.sim.world().modify("came-back", |pod| pod["status"]["phase"] = "Pending".into());
    assert_eq!(listed(), json!(["large", "asks"]));
    dry_run("").says("would then delete the logs of 2 pods");
    let daemon = disk.daemon("--dry-run");
    assert!(disk.deleted(&daemon).is_empty());
    daemon.process.await_log("the logs of 2 collected pods stay");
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
    daemon.process.await_log("is read-only here");
    disk.sim.bilgepump(&format!("doctor {}", disk.flags())).says("log_disk_read_only");
}
