//! Faults on a real node. After each, the agent goes on by itself.

use std::ops::Range;

use crate::support::cri::Shape;
use crate::support::node::Node;
use crate::support::process::{Process, product};
use crate::support::{promptly, until};
use k8s_cri::v1::NamespaceMode;
use std::os::unix::fs::MetadataExt;

const NOW: &str = "--proof runtime --retention 0s";
const OFTEN: &str = "--set gc.interval=200ms";

/// Makes small dead pods, and returns their containers' ids, sorted.
fn dead_pods(node: &Node, numbers: Range<usize>, containers: usize) -> Vec<String> {
    node.cri().fill(numbers, Shape { containers, container_padding: 0, sandbox_padding: 0 }).containers
}

/// The containers' ids in the journal's own lines, sorted, with any repeats.
fn journalled(node: &Node) -> Vec<String> {
    let journal = node.read("/var/lib/bilgepump/journal.jsonl");
    let entries = journal.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let containers = entries.flat_map(|entry| entry["containers"].as_array().unwrap().clone());
    let mut ids: Vec<String> = containers.map(|container| container["id"].as_str().unwrap().into()).collect();
    ids.sort();
    ids
}

#[test]
#[ignore = "real node"]
fn killed_at_fifty_random_points_it_strands_no_pod_and_journals_every_container() {
    let node = Node::with_runtime("2");
    let mut containers = Vec::new();
    let (mut random, mut interrupted) = (fastrand::Rng::with_seed(1), 0);
    let total = || node.cri().records_by_pod().values().sum::<usize>();
    // On a busy machine most kills fall between two pods, so it may take more than fifty.
    for kill in 0.. {
        if kill >= 50 && interrupted >= 10 {
            break;
        }
        assert!(kill < 500, "only {interrupted} kills fell within a pod");
        if total() < 70 {
            let next = containers.len() / 6;
            containers.extend(dead_pods(&node, next..next + 20, 6));
        }
        let goal = total().saturating_sub(random.usize(1..6));
        let sweep = Process::spawn(node.command(product()).arg("sweep").args(NOW.split(' ')));
        promptly("the sweep has got that far", || total() <= goal);
        drop(sweep);
        interrupted += usize::from(node.cri().records_by_pod().values().any(|&left| left < 7));
        // These pods are too young for the default retention, so this takes only what was begun.
        if random.bool() {
            until("no pod is half removed", || {
                node.bilgepump("sweep --proof runtime");
                node.cri().records_by_pod().values().all(|&left| left == 7)
            });
        }
    }
    containers.sort();
    node.bilgepump(&format!("sweep {NOW}")).ok();
    let mut journalled = journalled(&node);
    journalled.dedup();
    assert_eq!((total(), journalled), (0, containers));
}

#[test]
#[ignore = "real node"]
fn the_daemon_and_a_host_sweep_share_the_work_and_journal_each_container_once() {
    let node = Node::with_runtime("1.7");
    let shape = Shape { containers: 6, container_padding: 0, sandbox_padding: 0 };
    let containers = node.cri().fill_on(NamespaceMode::Pod, 0..40, shape).containers;
    // Neither can finish a pod until both have begun one, and neither begins as many as forty at once.
    let (cni, flags) = (node.hold_the_cni(), format!("{NOW} --set runtime.timeout=10m"));
    let left = || node.cri().containers().unwrap().len();
    let (daemon, swept) = std::thread::scope(|scope| {
        let sweep = scope.spawn(|| node.bilgepump(&format!("sweep -o json {flags}")));
        until("the sweep has begun a pod", || left() < 240);
        let daemon = node.daemon(&format!("{flags} {OFTEN}"));
        until("so has the daemon", || locked_notes(&node, daemon.process.pid) > 0);
        drop(cni);
        (daemon, sweep.join().unwrap())
    });
    let by_hand = swept.ok().json()["removed"]["containers"].as_f64().unwrap();
    daemon.http.await_metric(r#"removed_total{kind="container""#, |removed| removed + by_hand == 240.0);
    until("nothing is left", || node.cri().records_by_pod().is_empty() && daemon.http.metric("pending_pods") == 0.0);
    assert!((1.0..240.0).contains(&by_hand) && daemon.http.metric("errors_total") == 0.0);
    assert_eq!(journalled(&node), containers);
}

/// How many pods' notes this process holds.
fn locked_notes(node: &Node, pid: i32) -> usize {
    let notes = std::fs::read_dir(node.path("/var/lib/bilgepump/sweeping")).unwrap().flatten();
    let inodes = Vec::from_iter(notes.filter_map(|note| Some(note.metadata().ok()?.ino())));
    let locks = procfs::locks().unwrap();
    locks.iter().filter(|lock| lock.pid == Some(pid) && inodes.contains(&lock.inode)).count()
}

#[test]
#[ignore = "real node"]
fn a_full_or_read_only_state_dir_stops_the_journal_and_not_the_removals() {
    let node = Node::with_runtime("1.6");
    node.sh("mount --mkdir -t tmpfs -o size=64k tmpfs /var/lib/bilgepump; ! cat /dev/zero >/var/lib/bilgepump/ballast");
    let daemon = node.daemon(&format!("{NOW} {OFTEN}"));
    let collect = |pod: usize| {
        let errors = daemon.http.metric(r#"errors_total{cause="state_dir"}"#);
        node.write("/etc/bilgepump/config.toml", "gc.dry_run = true");
        daemon.http.await_metric("collecting", |collecting| collecting == 0.0);
        let made = dead_pods(&node, pod..pod + 1, 2);
        node.write("/etc/bilgepump/config.toml", "");
        daemon.http.await_metric("removed_pods_total", |pods| pods == pod as f64 + 1.0);
        (made, daemon.http.metric(r#"errors_total{cause="state_dir"}"#) > errors)
    };
    assert!(collect(0).1);
    daemon.process.await_log("No space left");
    node.sh("rm /var/lib/bilgepump/ballast; until mount -o remount,ro /var/lib/bilgepump; do :; done");
    assert!(collect(1).1);
    node.sh("mount -o remount,rw /var/lib/bilgepump");
    assert_eq!(collect(2).0, journalled(&node));
}

#[test]
#[ignore = "real node"]
fn while_the_cni_hangs_the_containers_go_first_and_the_sandboxes_follow_once_it_is_back() {
    let node = Node::with_runtime("1.6");
    let shape = Shape { containers: 2, container_padding: 500_000, sandbox_padding: 0 };
    node.cri().fill_on(NamespaceMode::Pod, 0..24, shape);
    assert!(node.cri().containers().is_err());
    let cni = node.hold_the_cni();
    // With this timeout, one stop that is waited for would outlast the test.
    let daemon = node.daemon(&format!("{NOW} {OFTEN} --set runtime.timeout=10m"));
    until("kubelet could list", || node.cri().containers().is_ok());
    assert_eq!(node.cri().sandboxes().unwrap().len(), 24);
    drop(cni);
    daemon.http.await_metric(r#"removed_pods_total{reason="retention"}"#, |pods| pods == 24.0);
    assert!(node.cri().records_by_pod().is_empty());
}
