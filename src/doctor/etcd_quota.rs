//! Whether etcd has run out of room. Finished pods fill it too, and then every write in the cluster fails.

use anyhow::{Context, Result};
use futures_util::future::join_all;
use http::Uri;
use serde_json::Value;

use super::deadline::Deadline;
use super::finding::{Code, Finding, percent};
use crate::cluster::http_get;
use crate::host::{Host, Process, yaml};
use crate::node::{Trust, host_processes};
use crate::pin::PEER_PORT;
use crate::text::size;

/// `found` is the etcd that pinning would take, which may be in a static pod.
pub async fn check(host: &Host, found: Option<&Process>, deadline: Deadline) -> Vec<Finding> {
    let mut on_the_host: Vec<Process> = host_processes(host, &["etcd"], Trust::OutsidePods).collect();
    on_the_host.retain(|process| found.is_none_or(|found| found.pid() != process.pid()));
    let ask = async |etcd: &Process| {
        deadline.bound(ask(host, etcd)).await.unwrap_or_else(|error| Code::EtcdQuotaUnknown.failed(&error))
    };
    let mut findings = join_all(found.into_iter().chain(&on_the_host).map(ask)).await;
    if findings.is_empty() && host.has_listener(PEER_PORT) {
        findings.push(Code::EtcdQuotaUnknown.because("etcd's port is open, but its process cannot be seen"));
    }
    findings
}

async fn ask(host: &Host, etcd: &Process) -> Result<Finding> {
    let address = plain_address(host, etcd).context("etcd serves no plain HTTP on this machine")?;
    let health = async |path| anyhow::Ok(serde_json::from_str::<Value>(&http_get(&address, path).await?)?);
    let (metrics, said) = tokio::try_join!(http_get(&address, "/metrics"), health("/health"))?;
    let has_alarm = match said["reason"].as_str() {
        Some(reason) => reason.contains("NOSPACE"),
        // etcd 3.4 gives no reason.
        None => said["health"] == "false" && health("/health?exclude=NOSPACE").await?["health"] == "true",
    };
    let metric = |name: &str| {
        let value = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<f64>().ok());
        value.map(|value| value as u64).with_context(|| format!("{address} has no metric {name}"))
    };
    let (used, quota) = (metric("etcd_mvcc_db_total_size_in_bytes")?, metric("etcd_server_quota_backend_bytes")?);
    // One that is turned off is negative.
    let of = if quota == 0 { "and has no quota".into() } else { format!("of a quota of {}", size(quota)) };
    let evidence = format!("its database takes {} {of}", size(used));
    let finding = match percent(used, quota) {
        _ if has_alarm => Code::EtcdOverQuota.because(format!(
            "the alarm NOSPACE is raised, so every write fails with `database space exceeded`; {evidence}"
        )),
        90.. if quota > 0 => Code::EtcdNearQuota.because(evidence),
        _ => Code::EtcdQuotaOk.because(evidence),
    };
    Ok(finding.about(&address))
}

/// Where it serves its health without a certificate. Any user of the host can start an `etcd` with any arguments,
/// so they lead only to a listener of this machine's.
fn plain_address(host: &Host, etcd: &Process) -> Option<String> {
    let flags = etcd.flags();
    let variable = |flag: &str| etcd.variable(&format!("ETCD_{}", flag.replace('-', "_").to_uppercase()));
    let setting = |flag: &str| flags.get(flag).map(str::to_owned).or_else(|| variable(flag));
    // With a file, as on RKE2, etcd ignores its other flags.
    let file = setting("config-file").map(|path| config_file(host, etcd, &path).unwrap_or_default());
    let setting = |key: &str| file.as_ref().map_or_else(|| setting(key), |file| file[key].as_str().map(Into::into));
    let clients = setting("listen-client-urls").unwrap_or("http://localhost:2379".into());
    let urls = format!("{},{clients}", setting("listen-metrics-urls").unwrap_or_default());
    let plain =
        urls.split(',').filter_map(|url| url.parse::<Uri>().ok()).filter(|url| url.scheme_str() == Some("http"));
    let mut addresses =
        plain.filter_map(|url| url.authority()?.as_str().replace("localhost", "127.0.0.1").parse().ok());
    addresses.find_map(|address| host.listener(address).ok()).map(|address| address.to_string())
}

/// As the process sees it, which may be in a container.
fn config_file(host: &Host, etcd: &Process, path: &str) -> Option<Value> {
    let path = format!("/proc/{}/{}/{path}", etcd.pid(), if path.starts_with('/') { "root" } else { "cwd" });
    let text = host.path(&path).is_file().then(|| host.read(&path).ok())??;
    yaml::documents(text.as_bytes(), 1).ok()?.pop()
}
