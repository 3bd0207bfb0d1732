//! Whether the node is out of pod slots, or out of memory to promise.

use super::finding::{Code, Finding, percent};
use crate::cluster::NodeInfo;
use crate::host::Kubelet;
use crate::model::{ApiPod, ApiPods, Inventory, Phase, SandboxState};
use crate::text::size;

pub struct Slots {
    used: Option<u64>,
    all: Option<u64>,
    /// What the pods request, and what the node has for them.
    memory: Option<(u64, u64)>,
}

fn unfinished(pods: &ApiPods) -> impl Iterator<Item = &ApiPod> {
    pods.values().map(AsRef::as_ref).filter(|pod| pod.phase == Phase::Unfinished)
}

/// As the scheduler counts. Without the API server, a pod that has a READY sandbox takes a slot.
pub fn used(pods: Option<&ApiPods>, inventory: Option<&Inventory>) -> Option<u64> {
    let ready = |inventory: &Inventory| inventory.sandboxes().filter(|s| s.state == SandboxState::Ready).count();
    let inventory = inventory.filter(|inventory| inventory.lists.sandboxes.incomplete.is_none());
    pods.map(|pods| unfinished(pods).count()).or(inventory.map(ready)).map(|used| used as u64)
}

pub fn requested_memory(pods: &ApiPods) -> u64 {
    unfinished(pods).map(|pod| pod.memory_request).fold(0, u64::saturating_add)
}

impl Slots {
    pub fn of(pods: Option<&ApiPods>, inventory: Option<&Inventory>, node: &NodeInfo, kubelet: &Kubelet) -> Self {
        Self {
            used: used(pods, inventory),
            all: node.pod_slots.or_else(|| kubelet.max_pods()),
            memory: pods.map(requested_memory).zip(node.memory),
        }
    }
}

pub fn judge(slots: Slots) -> Vec<Finding> {
    let (Some(used), Some(all)) = (slots.used, slots.all) else {
        return vec![
            Code::PodSlotsUnknown.because("neither the API server nor this host shows both maxPods and the pods"),
        ];
    };
    let memory = slots.memory.map_or("their memory requests are unknown".to_owned(), |(requested, all)| {
        format!("they request {} of the {} of memory for pods", size(requested), size(all))
    });
    let evidence = format!("pods take {used} of {all} slots, and {memory}");
    let code = match percent(used, all) {
        100.. => Code::PodSlotsFull,
        90.. => Code::PodSlotsLow,
        _ => Code::PodSlotsOk,
    };
    let out_of_memory = slots.memory.is_some_and(|(requested, all)| percent(requested, all) >= 90);
    [code].into_iter().chain(out_of_memory.then_some(Code::PodMemoryFull)).map(|code| code.because(&evidence)).collect()
}
