//! Pod addresses that the CNI plugin `host-local` holds for sandboxes that no longer exist.
//!
//! It has a folder for each network, and there a file for each address, whose first line is the sandbox's id.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Result, ensure};
use ipnet::Ipv4Net;
use serde_json::Value;

use super::unclaimed::{Claims, LONGEST_START};
use crate::cri::Runtime;
use crate::doctor::deadline::Deadline;
use crate::doctor::finding::{Code, Finding};
use crate::file;
use crate::node::in_a_pod;

const CONFIG_FOLDER: &str = "/etc/cni/net.d";
const DATA_FOLDER: &str = "/var/lib/cni/networks";

struct Network {
    folder: PathBuf,
    /// Whether the runtime's CNI config names it. Podman and nerdctl keep networks of theirs in the same place.
    is_configured: bool,
    addresses: Vec<Address>,
    is_full: bool,
}

struct Address {
    ip: IpAddr,
    sandbox: String,
    age: Duration,
}

/// `pod_cidrs` are the Node's, which flannel and others take in place of a subnet of their own.
pub async fn check(
    runtime: &Runtime,
    claims: &Claims<'_>,
    pod_cidrs: &[String],
    deadline: Deadline,
) -> Result<Vec<Finding>> {
    ensure!(!in_a_pod(), "this pod cannot see the CNI's files");
    let (loaded, pod_cidrs) = (deadline.bound(async { Ok(runtime.cni_configs().await?) }).await?, pod_cidrs.to_vec());
    let read = move || read_networks(&loaded.or_else(first_config).unwrap_or_default(), &pod_cidrs);
    let judge = |Network { folder, is_configured, addresses, is_full }: &Network| {
        let is_in_use = addresses.iter().any(|address| claims.has(&address.sandbox));
        let stale = claims.unclaimed(addresses, |address| (&address.sandbox, address.age));
        let held = format!("{} of its {} addresses are stale", stale.len(), addresses.len());
        let files = stale.iter().map(|it| (folder.join(it.ip.to_string()).display().to_string(), it.age)).collect();
        let finding = if !is_in_use && !is_configured {
            return None;
        } else if stale.is_empty() {
            Code::PodAddressesOk.because(held)
        } else if !is_in_use && !claims.is_confirmed {
            let doubt = "unless this runtime is not kubelet's, which only the API server can tell";
            Code::PodAddressesUnknown.because(format!("{held}, {doubt}"))
        } else {
            let (code, rest) = match is_full {
                true => (Code::PodAddressesExhausted, ", and no address is left for a new pod"),
                false => (Code::PodAddressesStale, ""),
            };
            claims.with_remedy(code.because(format!("{held}: their sandboxes do not exist{rest}")), files, "rm")
        };
        Some(finding.about(&folder.display().to_string()))
    };
    Ok(deadline.bound_blocking(read).await?.iter().filter_map(judge).collect())
}

fn read_networks(config: &Value, pod_cidrs: &[String]) -> Result<Vec<Network>> {
    let subnets = values_of(config, "subnet").into_iter().chain(pod_cidrs.iter().map(String::as_str));
    let subnets: Vec<Ipv4Net> = subnets.filter_map(|subnet| subnet.parse().ok()).collect();
    let names = values_of(config, "name");
    let mut networks = Vec::new();
    for parent in values_of(config, "dataDir").into_iter().chain([DATA_FOLDER]).collect::<BTreeSet<_>>() {
        for folder in entries(parent.as_ref())?.into_iter().filter(|path| path.is_dir()) {
            let addresses: Vec<Address> = entries(&folder)?.iter().filter_map(|path| read_address(path)).collect();
            // The gateway takes one.
            let is_full = |subnet: &Ipv4Net| {
                let within = addresses.iter().filter(|it| matches!(it.ip, IpAddr::V4(ip) if subnet.contains(&ip)));
                subnet.hosts().nth(within.count() + 1).is_none()
            };
            let is_configured = names.iter().any(|name| folder.ends_with(name));
            networks.push(Network { is_configured, is_full: subnets.iter().any(is_full), folder, addresses });
        }
    }
    Ok(networks)
}

/// In order of name. A folder that does not exist has none.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
    };
    paths.map(Vec::from_iter).map_err(file::naming(folder))
}

/// For a runtime that does not tell which it has loaded.
fn first_config() -> Option<Value> {
    let is_config =
        |path: &PathBuf| path.extension().is_some_and(|it| it == "conf" || it == "conflist" || it == "json");
    serde_json::from_slice(
        &file::read(&entries(CONFIG_FOLDER.as_ref()).ok()?.into_iter().find(is_config)?, 1 << 20).ok()?,
    )
    .ok()
}

/// At any depth, since a plugin such as Multus holds the configs of others.
fn values_of<'a>(config: &'a Value, key: &str) -> Vec<&'a str> {
    let inner =
        config.as_array().into_iter().flatten().chain(config.as_object().into_iter().flat_map(|it| it.values()));
    config[key].as_str().into_iter().chain(inner.flat_map(|value| values_of(value, key))).collect()
}

/// `None` for the folder's other files, and for an address that has just been released.
fn read_address(path: &Path) -> Option<Address> {
    let ip = path.file_name()?.to_str()?.parse().ok()?;
    let text = file::read(path, 4096).ok()?;
    let sandbox = String::from_utf8_lossy(&text).lines().next().unwrap_or_default().trim().to_owned();
    // A file from before the clock was set back has no known age, and counts as young.
    let age = path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or(LONGEST_START);
    Some(Address { ip, sandbox, age })
}
