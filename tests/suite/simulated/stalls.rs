//! A log that nobody reads, a port that is taken and a reload each hold up nothing else.

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::process::{Daemon, Endpoint};
use crate::support::sim::*;
use crate::support::{eventually, promptly, until};

pub fn is_healthy(daemon: &Daemon) -> bool {
    let (mut stream, mut reply) = (daemon.http.connect().unwrap(), String::new());
    stream.set_read_timeout(Some(Duration::from_secs(15))).unwrap();
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).is_ok() && reply.ends_with("ok\n")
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
