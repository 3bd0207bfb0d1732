//! Kubelet's settings, read as kubelet reads them: its file, then its drop-ins, then its flags.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

use super::kubelet_config::Settings;
use super::process::Process;
use super::root::Host;
use crate::config::{self, socket_path};
use crate::model::{CpuSet, Thresholds};
use crate::text::causes;

const DEFAULT_RUNTIME: &str = "/run/containerd/containerd.sock";
/// Where distributions keep these files, for when no kubelet process can be seen.
const USUAL_CONFIGS: [&str; 4] = [
    "/var/lib/kubelet/config.yaml",
    "/etc/kubernetes/kubelet/config.json",
    "/etc/kubernetes/kubelet-config.yaml",
    "/etc/kubernetes/kubelet.yaml",
];
const USUAL_KUBECONFIGS: [&str; 7] = [
    "/var/lib/kubelet/kubeconfig",
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/kubeconfig-kubelet",
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
    "/var/lib/k0s/kubelet.conf",
    "/var/snap/microk8s/current/credentials/kubelet.config",
];

pub struct Kubelet {
    host: Host,
    overrides: config::Kubelet,
    process: Option<Process>,
    /// Empty if no kubelet process can be seen.
    arguments: Vec<String>,
    working_dir: PathBuf,
    /// Read at the first need, so that a question which a flag answers opens no file.
    settings: OnceLock<Result<Settings>>,
}

/// CPUs that one container has to itself.
pub struct Grant {
    pub pod: String,
    pub container: String,
    pub cpus: CpuSet,
}

impl Kubelet {
    /// `process` must be one that can be trusted, since its flags name the files that are read.
    pub fn new(host: &Host, overrides: &config::Kubelet, process: Option<Process>) -> Self {
        Self {
            host: host.clone(),
            overrides: overrides.clone(),
            arguments: process.as_ref().map(|process| process.arguments()).unwrap_or_default(),
            working_dir: process.as_ref().and_then(|process| process.working_dir()).unwrap_or_else(|| "/".into()),
            process,
            settings: OnceLock::new(),
        }
    }

