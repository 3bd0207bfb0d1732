//! Kubelet's settings, read as kubelet reads them: its file, then its drop-ins, then its flags.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

use super::distribution::DISTRIBUTIONS;
use super::flags::Flags;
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
const USUAL_KUBECONFIGS: [&str; 5] = [
    "/var/lib/kubelet/kubeconfig",
    "/etc/kubernetes/kubelet.conf",
    "/etc/kubernetes/kubeconfig-kubelet",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
    "/var/lib/k0s/kubelet.conf",
];

pub struct Kubelet {
    host: Host,
    overrides: config::Kubelet,
    /// Its own, or that of the distribution which runs it.
    process: Option<Process>,
    has_own_process: bool,
    /// Empty if neither its process nor a distribution can be seen.
    pub flags: Flags,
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
    /// `named` must give only processes that can be trusted, since their flags name the files that are read.
    pub fn find(host: &Host, overrides: &config::Kubelet, named: impl FnOnce(&[&str]) -> Vec<Process>) -> Self {
        let names = DISTRIBUTIONS.iter().flat_map(|distribution| distribution.processes).copied();
        let mut processes = named(&Vec::from_iter(names.chain(["kubelet"])));
        let mut take = |names: &[&str]| processes.extract_if(.., |process| names.contains(&&*process.name())).next();
        let own = take(&["kubelet"]).map(|process| (process.flags(), Some(process)));
        let has_own_process = own.is_some();
        let embedded = || {
            let found = DISTRIBUTIONS.iter().filter_map(|distribution| {
                let process = take(distribution.processes);
                Some((distribution.kubelet_flags(host, process.as_ref())?, process))
            });
            // One that is stopped shows only by its files, which a kubelet of another kind may have outlived.
            let best = found.min_by_key(|(_, process)| process.is_none());
            best.filter(|(_, process)| process.is_some() || first_present(host, &USUAL_KUBECONFIGS).is_none())
        };
        let (flags, process) = own.or_else(embedded).unwrap_or_default();
        Self {
            host: host.clone(),
            overrides: overrides.clone(),
            has_own_process,
            flags,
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

    /// Whether kubelet was seen, and names its node after the host unless it has `--hostname-override`.
    pub fn uses_host_name(&self) -> bool {
        self.has_own_process && matches!(self.flags.get("cloud-provider"), None | Some("" | "external"))
    }

    /// The file with the client certificate and key that kubelet has renewed by itself, if it does that.
    pub fn rotated_certificate(&self) -> Option<PathBuf> {
        let folder = self.path_flag("cert-dir").unwrap_or_else(|| "/var/lib/kubelet/pki".into());
        let current = Some(self.host.path(folder).join("kubelet-client-current.pem")).filter(|file| file.exists())?;
        self.flags
            .boolean("rotate-certificates")
            .or_else(|| self.settings().ok()?.rotate_certificates)?
            .then_some(current)
    }

    fn path_flag(&self, name: &str) -> Option<PathBuf> {
        self.flags.get(name).filter(|path| !path.is_empty()).map(|path| self.working_dir.join(path))
    }

    pub fn kubeconfig(&self) -> Option<PathBuf> {
        self.path_flag("kubeconfig").or_else(|| first_present(&self.host, &USUAL_KUBECONFIGS))
    }

    /// `None` if neither its process nor a file of its own says.
    pub fn runtime_endpoint(&self) -> Option<PathBuf> {
        if let Some(flag) = self.flags.get("container-runtime-endpoint") {
            return socket_path(flag).ok();
        }
        let set = self.settings().ok()?.container_runtime_endpoint.as_deref().filter(|set| !set.is_empty());
        socket_path(set.or(self.has_own_process.then_some(DEFAULT_RUNTIME))?).ok()
    }

    /// `None` if its settings cannot be read.
    pub fn max_pods(&self) -> Option<u64> {
        self.flags
            .get("max-pods")
            .map_or_else(|| Some(self.settings().ok()?.max_pods.unwrap_or(110)), |flag| flag.parse().ok())
    }

    pub fn pod_logs_dir(&self) -> PathBuf {
        let set = self.overrides.pod_logs_dir.clone().or_else(|| self.settings().ok()?.pod_logs_dir.clone());
        set.unwrap_or_else(|| "/var/log/pods".into())
    }

    /// A flag replaces all that the files say of its kind.
    pub fn eviction(&self) -> Result<Thresholds> {
        let read = |flag: &str, sign: char, set: &Option<BTreeMap<String, String>>| {
            let given = self.flags.all(flag).flat_map(|pairs| pairs.split(',')).filter_map(|it| it.split_once(sign));
            let given = given.map(|(signal, amount)| (signal.trim().into(), amount.trim().into())).collect();
            if self.flags.get(flag).is_some() { given } else { set.clone().unwrap_or_default() }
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
        self.flags
            .get("port")
            .and_then(|flag| flag.parse().ok())
            .or_else(|| self.settings().ok()?.port)
            .unwrap_or(10250)
    }

    pub fn node_ip(&self) -> Option<IpAddr> {
        self.flags.get("node-ip")?.split(',').next()?.trim().parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified())
    }

    pub fn cluster_dns(&self) -> Option<IpAddr> {
        let flag = self.flags.all("cluster-dns").next().and_then(|servers| servers.split(',').next());
        flag.or_else(|| Some(self.settings().ok()?.cluster_dns.as_ref()?.first()?))?.parse().ok()
    }

    /// The node's own DNS search domains, which kubelet passes on to pods.
    pub fn search_domains(&self) -> Vec<String> {
        let file = self.flags.get("resolv-conf").or_else(|| self.settings().ok()?.resolv_conf.as_deref());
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
        let text = match self.flags.get("reserved-cpus") {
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
                self.flags.get("cpu-manager-policy").or_else(|| self.settings().ok()?.cpu_manager_policy.as_deref());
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
        let usual = || self.flags.0.is_empty().then(|| first_present(&self.host, &USUAL_CONFIGS))?;
        let file = self.overrides.config.clone().or_else(|| self.path_flag("config")).or_else(usual);
        anyhow::ensure!(
            file.is_some() || !self.flags.0.is_empty(),
            "found neither a kubelet process nor its config file; set kubelet.config"
        );
        let [file, drop_ins] = [file, self.path_flag("config-dir")].map(|path| Some(self.host.path(path?)));
        Settings::read(file.as_deref(), drop_ins.as_deref())
    }
}

fn first_present(host: &Host, paths: &[&str]) -> Option<PathBuf> {
    paths.iter().map(PathBuf::from).find(|path| host.path(path).exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a host that has only these files, and no process.
    fn stopped(files: &[(&str, &str)]) -> (tempfile::TempDir, Kubelet) {
        let root = tempfile::tempdir().unwrap();
        let host = Host::under(root.path());
        for (path, text) in files {
            std::fs::create_dir_all(host.path(path).parent().unwrap()).unwrap();
            std::fs::write(host.path(path), text).unwrap();
        }
        (root, Kubelet::find(&host, &config::Kubelet::default(), |_| Vec::new()))
    }

    fn nodefs(kubelet: &Kubelet) -> Vec<String> {
        let thresholds = kubelet.eviction().unwrap().evicts_below.into_iter();
        thresholds.filter(|(signal, _)| signal == "nodefs.available").map(|(_, amount)| amount).collect()
    }

    #[test]
    fn microk8s_has_its_flags_in_a_file() {
        let flags = "--kubeconfig=${SNAP_DATA}/credentials/kubelet.config\n# --max-pods=1\n--root-dir $SNAP_COMMON/kubelet\n\
                     --eviction-hard=\"memory.available<100Mi,nodefs.available<1Gi\"";
        let kubeconfig = "/var/snap/microk8s/current/credentials/kubelet.config";
        let (_root, kubelet) = stopped(&[("/var/snap/microk8s/current/args/kubelet", flags), (kubeconfig, "")]);
        assert_eq!((kubelet.kubeconfig(), kubelet.max_pods()), (Some(kubeconfig.into()), Some(110)));
        assert_eq!(
            (kubelet.root_dir(), nodefs(&kubelet)),
            ("/var/snap/microk8s/common/kubelet".into(), vec!["1Gi".into()])
        );
    }

    #[test]
    fn k3s_has_its_own_thresholds_unless_its_settings_give_others() {
        let (kubeconfig, config) =
            (("/data/agent/kubelet.kubeconfig", ""), ("/etc/rancher/k3s/config.yaml", "data-dir: /data"));
        let (_root, before_drop_ins) = stopped(&[kubeconfig, config]);
        assert_eq!((nodefs(&before_drop_ins), before_drop_ins.runtime_endpoint()), (vec!["5%".into()], None));
        let (_root, kubelet) = stopped(&[
            kubeconfig,
            config,
            ("/etc/rancher/k3s/config.yaml.d/1.yaml", "kubelet-arg: [port=1]"),
            ("/etc/rancher/k3s/config.yaml.d/2.yaml", "kubelet-arg: eviction-hard=nodefs.available<7%"),
            ("/etc/rancher/k3s/config.yaml.d/3.yaml", "kubelet-arg+: [--max-pods=9]"),
        ]);
        assert_eq!((nodefs(&kubelet), kubelet.max_pods(), kubelet.port()), (vec!["7%".into()], Some(9), 10250));
    }

    #[test]
    fn the_files_that_a_distribution_has_left_behind_do_not_hide_another_kubelet_s() {
        let (_root, kubelet) =
            stopped(&[("/var/lib/rancher/k3s/agent/kubelet.kubeconfig", ""), ("/etc/kubernetes/kubelet.conf", "")]);
        assert_eq!(kubelet.kubeconfig(), Some("/etc/kubernetes/kubelet.conf".into()));
    }
}
