//! Chooses, among what the contract allows, what goes now and in which order.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use strum::VariantArray;

use super::budget::{Budget, Footprint, Usage};
use super::burst::Burst;
use super::candidate::{Assessment, Candidate, SweepState, assess, newest};
use super::fair_order::{Need, Offer, fair_order};
use super::plan::Plan;
use super::removal::{Pace, Removal};
use super::urgency::{put_off_sandboxes, put_urgent_removals_first, set_paces, yield_per_call};
use super::verdict::{Decision, Reason};
use crate::config::Gc;
use crate::contract::{Evidence, least_min_age};
use crate::model::{Bytes, CAP, CRITICAL, Inventory, Keep, List, MemoryCost, PerList, PodUid};

pub fn plan(inventory: &Inventory, evidence: &Evidence, state: &SweepState) -> Plan {
    let mut plan = choose(inventory, evidence, state);
    let (bytes, expected) = (plan.messages(inventory.bytes()), plan.incoming + plan.successors);
    put_urgent_removals_first(&mut plan.removals, bytes, expected);
    set_paces(&mut plan.removals, bytes + expected, plan.pressed);
    put_off_sandboxes(&mut plan.removals, bytes);
    plan
}

/// The removals are in the order in which they were chosen.
pub(super) fn choose(inventory: &Inventory, evidence: &Evidence, state: &SweepState) -> Plan {
    let (mut builder, gc) = (PlanBuilder::new(inventory, evidence, state), &evidence.gc);
    if builder.can_get_under_the_cap() {
        List::VARIANTS.iter().for_each(|&list| builder.get_under_the_cap(list));
    }
    builder.take_what_is_due();
    for &list in List::VARIANTS {
        if builder.plan.pressed[list] {
            builder.get_down_to_the_low_watermark(list);
        }
        builder.make_room_for_a_burst(list);
        builder.keep_clear_of_the_cap(list);
    }
    if let Some(most) = builder.plan.max_memory {
        builder.get_within(Budget::Memory, most, gc.min_age);
    }
    if let Some(most) = gc.max_finished_pods {
        builder.get_within(Budget::Count, most as u64, gc.min_age);
    }
    Plan { dead_memory_after: builder.usage.total.memory, ..builder.plan }
}

struct PlanBuilder<'a> {
    plan: Plan,
    inventory: &'a Inventory,
    gc: &'a Gc,
    least_min_age: Duration,
    memory_cost: MemoryCost,
    /// In order of rank. One that has been taken is `None`.
    candidates: Vec<Option<Candidate>>,
    to_be_given_up: Bytes,
    /// What the plan leaves so far, with what is incoming.
    usage: Usage,
    /// Which of the plan's removals has a pod's superseded records.
    superseded: HashMap<PodUid, usize>,
}