    /// Whether its process was seen, and has not ended since.
    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(Process::is_alive)
    }

    pub(super) fn pid(&self) -> Option<i32> {
        self.process.as_ref().map(Process::pid)
    }

    /// Has its config files read again when they are next needed.
    pub fn refresh(&mut self) {
        self.settings.take();
    }

    /// The last value given for a flag.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flag_values(name).last()
    }

    /// Each value given for a flag, as `--name=value` or `--name value`.
    fn flag_values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.flag_positions(name)
            .filter_map(|(index, value)| value.or(self.arguments.get(index + 1).map(String::as_str)))
    }

    /// Where a flag stands, and what follows its `=`. Kubelet takes `_` for `-` in a flag's name.
    fn flag_positions(&self, name: &str) -> impl Iterator<Item = (usize, Option<&str>)> {
        self.arguments.iter().enumerate().filter_map(move |(index, argument)| {
            let flag = argument.strip_prefix("--")?;
            let (given, value) = flag.split_once('=').map_or((flag, None), |(given, value)| (given, Some(value)));
            (given.replace('_', "-") == name).then_some((index, value))
        })
    }

    /// Whether kubelet was seen, and names its node after the host unless it has `--hostname-override`.
    pub fn uses_host_name(&self) -> bool {
        self.process.is_some() && matches!(self.flag("cloud-provider"), None | Some("" | "external"))
    }

    /// The file with the client certificate and key that kubelet has renewed by itself, if it does that.
    pub fn rotated_certificate(&self) -> Option<PathBuf> {
        let folder = self.path_flag("cert-dir").unwrap_or_else(|| "/var/lib/kubelet/pki".into());
        let current = Some(self.host.path(folder).join("kubelet-client-current.pem")).filter(|file| file.exists())?;
        let flag =
            self.flag_positions("rotate-certificates").last().and_then(|(_, value)| value.map_or(Some(true), go_bool));
        flag.or_else(|| self.settings().ok()?.rotate_certificates)?.then_some(current)
    }

    fn path_flag(&self, name: &str) -> Option<PathBuf> {
        self.flag(name).filter(|path| !path.is_empty()).map(|path| self.working_dir.join(path))
    }

    fn first_present(&self, paths: &[&str]) -> Option<PathBuf> {
        paths.iter().map(PathBuf::from).find(|path| self.host.path(path).exists())
    }

    pub fn kubeconfig(&self) -> Option<PathBuf> {
        self.path_flag("kubeconfig").or_else(|| self.first_present(&USUAL_KUBECONFIGS))
    }

    /// `None` if neither its process nor a file of its own says.
    pub fn runtime_endpoint(&self) -> Option<PathBuf> {
        if let Some(flag) = self.flag("container-runtime-endpoint") {
            return socket_path(flag).ok();
        }
        let set = self.settings().ok()?.container_runtime_endpoint.as_deref().filter(|set| !set.is_empty());
        socket_path(set.or(self.process.as_ref().map(|_| DEFAULT_RUNTIME))?).ok()
    }

    /// Whether a feature gate is set, and to what. `None` also if its settings cannot be read.
    pub fn feature_gate(&self, name: &str) -> Option<bool> {
        let pairs = self.flag_values("feature-gates").flat_map(|gates| gates.split(','));
        let own = pairs.filter_map(|pair| pair.split_once('=')).filter(|(gate, _)| gate.trim() == name);
        let flag = own.last().and_then(|(_, value)| go_bool(value.trim()));
        flag.or_else(|| self.settings().ok()?.feature_gates.as_ref()?.get(name).copied())
    }

    /// `None` if its settings cannot be read.
    pub fn max_pods(&self) -> Option<u64> {
        self.flag("max-pods")
            .map_or_else(|| Some(self.settings().ok()?.max_pods.unwrap_or(110)), |flag| flag.parse().ok())
    }

    pub fn pod_logs_dir(&self) -> PathBuf {
        let set = self.overrides.pod_logs_dir.clone().or_else(|| self.settings().ok()?.pod_logs_dir.clone());
        set.unwrap_or_else(|| "/var/log/pods".into())
    }

    /// A flag replaces all that the files say of its kind.
    pub fn eviction(&self) -> Result<Thresholds> {
        let read = |flag: &str, sign: char, set: &Option<BTreeMap<String, String>>| {
            let given = self.flag_values(flag).flat_map(|pairs| pairs.split(',')).filter_map(|it| it.split_once(sign));
            let given = given.map(|(signal, amount)| (signal.trim().into(), amount.trim().into())).collect();
            if self.flag(flag).is_some() { given } else { set.clone().unwrap_or_default() }
        };
        let set = self.settings()?;
        let (hard, soft) =
            (read("eviction-hard", '<', &set.eviction_hard), read("eviction-soft", '<', &set.eviction_soft));
        Ok(Thresholds {
            evicts_below: hard.into_iter().chain(soft).collect(),
            minimum_reclaim: read("eviction-minimum-reclaim", '=', &set.eviction_minimum_reclaim),
        })
    }

    pub fn root_dir(&self) -> PathBuf {
        let set = self.overrides.root_dir.clone().or_else(|| self.path_flag("root-dir"));
        set.unwrap_or_else(|| "/var/lib/kubelet".into())
    }

    pub fn port(&self) -> u16 {
        self.flag("port").and_then(|flag| flag.parse().ok()).or_else(|| self.settings().ok()?.port).unwrap_or(10250)
    }

    pub fn node_ip(&self) -> Option<IpAddr> {
        self.flag("node-ip")?.split(',').next()?.trim().parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified())
    }

    pub fn cluster_dns(&self) -> Option<IpAddr> {
        let flag = self.flag_values("cluster-dns").next().and_then(|servers| servers.split(',').next());
        flag.or_else(|| Some(self.settings().ok()?.cluster_dns.as_ref()?.first()?))?.parse().ok()
    }

    /// The node's own DNS search domains, which kubelet passes on to pods.
    pub fn search_domains(&self) -> Vec<String> {
        let file = self.flag("resolv-conf").or_else(|| self.settings().ok()?.resolv_conf.as_deref());
        // A pod may not see that file, but kubelet has then made its /etc/resolv.conf from it.
        let text = file
            .and_then(|file| self.host.read(file).ok())
            .or_else(|| self.host.read("/etc/resolv.conf").ok())
            .unwrap_or_default();
        let line = text.lines().rev().find_map(|line| line.strip_prefix("search")).unwrap_or_default();
        line.split_whitespace()
            .map(|domain| domain.trim_matches('.').to_owned())
            .filter(|domain| !domain.is_empty())
            .collect()
    }

    pub fn reserved_cpus(&self) -> Result<CpuSet> {
        let text = match self.flag("reserved-cpus") {
            Some(flag) => flag.to_owned(),
            None => self
                .settings()?
                .reserved_system_cpus
                .as_ref()
                .map(|cpus| cpus.to_string().replace('"', ""))
                .unwrap_or_default(),
        };
        let cpus: CpuSet =
            text.parse().map_err(anyhow::Error::msg).context("cannot read kubelet's reservedSystemCPUs")?;
        anyhow::ensure!(!cpus.is_empty(), "kubelet has no reservedSystemCPUs; set it, or give pin.cpus a list");
        Ok(cpus)
    }

    /// What the CPU manager has granted, by its checkpoint. One that cannot be read is an error,
    /// and one that is missing is too if kubelet is known to keep one.
    pub fn exclusive_cpus(&self) -> Result<Vec<Grant>> {
        #[derive(Deserialize)]
        struct Checkpoint {
            #[serde(rename = "policyName")]
            _policy: String,
            entries: Option<BTreeMap<String, BTreeMap<String, CpuSet>>>,
        }
        let path = self.root_dir().join("cpu_manager_state");
        if matches!(self.host.path(&path).try_exists(), Ok(false)) {
            let policy =
                self.flag("cpu-manager-policy").or_else(|| self.settings().ok()?.cpu_manager_policy.as_deref());
            // A kubelet writes the file under every policy, so with one running we are looking in the wrong place.
            if self.process.is_none() && policy != Some("static") {
                return Ok(Vec::new());
            }
        }
        let checkpoint = self.host.read(&path).and_then(|json| Ok(serde_json::from_str::<Checkpoint>(&json)?));
        let checkpoint =
            checkpoint.with_context(|| format!("cannot tell the exclusive CPUs from {}", path.display()))?;
        let pods = checkpoint.entries.into_iter().flatten();
        Ok(pods
            .flat_map(|(pod, own)| {
                own.into_iter().map(move |(container, cpus)| Grant { pod: pod.clone(), container, cpus })
            })
            .collect())
    }

    /// What its config file and drop-ins say.
    fn settings(&self) -> Result<&Settings> {
        self.settings.get_or_init(|| self.read_settings()).as_ref().map_err(|error| anyhow!(causes(error.as_ref())))
    }

    fn read_settings(&self) -> Result<Settings> {
        let usual = || self.arguments.is_empty().then(|| self.first_present(&USUAL_CONFIGS))?;
        let file = self.overrides.config.clone().or_else(|| self.path_flag("config")).or_else(usual);
        anyhow::ensure!(
            file.is_some() || !self.arguments.is_empty(),
            "found neither a kubelet process nor its config file; set kubelet.config"
        );
        let [file, drop_ins] = [file, self.path_flag("config-dir")].map(|path| Some(self.host.path(path?)));
        Settings::read(file.as_deref(), drop_ins.as_deref())
    }
}

fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_read_as_kubelet_reads_them() {
        let line = "kubelet --max_pods 7 --node-ip  --cluster-dns=10.0.0.1 --cluster-dns=10.0.0.2 \
                    --feature-gates=A=true,B=false --feature-gates B=1";
        let kubelet = Kubelet {
            arguments: line.split(' ').map(str::to_owned).collect(),
            ..Kubelet::new(&Host::under("/nonexistent"), &config::Kubelet::default(), None)
        };
        assert_eq!((kubelet.max_pods(), kubelet.flag("node-ip")), (Some(7), Some("")));
        assert_eq!(kubelet.cluster_dns(), "10.0.0.1".parse().ok());
        assert_eq!(["A", "B", "C"].map(|gate| kubelet.feature_gate(gate)), [Some(true), Some(true), None]);
    }
}
