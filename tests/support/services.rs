//! A real node's services. The node itself keeps their ids and logs, so the tests that share one all see the same.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::node::{Node, ROOT, search_path};
use super::process::{Program, run};
use super::until;

const FOLDER: &str = "/run/rig/services";

fn is_running(service: &Program) -> bool {
    Path::new(&format!("/proc/{}", service.pid)).exists()
}

/// A name may have a cgroup's slashes.
fn file(name: &str, extension: &str) -> String {
    format!("{FOLDER}/{}.{extension}", name.replace('/', "-"))
}

impl Node {
    /// Starts or restarts one of `tests/rig/service`'s services, as a child of the node's first process.
    pub fn start(&self, name: &str, arguments: &[&str]) {
        self.stop(name);
        self.write(&file(name, "log"), "");
        let enter = |kind: &str, file: &str| format!("--{kind}=/proc/{}/ns/{file}", self.pid);
        // Until it enters the node's mounts, its /proc gives the id that it has outside.
        let script = r#"read -r pid _ </proc/self/stat; echo -n "$pid"; exec nsenter "$@" &>>"$0""#;
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", search_path(self.containerd_version()));
        command.env("HOME", "/run/rig").env("TMPDIR", "/run/rig");
        command.arg(enter("pid", "pid")).args(["setsid", "--fork", "bash", "-c", script]);
        command.arg(self.path(&file(name, "log"))).arg(enter("mount", "mnt"));
        command.args(["net", "uts", "ipc", "cgroup"].map(|kind| enter(kind, kind)));
        let pid = run(command.arg(format!("{ROOT}/tests/rig/service")).arg(name).args(arguments)).ok().stdout;
        self.write(&file(name, "pid"), &pid);
    }

    pub fn start_service(&self, unit: &str, command: &str) {
        self.start(unit, &command.split(' ').collect::<Vec<_>>());
    }

    pub fn stop(&self, name: &str) {
        let Some(service) = self.find_service(name) else { return };
        // The API server would wait a minute for its watchers to leave.
        self.signal(name, if name == "apiserver" { Signal::SIGKILL } else { Signal::SIGTERM });
        until(&format!("{name} has stopped"), || !is_running(&service));
        std::fs::remove_file(self.path(&file(name, "pid"))).unwrap();
    }

    pub fn signal(&self, name: &str, signal: Signal) {
        kill(Pid::from_raw(self.service(name).pid), signal).ok();
    }

    /// One that has been started, and not stopped.
    pub fn find_service(&self, name: &str) -> Option<Program> {
        Some(Program { pid: self.read(&file(name, "pid")).parse().ok()?, log: self.path(&file(name, "log")) })
    }

    #[track_caller]
    pub fn service(&self, name: &str) -> Program {
        self.find_service(name).unwrap_or_else(|| panic!("{name} has not been started"))
    }

    pub fn services(&self) -> BTreeMap<String, Program> {
        let files = std::fs::read_dir(self.path(FOLDER)).into_iter().flatten().flatten();
        let names = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".pid")?.to_owned()));
        names.filter_map(|name| Some((name.clone(), self.find_service(&name)?))).collect()
    }

    /// Spares a test from waiting on a service that has died.
    pub fn assert_services_run(&self) {
        let dead = self.services().into_iter().find(|(_, service)| !is_running(service));
        assert_eq!(dead.map(|(name, _)| name), None, "a service has ended");
    }
}
