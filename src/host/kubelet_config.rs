//! Kubelet's config file and its drop-ins, merged as kubelet merges them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::yaml;
use crate::file;
use crate::model::DEFAULT_EVICTION;

const SIZE_LIMIT: u64 = 1 << 20;
const MOST_DROP_INS: usize = 256;

/// The part of a KubeletConfiguration that we use. Keys are matched in lower case, as a drop-in's are.
#[derive(Debug, Default, Deserialize, PartialEq)]
pub struct Settings {
    #[serde(rename = "containerruntimeendpoint")]
    pub container_runtime_endpoint: Option<String>,
    #[serde(rename = "cpumanagerpolicy")]
    pub cpu_manager_policy: Option<String>,
    #[serde(rename = "evictionhard")]
    pub eviction_hard: Option<BTreeMap<String, String>>,
    #[serde(rename = "evictionminimumreclaim")]
    pub eviction_minimum_reclaim: Option<BTreeMap<String, String>>,
    #[serde(rename = "evictionsoft")]
    pub eviction_soft: Option<BTreeMap<String, String>>,
    #[serde(rename = "maxpods")]
    pub max_pods: Option<u64>,
    #[serde(rename = "podlogsdir")]
    pub pod_logs_dir: Option<PathBuf>,
    pub port: Option<u16>,
    #[serde(rename = "resolvconf")]
    pub resolv_conf: Option<String>,
    #[serde(rename = "clusterdns")]
    pub cluster_dns: Option<Vec<String>>,
    /// YAML makes a number of a bare `0`.
    #[serde(rename = "reservedsystemcpus")]
    pub reserved_system_cpus: Option<Value>,
    #[serde(rename = "rotatecertificates")]
    pub rotate_certificates: Option<bool>,
}

/// The keys of [`Settings`]. The config file, unlike a drop-in, has to spell them exactly.
const KEYS: [&str; 12] = [
    "containerRuntimeEndpoint",
    "cpuManagerPolicy",
    "evictionHard",
    "evictionMinimumReclaim",
    "evictionSoft",
    "maxPods",
    "podLogsDir",
    "port",
    "resolvConf",
    "clusterDNS",
    "reservedSystemCPUs",
    "rotateCertificates",
];

impl Settings {
    pub(super) fn read(file: Option<&Path>, drop_in_dir: Option<&Path>) -> Result<Self> {
        let mut merged = Value::Object(Map::new());
        let mut add = |layer: Map<String, Value>| {
            yaml::merge_patch(&mut merged, layer.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect());
        };
        let mut layer = file.map(|file| read_layer(file, yaml::json_struct)).transpose()?.unwrap_or_default();
        // The default thresholds come with the file, whose own replace them unless it says otherwise. A drop-in's add.
        layer.retain(|_, value| !value.is_null());
        let merges = layer.get("mergeDefaultEvictionSettings") == Some(&true.into());
        if file.is_some() && (merges || !layer.contains_key("evictionHard")) {
            add(Map::from_iter([("evictionHard".into(), Value::from_iter(DEFAULT_EVICTION))]));
        }
        layer.retain(|key, _| KEYS.contains(&key.as_str()));
        for key in ["podLogsDir", "resolvConf"] {
            if let (Some(Value::String(path)), Some(folder)) = (layer.get_mut(key), file.and_then(Path::parent))
                && !path.is_empty()
            {
                *path = folder.join(&path).to_string_lossy().into_owned();
            }
        }
        add(layer);
        let mut drop_ins = Vec::new();
        drop_in_dir.map_or(Ok(()), |dir| collect_drop_ins(dir, &mut drop_ins))?;
        for file in drop_ins {
            add(read_layer(&file, |text| serde_json::from_slice(text).ok())?);
        }
        let mut settings: Self = serde_json::from_value(merged).context("cannot understand kubelet's config")?;
        // To kubelet these zero values mean the default.
        settings.max_pods.take_if(|pods| *pods == 0);
        settings.port.take_if(|port| *port == 0);
        settings.pod_logs_dir.take_if(|dir| dir.as_os_str().is_empty());
        Ok(settings)
    }
}

