//! A real machine in miniature, made by `tests/rig/node`. Needs root and `tests/rig/install`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use super::cri::Cri;
use super::process::{Daemon, Ran, product, run, test_flag};
use super::until;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const BUSYBOX: &str = "test.invalid/busybox:1";
pub const SOCKET: &str = "/run/containerd/containerd.sock";
pub const K3S_SOCKET: &str = "/run/k3s/containerd/containerd.sock";

/// Under `make test-crio`, every node runs CRI-O, whichever runtime its test asks for.
pub fn on_cri_o() -> bool {
    std::env::var_os("BILGEPUMP_CRIO").is_some()
}

/// Under `make test-path` and the like, Kubernetes comes from `PATH`, and so does every containerd but 1.6.
fn prefers_path() -> bool {
    std::env::var_os("BILGEPUMP_FROM_PATH").is_some()
}

/// Those that a test of every runtime goes through.
pub fn runtimes() -> &'static [&'static str] {
    if on_cri_o() {
        &["crio"]
    } else if prefers_path() {
        &["2"]
    } else {
        &["1.6", "1.7", "2"]
    }
}

pub fn tools() -> PathBuf {
    let cache = || std::env::home_dir().unwrap().join(".cache/bilgepump");
    std::env::var_os("BILGEPUMP_TOOLS").map_or_else(cache, PathBuf::from)
}

/// PATH with the rig and the unpacked tools ahead, containerd in this version among them.
pub fn search_path(containerd: &str) -> String {
    let tools = tools();
    let unpacked =
        |folders: &[&str]| Vec::from_iter(folders.iter().map(|it| tools.join(it).display().to_string())).join(":");
    let (path, runtime) = (std::env::var("PATH").unwrap(), unpacked(&[&format!("containerd-{containerd}/usr/bin")]));
    let (kubernetes, rest) = (
        unpacked(&["kubernetes/bin"]),
        ["etcd/usr/bin", "docker/usr/bin", "docker/usr/sbin", "prometheus/usr/bin", "helm/bin"],
    );
    let chosen = match (prefers_path(), containerd) {
        (false, _) => [runtime, kubernetes, path],
        (true, "1.6") => [runtime, path, kubernetes],
        (true, _) => [path, runtime, kubernetes],
    };
    format!("{ROOT}/tests/rig:{}:{}:/usr/sbin:/sbin", unpacked(&rest), chosen.join(":"))
}

/// Runs the calling test again inside `tests/rig/guest`, unless this is that run.
pub fn in_guest(body: impl FnOnce()) {
    if std::env::var_os("BILGEPUMP_GUEST").is_some() {
        return body();
    }
    let mut guest = Command::new(format!("{ROOT}/tests/rig/guest"));
    guest.env("PATH", search_path("1.6")).args(["env", "BILGEPUMP_GUEST=1"]).arg(std::env::current_exe().unwrap());
    run(guest.args(["--ignored", "--nocapture", "--exact", std::thread::current().name().unwrap()]))
        .ok()
        .says("1 passed");
}

pub struct Node {
    /// `None` for a node that outlives this test.
    keeper: Option<Child>,
    /// Its first process, as seen from outside.
    pub pid: i32,
    runtime: Mutex<&'static str>,
}

impl Node {
    /// A host on which nothing runs.
    pub fn bare() -> Self {
        Self::boot(&[])
    }

    /// `arguments` are those of `tests/rig/node`.
    pub fn boot(arguments: &[&str]) -> Self {
        let mut keeper = Command::new(format!("{ROOT}/tests/rig/node"));
        keeper.args(arguments);
        Self::boot_by(keeper.stdin(Stdio::piped()))
    }

    /// `keeper` runs `tests/rig/node`.
    pub fn boot_by(keeper: &mut Command) -> Self {
        let mut keeper = keeper.env("PATH", search_path("1.6")).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(keeper.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let pid = line.trim().parse().expect("the node did not start");
        Self { keeper: Some(keeper), pid, runtime: Mutex::new("1.6") }
    }

    /// A node that runs already, and goes on after this is dropped.
    pub fn join(pid: i32, runtime: &'static str) -> Self {
        Self { keeper: None, pid, runtime: Mutex::new(runtime) }
    }

    /// Lets it outlive this test.
    pub fn detach(&mut self) {
        self.keeper = None;
    }

    /// With containerd "1.6", "1.7" or "2", or with "k3s", which is containerd 2 with its socket where k3s has it.
    pub fn with_runtime(runtime: &'static str) -> Self {
        let node = Self::bare();
        node.install_runtime(runtime);
        node
    }

    pub fn install_runtime(&self, runtime: &'static str) {
        self.sh("provision runtime");
        self.start_runtime(runtime);
        self.import(BUSYBOX, "");
    }

    /// Starts the runtime on what it has stored, ending the one that runs.
    pub fn start_runtime(&self, runtime: &'static str) {
        *self.runtime.lock().unwrap() = runtime;
        let version = if on_cri_o() { "1" } else { self.containerd_version() };
        if on_cri_o() {
            self.sh("provision crio");
            self.start("crio", &[]);
        } else {
            assert!(tools().join(format!("containerd-{version}")).exists(), "run tests/rig/install");
            self.start("containerd", &["--address", self.socket()]);
        }
        until("the runtime answers", || {
            self.assert_services_run();
            self.cri()
                .version()
                .is_some_and(|running| running.trim_start_matches('v').starts_with(version) || prefers_path())
        });
    }

    /// CRI-O has them from 1.36, and containerd from 2.4.
    pub fn has_stream_calls(&self) -> bool {
        let version = self.cri().version().unwrap();
        let release =
            Vec::from_iter(version.trim_start_matches('v').split('.').take(2).map(|it| it.parse::<u8>().unwrap()));
        release >= if on_cri_o() { vec![1, 36] } else { vec![2, 4] }
    }

    pub fn stop_runtime(&self) {
        self.stop(Self::runtime_service());
    }

    pub fn runtime_service() -> &'static str {
        if on_cri_o() { "crio" } else { "containerd" }
    }

