//! `list containers` and `list sandboxes`.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::output::{Lazily, Out, Shortcomings, or_dash};
use crate::clock;
use crate::cluster::{PodLister, PodSource};
use crate::config::Config;
use crate::gc::gather_proof;
use crate::inventory::{Depth, Lister};
use crate::model::{List, Measure, Now, Origin, Pod, PodRef, Reported, SandboxId};
use crate::node::{Access, Locator};
use crate::text::{age, printable, size};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum What {
    #[value(alias = "container")]
    Containers,
    #[value(alias = "sandbox", alias = "pods")]
    Sandboxes,
}

#[derive(clap::Args)]
pub struct Filter {
    /// Print full ids only
    #[arg(short, long)]
    quiet: bool,
    /// Only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only this state
    #[arg(long, ignore_case = true, value_parser = ["created", "running", "exited", "unknown", "ready", "notready"])]
    state: Option<String>,
}

#[derive(Clone, Serialize)]
struct Item<'a> {
    id: String,
    #[serde(flatten)]
    pod: &'a PodRef,
    #[serde(flatten)]
    own: Own<'a>,
    attempt: u32,
    state: &'static str,
    created_at: Option<Timestamp>,
    bytes: u64,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum Own<'a> {
    Container { name: &'a str, sandbox: &'a SandboxId },
    Sandbox { origin: Origin },
}

#[derive(Serialize)]
struct Document<'a, I> {
    complete: bool,
    #[serde(flatten)]
    measure: &'a Measure,
    items: I,
}

pub async fn run(config: &Config, access: Access, what: What, filter: &Filter, out: &mut Out) -> Result<Shortcomings> {
    let list = match what {
        What::Containers => List::Containers,
        What::Sandboxes => List::Sandboxes,
    };
    let runtime = Locator::default().connect(config).await?;
    let mut lister = Lister::default();
    let mut inventory = lister.take(&runtime, Depth::Lists, Vec::new).await?;
    if inventory.lists[list].incomplete.is_some() {
        // The API server may name pods that nothing else does.
        let mut pods = PodLister::new(access.connector(&config.kubelet));
        if gather_proof(config, &mut pods, &inventory).await.is_ok() && pods.snapshot().is_some() {
            inventory = lister.take(&runtime, Depth::Lists, || pods.known_pods()).await?;
        }
    }

    let mut pods: Vec<&Pod> = inventory.pods.values().map(AsRef::as_ref).collect();
    pods.retain(|pod| filter.namespace.as_ref().is_none_or(|namespace| *namespace == *pod.name.namespace));
    pods.sort_by_key(|pod| (&pod.name.namespace, &pod.name.name));
    let items = pods.iter().flat_map(|&pod| items(pod, list));
    let items = items.filter(|item| filter.state.as_ref().is_none_or(|state| state.eq_ignore_ascii_case(item.state)));

    let measure = &inventory.lists[list];
    if filter.quiet {
        items.into_iter().try_for_each(|item| writeln!(out, "{}", printable(&item.id)))?;
    } else if out.wants_json() {
        out.json(&Document { complete: measure.incomplete.is_none(), measure, items: Lazily(items) })?;
    } else {
        let (now, own) = (clock::now(), if list == List::Containers { "NAME" } else { "ORIGIN" });
        out.table(["ID", "POD", own, "ATTEMPT", "STATE", "AGE", "SIZE"], items.map(|item| row(&item, now)))?;
    }
    Ok(measure.incomplete.iter().map(|why| format!("this list is incomplete: {why}")).collect())
}

fn items(pod: &Pod, list: List) -> Vec<Item<'_>> {
    let containers = pod.containers.iter().map(|container| Item {
        id: container.id.as_str().into(),
        pod: &pod.name,
        own: Own::Container { name: &container.name, sandbox: &container.sandbox },
        attempt: container.attempt,
        state: container.state.into_str(),
        created_at: container.created_at.timestamp(),
        bytes: container.bytes,
    });
    let sandboxes = pod.sandboxes.iter().map(|sandbox| Item {
        id: sandbox.id.as_str().into(),
        pod: &pod.name,
        own: Own::Sandbox { origin: sandbox.origin },
        attempt: sandbox.attempt,
        state: sandbox.state.into_str(),
        created_at: sandbox.created_at.timestamp(),
        bytes: sandbox.bytes,
    });
    if list == List::Containers { containers.collect() } else { sandboxes.collect() }
}

fn row(item: &Item<'_>, now: Now) -> [String; 7] {
    [
        item.id.chars().take(13).collect(),
        item.pod.to_string(),
        match item.own {
            Own::Container { name, .. } => name.to_owned(),
            Own::Sandbox { origin } => origin.to_string(),
        },
        item.attempt.to_string(),
        item.state.to_owned(),
        or_dash(item.created_at.and_then(|time| Reported::from(time).age(now)).map(age)),
        size(item.bytes),
    ]
}
