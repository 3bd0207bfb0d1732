//! Finding etcd. Anyone can name a process or a container `etcd`, so a name alone is never enough.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::docker;
use super::status::{Cause, Refusal};
use super::unmanaged::{self, PEER_PORT};
use crate::backoff::Backoff;
use crate::config::Config;
use crate::cri::Runtime;
use crate::host::{Host, K3S, Process};
use crate::model::{Container, CpuSet, Target, USUAL_TARGETS};
use crate::node::{ContainerProcesses, Locator, Trust, host_processes, static_containers};

/// A container's process appears a moment before its owner reports it, so the first retries are quick.
const SEARCH_AGAIN: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_mins(1));
/// How long the result of a search that could not ask every owner is used.
const PARTIAL_SEARCH_LASTS: Duration = Duration::from_mins(1);
const NAMES: [&str; 2] = ["etcd", "microshift-etcd"];

pub struct Etcd {
    /// The same across restarts and re-creation.
    pub target: String,
    pub process: Process,
    pub owner: Owner,
    /// When it was found, if something that might own a second etcd could not be asked.
    partial_since: Option<Instant>,
}

/// A direct write to a container's cgroup would be undone by whatever owns it.
pub enum Owner {
    Runtime(Runtime, Box<Container>),
    Docker(docker::Container),
    Host,
}

impl Etcd {
    pub async fn set_cpus(&self, cpus: &CpuSet) -> Result<()> {
        match &self.owner {
            Owner::Runtime(runtime, container) => Ok(runtime.set_cpus(&container.id, &cpus.to_string()).await?),
            Owner::Docker(container) => container.set_cpus(cpus).await,
            Owner::Host => self.process.set_affinity(cpus),
        }
    }
}

/// Remembers its last search, so that an unchanged node costs no call.
#[derive(Default)]
pub struct Finder {
    locator: Locator,
    etcd: Option<Etcd>,
    /// Once this node's etcd is known, no other process is taken for it while it restarts.
    has_found: bool,
    miss: Option<Miss>,
}

/// A search that found no etcd among these processes.
struct Miss {
    candidates: Vec<i32>,
    refusal: Option<Refusal>,
    backoff: Backoff,
    until: Instant,
}

impl Finder {
    /// Searches anew, unless the last etcd was given back with [`Self::keep`] and still runs.
    pub async fn find(&mut self, host: &Host, config: &Config) -> Result<Option<Etcd>, Refusal> {
        let current = |etcd: &Etcd| {
            etcd.process.is_alive() && etcd.partial_since.is_none_or(|since| since.elapsed() < PARTIAL_SEARCH_LASTS)
        };
        if let Some(etcd) = self.etcd.take().filter(current) {
            return Ok(Some(etcd));
        }
        let candidates = candidates(host, config);
        let pids: Vec<i32> = candidates.iter().map(Process::pid).collect();
        self.miss.take_if(|miss| miss.candidates != pids);
        if let Some(miss) = self.miss.as_ref().filter(|miss| Instant::now() < miss.until) {
            return miss.refusal.clone().map_or(Ok(None), Err);
        }
        let miss = self.miss.take();
        let found = match search(host, config, &mut self.locator, candidates).await {
            Ok(None) if !self.has_found => {
                unmanaged::refusal(&named_etcd(host), host, config, &mut self.locator).await.map_or(Ok(None), Err)
            }
            found => found,
        };
        if matches!(found, Ok(Some(_))) {
            self.has_found = true;
        } else {
            let mut backoff = miss.map_or(SEARCH_AGAIN, |miss| miss.backoff);
            let until = Instant::now() + backoff.next_delay();
            self.miss = Some(Miss { candidates: pids, refusal: found.as_ref().err().cloned(), backoff, until });
        }
        found
    }

    pub fn keep(&mut self, etcd: Etcd) {
        self.etcd = Some(etcd);
    }
}

/// A program of another name counts only where `pin.target` says that etcd is, and only by its port.
fn candidates(host: &Host, config: &Config) -> Vec<Process> {
    let mut candidates = named_etcd(host);
    let is_another = |it: &Process| !NAMES.iter().chain(K3S.processes).any(|name| *name == it.name());
    if config.pin.target.is_some() {
        candidates.extend(host.listening_process(PEER_PORT).filter(is_another));
    }
    candidates
}

/// The processes that could be an etcd server, oldest first. The same program is also a proxy.
fn named_etcd(host: &Host) -> Vec<Process> {
    let mut candidates = host.processes_named(&NAMES);
    candidates.retain(|process| {
        let arguments = process.flags().0;
        // A zombie has no arguments.
        !arguments.is_empty() && !arguments.iter().any(|word| ["grpc-proxy", "gateway"].contains(&word.as_str()))
    });
    candidates
}

