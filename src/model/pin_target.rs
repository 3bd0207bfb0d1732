//! The places where etcd is looked for, as `pin.target` names them.

use std::fmt;
use std::str::FromStr;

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

pub const USUAL_TARGETS: [&str; 9] = [
    "pod:kube-system/etcd",
    "pod:openshift-etcd/etcd",
    "pod:kube-system/etcd-manager-main/etcd-manager",
    "docker:etcd",
    "service:etcd",
    "service:etcd-member",
    "service:/system.slice/microshift-etcd.scope",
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_reads_back_as_it_prints() {
        for text in USUAL_TARGETS {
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
