//! A stalled disk holds up neither the health check nor the pin.

use nix::sys::signal::Signal;

use crate::simulated::stalls::is_healthy;
use crate::support::node::Node;
use crate::support::process::Process;
use crate::support::{etcd, until};

const PORT: u16 = 3379;

/// Mounts a FUSE filesystem that never answers over `path`, until the service `name` is stopped.
fn stall(node: &Node, name: &str, path: &str) {
    let mode = if node.path(path).is_dir() { "40000" } else { "100000" };
    let mount = format!("mount -i -c -t fuse -o fd=3,rootmode={mode},user_id=0,group_id=0 stalled {path}");
    node.start(name, &["bash", "-c", &format!("exec 3<>/dev/fuse; {mount} && exec sleep infinity")]);
    until("it is mounted", || {
        node.assert_services_run();
        node.read("/proc/1/mounts").contains(&format!("stalled {path} "))
    });
}

/// How many of its threads the kernel holds in FUSE.
fn stalled_threads(process: &Process) -> usize {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.pid)).unwrap().flatten();
    let waits = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("wchan")).ok());
    waits.filter(|wait| wait.contains("fuse")).count()
}

#[test]
#[ignore = "real node"]
fn with_its_files_on_a_stalled_filesystem_it_answers_repairs_the_pin_and_stops() {
    let node = Node::with_runtime("2");
    node.start_service("etcd", &etcd::command(PORT));
    node.write("/etc/bilgepump/config.toml", "pin.cpus = '1'");
    node.write("/run/kubeconfig", "");
    let mut daemon = node.daemon("--set pin.interval=200ms --set gc.interval=200ms --kubeconfig /run/kubeconfig");
    node.await_cpus(PORT, "1");

    stall(&node, "settings", "/etc/bilgepump");
    until("the reloader is stalled", || stalled_threads(&daemon.process) == 1);
    assert!(is_healthy(&daemon));
    daemon.http.await_pass();

    stall(&node, "credentials", "/run/kubeconfig");
    until("the reading of credentials is stalled too", || stalled_threads(&daemon.process) == 2);
    // Credentials are read on a thread of their own, so it takes the notes to stall collection itself.
    node.sh("mkdir -p /var/lib/bilgepump/sweeping");
    stall(&node, "notes", "/var/lib/bilgepump/sweeping");
    until("collection is stalled too", || stalled_threads(&daemon.process) == 3);
    assert!(is_healthy(&daemon));
    node.sh(&format!("taskset -a -p -c 0 {}", node.pid_on(PORT)));
    node.await_cpus(PORT, "1");

    daemon.process.signal(Signal::SIGTERM);
    assert_eq!(daemon.process.wait(), Some(0));
    daemon.process.await_log("collection is stalled");
}

#[test]
#[ignore = "real node"]
fn with_all_of_state_dir_on_a_stalled_filesystem_it_repairs_the_pin_and_is_not_ready() {
    let node = Node::with_runtime("2");
    node.start_service("etcd", &etcd::command(PORT));
    let daemon = node.daemon("--set pin.cpus=1 --set pin.interval=200ms --set gc.interval=200ms --proof runtime");
    until("it is ready", || daemon.http.is_ready());
    node.await_cpus(PORT, "1");

    stall(&node, "state", "/var/lib/bilgepump");
    daemon.process.await_log("/var/lib/bilgepump does not answer");
    node.sh(&format!("taskset -a -p -c 0 {}", node.pid_on(PORT)));
    node.await_cpus(PORT, "1");
    until("it is not ready", || daemon.http.get("/readyz").unwrap().1.contains("thread stands still"));
    assert!(is_healthy(&daemon));
    node.stop("state");
    until("it is ready again", || daemon.http.is_ready());
}
