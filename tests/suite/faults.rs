//! Faults on a real node. After each, the agent goes on by itself.

use std::collections::BTreeMap;
use std::ops::Range;

use nix::sys::signal::Signal;

use crate::support::cluster::*;
use crate::support::cri::Shape;
use crate::support::node::Node;
use crate::support::process::{Process, product};
use crate::support::{promptly, until};

const NOW: &str = "--proof runtime --retention 0s";
const OFTEN: &str = "--set gc.interval=200ms";

/// Makes small dead pods, and returns their containers' ids, sorted.
fn dead_pods(node: &Node, numbers: Range<usize>, containers: usize) -> Vec<String> {
    node.cri().fill(numbers, Shape { containers, container_padding: 0, sandbox_padding: 0 }).containers
}

/// How many records the runtime holds of each pod.
fn records(node: &Node) -> BTreeMap<String, usize> {
    let containers = node.cri().containers().unwrap().into_iter().map(|container| container.labels);
    let mut records = BTreeMap::new();
    for labels in containers.chain(node.cri().sandboxes().unwrap().into_iter().map(|sandbox| sandbox.labels)) {
        *records.entry(labels["io.kubernetes.pod.name"].clone()).or_default() += 1;
    }
    records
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
    let total = || records(&node).values().sum::<usize>();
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
        interrupted += usize::from(records(&node).values().any(|&left| left < 7));
        // These pods are too young for the default retention, so this takes only what was begun.
        if random.bool() {
            until("no pod is half removed", || {
                node.bilgepump("sweep --proof runtime");
                records(&node).values().all(|&left| left == 7)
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
    let containers = dead_pods(&node, 0..40, 6);
    let daemon = node.daemon(&format!("{NOW} {OFTEN}"));
    daemon.http.await_metric("removed_pods_total", |pods| pods > 0.0);
    let by_hand =
        node.bilgepump(&format!("sweep -o json {NOW}")).ok().json()["removed"]["containers"].as_f64().unwrap();
    daemon.http.await_metric(r#"removed_total{kind="container""#, |removed| removed + by_hand == 240.0);
    until("nothing is left", || records(&node).is_empty() && daemon.http.metric("pending_pods") == 0.0);
    assert!(by_hand > 0.0 && daemon.http.metric("errors_total") == 0.0);
    assert_eq!(journalled(&node), containers);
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
    assert!(collect(0).1 && daemon.process.log().contains("No space left"));
    node.sh("rm /var/lib/bilgepump/ballast; until mount -o remount,ro /var/lib/bilgepump; do :; done");
    assert!(collect(1).1);
    node.sh("mount -o remount,rw /var/lib/bilgepump");
    assert_eq!(collect(2).0, journalled(&node));
}

#[test]
#[ignore = "real node"]
fn a_sweep_outlives_a_restart_of_containerd_kubelet_and_the_api_server_and_a_broken_cni() {
    let cluster = Cluster::up("1.6");
    cluster.create(&[pod("half-done", "Never", &[container("done", "true"), container("main", &wait_for("never"))])]);
    let mut daemon = cluster.daemon(OFTEN);
    let http = daemon.http;
    let errors = |cause: &str| http.metric(&format!(r#"errors_total{{cause="{cause}"}}"#));
    let run_pods = |wave: &str| {
        cluster.write("/etc/bilgepump/config.toml", "gc.dry_run = true");
        http.await_metric("collecting", |collecting| collecting == 0.0);
        let names: Vec<String> = (0..6).map(|number| format!("{wave}-{number}")).collect();
        let steps = ["a", "b", "c"].map(|step| container(step, "true"));
        cluster.create(&names.iter().map(|name| pod(name, "Never", &steps)).collect::<Vec<_>>());
        names.iter().for_each(|name| cluster.await_dead(name));
        http.await_metric(r#"kept_pods{reason="retention"}"#, |kept| kept == 6.0);
    };
    let begin_sweep = || cluster.write("/etc/bilgepump/config.toml", "gc.retention = '0s'");
    let left = || records(&cluster).iter().filter(|(pod, _)| *pod != "half-done").map(|(_, left)| left).sum::<usize>();

    for service in ["containerd", "kubelet", "apiserver"] {
        run_pods(service);
        let notes = || std::fs::read_dir(cluster.path("/var/lib/bilgepump/sweeping")).into_iter().flatten().count();
        begin_sweep();
        promptly("the sweep has begun", || notes() > 0);
        // Held still, so that the outage is sure to fall within the sweep.
        daemon.process.signal(Signal::SIGSTOP);
        assert!(left() > 0);
        cluster.stop(service);
        daemon.process.signal(Signal::SIGCONT);
        match service {
            "containerd" => {
                until("the outage is counted", || errors("runtime") > 0.0);
                cluster.start_runtime("1.6");
            }
            "apiserver" => {
                until("the outage is counted", || errors("api") > 0.0);
                cluster.start_apiserver();
            }
            _ => cluster.start(service, &[]),
        }
        until("the sweep has ended", || left() == 0);
    }

    run_pods("cni");
    let failures = errors("removal");
    cluster.sh("mv /etc/cni/net.d/10-pods.conflist /run");
    http.await_metric("network_ready", |ready| ready == 0.0);
    begin_sweep();
    until("only the sandboxes are left", || left() == 6 && errors("removal") >= failures + 6.0);
    cluster.sh("mv /run/10-pods.conflist /etc/cni/net.d");
    until("they have gone too", || left() == 0);

    cluster.restart_kubelet();
    assert_eq!((cluster.count("Succeeded"), records(&cluster)["half-done"]), (24, 3));
    assert!(cluster.starts().len() == 74 && cluster.starts().values().all(|&starts| starts == 1));
}

#[test]
#[ignore = "real node"]
fn while_the_cni_hangs_the_containers_go_first_and_the_sandboxes_follow_once_it_is_back() {
    let node = Node::with_runtime("1.6");
    let shape = Shape { containers: 2, container_padding: 500_000, sandbox_padding: 0 };
    node.cri().fill_on(k8s_cri::v1::NamespaceMode::Pod, 0..24, shape);
    assert!(node.cri().containers().is_err());
    let lock = std::fs::File::open(node.path("/var/lib/cni/networks/pods/lock")).unwrap();
    lock.lock().unwrap();
    // With this timeout, one stop that is waited for would outlast the test.
    let daemon = node.daemon(&format!("{NOW} {OFTEN} --set runtime.timeout=10m"));
    until("kubelet could list", || node.cri().containers().is_ok());
    assert_eq!(node.cri().sandboxes().unwrap().len(), 24);
    drop(lock);
    daemon.http.await_metric(r#"removed_pods_total{reason="retention"}"#, |pods| pods == 24.0);
    assert!(records(&node).is_empty());
}
