//! A simulated node: a runtime on a socket and an API server on loopback. It needs no root.
//!
//! It is for scale, for faults, and for the runtimes that we cannot install.

mod api;
mod flavor;
pub mod fleet;
mod kubelet;
mod runtime;
mod world;

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio_util::task::AbortOnDropHandle;

pub use self::flavor::*;
pub use self::kubelet::Kubelet;
pub use self::world::*;
use super::TOKIO;
use super::cri::{Cri, uid_of};
use super::process::{Daemon, Ran, product, run, test_flag};

type Shared = Arc<Mutex<World>>;

pub struct Sim {
    pub dir: tempfile::TempDir,
    world: Shared,
    runtime: Mutex<Option<AbortOnDropHandle<()>>>,
    api: api::Server,
    _kubelet: AbortOnDropHandle<()>,
}

impl Sim {
    /// Its retention is exactly 24 hours, so that a single old pod is due.
    pub fn new(flavor: Flavor) -> Self {
        let sim = Self::with_defaults(flavor);
        std::fs::write(sim.path("exact.toml"), "gc.retention = '24h'").unwrap();
        sim
    }

    pub fn with_defaults(flavor: Flavor) -> Self {
        let (dir, world) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(World::new(flavor))));
        let (api, _kubelet) = (api::Server::start(world.clone()), kubelet::start(world.clone()));
        let sim = Self { dir, api, _kubelet, world, runtime: Mutex::default() };
        std::fs::write(sim.path("kubeconfig"), sim.api.kubeconfig()).unwrap();
        sim.configure("");
        sim.start_runtime();
        sim
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn cri(&self) -> Cri {
        Cri::at(&self.path("cri.sock"))
    }

    pub fn start_runtime(&self) {
        self.stop_runtime();
        let _context = TOKIO.enter();
        let listener = tokio::net::UnixListener::bind(self.path("cri.sock")).unwrap();
        *self.runtime.lock().unwrap() =
            Some(AbortOnDropHandle::new(TOKIO.spawn(runtime::serve(listener, self.world.clone()))));
    }

    pub fn stop_runtime(&self) {
        self.runtime.lock().unwrap().take();
        std::fs::remove_file(self.path("cri.sock")).ok();
    }

    /// Replaces the settings file that every command is given.
    pub fn configure(&self, text: impl AsRef<[u8]>) {
        std::fs::write(self.path("draft"), text).unwrap();
        std::fs::rename(self.path("draft"), self.path("config.toml")).unwrap();
    }

    /// The product, told where everything is, so that it never looks for this machine's own.
    /// A sweep does not wait for its settings to settle.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.command_of(&product(), arguments);
        command.args(test_flag(arguments));
        command
    }

    /// The same for any build, with `gc.settle_time` left to its settings.
    pub fn command_of(&self, program: &std::path::Path, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.dir);
        command.env("CONTAINER_RUNTIME_ENDPOINT", self.path("cri.sock")).env("KUBECONFIG", self.path("kubeconfig"));
        command.env("NODE_NAME", "n1").arg(format!("--set=state_dir={}", self.path("state").display()));
        if arguments.starts_with("run") {
            // The daemon deletes from this folder.
            command.arg(format!("--set=kubelet.pod_logs_dir={}", self.path("pods").display()));
        }
        if arguments.starts_with("doctor") {
            // It asks the daemon there.
            command.arg("--set=metrics.listen=127.0.0.1:0");
        }
        command.args(self.path("exact.toml").exists().then_some("--config=exact.toml"));
        command.args(["--config", "config.toml"]).args(arguments.split_whitespace());
        command
    }

    pub fn bilgepump(&self, arguments: &str) -> Ran {
        run(&mut self.command(arguments))
    }

    /// It looks five times a second.
    pub fn daemon(&self, arguments: &str) -> Daemon {
        Daemon::start(&mut self.command(&format!("run --set gc.interval=200ms {arguments}")), None)
    }

    /// The same in the pod `ops/NAME`, on which it takes orders.
    pub fn daemon_in_pod(&self, name: &str, arguments: &str) -> Daemon {
        if !self.world().pods.contains_key(name) {
            self.world().add(name, Pod { namespace: "ops", ..Pod::live() });
        }
        let mut command = self.command(&format!("run --set gc.interval=200ms {arguments}"));
        Daemon::start(command.env("BILGEPUMP_POD_UID", uid_of(name)), None)
    }

    pub fn journal(&self) -> Vec<serde_json::Value> {
        let text = ["state/journal.1.jsonl", "state/journal.jsonl"]
            .map(|name| std::fs::read_to_string(self.path(name)).unwrap_or_default());
        text.concat().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
