//! What this node's finished pods cost, scaled from `benches/dead-pods.jsonl`. Nothing is decided by it.

use bilgepump_common::estimate::{Cost, Estimate};

use super::pass::Pass;
use super::policy::Decision;
use crate::model::{Keep, MemoryCost, Phase, Pod};

/// For each container and each sandbox, which kubelet lists every second. The runtime's memory comes on top.
const RECORD: Cost = Cost { millicores: 0.045, memory_bytes: 14_000 };
/// What kubelet holds and does for a finished pod that has no records.
const POD_OBJECT: Cost = Cost { millicores: 0.016, memory_bytes: 67_000 };

fn times(cost: Cost, count: usize) -> Cost {
    Cost { millicores: cost.millicores * count as f64, memory_bytes: cost.memory_bytes * count as u64 }
}

fn of_records<'a>(pods: impl Iterator<Item = &'a Pod>, in_the_runtime: MemoryCost) -> Cost {
    let (records, memory_bytes) =
        pods.fold((0, 0), |(records, bytes), pod| (records + pod.record_count(), bytes + in_the_runtime.of_pod(pod)));
    times(RECORD, records) + Cost { millicores: 0.0, memory_bytes }
}

impl Pass {
    /// `None` where it would be too low, since records are missing or no pod can be proven finished.
    pub fn estimate(&self) -> Option<Estimate> {
        let (plan, in_the_runtime) = (&self.plan, self.runtime.memory_cost());
        let retained =
            [Keep::Retention, Keep::Newest, Keep::MinAge].into_iter().flat_map(|why| plan.with(Decision::Keep(why)));
        let api = self.evidence.proof.api_pods(self.evidence.now).into_iter().flat_map(|pods| pods.values());
        (self.inventory.gap().is_none() && self.no_proof.is_none()).then(|| Estimate {
            due: of_records(plan.removals.iter().map(|removal| removal.removable.records()), in_the_runtime),
            retained: of_records(retained.map(|verdict| &*verdict.pod), in_the_runtime),
            pod_objects: times(POD_OBJECT, api.filter(|pod| pod.phase != Phase::Unfinished).count()),
        })
    }
}
