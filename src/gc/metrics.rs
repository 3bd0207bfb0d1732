//! The metrics of listing and collection.

use std::time::{Duration, Instant};

use bilgepump_common::estimate::Estimate;
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use strum::VariantArray;

use super::namespace_metrics::{ByNamespace, EarlyRemovalMetrics, NAMESPACES, PlannedRemovalMetrics, namespace_label};
use super::pass::Pass;
use super::policy::{Decision, Reason};
use super::sweep::Outcome;
use crate::metrics::{By, Gauge, Metrics, hold_scrapes, set_flag};
use crate::model::{CAP, Keep, List, PerList, Way};

const KINDS: PerList<&str> = PerList { containers: "container", sandboxes: "sandbox" };

pub struct CollectionMetrics {
    list_bytes: By<1, Gauge>,
    message_bytes: By<1, Gauge>,
    list_way: By<2, Gauge>,
    list_complete: By<1, Gauge>,
    pressure: By<1, Gauge>,
    reclaimable: By<1, Gauge>,
    namespace_bytes: Family<[(&'static str, String); 2], Gauge>,
    containers: By<1, Gauge>,
    sandboxes: By<1, Gauge>,
    kept: By<1, Gauge>,
    planned: By<1, Gauge>,
    dead_memory: Gauge,
    max_memory: By<0, Gauge>,
    estimated_millicores: By<1, Gauge>,
    estimated_memory: By<1, Gauge>,
    shortfall: Gauge,
    proof: Gauge,
    pass_duration: Histogram,
    last_success: Gauge,
    removed: By<2, Counter>,
    removed_pods: By<1, Counter>,
    pub early: EarlyRemovalMetrics,
    planned_by_namespace: PlannedRemovalMetrics,
    pub collecting: Gauge,
    pub pending: Gauge,
}

impl CollectionMetrics {
    pub fn register(all: &mut Metrics) -> Self {
        all.add::<Gauge>("list_limit_bytes", "The largest message that kubelet accepts").set(CAP as f64);
        let metrics = Self {
            list_bytes: all.add("list_bytes", "The size of kubelet's own uncompressed list call"),
            message_bytes: all.add("message_bytes", "The largest message that kubelet has to receive of the list"),
            list_way: all.add("list_way", "1 for the way in which the list was last read"),
            list_complete: all.add("list_complete", "Whether the list was last read whole"),
            pressure: all.add("pressure", "Whether finished pods go early to shrink this list"),
            reclaimable: all.add("reclaimable_bytes", "What could safely go if age did not matter"),
            namespace_bytes: all
                .add("namespace_bytes", "The share of the list that each of the ten largest namespaces holds"),
            containers: all.add("containers", "Containers in the runtime"),
            sandboxes: all.add("sandboxes", "Sandboxes in the runtime"),
            kept: all.add(
                "kept_pods",
                "Pods that the last plan kept, by reason; newest are past retention, but their namespace's ten newest",
            ),
            planned: all.add("planned_pods", "Pods that the last plan would remove, by reason"),
            dead_memory: all.add("dead_memory_bytes", "What dead records are estimated to cost the runtime"),
            max_memory: all.add("dead_memory_limit_bytes", "What gc.max_memory comes to on this node"),
            estimated_millicores: all
                .add("estimated_millicores", "What finished pods cost kubelet and the runtime in idle CPU"),
            estimated_memory: all
                .add("estimated_memory_bytes", "What finished pods cost kubelet and the runtime in memory"),
            shortfall: all.add("shortfall", "Whether a list stays too large after every safe removal"),
            proof: all.add("proof_available", "Whether pods can be proven finished"),
            pass_duration: all.register(
                "pass_duration_seconds",
                "The time to list the runtime and make a plan",
                Histogram::new(exponential_buckets(0.01, 3.0, 9)),
            ),
            last_success: all.add("last_success_timestamp_seconds", "When a pass last had complete lists and proof"),
            removed: all.add("removed", "Records removed"),
            removed_pods: all.add("removed_pods", "Pods removed whole"),
            early: EarlyRemovalMetrics::register(all, Instant::now()),
            planned_by_namespace: PlannedRemovalMetrics::register(all),
            collecting: all.add("collecting", "0 if collection is disabled or a dry run"),
            pending: all.add("pending_pods", "Pods that the sweep has yet to finish"),
        };
        // A counter that appears with its first removal hides that removal from `increase()`.
        Reason::VARIANTS.iter().for_each(|&reason| metrics.count_removed(reason, PerList::default(), false));
        metrics
    }

    pub fn record_pass(
        &mut self,
        pass: &Pass,
        namespaces: &ByNamespace<'_>,
        estimate: Option<Estimate>,
        took: Duration,
        succeeded: bool,
    ) {
        let (_whole, Pass { inventory, plan, .. }) = (hold_scrapes(), pass);
        for &list in List::VARIANTS {
            let (label, measure) = ([("list", list.into_str())], &inventory.lists[list]);
            self.list_bytes.get_or_create(&label).set(measure.bytes as f64);
            self.message_bytes.get_or_create(&label).set(pass.messages()[list] as f64);
            self.reclaimable.get_or_create(&label).set(plan.reclaimable[list] as f64);
            set_flag(&self.list_complete.get_or_create(&label), measure.incomplete.is_none());
            set_flag(&self.pressure.get_or_create(&label), plan.pressed[list]);
            for &way in Way::VARIANTS {
                set_flag(&self.list_way.get_or_create(&[label[0], ("way", way.into_str())]), way == measure.way);
            }
        }
        self.namespace_bytes.clear();
        for share in namespaces.held.iter().take(NAMESPACES) {
            for &list in List::VARIANTS {
                let labels = [("list", list.to_string()), namespace_label(share.namespace)];
                self.namespace_bytes.get_or_create(&labels).set(share.bytes[list] as f64);
            }
        }
        let set = |family: &By<1, Gauge>, label, value, count: usize| {
            family.get_or_create(&[(label, value)]).set(count as f64)
        };
        for (list, family) in [(List::Containers, &self.containers), (List::Sandboxes, &self.sandboxes)] {
            for (state, records) in inventory.states(list) {
                set(family, "state", state, records);
            }
        }
        for &why in Keep::VARIANTS {
            set(&self.kept, "reason", why.into_str(), plan.count(Decision::Keep(why)));
        }
        for &why in Reason::VARIANTS.iter().filter(|&&why| why != Reason::Superseded) {
            set(&self.planned, "reason", why.into_str(), plan.count(Decision::Remove(why)));
        }
        self.dead_memory.set(plan.dead_memory as f64);
        match plan.max_memory {
            Some(limit) => drop(self.max_memory.get_or_create(&[]).set(limit as f64)),
            None => self.max_memory.clear(),
        }
        self.record_estimate(estimate);
        self.planned_by_namespace.record(&namespaces.planned);
        set_flag(&self.shortfall, pass.shortfall.is_some());
        set_flag(&self.proof, pass.no_proof.is_none());
        self.early.publish(Instant::now());
        self.pass_duration.observe(took.as_secs_f64());
        if succeeded {
            self.last_success.set(Timestamp::now().as_duration().as_secs_f64());
        }
    }

    fn record_estimate(&self, estimate: Option<Estimate>) {
        self.estimated_millicores.clear();
        self.estimated_memory.clear();
        for (part, cost) in Estimate::PARTS.into_iter().zip(estimate.iter().flat_map(Estimate::parts)) {
            self.estimated_millicores.get_or_create(&[("part", part)]).set(cost.millicores);
            self.estimated_memory.get_or_create(&[("part", part)]).set(cost.memory_bytes as f64);
        }
    }

    pub fn record_outcome(&mut self, outcome: &Outcome) {
        let _whole = hold_scrapes();
        if outcome.removed_early() {
            self.early.add(&outcome.pod.namespace, outcome.age, Instant::now());
        }
        self.count_removed(outcome.first_reason, outcome.removed, outcome.removed_pod());
    }

    fn count_removed(&self, reason: Reason, records: PerList<usize>, whole_pod: bool) {
        let reason = ("reason", reason.into_str());
        for &list in List::VARIANTS {
            self.removed.get_or_create(&[("kind", KINDS[list]), reason]).inc_by(records[list] as u64);
        }
        self.removed_pods.get_or_create(&[reason]).inc_by(whole_pod.into());
    }
}
