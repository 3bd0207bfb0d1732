//! The distributions that run kubelet inside a program of their own. Each entry gives the flags that its kubelet would
//! have as a process by itself, so that all else is read as on any other node.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::flags::Flags;
use super::process::Process;
use super::root::Host;
use super::yaml;

pub struct Distribution {
    /// The names that its process can have.
    pub processes: &'static [&'static str],
    /// The process is there only while it runs.
    flags: fn(&Host, Option<&Process>) -> Vec<String>,
}

pub const K3S: Distribution = Distribution { processes: &["k3s-server", "k3s-agent", "k3s"], flags: k3s };
pub const DISTRIBUTIONS: [Distribution; 3] = [
    K3S,
    Distribution { processes: &["kubelite"], flags: microk8s },
    Distribution { processes: &["microshift"], flags: microshift },
];

const K3S_EVICTION: [(&str, &str); 2] = [
    ("eviction-hard", "imagefs.available<5%,nodefs.available<5%"),
    ("eviction-minimum-reclaim", "imagefs.available=10%,nodefs.available=10%"),
];

impl Distribution {
    /// `None` unless it has a kubelet on this host.
    pub(super) fn kubelet_flags(&self, host: &Host, process: Option<&Process>) -> Option<Flags> {
        let flags = Flags((self.flags)(host, process));
        host.path(flags.get("kubeconfig")?).exists().then_some(flags)
    }
}

fn microshift(_: &Host, _: Option<&Process>) -> Vec<String> {
    let folder = "/var/lib/microshift/resources/kubelet";
    vec![format!("--kubeconfig={folder}/kubeconfig"), format!("--config={folder}/config/config.yaml")]
}

/// Its file has comments, quotes that mean nothing, and snap's variables.
fn microk8s(host: &Host, _: Option<&Process>) -> Vec<String> {
    let mut text = host.read("/var/snap/microk8s/current/args/kubelet").unwrap_or_default().replace(['"', '\''], "");
    for (name, folder) in [("SNAP_DATA", "/var/snap/microk8s/current"), ("SNAP_COMMON", "/var/snap/microk8s/common")] {
        text = text.replace(&format!("${{{name}}}"), folder).replace(&format!("${name}"), folder);
    }
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(str::split_whitespace).map(str::to_owned).collect()
}

/// K3s wipes its own command line as it starts. But it unpacks its program to `DATA_DIR/data/HASH/bin`.
fn k3s(host: &Host, process: Option<&Process>) -> Vec<String> {
    let own = Flags([k3s_config(host), process.map(|process| process.flags().0).unwrap_or_default()].concat());
    let unpacked = process.and_then(|process| Some(process.executable()?.ancestors().nth(4)?.to_owned()));
    let folders =
        [unpacked, own.get("data-dir").or(own.get("d")).map(PathBuf::from), Some("/var/lib/rancher/k3s".into())];
    let mut folders = folders.into_iter().flatten().map(|folder| folder.join("agent"));
    let Some(agent) = folders.find(|agent| host.path(agent).join("kubelet.kubeconfig").exists()) else {
        return Vec::new();
    };

    let given = Flags(own.all("kubelet-arg").map(|flag| format!("--{}", flag.trim_start_matches('-'))).collect());
    let (kubeconfig, drop_ins) = (agent.join("kubelet.kubeconfig"), agent.join("etc/kubelet.conf.d"));
    // From 1.32 its defaults are a drop-in, beside which it copies any that it is given. Before, they were flags.
    let mut own = match host.path(&drop_ins).exists() {
        true => vec![flag("config-dir", &drop_ins.to_string_lossy())],
        false => {
            let defaults = K3S_EVICTION.iter().filter(|(name, _)| given.get(name).is_none());
            defaults.map(|(name, value)| flag(name, value)).collect()
        }
    };
    own.push(flag("kubeconfig", &kubeconfig.to_string_lossy()));
    [given.0, own].concat()
}

/// Its config file and drop-ins, as flags. A key replaces what earlier files say, unless it ends in `+`.
fn k3s_config(host: &Host) -> Vec<String> {
    let drop_ins = std::fs::read_dir(host.path("/etc/rancher/k3s/config.yaml.d")).into_iter().flatten().flatten();
    let mut files = Vec::from_iter(drop_ins.map(|file| Path::new("config.yaml.d").join(file.file_name())));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml" || extension == "yml"));
    files.sort();
    let read = |file: PathBuf| -> Option<Map<String, Value>> {
        yaml::documents(host.read(Path::new("/etc/rancher/k3s").join(file)).ok()?.as_bytes(), 1).ok()?.pop()
    };
    let mut flags: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (key, value) in ["config.yaml".into()].into_iter().chain(files).filter_map(read).flatten() {
        let name = key.trim_end_matches('+');
        let earlier = flags.entry(name.to_owned()).or_default();
        earlier.retain(|_| name != key);
        let values = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        earlier.extend(values.iter().filter_map(Value::as_str).map(|value| flag(name, value)));
    }
    flags.into_values().flatten().collect()
}

fn flag(name: &str, value: &str) -> String {
    format!("--{name}={value}")
}
