//! How near the lists are to the cap, whose pods fill them, and what else too many records break.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;
use bilgepump_common::run::Kind;
use strum::VariantArray;

use super::finding::{Code, Finding, percent};
use super::observe::FromRuntime;
use crate::config::Config;
use crate::contract::has_ended;
use crate::host::Host;
use crate::model::{ApiPods, Bytes, CAP, CRITICAL, Condition, ContainerState, Inventory, List, Origin, Pod, runs_of};
use crate::node;
use crate::text::{count, size};

const OWNERS_NAMED: usize = 3;
const CONTAINERS_NAMED: usize = 5;

/// What stops the pile-up at the source, for pods of this kind of run or of none. Deleting a pod deletes its logs, so
/// those come first.
fn advice(kind: Option<Kind>) -> &'static str {
    match kind {
        Some(Kind::Workflow) => {
            "In Argo's workflowDefaults, first set archiveLogs: true, which needs an artifact repository, or ship the logs \
             elsewhere. Then set podGC.strategy: OnPodCompletion, or a ttlStrategy."
        }
        Some(Kind::PipelineRun | Kind::TaskRun) => "First keep the logs elsewhere. Then turn on Tekton's pruner.",
        Some(Kind::CronJob) => {
            "First keep elsewhere any logs that are needed. Then lower successfulJobsHistoryLimit and \
             failedJobsHistoryLimit, or set ttlSecondsAfterFinished in the jobTemplate."
        }
        Some(Kind::Job) => {
            "First keep elsewhere any logs that are needed. Then set ttlSecondsAfterFinished on these Jobs."
        }
        None => {
            "First keep elsewhere any logs that are needed. Then have whatever makes these pods delete them, or lower \
             the controller manager's --terminated-pod-gc-threshold."
        }
    }
}

pub fn lists(cri: Option<&FromRuntime>, api: Option<&ApiPods>, config: &Config) -> Vec<Finding> {
    let Some(cri) = cri else { return vec![Code::ListUnknown.because("the runtime does not answer")] };
    let sweep = config.sweep_command();
    // A rescue has to remove also where it is run with other settings than these, and those say dry run.
    let rescue = if config.gc.dry_run { sweep.clone() } else { format!("{sweep} --no-dry-run") };
    let list = |&list: &List| {
        let (bytes, message) = (cri.sizes[list]?, cri.messages[list]?);
        let mut evidence = format!("{}, {}% of kubelet's cap", size(bytes), percent(bytes, CAP));
        if message < bytes {
            evidence += &format!(", and {}% in the worst batch", percent(message, CAP));
        }
        let is_high = bytes > config.gc.high_watermark.bytes() || message > CRITICAL;
        let finding = if message > CAP {
            let remedy = format!("Run `{rescue}` now. Within minutes, deleting pods no longer helps.");
            Code::ListOverCap.because(format!("{evidence}; {}", cri.listing)).with_remedy(remedy)
        } else if is_high && bytes > CAP {
            let remedy = format!("Run `{rescue}`. Other clients cannot list.");
            Code::ListStreamed.because(format!("{evidence}; {}", cri.listing)).with_remedy(remedy)
        } else if is_high {
            let remedy = format!("Run `{sweep}`. `bilgepump status` says what holds it back.");
            Code::ListNearCap.because(evidence).with_remedy(remedy)
        } else {
            Code::ListOk.because(evidence)
        };
        Some(finding.about(list.into_str()))
    };
    // With only a part of the records, whoever happened to be listed would get the blame.
    let rest = match &cri.inventory {
        Ok(inventory) => {
            inventory.gap().map_or_else(|| owners(inventory, api), |gap| vec![Code::ListUnknown.because(gap)])
        }
        Err(error) => vec![Code::ListUnknown.failed(error)],
    };
    List::VARIANTS.iter().filter_map(list).chain(rest).collect()
}

/// A pod that is starting, or waits to restart a container, runs nothing either. The API server tells those apart,
/// and without its word, their READY sandbox does.
pub fn has_finished(pod: &Pod, api: Option<&ApiPods>) -> bool {
    let stopped = || !pod.has_ready_sandbox();
    pod.origin() != Origin::Static
        && !pod.containers.iter().any(|container| container.state.may_be_running())
        && api.and_then(|api| api.get(&pod.name.uid)).map_or_else(stopped, |api| has_ended(api))
}

