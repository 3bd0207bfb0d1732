//! Processes: what they are doing, whose they are, and which CPUs they may run on.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

use super::flags::Flags;
use super::root::Host;
use crate::model::CpuSet;

/// What lies past this in a command line is left out.
const ARGUMENTS_LIMIT: u64 = 256 << 10;

/// Holds its folder in /proc open, so it never comes to mean a later process with the same id.
pub struct Process(procfs::process::Process);

impl Host {
    pub fn process(&self, pid: i32) -> Option<Process> {
        procfs::process::Process::new_with_root(self.path(format!("/proc/{pid}"))).ok().map(Process)
    }

    /// The processes with this command name, oldest first. Anyone can take any name, so that alone
    /// proves nothing.
    pub fn processes_named(&self, names: &[&str]) -> Vec<Process> {
        // The kernel keeps 15 bytes of a name.
        let names: Vec<&str> = names.iter().map(|name| name.get(..15).unwrap_or(name)).collect();
        let entries = std::fs::read_dir(self.path("/proc")).into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
        let named = pids
            .filter(|pid| self.read(format!("/proc/{pid}/comm")).is_ok_and(|comm| names.contains(&comm.trim_end())));
        let mut processes: Vec<Process> = named.filter_map(|pid| self.process(pid)).collect();
        processes.sort_by_cached_key(|process| process.0.stat().map_or(u64::MAX, |stat| stat.starttime));
        processes
    }

    pub(super) fn processes(&self) -> impl Iterator<Item = Process> {
        procfs::process::all_processes_with_root(self.path("/proc")).into_iter().flatten().flatten().map(Process)
    }

    /// The ids of the processes that have a child.
    pub fn parents(&self) -> Result<HashSet<i32>> {
        let all = procfs::process::all_processes_with_root(self.path("/proc"))?;
        Ok(all.filter_map(|process| Some(process.ok()?.stat().ok()?.ppid)).collect())
    }

    /// False in a container with a PID namespace of its own, and where /proc hides others' processes.
    pub fn shows_all_processes(&self) -> bool {
        let (Some(first), Some(own)) = (self.process(1), self.process(std::process::id().cast_signed())) else {
            return false;
        };
        // A cgroup namespace hides that a cgroup is a pod's, but kubelet gives every pod this variable.
        let in_a_pod = own.is_in_a_pod() || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let paths = |process: &Process| -> Vec<String> {
            process.0.cgroups().into_iter().flat_map(|groups| groups.0).map(|group| group.pathname).collect()
        };
        let is_pause = first.0.stat().is_ok_and(|stat| stat.comm == "pause");
        let first_is_of_this_pod = in_a_pod && (first.is_in_a_pod() || is_pause || paths(&first) == paths(&own));
        own.pid() != 1 && !first_is_of_this_pod
    }
}

impl Process {
    pub fn pid(&self) -> i32 {
        self.0.pid
    }

    pub fn name(&self) -> String {
        self.0.stat().map(|stat| stat.comm).unwrap_or_default()
    }

    pub(super) fn has_socket(&self, inode: u64) -> bool {
        self.0.fd().into_iter().flatten().flatten().any(|fd| fd.target == procfs::process::FDTarget::Socket(inode))
    }

    /// That of the container that it runs in. Every runtime puts it into the name of the cgroup.
    pub fn container_id(&self) -> Option<String> {
        let in_path =
            |path: &String| path.rsplit(|c: char| !c.is_ascii_hexdigit()).find(|word| word.len() == 64).map(Into::into);
        self.cgroups().iter().find_map(in_path)
    }

    pub fn is_alive(&self) -> bool {
        self.0.stat().is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X'))
    }

    pub fn is_stopped(&self) -> bool {
        self.0.stat().is_ok_and(|stat| stat.state == 'T')
    }

    /// Whether a thread is in uninterruptible sleep, which is nearly always for the disk.
    pub fn is_blocked(&self) -> bool {
        self.0.tasks().into_iter().flatten().flatten().any(|task| task.stat().is_ok_and(|stat| stat.state == 'D'))
    }

    /// The nanoseconds that its threads have run, and that they have waited for a CPU.
    pub fn scheduling(&self) -> Option<(u64, u64)> {
        let threads = self.0.tasks().ok()?.flatten().filter_map(|task| task.schedstat().ok());
        threads.map(|times| (times.sum_exec_runtime, times.run_delay)).reduce(|a, b| (a.0 + b.0, a.1 + b.1))
    }

    pub fn resident_bytes(&self) -> Option<u64> {
        Some(self.0.status().ok()?.vmrss? * 1024)
    }

    pub fn anonymous_bytes(&self) -> Option<u64> {
        Some(self.0.status().ok()?.rssanon? * 1024)
    }

