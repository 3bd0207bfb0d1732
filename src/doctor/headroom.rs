//! How near the node is to sinking, who is loading it, and what else a pile-up breaks.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::FromRuntime;
use super::finding::{Code, Finding, percent};
use crate::config::Gc;
use crate::cri::{CAP, Condition, Origin};
use crate::host::Memory;
use crate::inventory::{Bytes, Inventory, List, Pod};
use crate::text::{causes, count, size};

const OWNERS_NAMED: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    Workflow,
    PipelineRun,
    CronJob,
    Job,
    Pod,
}

impl Kind {
    /// Its name, and what stops the pile-up at the source.
    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Workflow => {
                ("Workflow", "Set spec.podGC.strategy: OnPodCompletion, or a ttlStrategy, in Argo's workflowDefaults.")
            }
            Self::PipelineRun => ("PipelineRun", "Turn on Tekton's pruner."),
            Self::CronJob => (
                "CronJob",
                "Lower successfulJobsHistoryLimit and failedJobsHistoryLimit, or set ttlSecondsAfterFinished in the jobTemplate.",
            ),
            Self::Job => ("Job", "Set ttlSecondsAfterFinished on these Jobs."),
            Self::Pod => (
                "pod",
                "Have whatever makes these pods delete them, or lower the controller manager's --terminated-pod-gc-threshold.",
            ),
        }
    }
}

/// By the sandbox's labels, which are there when the API server is not.
fn owner(pod: &Pod) -> (Kind, &str) {
    let label = |key: &str| pod.sandboxes.last()?.labels.get(key);
    // A CronJob names each Job after itself and the minutes since 1970.
    let job = label("batch.kubernetes.io/job-name").or(label("job-name")).map(|job| match job.rsplit_once('-') {
        Some((cron, minutes)) if minutes.len() == 8 && minutes.parse::<u32>().is_ok() => (Kind::CronJob, cron),
        _ => (Kind::Job, job),
    });
    let workflow = label("workflows.argoproj.io/workflow").map(|name| (Kind::Workflow, name));
    let pipeline = label("tekton.dev/pipelineRun").map(|name| (Kind::PipelineRun, name));
    workflow.or(pipeline).or(job).unwrap_or((Kind::Pod, &pod.name.name))
}

pub fn lists(cri: Option<&FromRuntime>, gc: &Gc) -> Vec<Finding> {
    let Some(cri) = cri else { return vec![Code::ListUnknown.because("the runtime does not answer")] };
    let list = |&list: &List| {
        let bytes = cri.sizes[list]?;
        let code = match bytes {
            _ if bytes > CAP => Code::ListOverCap,
            _ if bytes > gc.high_watermark.bytes() => Code::ListNearCap,
            _ => Code::ListOk,
        };
        Some(code.because(format!("{}, {}% of kubelet's cap", size(bytes), percent(bytes, CAP))).about(list.name()))
    };
    let gap = cri.inventory.as_ref().map_or_else(|error| Some(causes(error.as_ref())), |inventory| inventory.gap());
    let owners = cri.inventory.iter().flat_map(|inventory| owners(inventory));
    List::ALL.iter().filter_map(list).chain(gap.map(|gap| Code::ListUnknown.because(gap))).chain(owners).collect()
}

fn owners(inventory: &Inventory) -> Vec<Finding> {
    #[derive(Default)]
    struct Group<'a> {
        pods: usize,
        bytes: Bytes,
        by_name: HashMap<&'a str, u64>,
    }
    let mut groups: HashMap<(&str, Kind), Group<'_>> = HashMap::new();
    let dead =
        |pod: &&Arc<Pod>| pod.origin() != Origin::Static && !pod.containers.iter().any(|c| c.state.may_be_running());
    for pod in inventory.pods.iter().filter(dead) {
        let (kind, name) = owner(pod);
        let group = groups.entry((&pod.name.namespace, kind)).or_default();
        group.pods += 1;
        group.bytes += pod.bytes();
        *group.by_name.entry(name).or_default() += pod.bytes().total();
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(key, group)| (Reverse(group.bytes.largest()), *key));
    let finding = |((namespace, kind), group): ((&str, Kind), Group<'_>)| {
        let (noun, remedy) = kind.describe();
        let (name, bytes) = group.by_name.iter().max_by_key(|&(name, bytes)| (bytes, Reverse(name)))?;
        let of = if kind == Kind::Pod { String::new() } else { format!(" of {}", count(group.by_name.len(), noun)) };
        let (pods, held) = (count(group.pods, "finished pod"), size(group.bytes.total()));
        let evidence = format!("{held} in {pods}{of}; the largest is {noun} {name}, with {}", size(*bytes));
        let finding = match group.bytes.largest() >= CAP / 10 {
            true => Finding { remedy: Some(remedy), ..Code::FinishedPodsPileUp.because(evidence) },
            false => Code::FinishedPodsFew.because(evidence),
        };
        Some(finding.about(namespace))
    };
    groups.into_iter().take(OWNERS_NAMED).filter_map(finding).collect()
}

pub fn runtime_memory(resident: Option<u64>, node: Option<Memory>) -> Finding {
    let Some((resident, node)) = resident.zip(node) else {
        return Code::RuntimeMemoryUnknown.because("the runtime's process cannot be seen");
    };
    let code = if percent(resident, node.total) >= 20 { Code::RuntimeMemoryHigh } else { Code::RuntimeMemoryOk };
    let [resident, total, available] = [resident, node.total, node.available].map(size);
    code.because(format!("the runtime holds {resident} of the node's {total}, and {available} is available"))
}

pub fn oom_kills(kills: Option<u64>) -> Finding {
    match kills {
        None => Code::OomKillsUnknown.because("/proc/vmstat does not count them"),
        Some(0) => Code::OomKillsNone.because("none since the boot"),
        Some(kills) => {
            Code::OomKills.because(format!("{kills} since the boot, by the node's limit or a container's own"))
        }
    }
}

pub fn network(condition: Option<&Result<Condition>>) -> Finding {
    match condition {
        Some(Ok(Condition { holds: true, .. })) => Code::NetworkReady.because("the runtime reports NetworkReady"),
        Some(Ok(Condition { message, .. })) => Code::NetworkNotReady.because(message),
        Some(Err(error)) => Code::NetworkUnknown.because(causes(error.as_ref())),
        None => Code::NetworkUnknown.because("the runtime does not answer"),
    }
}