    pub fn containerd_version(&self) -> &'static str {
        Some(*self.runtime.lock().unwrap()).filter(|&runtime| runtime != "k3s").unwrap_or("2")
    }

    pub fn socket(&self) -> &'static str {
        match *self.runtime.lock().unwrap() {
            _ if on_cri_o() => "/run/crio/crio.sock",
            "k3s" => K3S_SOCKET,
            _ => SOCKET,
        }
    }

    /// One that is not kubelet's.
    pub fn start_a_second_containerd(&self, socket: &str) {
        let own = ["--root=/var/lib/other", "--state=/run/other", "--config=/etc/containerd/config.toml"];
        self.start("other", &[&["containerd", "--address", socket][..], &own].concat());
        until("the second answers", || Cri::at(&self.path(socket)).version().is_some());
    }

    /// Makes an image with `tests/rig/image`, which has these arguments after the tag.
    pub fn import(&self, tag: &str, programs: &str) {
        self.sh(&format!("image {tag} {programs} >/run/image.tar"));
        self.load(tag, "/run/image.tar");
        self.sh("rm /run/image.tar");
    }

    pub fn load(&self, tag: &str, archive: &str) {
        self.sh(&match on_cri_o() {
            true => format!("skopeo --insecure-policy copy -q docker-archive:{archive} containers-storage:{tag}"),
            false => format!("ctr --address {} -n k8s.io images import {archive}", self.socket()),
        });
        until("CRI knows the image", || self.cri().has_image(tag));
    }

    pub fn cri(&self) -> Cri {
        Cri::at(&self.path(self.socket()))
    }

    /// Where one of the node's paths is to be found from outside.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.pid).into()
    }

    /// Replaces a file in one step.
    pub fn write(&self, path: &str, text: &str) {
        let (path, draft) = (self.path(path), self.path(path).with_file_name(".draft"));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&draft, text).and_then(|()| std::fs::rename(draft, path)).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// A command inside the node, with none of our environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new("nsenter");
        command
            .env_clear()
            .env("PATH", search_path(self.containerd_version()))
            .env("HOME", "/run/rig")
            .env("TMPDIR", "/run/rig");
        command.args(["--target", &self.pid.to_string(), "-m", "-n", "-u", "-i", "-p", "-C"]).arg(program.as_ref());
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        run(self.command("bash").args(["-euo", "pipefail", "-c", script])).ok().stdout
    }

    /// The product, as an operator runs it on the host: it has to find everything itself. A sweep does not wait
    /// for its settings to settle.
    pub fn bilgepump(&self, arguments: &str) -> Ran {
        run(self.command(product()).args(arguments.split_whitespace()).args(test_flag(arguments)))
    }

    /// Keeps the agent off a pod, as another sweep would. No rule can, since rules do not cover a deleted pod.
    pub fn lock_pod(&self, uid: &str) -> File {
        let folder = self.path("/var/lib/bilgepump/sweeping");
        std::fs::create_dir_all(&folder).unwrap();
        let file = File::create(folder.join(format!("{uid}.json"))).unwrap();
        file.lock().unwrap();
        file
    }

    /// Until this is dropped, every start and stop of a sandbox that has a network of its own hangs in the CNI.
    pub fn hold_the_cni(&self) -> File {
        let lock = File::open(self.path("/var/lib/cni/networks/pods/lock")).unwrap();
        lock.lock().unwrap();
        lock
    }

    pub fn daemon(&self, arguments: &str) -> Daemon {
        Daemon::start(self.command(product()).arg("run").args(arguments.split_whitespace()), Some(self.pid))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.services().iter().for_each(|(name, service)| service.show_the_end_of_its_log(name));
        }
        // Waiting closes its standard input, which is its cue to end.
        self.keeper.as_mut().map(Child::wait);
    }
}
