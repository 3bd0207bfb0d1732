//! Processes, and how to tell the host's own from a tenant's.

use super::Host;

pub struct Process(procfs::process::Process);

impl Host {
    /// The processes with this command name. Anyone can take any name, so that alone proves nothing.
    pub fn processes_named(&self, names: &[&str]) -> Vec<Process> {
        let entries = std::fs::read_dir(self.path("/proc")).into_iter().flatten().flatten();
        let named = entries.filter(|entry| {
            entry.file_name().to_str().is_some_and(|name| name.parse::<i32>().is_ok())
                && std::fs::read_to_string(entry.path().join("comm")).is_ok_and(|comm| names.contains(&comm.trim_end()))
        });
        named.filter_map(|entry| procfs::process::Process::new_with_root(entry.path()).ok()).map(Process).collect()
    }
}

impl Process {
    pub fn arguments(&self) -> Vec<String> {
        self.0.cmdline().unwrap_or_default()
    }

    pub fn working_dir(&self) -> Option<std::path::PathBuf> {
        self.0.cwd().ok()
    }

    /// Its path in each cgroup hierarchy.
    pub fn cgroups(&self) -> Vec<String> {
        self.0.cgroups().map(|groups| groups.0.into_iter().map(|group| group.pathname).collect()).unwrap_or_default()
    }

    /// Whether root started it, in the host's PID namespace and outside every pod. No tenant can
    /// arrange all three.
    pub fn belongs_to_host_root(&self) -> bool {
        let cgroups = self.cgroups();
        self.0
            .status()
            .is_ok_and(|status| status.ruid == 0 && status.euid == 0 && status.nspid.is_none_or(|pids| pids.len() == 1))
            && !cgroups.is_empty()
            && !cgroups.iter().any(|path| path.contains("kubepods"))
    }
}
