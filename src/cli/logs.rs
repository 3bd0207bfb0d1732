//! `logs`: what `kubectl logs` showed before the container was collected.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::Shortcomings;
use super::output::Out;
use crate::config::Config;
use crate::gc::journal::{Journal, RemovedContainer};
use crate::host::{Host, Kubelet, pod_log};

#[derive(clap::Args)]
pub struct Request {
    #[arg(value_name = "NAMESPACE/POD", value_parser = pod_name)]
    pod: (String, String),
    /// Which container; needed if the pod had several
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Only the last N lines; -1 means all
    #[arg(long, value_name = "N", default_value_t = -1, allow_negative_numbers = true, hide_default_value = true)]
    tail: i64,
    /// Begin each line with its time
    #[arg(long)]
    timestamps: bool,
}

fn pod_name(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(namespace, pod)| !namespace.is_empty() && !pod.is_empty());
    parts.map(|(namespace, pod)| (namespace.into(), pod.into())).ok_or("write NAMESPACE/POD, such as default/job-x7k2p")
}

pub fn run(config: &Config, request: &Request, out: &mut Out) -> Result<Shortcomings> {
    let path = last_attempt(config, request)?.log_path;
    let folder = Kubelet::find(&Host::real(), &config.kubelet).pod_logs_dir();
    let file = match pod_log::open(&folder, Path::new(&path)) {
        Err(_) if path.is_empty() => bail!("the container had no log file"),
        Err(error) if error.kind() == io::ErrorKind::NotFound && Path::new(&path).starts_with(&folder) => {
            bail!("{path} is gone: kubelet deletes a pod's log files when the pod is deleted")
        }
        file => file.with_context(|| format!("cannot read {path}"))?,
    };
    pod_log::print(file, pod_log::View { tail: request.tail.try_into().ok(), timestamps: request.timestamps }, out)?;
    Ok(Vec::new())
}

fn last_attempt(config: &Config, request: &Request) -> Result<RemovedContainer> {
    let (namespace, name) = &request.pod;
    let mut entries =
        Journal::new(config).read(|entry| *entry.pod.namespace == **namespace && *entry.pod.name == **name)?.entries;
    // A name can be used again, and then the pod that started last is meant.
    let started = |containers: &[RemovedContainer]| containers.iter().map(|container| container.started_at).max();
    let Some(uid) = entries.iter().max_by_key(|entry| started(&entry.containers)).map(|entry| entry.pod.uid.clone())
    else {
        bail!("the journal has no pod {namespace}/{name}; if it has not been collected, `kubectl logs` has it");
    };
    entries.retain(|entry| entry.pod.uid == uid);
    let containers = || entries.iter().flat_map(|entry| &entry.containers);
    let names: Vec<&str> =
        containers().map(|container| &*container.name).collect::<BTreeSet<_>>().into_iter().collect();
    let wanted = request.container.as_deref().or(names.first().copied().filter(|_| names.len() == 1));
    match containers().filter(|container| Some(&*container.name) == wanted).max_by_key(|container| container.attempt) {
        Some(container) => Ok(container.clone()),
        None if names.is_empty() => bail!("{namespace}/{name} had no container"),
        None => bail!("name one of the collected containers of {namespace}/{name} with -c: {}", names.join(", ")),
    }
}
