//! Running programs, the product above all, and reading what they say.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::eventually;

const AT_ONCE: &str = "--set=gc.settle_time=0s";

/// The flag that spares a sweep the wait for settings that a test has just written, or that gives `doctor` the time
/// that it needs on a machine full of tests.
pub fn test_flag(arguments: &str) -> Option<&'static str> {
    arguments.split(' ').find_map(|word| match word {
        "sweep" => Some(AT_ONCE),
        "doctor" => Some("--timeout=2m"),
        _ => None,
    })
}

/// `BILGEPUMP` names another build. Cargo tells an example nothing, but puts it one folder down.
pub fn product() -> PathBuf {
    let built = option_env!("CARGO_BIN_EXE_bilgepump").map(PathBuf::from);
    let beside = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("bilgepump");
    std::env::var_os("BILGEPUMP").map(PathBuf::from).or(built).unwrap_or_else(beside)
}

/// `kubectl-bilgepump`: the one beside the product, else the one that Cargo built.
pub fn plugin() -> PathBuf {
    let built = || std::env::current_exe().unwrap().parent().unwrap().with_file_name("kubectl-bilgepump");
    Some(product().with_file_name("kubectl-bilgepump")).filter(|beside| beside.exists()).unwrap_or_else(built)
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Ran {
    feed(command, "")
}

/// As in `COMMAND | true`.
pub fn run_unread(command: &mut Command) -> Ran {
    let (reader, unread) = std::io::pipe().unwrap();
    drop(reader);
    run(command.stdout(unread))
}

/// As in `COMMAND >FILE` on a full disk.
pub fn run_on_a_full_disk(command: &mut Command) -> Ran {
    run(command.stdout(File::options().write(true).open("/dev/full").unwrap()))
}

pub fn feed(command: &mut Command, input: &str) -> Ran {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let output = command.stdin(stdin).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr), bytes: output.stdout }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let head: String = self.stdout.chars().take(3000).collect();
        assert_eq!(self.code, Some(code), "stdout: {head}\nstderr: {}", self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Asserts that either stream holds this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}\n{}", self.stdout, self.stderr))
    }

    pub fn sorted_lines(&self) -> Vec<String> {
        let mut lines: Vec<String> = self.stdout.lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }
}

/// A table's row, with single spaces.
#[track_caller]
pub fn row(ran: &Ran, first_cell: &str) -> String {
    let line = ran.stdout.lines().find(|line| line.starts_with(&format!("{first_cell} ")));
    line.unwrap_or_else(|| panic!("{ran:?}")).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A program in the background, whoever started it.
pub struct Program {
    /// The program's own id, as seen from outside any node. Under `nsenter`, that is the child's child.
    pub pid: i32,
    pub log: PathBuf,
}

impl Program {
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// A figure of /proc/PID/status that is in kB, such as `VmRSS`, in MiB.
    pub fn mebibytes(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    pub fn cpu_seconds(&self) -> f64 {
        let clock = nix::time::clock_getcpuclockid(Pid::from_raw(self.pid)).unwrap();
        std::time::Duration::from(clock.now().unwrap()).as_secs_f64()
    }

    /// The daemon logs on a thread of its own, so a line may come after what it tells of can be seen.
    #[track_caller]
    pub fn await_log(&self, text: &str) -> String {
        eventually(&format!("it logs {text:?}"), || Some(self.log()).filter(|log| log.contains(text)))
    }

    pub fn show_the_end_of_its_log(&self, title: &str) {
        let log = self.log();
        let tail: Vec<String> = log.lines().rev().take(12).map(|line| line.chars().take(300).collect()).collect();
        eprintln!("--- {title}\n{}", tail.into_iter().rev().collect::<Vec<_>>().join("\n"));
    }
}

/// A program that is this test's child. It is killed when dropped, and its log is shown if the test is failing.
pub struct Process {
    child: Child,
    program: Program,
    title: String,
    _log: tempfile::NamedTempFile,
}

impl Deref for Process {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.program
    }
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let sink = || File::options().append(true).open(log.path()).unwrap();
        let mut child = command.stdin(Stdio::null()).stdout(sink()).stderr(sink()).spawn().unwrap();
        let outer = child.id() as i32;
        let inner = || {
            let children = std::fs::read_to_string(format!("/proc/{outer}/task/{outer}/children")).unwrap_or_default();
            children.trim().parse().ok().or_else(|| child.try_wait().unwrap().map(|_| outer))
        };
        let pid = if command.get_program() == "nsenter" { eventually("nsenter forks", inner) } else { outer };
        let words = command.get_args().map(|word| word.to_string_lossy()).filter(|word| !word.starts_with('-'));
        Self {
            child,
            program: Program { pid, log: log.path().into() },
            title: words.collect::<Vec<_>>().join(" "),
            _log: log,
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill(Pid::from_raw(self.pid), signal).ok();
            // nsenter stops itself when its child stops.
            if matches!(signal, Signal::SIGCONT | Signal::SIGKILL) {
                kill(Pid::from_raw(self.child.id() as i32), Signal::SIGCONT).ok();
            }
        }
    }

    pub fn wait(&mut self) -> Option<i32> {
        eventually("the process ends", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        self.child.wait().ok();
        if std::thread::panicking() {
            self.show_the_end_of_its_log(&self.title);
        }
    }
}

/// An HTTP server, on this machine's loopback or in the network of the process `network`.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub network: Option<i32>,
}

