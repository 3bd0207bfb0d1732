//! `make test-guest`: kubelet, systemd and the unit on cgroup v2. It is emulated, and too slow for the suite.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a test fails")]

#[path = "../tests/support/mod.rs"]
mod support;

use support::cluster::Cluster;
use support::node::{Node, tools};
use support::process::{product, run};
use support::systemd;

#[test]
fn on_cgroup_v2_the_unit_collects_and_pins_under_a_real_kubelet() {
    if std::env::var_os("BILGEPUMP_GUEST").is_some() { inside() } else { outside() }
}

/// Runs etcd and the API server at full speed, and from their node this test again in the guest.
fn outside() {
    let control_plane = Cluster::on(Node::bare());
    systemd::start_control_plane(&control_plane);
    let patience = format!("BILGEPUMP_PATIENCE={}", std::env::var("BILGEPUMP_PATIENCE").unwrap_or("900".into()));
    let mut guest = control_plane.command("env");
    guest.env("BILGEPUMP_TOOLS", tools()).args([&patience, "nice", "guest", "--api"]);
    guest.args(["env", &patience, "BILGEPUMP_GUEST=1", &format!("BILGEPUMP={}", product().display())]);
    assert!(guest.arg(std::env::current_exe().unwrap()).arg("--nocapture").status().unwrap().success());
}

fn inside() {
    let cluster = systemd::boot();
    assert_eq!(cluster.sh("stat -f -c %T /sys/fs/cgroup").trim(), "cgroup2fs");
    // The guest's own files are those of the control plane's node.
    let mut copy = std::process::Command::new("cp");
    run(copy.args(["-r", "--parents", "/etc/kubernetes", "/var/lib/kubelet"]).arg(cluster.path("/"))).ok();
    run(std::process::Command::new("ip").args(["link", "set", "eth0", "netns", &cluster.pid.to_string()])).ok();
    cluster.sh("ip address delete 10.96.0.1/32 dev lo; ip address add 10.96.0.15/24 dev eth0; ip link set eth0 up
         sed -i s/10.99.0.1/10.96.0.1/ /etc/kubernetes/*.conf
         sed -i 's/cgroupfs/systemd/; $a runtimeRequestTimeout: 15m' /var/lib/kubelet/config.yaml");
    systemd::exercise_the_unit(&cluster);
}
