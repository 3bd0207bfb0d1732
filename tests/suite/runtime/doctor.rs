//! `doctor` on a node with no kubelet.

use crate::support::cri::Shape;
use crate::support::doctor::*;
use crate::support::node::BUSYBOX;
use crate::support::node::Node;
use crate::support::{etcd, until};
use k8s_cri::v1::ContainerState;

#[test]
#[ignore = "real node"]
fn a_list_over_the_cap_is_a_failure_until_it_is_swept() {
    let node = Node::with_runtime("1.6");
    node.cri().fill(0..17, Shape { containers: 1, container_padding: 0, sandbox_padding: 1 << 20 });
    expect(
        &node,
        "",
        &["list_over_cap sandboxes", "list_ok containers", "finished_pods_pile_up batch", "control_plane_absent"],
    );
    node.bilgepump("sweep --proof runtime --retention 0s").ok();
    expect(&node, "", &["list_ok sandboxes"]);
    node.stop("containerd");
    expect(&node, "", &["runtime_unreachable", "list_unknown", "network_unknown", "control_plane_unknown"]);
}

#[test]
#[ignore = "real node"]
fn an_etcd_is_named_before_it_reaches_its_quota() {
    let node = Node::bare();
    let start_with = |flags: &str| {
        node.start_service("etcd", &format!("{}{flags}", etcd::command(3379)));
        until("etcd serves", || node.etcd_on(3379).get("/health").is_some_and(|(status, _)| status == 200));
    };
    start_with("");
    node.sh("for key in {1..8}; do head -c 1000000 /dev/zero | etcdctl --endpoints 127.0.0.1:3379 put /$key; done");
    // It has written all of that by the time that it starts again.
    start_with("");
    let metrics = node.etcd_on(3379).get("/metrics").unwrap().1;
    let size = metrics.lines().find_map(|line| line.strip_prefix("etcd_mvcc_db_total_size_in_bytes "));
    let size = size.unwrap().parse::<f64>().unwrap();
    for (full, code, severity) in [(0.85, "etcd_quota_ok", "ok"), (0.95, "etcd_near_quota", "warning")] {
        start_with(&format!(" --quota-backend-bytes={:.0}", size / full));
        assert_eq!(finding(&node, &format!("{code} 127.0.0.1:3379"))["severity"], severity);
    }
    let url = "http://127.0.0.1:3379";
    let urls =
        format!("listen-client-urls: {url}\nadvertise-client-urls: {url}\nlisten-peer-urls: http://127.0.0.1:3380");
    node.write("/run/etcd.yaml", &format!("data-dir: /run/etcd-3379\nquota-backend-bytes: -1\n{urls}"));
    node.start_service("etcd", "etcd --config-file /run/etcd.yaml");
    assert_says(&finding(&node, "etcd_quota_ok 127.0.0.1:3379"), "has no quota");
}

#[test]
#[ignore = "real node"]
fn a_disk_that_is_full_by_its_inodes_is_named_with_the_dead_layers_that_hold_them() {
    let node = Node::with_runtime("2");
    let sandbox = node.cri().run_pod("api", ["batch", "files", "main"], BUSYBOX, "cd /tmp; seq 3000 | xargs touch");
    until("it has ended", || node.cri().containers().unwrap()[0].state() == ContainerState::ContainerExited);
    node.cri().stop_sandbox(&sandbox);
    finding(&node, "writable_layers_ok");
    let fill_to = |percent: u32| {
        let inodes = format!("$(($(df --output=iused /var/lib | tail -1) * 100 / {percent}))");
        node.sh(&format!("mount -o remount,nr_inodes={inodes} /var/lib"));
    };
    fill_to(95);
    let found = finding(&node, "writable_layers_fill_disk");
    assert_says(&found, "disk is 95% full, and the dead containers of 1 finished pod hold 300");
    assert_says(&found, " inodes");
    finding(&node, "state_dir_ok");
    node.sh("number=0; while touch /var/lib/$((number++)); do :; done");
    assert_says(&finding(&node, "state_dir_unusable"), "its disk is full");
}
