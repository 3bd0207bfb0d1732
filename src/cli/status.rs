//! `status`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use bilgepump_common::estimate::Estimate;
use bilgepump_common::page::Planned;
use serde::Serialize;
use strum::VariantArray;

use super::output::{Out, Shortcomings, share_of_cap};
use crate::cluster::PodLister;
use crate::config::{Config, Pause, ProofMode};
use crate::cri::Identity;
use crate::gc::policy::{Decision, Reason, Shortfall};
use crate::gc::{ByNamespace, Collector, Pass, Progress};
use crate::model::{Bytes, CAP, Keep, List, Measure, PerList, Share};
use crate::node::{Access, KubeletListing, NodeName};
use crate::pin::{self, Pinner, Role, State};
use crate::text::{count, size};

#[derive(Serialize)]
struct Status<'a> {
    node: Option<&'a str>,
    runtime: &'a Identity,
    limit_bytes: u64,
    complete: bool,
    over_cap: bool,
    /// Whether kubelet can list all the same. Null while no whole list is larger than the cap.
    kubelet_listing: Option<&'static str>,
    #[serde(skip)]
    listing: &'a KubeletListing,
    /// Why the settings remove nothing, if that is so.
    paused: Option<&'a Pause>,
    #[serde(skip)]
    sweep_command: String,
    lists: PerList<ListStatus<'a>>,
    largest_namespaces: Vec<Share<'a>>,
    proof: ProofMode,
    no_proof: Option<&'a str>,
    /// What a sweep would free now.
    due_bytes: Bytes,
    reclaimable_bytes: Bytes,
    due_pods: BTreeMap<Reason, usize>,
    planned_by_namespace: BTreeMap<&'a str, Planned>,
    kept_pods: BTreeMap<Keep, usize>,
    shortfall: Option<&'a Shortfall>,
    memory: MemoryStatus,
    estimate: Option<Estimate>,
    pin: pin::PinStatus,
}

#[derive(Serialize)]
struct ListStatus<'a> {
    #[serde(flatten)]
    measure: &'a Measure,
    message_bytes: u64,
    states: BTreeMap<&'static str, usize>,
}

/// What dead records are estimated to cost the runtime.
#[derive(Serialize)]
struct MemoryStatus {
    dead_bytes: u64,
    after_sweep_bytes: u64,
    /// Null if `gc.max_memory` is a share, and the node's memory cannot be read.
    limit_bytes: Option<u64>,
    stays_over_limit: bool,
    /// Whether the cost of a record was measured on this runtime and version.
    measured: bool,
}

impl MemoryStatus {
    fn of(Pass { plan, runtime, .. }: &Pass) -> Self {
        Self {
            dead_bytes: plan.dead_memory,
            after_sweep_bytes: plan.dead_memory_after,
            limit_bytes: plan.max_memory,
            stays_over_limit: plan.max_memory.is_some_and(|limit| plan.dead_memory_after > limit),
            measured: runtime.memory_cost_is_measured(),
        }
    }

    fn print(&self, out: &mut Out) -> io::Result<()> {
        let guess = if self.measured { "" } else { " (unmeasured on this runtime)" };
        write!(out, "Dead records cost the runtime about {} of memory{guess}", size(self.dead_bytes))?;
        match self.limit_bytes {
            Some(limit) => writeln!(out, "; gc.max_memory allows {}.", size(limit))?,
            None => writeln!(out, ". The node's memory cannot be read, so gc.max_memory works only as a size.")?,
        }
        if self.stays_over_limit {
            let left = size(self.after_sweep_bytes);
            writeln!(out, "A sweep would leave {left}, still over gc.max_memory, because of pods that may not go.")?;
        }
        Ok(())
    }
}

pub async fn run(config: &Config, access: Access, out: &mut Out) -> Result<Shortcomings> {
    let pin = Pinner::new(Role::Observer).reconcile(config, config.pin.cpus.as_ref()).await;
    let mut pods = PodLister::new(access.connector(&config.kubelet));
    let progress = Progress { only_measures: true, ..Progress::default() };
    let pass = match Collector::new(access.clone()).pass(config, &mut pods, progress).await {
        Ok(pass) => pass,
        // A host can have an etcd and no runtime.
        Err(error) if pin.state != State::Off => {
            let node = NodeName::new(access).get(&config.kubelet).await;
            if out.wants_json() {
                out.json(&serde_json::json!({ "node": node, "pin": pin }))?;
            } else {
                writeln!(out, "{pin}.")?;
                out.name_node(node.as_deref())?;
            }
            return Err(error);
        }
        Err(error) => return Err(error),
    };
    let status = Status::of(&pass, config, pin);
    if out.wants_json() { out.json(&status) } else { status.print(out) }?;
    Ok(pass.inventory.gap().into_iter().collect())
}