/// The steps. Each may shorten retention, and relaxes nothing else.
impl PlanBuilder<'_> {
    /// Whether kubelet could list if all that may go went. Of lists that were not read whole, that is not known.
    fn can_get_under_the_cap(&self) -> bool {
        let old_enough =
            self.candidates.iter().flatten().filter(|it| it.due.is_some() || it.age() >= self.least_min_age);
        let freed = old_enough.map(|candidate| self.cost(candidate).bytes).sum();
        !self.plan.messages(self.plan.after.less(freed).less(self.to_be_given_up)).over_cap()
            || self.inventory.gap().is_some()
    }

    /// The node is down, so whatever frees the most bytes per call goes first. Fairness decides among equals.
    fn get_under_the_cap(&mut self, list: List) {
        let most = CAP + self.plan.outside_batch[list] + self.to_be_given_up[list];
        if self.plan.after[list] <= most {
            return;
        }
        let mut by_yield: BTreeMap<i64, Vec<usize>> = BTreeMap::new();
        for (position, candidate) in self.left(self.shrinking_the_message(list).into_iter()) {
            if self.cost(candidate).bytes[list] > 0 {
                by_yield.entry(yield_per_call(&candidate.removable, list)).or_default().push(position);
            }
        }
        let need = Need { headway: 0, ..self.last_resort(list, most + self.plan.incoming[list]) };
        by_yield.values().rev().for_each(|equals| self.meet(need, equals.iter().copied()));
    }

    fn take_what_is_due(&mut self) {
        for position in 0..self.candidates.len() {
            if let Some(reason) = self.candidates[position].as_ref().and_then(|candidate| candidate.due) {
                self.take(position, reason);
            }
        }
    }

    fn get_down_to_the_low_watermark(&mut self, list: List) {
        let is_critical = self.plan.is_one_message(list) && self.inventory.bytes()[list] > CRITICAL;
        let min_age = if is_critical { self.least_min_age } else { self.gc.min_age };
        self.get_within(Budget::List(list), self.plan.watermark(self.gc.low_watermark, list), min_age);
    }

    /// Namespaces above their share give up young pods too, but only as many as the burst needs.
    fn make_room_for_a_burst(&mut self, list: List) {
        let target = self.plan.critical(list).saturating_sub(self.plan.successors[list]);
        self.meet(
            Need { all_pay: false, ..self.last_resort(list, target) },
            self.shrinking_the_message(list).into_iter(),
        );
    }

    /// If those above their share cannot pay enough, the others do, and no more than they must. On a node that stays
    /// over the cap, that would buy nothing.
    fn keep_clear_of_the_cap(&mut self, list: List) {
        if !self.plan.stays_over_the_cap() {
            self.meet(self.last_resort(list, self.plan.critical(list)), self.shrinking_the_message(list).into_iter());
        }
    }

    /// Only namespaces above their fair share of `target` pay. If their pods are too young, it waits for them.
    fn get_within(&mut self, budget: Budget, target: u64, min_age: Duration) {
        let fair_share = self.usage.fair_share(budget, target);
        let need = Need {
            budget,
            target,
            fair_share,
            all_pay: false,
            headway: budget.headway(target),
            min_age,
            can_wait: true,
        };
        self.meet(need, 0..self.candidates.len());
        if self.is_met(need) {
            return;
        }
        for candidate in self.candidates.iter().flatten().filter(|c| c.is_whole_pod() && c.age() < min_age) {
            if self.cost(candidate).of(budget) > 0
                && self.usage.held_by(candidate.namespace(), budget) > fair_share
                && let Some(at) = self.plan.position_of(candidate.uid())
            {
                self.plan.verdicts[at].decision = Decision::Keep(Keep::MinAge);
            }
        }
    }

    /// Terms on which every namespace pays.
    fn last_resort(&self, list: List, target: u64) -> Need {
        let (budget, min_age) = (Budget::List(list), self.least_min_age);
        let fair_share = self.usage.fair_share(budget, self.gc.low_watermark.bytes().min(target));
        Need { budget, target, fair_share, all_pay: true, headway: budget.headway(target), min_age, can_wait: false }
    }
}

/// The bookkeeping.
impl<'a> PlanBuilder<'a> {
    fn new(inventory: &'a Inventory, evidence: &'a Evidence, state: &SweepState) -> Self {
        let (Evidence { proof, gc, now, .. }, memory_cost) = (evidence, state.memory_cost);
        let (pods, newest, mut usage) = (inventory.pods.values(), newest(inventory, evidence), Usage::default());
        let (mut verdicts, mut candidates) = (Vec::with_capacity(pods.len()), Vec::with_capacity(pods.len()));
        for pod in pods {
            let Assessment { verdict, candidates: its_candidates } =
                assess(pod, newest.contains(&pod.name.uid), evidence, state);
            usage.add(&pod.name.namespace, Footprint::new(pod, verdict.terms.age.is_some(), memory_cost));
            verdicts.push(verdict);
            candidates.extend(its_candidates.into_iter().map(Some));
        }
        let reclaimable = candidates.iter().flatten().map(|it| it.removable.records().bytes()).sum();
        // Equals stay in order of UID.
        candidates.sort_by_key(|slot| slot.as_ref().map(Candidate::rank));
        usage.total.bytes = inventory.bytes();

        let burst = proof.api_pods(*now).map(|pods| Burst::expected(inventory, pods, *now)).unwrap_or_default();
        burst
            .incoming
            .iter()
            .for_each(|(namespace, &bytes)| usage.add(namespace, Footprint { bytes, ..Footprint::default() }));
        let watermark = |list: List| if state.pressed[list] { gc.low_watermark } else { gc.high_watermark };
        let mut plan = Plan {
            verdicts,
            removals: Vec::new(),
            pressed: PerList::default(),
            outside_batch: state.outside_batch,
            incoming: burst.incoming.into_values().sum(),
            successors: burst.successors,
            after: inventory.bytes(),
            reclaimable,
            dead_memory: usage.total.memory,
            dead_memory_after: usage.total.memory,
            max_memory: gc.max_memory.bytes(state.node_memory),
        };
        plan.pressed = PerList::from_fn(|list| usage.total.bytes[list] > plan.watermark(watermark(list), list));
        let least_min_age = least_min_age(proof, gc, *now);
        Self {
            plan,
            inventory,
            gc,
            least_min_age,
            memory_cost,
            candidates,
            to_be_given_up: state.to_be_given_up,
            usage,
            superseded: HashMap::new(),
        }
    }

