//! Finding etcd. Anyone can name a process or a container `etcd`, so a name alone is never enough.

use std::fmt;
use std::str::FromStr;
use std::time::Instant;

use anyhow::Result;

use super::cpuset::CpuSet;
use super::docker;
use super::report::{Cause, Refusal};
use crate::config::Config;
use crate::cri::{Container, Locator, Runtime};
use crate::host::{Host, Process};

/// Where an etcd may be.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// A container of a static pod whose name begins with `pod`.
    Pod {
        namespace: String,
        pod: String,
        container: String,
    },
    Docker(String),
    /// A host service, by its cgroup.
    Service(String),
}

const USUAL: [&str; 8] = [
    "pod:kube-system/etcd",
    "pod:openshift-etcd/etcd",
    "pod:kube-system/etcd-manager-main/etcd-manager",
    "docker:etcd",
    "service:etcd",
    "service:etcd-member",
    "service:/podruntime/etcd",
    "service:/system/etcd",
];

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or_default();
        let plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@/".contains(c));
        let pod = |namespace: &str, pod: &str, container: &str| Self::Pod {
            namespace: namespace.into(),
            pod: pod.into(),
            container: container.into(),
        };
        match (kind, &name.split('/').collect::<Vec<_>>()[..]) {
            ("pod", [namespace, container]) if plain => Ok(pod(namespace, "", container)),
            ("pod", [namespace, name, container]) if plain => Ok(pod(namespace, name, container)),
            ("docker", [name]) if plain => Ok(Self::Docker((*name).into())),
            ("service", [unit]) if plain => {
                Ok(Self::Service(format!("/system.slice/{}.service", unit.trim_end_matches(".service"))))
            }
            ("service", ["", ..]) if plain => Ok(Self::Service(name.into())),
            _ => Err(format!(
                "{text:?} is none of pod:NAMESPACE/[POD/]CONTAINER, docker:NAME, service:UNIT and service:/CGROUP"
            )),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod { namespace, pod, container } if pod.is_empty() => write!(f, "pod:{namespace}/{container}"),
            Self::Pod { namespace, pod, container } => write!(f, "pod:{namespace}/{pod}/{container}"),
            Self::Docker(name) => write!(f, "docker:{name}"),
            Self::Service(cgroup) => {
                let unit = cgroup.strip_prefix("/system.slice/").and_then(|unit| unit.strip_suffix(".service"));
                write!(f, "service:{}", unit.filter(|unit| !unit.contains('/')).unwrap_or(cgroup))
            }
        }
    }
}

pub struct Etcd {
    /// The same across restarts and re-creation.
    pub target: String,
    pub process: Process,
    pub owner: Owner,
    /// When it was found, if something that might own a second etcd could not be asked.
    pub doubted: Option<Instant>,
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

/// The processes that could be an etcd server, oldest first. The same program is also a proxy.
pub fn suspects(host: &Host) -> Vec<Process> {
    let mut suspects = host.processes_named(&["etcd"]);
    suspects.retain(|process| {
        let arguments = process.arguments();
        // A zombie has no arguments.
        !arguments.is_empty() && !arguments.iter().any(|word| ["grpc-proxy", "gateway"].contains(&word.as_str()))
    });
    suspects
}

/// This node's etcd, if it has exactly one.
pub async fn find_etcd(host: &Host, config: &Config) -> Option<Process> {
    Some(discover(host, config, &mut Locator::default(), suspects(host)).await.ok()??.process)
}

/// Puts each suspect to whatever could vouch for it.
pub async fn discover(
    host: &Host,
    config: &Config,
    locator: &mut Locator,
    mut suspects: Vec<Process>,
) -> Result<Option<Etcd>, Refusal> {
    let usual = || USUAL.iter().filter_map(|target| target.parse().ok()).collect();
    let targets: Vec<Target> = config.pin.target.clone().map_or_else(usual, |target| vec![target]);
    let (mut found, mut trouble) = (Vec::new(), None);
    for target in &targets {
        match claim(target, host, config, locator, &mut suspects).await {
            Ok(claimed) => found.extend(claimed),
            Err(error) => trouble = Some(Cause::Unknown.by()(error)),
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
        let server = |process: &Process| process.arguments().iter().any(|word| word.ends_with("server"));
        let k3s = host.processes_named(&["k3s", "k3s-server"]).iter().any(|p| p.belongs_to_host_root() && server(p));
        let why =
            "k3s runs its datastore inside its own process, so a pin would confine kubelet and the API server too";
        k3s.then(|| Cause::Embedded.because(why.to_owned()))
    };
    match found.pop() {
        Some(etcd) => Ok(Some(Etcd { doubted: trouble.map(|_| Instant::now()), ..etcd })),
        None => trouble.or_else(embedded).map_or(Ok(None), Err),
    }
}

/// Takes out of `suspects` the etcd of each thing that fits `target`.
async fn claim(
    target: &Target,
    host: &Host,
    config: &Config,
    locator: &mut Locator,
    suspects: &mut Vec<Process>,
) -> Result<Vec<Etcd>> {
    let (in_pod, outside) = (suspects.iter().any(Process::is_in_a_pod), !suspects.iter().all(Process::is_in_a_pod));
    let mut take = |belongs: &dyn Fn(&Process) -> bool, target: String, owner: Owner| {
        let process = suspects.remove(suspects.iter().position(belongs)?);
        Some(Etcd { target, process, owner, doubted: None })
    };
    // In a container etcd need not be the first process: under kops it is a child.
    let beside = |pid: i32| {
        let cgroups = host.process(pid).map(|first| first.cgroups()).unwrap_or_default();
        move |suspect: &Process| !cgroups.is_empty() && suspect.cgroups() == cgroups
    };
    let mut found = Vec::new();
    match target {
        Target::Pod { namespace, pod, container } if in_pod => {
            let runtime = locator.connect(config).await?;
            for running in runtime.static_containers(namespace, container).await? {
                let Some(name) = running.pod.as_ref().map(|owner| &owner.name).filter(|name| name.starts_with(pod))
                else {
                    continue;
                };
                let target = format!("pod:{namespace}/{name}/{container}");
                if let Some(pid) = runtime.container_pid(&running.id).await? {
                    found.extend(take(&beside(pid), target, Owner::Runtime(runtime.clone(), running.into())));
                }
            }
        }
        Target::Docker(name) if outside => {
            if let Some(container) = docker::Container::find(&config.pin.docker_endpoint, name).await? {
                found.extend(take(&beside(container.pid), target.to_string(), Owner::Docker(container)));
            }
        }
        Target::Service(cgroup) => {
            found.extend(take(&|suspect| suspect.cgroups().contains(cgroup), target.to_string(), Owner::Host));
        }
        Target::Pod { .. } | Target::Docker(_) => {}
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_reads_back_as_it_prints() {
        for text in USUAL {
            assert_eq!(text.parse::<Target>().unwrap().to_string(), text);
        }
        assert_eq!("service:etcd.service".parse::<Target>(), "service:/system.slice/etcd.service".parse());
        assert!(
            ["etcd", "docker:", "docker:a/b", "docker:a?b", "pod:etcd", "vm:etcd"]
                .iter()
                .all(|text| text.parse::<Target>().is_err())
        );
    }
}