    pub fn age(&self) -> Option<Duration> {
        let started = Duration::from_secs_f64(self.0.stat().ok()?.starttime as f64 / procfs::ticks_per_second() as f64);
        Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?).checked_sub(started)
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.0.environ().ok()?.remove(OsStr::new(name))?.into_string().ok()
    }

    pub fn flags(&self) -> Flags {
        // procfs's own reader drops an empty argument, which may be a flag's value.
        let mut bytes = Vec::new();
        if let Ok(file) = self.0.open_relative("cmdline") {
            file.take(ARGUMENTS_LIMIT).read_to_end(&mut bytes).ok();
        }
        Flags(String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect())
    }

    pub fn executable(&self) -> Option<PathBuf> {
        self.0.exe().ok()
    }

    pub fn working_dir(&self) -> Option<PathBuf> {
        self.0.cwd().ok()
    }

    /// Its path in each cgroup hierarchy. From inside a pod's cgroup namespace a path begins with
    /// the way up to a common ancestor, which is left out.
    pub fn cgroups(&self) -> Vec<String> {
        let groups = self.0.cgroups().into_iter().flat_map(|groups| groups.0);
        groups.map(|group| group.pathname.trim_start_matches("/..").to_owned()).collect()
    }

    /// The folder of its cgroup under this v1 controller, else under v2, if that lies within our view.
    pub fn cgroup_folder(&self, controller: &str) -> Option<PathBuf> {
        let groups = self.0.cgroups().ok()?.0;
        let v1 = groups.iter().find(|group| group.controllers.iter().any(|name| name == controller));
        let group = v1
            .or(groups.iter().find(|group| group.hierarchy == 0))
            .filter(|group| !group.pathname.starts_with("/.."))?;
        Some(format!("/sys/fs/cgroup/{}{}", group.controllers.join(","), group.pathname).into())
    }

    /// Whether its cgroup is a pod's. Seen from another pod, the path may lack `kubepods` and begin at `pod<UID>`.
    pub fn is_in_a_pod(&self) -> bool {
        let pods = |part: &str| part.contains("kubepods") || (part.starts_with("pod") && part.len() >= 35);
        self.cgroups().iter().any(|path| path.split('/').any(pods))
    }

    /// Whether both its real and its effective user are root.
    pub fn runs_as_root(&self) -> bool {
        self.0.status().is_ok_and(|status| status.ruid == 0 && status.euid == 0)
    }

    /// Whether it is in the PID namespace that /proc shows, and not in one nested below that.
    pub fn is_in_outermost_pid_namespace(&self) -> bool {
        self.0.status().is_ok_and(|status| status.nspid.is_none_or(|pids| pids.len() == 1))
    }

    /// Each thread's `Cpus_allowed_list`. A thread that ends meanwhile is left out.
    fn threads(&self) -> Result<Vec<(i32, CpuSet)>> {
        let tasks = self.0.tasks().with_context(|| format!("cannot read the threads of process {}", self.pid()))?;
        let threads = tasks.flatten().filter_map(|task| {
            let ranges = task.status().ok()?.cpus_allowed_list?.into_iter();
            Some((
                task.tid,
                ranges.flat_map(|(first, last)| first..=last).filter_map(|cpu| cpu.try_into().ok()).collect(),
            ))
        });
        let threads: Vec<_> = threads.collect();
        ensure!(!threads.is_empty(), "process {} has ended", self.pid());
        Ok(threads)
    }

    /// Every online CPU that any thread may run on, and whether all threads agree.
    pub fn cpus(&self, online: &CpuSet) -> Result<(CpuSet, bool)> {
        let sets: Vec<CpuSet> = self.threads()?.iter().map(|(_, cpus)| cpus.shared_with(online)).collect();
        let all: CpuSet = sets.iter().flat_map(CpuSet::iter).collect();
        let uniform = sets.iter().all(|cpus| *cpus == all);
        Ok((all, uniform))
    }

    /// A new thread inherits its parent's CPUs, and the parent may not have been moved yet. So this repeats
    /// until it meets no thread that it has not moved.
    pub fn set_affinity(&self, cpus: &CpuSet) -> Result<()> {
        let mut mask = nix::sched::CpuSet::new();
        cpus.iter().try_for_each(|cpu| mask.set(cpu.into())).context("thread affinity reaches only CPUs 0 to 1023")?;
        let mut moved = Vec::new();
        loop {
            let mut threads = self.threads()?;
            threads.retain(|(thread, has)| has != cpus && !moved.contains(thread));
            if threads.is_empty() {
                return Ok(());
            }
            for (thread, _) in threads {
                match nix::sched::sched_setaffinity(Pid::from_raw(thread), &mask) {
                    Ok(()) | Err(Errno::ESRCH) => moved.push(thread),
                    Err(Errno::EINVAL) => anyhow::bail!("the cpuset of its cgroup allows none of CPU {cpus}"),
                    Err(errno) => anyhow::bail!("cannot move thread {thread}: {errno}; it takes root or CAP_SYS_NICE"),
                }
            }
        }
    }
}