    fn cost(&self, candidate: &Candidate) -> Footprint {
        candidate.cost(self.memory_cost)
    }

    /// The candidates at these positions that have not been taken.
    fn left(&self, positions: impl Iterator<Item = usize>) -> impl Iterator<Item = (usize, &Candidate)> {
        positions.filter_map(|position| Some((position, self.candidates[position].as_ref()?)))
    }

    fn is_met(&self, need: Need) -> bool {
        self.usage.total.of(need.budget) <= need.target
    }

    /// The positions of the candidates that do. When a record leaves the worst batch, the largest outside takes its
    /// place. So only one of twice that size counts.
    fn shrinking_the_message(&self, list: List) -> Vec<usize> {
        if self.plan.is_one_message(list) {
            return (0..self.candidates.len()).collect();
        }
        let mut sizes = Vec::from_iter(self.inventory.pods.values().flat_map(|pod| pod.record_sizes(list)));
        sizes.sort_unstable();
        let mut outside = 0;
        let is_the_last_outside = |size: &u64| {
            outside += size;
            outside >= self.plan.outside_batch[list]
        };
        let least = 2 * sizes.into_iter().find(is_the_last_outside).unwrap_or(0);
        let all = self.left(0..self.candidates.len());
        all.filter(|(_, it)| it.removable.records().record_sizes(list).any(|size| size >= least))
            .map(|it| it.0)
            .collect()
    }

    /// Takes candidates at these positions until the need is met. What is due, superseded or being deleted is no loss
    /// to a tenant, so it goes first, and is no part of the headway that others' losses must make.
    fn meet(&mut self, need: Need, positions: impl Iterator<Item = usize> + Clone) {
        let is_no_loss =
            |c: &Candidate| c.due.is_some() || ((!c.is_whole_pod() || c.is_being_deleted()) && c.age() >= need.min_age);
        for position in positions.clone() {
            if self.is_met(need) {
                return;
            }
            if self.candidates[position].as_ref().is_some_and(|c| is_no_loss(c) && self.cost(c).of(need.budget) > 0) {
                self.take(position, need.budget.reason());
            }
        }
        let offers = self.left(positions).filter(|(_, c)| c.is_whole_pod()).map(|(position, c)| {
            let (cost, too_young) = (self.cost(c).of(need.budget), c.age() < need.min_age);
            (c.namespace(), Offer { position, cost, too_young, goes_last: c.goes_last })
        });
        for position in fair_order(offers, &self.usage, need) {
            self.take(position, need.budget.reason());
        }
    }

    /// Moves a candidate into the plan, for `reason` unless it is due anyway.
    fn take(&mut self, position: usize, reason: Reason) {
        let Some(candidate) = self.candidates[position].take() else { return };
        let cost = self.cost(&candidate);
        self.usage.subtract(candidate.namespace(), cost);
        self.plan.after = self.plan.after.less(cost.bytes);
        let Some(at) = self.plan.position_of(candidate.uid()) else { return };
        let (verdict, mut reason) = (&mut self.plan.verdicts[at], candidate.due.unwrap_or(reason));
        if candidate.is_whole_pod() {
            verdict.decision = Decision::Remove(reason);
        } else {
            (verdict.superseded, reason) = (verdict.superseded + 1, Reason::Superseded);
            let first = *self.superseded.entry(candidate.uid().clone()).or_insert(self.plan.removals.len());
            if let Some(earlier) = self.plan.removals.get_mut(first) {
                return earlier.removable.join(&candidate.removable);
            }
        }
        let (removable, terms) = (candidate.removable, verdict.terms.clone());
        self.plan.removals.push(Removal { removable, reason, pace: Pace::Gentle, containers_only: false, terms });
    }
}