/// This node's etcd, if it has exactly one.
pub async fn find_etcd(host: &Host, config: &Config) -> Option<Process> {
    Some(search(host, config, &mut Locator::default(), candidates(host, config)).await.ok()??.process)
}

/// Asks each target whether one of the candidates is its own.
async fn search(
    host: &Host,
    config: &Config,
    locator: &mut Locator,
    mut candidates: Vec<Process>,
) -> Result<Option<Etcd>, Refusal> {
    let targets = match &config.pin.target {
        Some(target) => vec![target.clone()],
        None => usual_targets(config, &candidates).await,
    };
    let (mut found, mut search_error) = (Vec::new(), None);
    for target in &targets {
        match find_in_target(target, host, config, locator, &mut candidates).await {
            Ok(owned) => found.extend(owned),
            Err(error) => search_error = Some(Cause::Unknown.by()(error)),
        }
    }
    if found.len() > 1 {
        let names =
            found.iter().map(|etcd| format!("{} (pid {})", etcd.target, etcd.process.pid())).collect::<Vec<_>>();
        return Err(
            Cause::Ambiguous.because(format!("{} could each be etcd; name one in pin.target", names.join(" and ")))
        );
    }
    let embedded = || {
        let is_server = |process: Process| process.flags().0.iter().any(|word| word.ends_with("server"));
        let k3s = host_processes(host, K3S.processes, Trust::HostRoot).any(is_server);
        let why =
            "k3s runs its datastore inside its own process, so a pin would confine kubelet and the API server too";
        k3s.then(|| Cause::Embedded.because(why.to_owned()))
    };
    match found.pop() {
        Some(etcd) => Ok(Some(Etcd { partial_since: search_error.map(|_| Instant::now()), ..etcd })),
        None => search_error.or_else(embedded).map_or(Ok(None), Err),
    }
}

/// Kubespray names a Docker container after its member, such as `etcd1`.
async fn usual_targets(config: &Config, candidates: &[Process]) -> Vec<Target> {
    let mut targets = Vec::from_iter(USUAL_TARGETS.iter().filter_map(|target| target.parse().ok()));
    for process in candidates.iter().filter(|process| !process.is_in_a_pod()) {
        let name = docker::Container::name_of(&config.pin.docker_endpoint, process).await;
        let is_a_member =
            |name: &String| name != "etcd" && name.trim_end_matches(|c: char| c.is_ascii_digit()) == "etcd";
        targets.extend(name.filter(is_a_member).map(Target::Docker));
    }
    targets
}

/// Takes out of `candidates` the etcd of each thing that fits `target`.
async fn find_in_target(
    target: &Target,
    host: &Host,
    config: &Config,
    locator: &mut Locator,
    candidates: &mut Vec<Process>,
) -> Result<Vec<Etcd>> {
    // An owner is asked only if one of the candidates could be its own.
    let (in_pod, outside) = (candidates.iter().any(Process::is_in_a_pod), !candidates.iter().all(Process::is_in_a_pod));
    let etcd = |process, target, owner| Etcd { target, process, owner, partial_since: None };
    let mut found = Vec::new();
    match target {
        Target::Pod { namespace, pod, container } if in_pod => {
            let runtime = locator.connect(config).await?;
            for running in static_containers(&runtime, namespace, container).await? {
                let Some(name) = running.pod.as_ref().map(|owner| &owner.name).filter(|name| name.starts_with(pod))
                else {
                    continue;
                };
                let target = format!("pod:{namespace}/{name}/{container}");
                let processes = ContainerProcesses::of(host, &runtime, &running.id).await?;
                let process = processes.and_then(|processes| processes.take_from(candidates));
                found.extend(
                    process.map(|process| etcd(process, target, Owner::Runtime(runtime.clone(), running.into()))),
                );
            }
        }
        Target::Docker(name) if outside => {
            if let Some(container) = docker::Container::find(&config.pin.docker_endpoint, name).await? {
                let processes = ContainerProcesses::with_first(host, container.pid);
                let process = processes.and_then(|processes| processes.take_from(candidates));
                found.extend(process.map(|process| etcd(process, target.to_string(), Owner::Docker(container))));
            }
        }
        Target::Service(cgroup) => {
            let index = candidates.iter().position(|candidate| candidate.cgroups().contains(cgroup));
            found.extend(index.map(|index| etcd(candidates.remove(index), target.to_string(), Owner::Host)));
        }
        Target::Pod { .. } | Target::Docker(_) => {}
    }
    Ok(found)
}
