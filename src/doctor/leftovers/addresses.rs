//! Pod addresses that the CNI plugin `host-local` holds for sandboxes that no longer exist.
//!
//! It has a folder for each network, and there a file for each address, whose first line is the sandbox's id.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::Result;
use ipnet::Ipv4Net;
use serde_json::Value;

use super::unclaimed::Claims;
use crate::doctor::deadline::Deadline;
use crate::doctor::finding::{Code, Finding};
use crate::file;
use crate::node::in_a_pod;

/// Where most runtimes read their CNI config, and where k3s and RKE2 do.
const CONFIG_FOLDERS: [&str; 3] =
    ["/etc/cni/net.d", "/var/lib/rancher/k3s/agent/etc/cni/net.d", "/var/lib/rancher/rke2/agent/etc/cni/net.d"];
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

pub async fn check(claims: &Claims<'_>, deadline: Deadline) -> Vec<Finding> {
    if in_a_pod() {
        return vec![Code::PodAddressesUnknown.because("this pod cannot see the CNI's files")];
    }
    let mut networks = match deadline.bound_blocking(read_networks).await {
        Ok(networks) => networks,
        Err(error) => return vec![Code::PodAddressesUnknown.failed(&error)],
    };
    networks.retain(|network| network.is_configured || network.addresses.iter().any(|it| claims.has(&it.sandbox)));
    let judge = |Network { folder, addresses, is_full, .. }: &Network| {
        let stale = claims.unclaimed(addresses, |address| (&address.sandbox, address.age));
        let held = format!("{} of its {} addresses are stale", stale.len(), addresses.len());
        let finding = match (stale.len(), is_full) {
            (0, _) => Code::PodAddressesOk.because(held),
            (_, false) => Code::PodAddressesStale.because(format!("{held}: their sandboxes do not exist")),
            (_, true) => Code::PodAddressesExhausted
                .because(format!("{held}: their sandboxes do not exist, and no address is left for a new pod")),
        };
        let files = stale.iter().map(|address| folder.join(address.ip.to_string()).display().to_string());
        finding.about(&folder.display().to_string()).with_items(files)
    };
    networks.iter().map(judge).collect()
}

fn read_networks() -> Result<Vec<Network>> {
    let configs: Value = CONFIG_FOLDERS.iter().filter_map(|folder| first_config(folder.as_ref())).collect();
    let subnets: Vec<Ipv4Net> = values_of(&configs, "subnet").iter().filter_map(|it| it.parse().ok()).collect();
    let names = values_of(&configs, "name");
    let mut networks = Vec::new();
    for parent in values_of(&configs, "dataDir").into_iter().chain([DATA_FOLDER]).collect::<BTreeSet<_>>() {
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

/// A runtime uses only the first.
fn first_config(folder: &Path) -> Option<Value> {
    let is_config =
        |path: &PathBuf| path.extension().is_some_and(|it| it == "conf" || it == "conflist" || it == "json");
    serde_json::from_slice(&file::read(&entries(folder).ok()?.into_iter().find(is_config)?, 1 << 20).ok()?).ok()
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
    // A file from before the clock was set back is as old as any.
    let age = path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or(Duration::MAX);
    Some(Address { ip, sandbox, age })
}