fn owners(inventory: &Inventory, api: Option<&ApiPods>) -> Vec<Finding> {
    #[derive(Default)]
    struct Group {
        pods: usize,
        bytes: Bytes,
        by_name: HashMap<Box<str>, u64>,
    }
    let mut groups: HashMap<(&str, Option<Kind>), Group> = HashMap::new();
    for pod in inventory.pods.values().filter(|&pod| has_finished(pod, api)) {
        let run = runs_of(pod, api.and_then(|api| api.get(&pod.name.uid)).map(AsRef::as_ref)).into_iter().next();
        let (kind, name) = run.map_or((None, pod.name.name.clone()), |run| (Some(run.kind), run.name));
        let group = groups.entry((&pod.name.namespace, kind)).or_default();
        group.pods += 1;
        group.bytes += pod.bytes();
        *group.by_name.entry(name).or_default() += pod.bytes().total();
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(key, group)| (Reverse(group.bytes.largest()), *key));
    let finding = |((namespace, kind), group): ((&str, Option<Kind>), Group)| {
        let noun = &kind.map_or("pod".to_owned(), |kind| kind.to_string());
        let (name, bytes) = group.by_name.iter().max_by_key(|&(name, bytes)| (bytes, Reverse(name)))?;
        let of = if kind.is_none() { String::new() } else { format!(" of {}", count(group.by_name.len(), noun)) };
        let (pods, held) = (count(group.pods, "finished pod"), size(group.bytes.total()));
        let evidence = format!("{held} in {pods}{of}; the largest is {noun} {name}, with {}", size(*bytes));
        let finding = match group.bytes.largest() >= CAP / 10 {
            true => Code::FinishedPodsPileUp.because(evidence).with_remedy(advice(kind)),
            false => Code::FinishedPodsFew.because(evidence),
        };
        Some(finding.about(namespace))
    };
    groups.into_iter().take(OWNERS_NAMED).filter_map(finding).collect()
}

/// containerd shows a container as UNKNOWN when it has lost its status or its shim, and only a stop ends that.
pub fn unknown_containers(inventory: &Inventory) -> Option<Finding> {
    let all = inventory.pods.values().flat_map(|pod| pod.containers.iter().map(move |container| (pod, container)));
    let unknown: Vec<_> = all.filter(|(_, container)| container.state == ContainerState::Unknown).collect();
    let named =
        unknown.iter().take(CONTAINERS_NAMED).map(|(pod, container)| format!("{} of {}", container.id, pod.name));
    let named = named.collect::<Vec<_>>().join(", ");
    let more = if unknown.len() > CONTAINERS_NAMED { "; `bilgepump list containers` has the rest" } else { "" };
    let evidence = format!("the runtime holds {} as UNKNOWN: {named}{more}", count(unknown.len(), "container"));
    (!unknown.is_empty()).then(|| Code::ContainerStateUnknown.because(evidence))
}

pub fn runtime_memory(cri: Option<&FromRuntime>, host: &Host) -> Finding {
    let crio = cri.filter(|cri| cri.runtime.identity().name.eq_ignore_ascii_case("cri-o"));
    let measured = cri.and_then(|cri| node::runtime_memory(&cri.runtime, host)).zip(host.memory());
    let evidence = measured.map_or("the runtime's process cannot be seen".to_owned(), |(resident, node)| {
        let [resident, total, available] = [resident, node.total, node.available].map(size);
        format!("the runtime holds {resident} of the node's {total}, and {available} is available")
    });
    let refuses = |cri: &FromRuntime| List::VARIANTS.iter().any(|&list| cri.messages[list] > Some(CAP));
    match measured.map(|(resident, node)| percent(resident, node.total) >= 20) {
        _ if crio.is_some_and(refuses) => Code::RuntimeMemoryGrowing
            .because(format!("CRI-O grows with each list that kubelet refuses as over the cap; {evidence}")),
        Some(true) if crio.is_some() => Code::RuntimeMemoryHigh.because(evidence).with_remedy(
            "If the node has been over the cap, restart CRI-O, which keeps what it took then. \
             Otherwise lower gc.max_memory, or shorten gc.retention.",
        ),
        Some(true) => Code::RuntimeMemoryHigh.because(evidence),
        Some(false) => Code::RuntimeMemoryOk.because(evidence),
        None => Code::RuntimeMemoryUnknown.because(evidence),
    }
}

pub fn network(condition: Option<&Result<Condition>>) -> Finding {
    match condition {
        Some(Ok(Condition { holds: true, .. })) => Code::NetworkReady.because("the runtime reports NetworkReady"),
        Some(Ok(Condition { message, .. })) => Code::NetworkNotReady.because(message),
        Some(Err(error)) => Code::NetworkUnknown.failed(error),
        None => Code::NetworkUnknown.because("the runtime does not answer"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_to_delete_pods_sooner_first_saves_their_logs() {
        for (kind, saves, deletes) in [
            (Some(Kind::Workflow), "archiveLogs", "podGC"),
            (Some(Kind::PipelineRun), "logs", "pruner"),
            (Some(Kind::CronJob), "logs", "HistoryLimit"),
            (Some(Kind::Job), "logs", "ttlSecondsAfterFinished"),
            (None, "logs", "delete"),
        ] {
            let remedy = advice(kind);
            assert!(remedy.split_once(deletes).unwrap().0.contains(saves), "{remedy}");
        }
    }
}