/// Kubelet reads only a file's first document.
fn read_layer(file: &Path, as_json: fn(&[u8]) -> Option<Value>) -> Result<Map<String, Value>> {
    let context = || format!("cannot read kubelet's config {}", file.display());
    let text = file::read(file, SIZE_LIMIT).with_context(context)?;
    match as_json(&text) {
        Some(Value::Object(layer)) => Ok(layer),
        _ => Ok(yaml::documents(&text, 1).with_context(context)?.pop().unwrap_or_default()),
    }
}

/// Kubelet takes the `.conf` files of the whole tree, in order of name.
fn collect_drop_ins(dir: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    let entries = std::fs::read_dir(dir).and_then(|entries| entries.collect::<Result<Vec<_>, _>>());
    let mut entries = entries.with_context(|| format!("cannot read kubelet's drop-ins in {}", dir.display()))?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        if entry.file_type()?.is_dir() {
            collect_drop_ins(&entry.path(), files)?;
        } else if entry.file_name().as_encoded_bytes().ends_with(b".conf") {
            ensure!(files.len() < MOST_DROP_INS, "kubelet has more than {MOST_DROP_INS} drop-ins in {}", dir.display());
            files.push(entry.path());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &[u8], drop_ins: &[&str]) -> Settings {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("config"), file).unwrap();
        for (index, text) in drop_ins.iter().enumerate() {
            std::fs::write(dir.path().join(format!("{index}.conf")), text).unwrap();
        }
        Settings::read(Some(&dir.path().join("config")), Some(dir.path())).unwrap()
    }

    #[test]
    fn a_map_merges_across_drop_ins_and_within_json_but_not_within_yaml() {
        let soft = |file: &str, drop_ins| format!("{:?}", read(file.as_bytes(), drop_ins).eviction_soft.unwrap());
        let drop_ins = ["evictionSoft: {B: 2%, C: null}", r#"{"evictionSoft": {"D": "1%"}}"#];
        assert_eq!(soft("evictionSoft: {A: 1%, B: 1%, C: 1%}", &drop_ins), r#"{"A": "1%", "B": "2%", "D": "1%"}"#);
        assert_eq!(soft("evictionSoft: {A: 1%}\nevictionSoft: {B: 1%}", &[]), r#"{"B": "1%"}"#);
        let json = r#"{"evictionSoft": {"A": "1%"}, "evictionSoft": {"B": "1%"}}"#;
        assert_eq!(soft(json, &[]), r#"{"A": "1%", "B": "1%"}"#);
    }

    #[test]
    fn only_a_config_file_brings_the_default_thresholds() {
        assert_eq!(read(b"", &[]).eviction_hard.unwrap().len(), DEFAULT_EVICTION.len());
        assert_eq!(Settings::read(None, None).unwrap().eviction_hard, None);
    }

    #[test]
    fn every_form_of_yaml_that_kubelet_takes_is_read() {
        let utf16: Vec<u8> = "\u{feff}maxPods: 7\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for text in [
            &utf16[..],
            "\u{feff}maxPods: 7\r\n".as_bytes(),
            b"---\nmaxPods: 7\n---\nmaxPods: 8\n",
            b"base: &base {maxPods: 7}\n<<: *base\n",
            b"maxPods: 7\nmaxpods: 8\n",
            b"{\n\t\"maxPods\": 6,\n\t\"maxPods\": 7\n}",
        ] {
            assert_eq!(read(text, &[]).max_pods, Some(7), "{}", String::from_utf8_lossy(text));
        }
        assert_eq!(read(b"maxPods: 0\nport: 0\npodLogsDir: ''", &[]), read(b"", &[]));
    }
}