impl<'a> Status<'a> {
    fn of(pass: &'a Pass, config: &'a Config, pin: pin::PinStatus) -> Self {
        let Pass { inventory, plan, .. } = pass;
        let ByNamespace { held, planned } = pass.by_namespace();
        Self {
            node: pass.node.as_deref(),
            runtime: pass.runtime.identity(),
            limit_bytes: CAP,
            complete: inventory.gap().is_none(),
            over_cap: pass.messages().over_cap(),
            kubelet_listing: inventory.bytes().over_cap().then(|| (&pass.listing).into()),
            listing: &pass.listing,
            paused: config.pause.as_ref(),
            sweep_command: config.sweep_command(),
            lists: PerList::from_fn(|list| ListStatus {
                measure: &inventory.lists[list],
                message_bytes: pass.messages()[list],
                states: inventory.states(list),
            }),
            largest_namespaces: held.into_iter().take(5).collect(),
            proof: config.gc.proof,
            no_proof: pass.no_proof.as_deref(),
            due_bytes: inventory.bytes().less(plan.after),
            reclaimable_bytes: plan.reclaimable,
            due_pods: Reason::VARIANTS
                .iter()
                .map(|&why| (why, pass.plan.count(Decision::Remove(why))))
                .filter(|(_, n)| *n > 0)
                .collect(),
            planned_by_namespace: planned,
            kept_pods: Keep::VARIANTS
                .iter()
                .map(|&why| (why, pass.plan.count(Decision::Keep(why))))
                .filter(|(_, n)| *n > 0)
                .collect(),
            shortfall: pass.shortfall.as_ref(),
            memory: MemoryStatus::of(pass),
            estimate: pass.estimate(),
            pin,
        }
    }

    fn print(&self, out: &mut Out) -> io::Result<()> {
        writeln!(out, "{}\n", self.runtime)?;
        let lists = List::VARIANTS.iter().map(|&list| {
            let ListStatus { measure, states, .. } = &self.lists[list];
            let records = if states.values().all(|&n| n == 0) { "none".to_owned() } else { tally(states) };
            let partial = if measure.incomplete.is_some() { " (incomplete)" } else { "" };
            [list.to_string(), share_of_cap(measure.bytes), format!("{}{partial}", measure.way), records]
        });
        out.table(["LIST", "SIZE (OF 16 MiB)", "READ BY", "RECORDS"], lists)?;
        if self.complete && !self.largest_namespaces.is_empty() {
            writeln!(out)?;
            let rows = self.largest_namespaces.iter().map(|share| {
                [
                    share.namespace.to_owned(),
                    share.pods.to_string(),
                    size(share.bytes.containers),
                    size(share.bytes.sandboxes),
                ]
            });
            out.table(["NAMESPACE", "PODS", "CONTAINERS", "SANDBOXES"], rows)?;
        }

        writeln!(out)?;
        if self.over_cap {
            writeln!(out, "Over the cap: {}.", self.listing)?;
        } else if *self.listing == KubeletListing::Streams {
            let batch = share_of_cap(self.lists.containers.message_bytes.max(self.lists.sandboxes.message_bytes));
            writeln!(out, "Kubelet streams, so the cap applies to each batch. The worst is {batch}.")?;
        }
        if let Some(pause) = self.paused {
            writeln!(out, "Nothing is being removed, because {pause}.")?;
        }
        if let Some(problem) = self.no_proof {
            writeln!(out, "No pod can be proven finished: {problem}")?;
        }
        if self.complete {
            self.print_plan(out)?;
        } else {
            writeln!(out, "Not every record could be listed, so who holds the bytes and what could go are unknown.")?;
        }
        if self.pin.state != State::Off {
            writeln!(out, "{}.", self.pin)?;
        }
        self.shortfall.map_or(Ok(()), |shortfall| writeln!(out, "{shortfall:#}"))?;
        out.name_node(self.node)
    }

    fn print_plan(&self, out: &mut Out) -> io::Result<()> {
        let (due, most) = (size(self.due_bytes.total()), size(self.reclaimable_bytes.total()));
        let pods = count(self.due_pods.values().sum(), "pod");
        let command = &self.sweep_command;
        writeln!(out, "`{command}` would remove {pods} and free {due}, of {most} that could safely go.")?;
        if !self.kept_pods.is_empty() {
            writeln!(out, "Kept: {}.", tally(&self.kept_pods))?;
        }
        self.memory.print(out)?;
        self.estimate.and_then(|it| it.describe()).map_or(Ok(()), |estimate| writeln!(out, "{estimate}"))
    }
}

/// "3 running, 20 exited"
fn tally(counts: &BTreeMap<impl std::fmt::Display, usize>) -> String {
    counts.iter().filter(|(_, n)| **n > 0).map(|(what, n)| format!("{n} {what}")).collect::<Vec<_>>().join(", ")
}