impl Endpoint {
    pub fn connect(self) -> Option<TcpStream> {
        in_network(self.network, || TcpStream::connect(self.address).ok())
    }

    pub fn get(self, path: &str) -> Option<(u16, String)> {
        self.get_with(path, "")
    }

    /// Each of the `headers` ends its own line.
    pub fn get_with(self, path: &str, headers: &str) -> Option<(u16, String)> {
        let (mut stream, mut reply) = (self.connect()?, String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).ok()?;
        stream.read_to_string(&mut reply).ok()?;
        Some((reply.get(9..12)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.to_owned()))
    }

    pub fn is_ready(self) -> bool {
        self.get("/readyz").is_some_and(|(status, _)| status == 200)
    }

    /// The sum of the series that begin with `bilgepump_` and then `name`. With none, NaN.
    pub fn metric(self, name: &str) -> f64 {
        let text = self.get("/metrics").map(|(_, text)| text).unwrap_or_default();
        let whole = |rest: &&str| name.contains('{') || rest.starts_with([' ', '{']);
        let series = text.lines().filter_map(|line| line.strip_prefix("bilgepump_")?.strip_prefix(name)).filter(whole);
        series
            .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|a, b| a + b)
            .unwrap_or(f64::NAN)
    }

    #[track_caller]
    pub fn await_metric(self, name: &str, holds: impl Fn(f64) -> bool) {
        super::until(&format!("{name} is as expected"), || holds(self.metric(name)));
    }

    /// Waits until a check of the pin that began after this call has ended.
    pub fn await_pin_check(self) {
        let checks = self.metric("etcd_pin_checks_total");
        self.await_metric("etcd_pin_checks_total", |now| now >= checks + 2.0);
    }

    /// Waits until a check of the log disk that began after this call has ended. `folder` is on that disk.
    pub fn await_disk_check(self, folder: &Path) {
        // Each new inode that the daemon reports shows that another check has begun, so the one before it has ended.
        for _ in 0..3 {
            File::create(folder.join(format!("mark-{}", fastrand::u32(..)))).unwrap();
            let inodes = || nix::sys::statvfs::statvfs(folder).map(|it| it.files_free() as f64 / it.files() as f64);
            self.await_metric(r#"log_disk_free_ratio{resource="inodes"}"#, |free| Ok(free) == inodes());
        }
    }

    /// Waits until a pass that began after this call has made its plan.
    pub fn await_pass(self) {
        let passes = self.metric("pass_duration_seconds_count");
        self.await_metric("pass_duration_seconds_count", |now| now >= passes + 2.0);
    }
}

/// Runs `work` on a thread that has joined the network namespace of the process `pid`.
pub fn in_network<T: Send>(pid: Option<i32>, work: impl FnOnce() -> T + Send) -> T {
    let joined = || {
        if let Some(pid) = pid {
            nix::sched::setns(File::open(format!("/proc/{pid}/ns/net")).unwrap(), nix::sched::CloneFlags::CLONE_NEWNET)
                .unwrap();
        }
        work()
    };
    std::thread::scope(|scope| scope.spawn(joined).join().unwrap())
}

pub struct Daemon {
    pub process: Process,
    pub http: Endpoint,
}

impl Daemon {
    /// Starts `command`, which is a `bilgepump run`, on a free port. No edit of its settings has to settle.
    pub fn start(command: &mut Command, network: Option<i32>) -> Self {
        Self::start_settling(command.arg(AT_ONCE), network)
    }

    /// The same, with `gc.settle_time` left to its settings.
    pub fn start_settling(command: &mut Command, network: Option<i32>) -> Self {
        let mut process = Process::spawn(command.args(["--set", "metrics.listen=127.0.0.1:0"]));
        let port: u16 = eventually("the daemon listens", || {
            assert!(process.is_running(), "the daemon has ended");
            let log = process.log();
            let rest = log.lines().find(|line| line.contains("serving /metrics"))?.split_once("127.0.0.1:")?.1;
            rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        });
        Self { process, http: Endpoint { address: ([127, 0, 0, 1], port).into(), network } }
    }
}
