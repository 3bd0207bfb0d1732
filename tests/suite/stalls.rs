//! A stalled disk holds up neither the health check nor the pin.

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::node::Node;
use crate::support::process::{Daemon, Endpoint, Process};
use crate::support::sim::*;
use crate::support::{etcd, eventually, promptly, until};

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

fn is_healthy(daemon: &Daemon) -> bool {
    let (mut stream, mut reply) = (daemon.http.connect().unwrap(), String::new());
    stream.set_read_timeout(Some(Duration::from_secs(15))).unwrap();
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).is_ok() && reply.ends_with("ok\n")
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
    assert!(daemon.process.log().contains("collection is stalled"));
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
    until("the pin has met the stall", || daemon.process.log().contains("/var/lib/bilgepump does not answer"));
    node.sh(&format!("taskset -a -p -c 0 {}", node.pid_on(PORT)));
    node.await_cpus(PORT, "1");
    until("it is not ready", || daemon.http.get("/readyz").unwrap().1.contains("thread stands still"));
    assert!(is_healthy(&daemon));
    node.stop("state");
    until("it is ready again", || daemon.http.is_ready());
}

#[test]
fn it_goes_on_collecting_while_nobody_reads_its_log() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 5, Pod::old());
    let (_unread, mut log) = std::io::pipe().unwrap();
    let capacity = nix::fcntl::fcntl(&log, nix::fcntl::FcntlArg::F_GETPIPE_SZ).unwrap();
    log.write_all(&vec![0; capacity as usize]).unwrap();
    let mut command =
        sim.command("run --set gc.interval=200ms --set gc.settle_time=0s --set metrics.listen=127.0.0.1:0");
    let mut daemon = command.stderr(log).spawn().unwrap();
    let swept = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        until("the pods have gone", || sim.world().sandboxes.is_empty());
    }));
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
    assert!(swept.is_ok());
}

#[test]
fn lines_of_its_log_that_nobody_reads_are_counted_and_hold_up_no_exit() {
    let sim = Sim::new(CRI_O);
    let (log, writer) = std::io::pipe().unwrap();
    nix::fcntl::fcntl(&writer, nix::fcntl::FcntlArg::F_SETPIPE_SZ(4096)).unwrap();
    let mut command = sim.command("run --set gc.settle_time=0s --set metrics.listen=127.0.0.1:0");
    let mut daemon = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let line = BufReader::new(&log).lines().map(Result::unwrap).find(|line| line.contains("address="));
        let address = line.unwrap().rsplit('=').next().unwrap().parse().unwrap();
        let http = Endpoint { address, network: None };
        let signal = |signal| nix::sys::signal::kill(nix::unistd::Pid::from_raw(daemon.id() as i32), signal).unwrap();
        until("it is ready", || http.is_ready());
        // Each reload is a line.
        promptly("lines are dropped", || {
            signal(Signal::SIGHUP);
            http.metric("dropped_log_lines_total") > 0.0
        });
        signal(Signal::SIGTERM);
        eventually("it ends", || daemon.try_wait().unwrap())
    }));
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
    assert!(ended.unwrap().success());
}

#[test]
fn the_last_line_of_its_log_is_written_before_it_exits() {
    let (sim, taken) = (Sim::new(CRI_O), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    for format in ["text", "json"].repeat(5) {
        let run = format!("run -o {format} --set metrics.listen={}", taken.local_addr().unwrap());
        let said = sim.bilgepump(&run).exits(1).says("starting").stderr;
        assert!(said.lines().last().unwrap().contains("cannot listen on"), "{said}");
    }
}

#[test]
fn a_daemon_that_cannot_bind_its_port_has_changed_nothing() {
    let sim = Sim::new(CRI_O);
    sim.world().add("job", Pod::old());
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let run = format!(
        "run --cluster-config config.toml --set pin.cpus=0 --set pin.target=service:none --set metrics.listen={}",
        taken.local_addr().unwrap()
    );
    // Loops that raced the bind would win only some of the time.
    for _ in 0..10 {
        sim.bilgepump(&run).exits(1).says("cannot listen on");
    }
    assert!(!sim.path("state").exists());
    assert!(sim.world().calls.is_empty() && sim.world().api_requests.is_empty());
}

#[test]
fn a_reload_drops_no_request() {
    let sim = Sim::new(CRI_O);
    let mut daemon = sim.daemon("");
    let (mut stream, mut reply) = (daemon.http.connect().unwrap(), String::new());
    stream.write_all(b"GET /healthz HTTP/1.0\r\n").unwrap();
    // Connections are accepted in order, so by this answer the first has been.
    assert!(is_healthy(&daemon));
    daemon.process.signal(Signal::SIGHUP);
    daemon.http.await_metric("config_reloads_total", |reloads| reloads == 1.0);
    stream.write_all(b"\r\n").and_then(|()| stream.read_to_string(&mut reply)).unwrap();
    assert!(reply.ends_with("ok\n"));
}
