//! Who pays, stated as properties of the plan and checked over generated nodes, for each budget.
//!
//! The checks replay a plan's removals one by one, from the raw facts of each case.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::budget::Budget;
use super::candidate::SweepState;
use super::fixture::{TestPod, node};
use super::planner::choose;
use crate::clock;
use crate::config::{Config, Gc, Rule};
use crate::model::{CAP, ExpectedRecords, List, MemoryCost, MemoryLimit, Retention};

const CASES: u64 = 4000;
const CRITICAL: u64 = CAP * 9 / 10;
const MINUTE: Duration = Duration::from_mins(1);
const DAY: Duration = Duration::from_hours(24);
const MEMORY: MemoryCost = MemoryCost { container: 40_000, sandbox: 10_000, per_listed_byte: 2 };

fn rank(pod: &TestPod) -> impl Ord + use<> {
    (pod.asks_for.is_some(), pod.failed, Reverse(pod.ended))
}

struct Case {
    budget: Budget,
    gc: Gc,
    /// What the budget must come down to.
    target: u64,
    pods: Vec<TestPod>,
    /// The numbers of those that kubelet has yet to start.
    to_start: Range<usize>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let budgets = [Budget::List(List::Containers), Budget::List(List::Sandboxes), Budget::Memory, Budget::Count];
        let budget = budgets[seed as usize % budgets.len()];
        let mut pods = Vec::new();
        for namespace in ["a", "b", "c", "d", "kept"].into_iter().take(random.usize(1..=5)) {
            let (size, count) = (random.choice([800, 60_000, 250_000]).unwrap(), random.choice([3, 12, 60]).unwrap());
            let oldest = random.choice([50, 600, 100_000]).unwrap();
            for _ in 0..random.usize(..=count) {
                let size = if random.u8(..6) == 0 { random.u64(800..250_000) } else { size };
                let mut pod = TestPod::new(pods.len(), namespace);
                // Only the budget under test may run short.
                match budget {
                    Budget::List(list) => pod.bytes[list] = size,
                    _ => pod.bytes.sandboxes = size / 10,
                }
                pod.ended = (random.u8(..8) > 0).then(|| Duration::from_millis(random.u64(..oldest * 1000)));
                pod.failed = random.u8(..5) == 0;
                pod.asks_for = (random.u8(..8) == 0).then_some(Retention::For(3 * DAY));
                pods.push(pod);
            }
        }
        // Live pods may hold a budget past its target, whatever the others pay.
        if let (Budget::List(list), 0) = (budget, random.u8(..4)) {
            let mut live = TestPod::new(pods.len(), random.choice(["a", "live"]).unwrap());
            live.bytes[list] = random.u64(CAP * 8 / 10..CAP * 21 / 20);
            pods.truncate(random.usize(..12));
            pods.push(live);
            // Others come and go meanwhile, large enough to make headway by themselves.
            let (is_being_deleted, next) = (random.bool(), pods[pods.len() - 1].number + 1);
            for number in (next..).take(random.choice([0, 3]).unwrap()) {
                let mut pod = TestPod { ended: Some(2 * MINUTE), is_being_deleted, ..TestPod::new(number, "passing") };
                pod.bytes[list] = 250_000;
                pods.push(pod);
            }
        }
        let first = pods.last().map_or(0, |pod| pod.number + 1);
        let to_start = first..first + random.choice([0, 0, 3, 18]).unwrap();
        pods.extend(to_start.clone().map(|number| {
            let mut pod = TestPod::new(number, random.choice(["a", "next"]).unwrap());
            pod.bytes.sandboxes += if budget == Budget::List(List::Sandboxes) { 250_000 } else { 0 };
            pod
        }));
        let keep = Rule { namespace: "kept".parse().ok(), keep: true, ..Rule::default() };
        let mut gc = Gc { rules: vec![keep], ..Config::default().gc };
        let target = match budget {
            Budget::List(_) => gc.low_watermark.bytes(),
            Budget::Memory => random.u64(..3_000_000),
            Budget::Count => random.u64(..40),
        };
        gc.max_memory = MemoryLimit::Size(if budget == Budget::Memory { target } else { u64::MAX });
        gc.max_finished_pods = (budget == Budget::Count).then_some(target as usize);
        Self { budget, gc, target, pods, to_start }
    }

    fn cost(&self, pod: &TestPod) -> u64 {
        match self.budget {
            Budget::List(list) => pod.bytes[list],
            _ if pod.ended.is_none() => 0,
            Budget::Memory => MEMORY.container + MEMORY.sandbox + MEMORY.per_listed_byte * pod.bytes.total(),
            Budget::Count => 1,
        }
    }

    fn total<'a>(&self, pods: impl IntoIterator<Item = &'a TestPod>) -> u64 {
        pods.into_iter().map(|pod| self.cost(pod)).sum()
    }

    fn holdings(&self, pods: &[TestPod]) -> BTreeMap<&'static str, u64> {
        pods.iter()
            .map(|pod| (pod.namespace, self.total(pods.iter().filter(|p| p.namespace == pod.namespace))))
            .collect()
    }

    /// By bisection: the highest level that, as a ceiling on each namespace, meets the target.
    fn fair_share(&self, pods: &[TestPod]) -> u64 {
        let (holdings, mut level) = (self.holdings(pods), 0);
        for step in (0..40).rev().map(|bit| 1 << bit) {
            if holdings.values().map(|&held| held.min(level + step)).sum::<u64>() <= self.target {
                level += step;
            }
        }
        level
    }

    /// What the pods that kubelet has yet to start will add. They count in every total, and their successors do not.
    fn incoming(&self) -> u64 {
        self.total(self.pods.iter().filter(|pod| self.to_start.contains(&pod.number)))
    }

    /// The least that a loss must buy, if it does not reach its goal.
    fn headway(&self) -> u64 {
        if matches!(self.budget, Budget::List(_)) { CAP / 100 } else { self.target / 100 }
    }

    /// Whether a list of this size is about to reach the cap.
    fn is_critical(&self, size: u64) -> bool {
        matches!(self.budget, Budget::List(_)) && size > CRITICAL
    }

    /// The pods that may go early, at whatever age.
    fn takeable(pods: &[TestPod]) -> impl Iterator<Item = &TestPod> {
        pods.iter().filter(|pod| pod.ended.is_some() && pod.namespace != "kept")
    }

    fn min_age(&self) -> Duration {
        if self.is_critical(self.total(&self.pods) - self.incoming()) { Duration::ZERO } else { MINUTE }
    }

    /// Those that are not so thin that they might be spared, in the order in which they should go.
    fn in_line<'a>(&self, pods: &'a [TestPod], namespace: &str) -> Vec<&'a TestPod> {
        let own = |pod: &&TestPod| pod.namespace == namespace;
        let largest = Self::takeable(&self.pods).filter(own).map(|pod| self.cost(pod)).max().unwrap_or(0);
        let mut line: Vec<_> = Self::takeable(pods).filter(own).filter(|pod| self.cost(pod) * 10 > largest).collect();
        line.sort_by_key(|pod| rank(pod));
        line
    }

    /// Those that are old enough. One that asks to be kept may wait for any that is not.
    fn payers<'a>(&self, pods: &'a [TestPod], namespace: &str) -> Vec<&'a TestPod> {
        let is_young = |pod: &TestPod| pod.ended < Some(self.min_age());
        let waits = Self::takeable(pods).any(|pod| pod.namespace == namespace && is_young(pod));
        let mut line = self.in_line(pods, namespace);
        line.retain(|pod| !is_young(pod) && (pod.asks_for.is_none() || !waits));
        line
    }

    /// The most that a namespace may keep in pods that are thin beside the `largest` that goes.
    fn spared(&self, pods: &[TestPod], namespace: &str, largest: u64) -> u64 {
        let thin = Self::takeable(pods).filter(|pod| pod.namespace == namespace && self.cost(pod) * 10 <= largest);
        self.total(thin).min(self.headway())
    }

    /// Returns the names of the properties that the case put to the test.
    fn check(&self) -> BTreeSet<&'static str> {
        let state = SweepState { memory_cost: MEMORY, ..SweepState::default() };
        let (to_start, started): (Vec<_>, Vec<_>) =
            self.pods.iter().cloned().partition(|pod| self.to_start.contains(&pod.number));
        let incoming = to_start.iter().map(|pod| {
            let (namespace, metadata_bytes) = (pod.namespace.into(), pod.bytes.sandboxes - 660);
            (pod.uid(), ExpectedRecords { namespace, metadata_bytes, containers: 1, scheduled_at: Default::default() })
        });
        let (inventory, evidence) = node(started, incoming, &self.gc, clock::now());
        let plan = choose(&inventory, &evidence, &state);
        let (mut left, mut tested, mut start) = (self.pods.clone(), BTreeSet::new(), None);
        let is_down =
            |left: &[TestPod]| matches!(self.budget, Budget::List(_)) && self.total(left) - self.incoming() > CAP;
        let can_be_rescued = self.total(&self.pods) - self.incoming() - self.total(Self::takeable(&self.pods)) <= CAP;
        let stays = |pod: &&TestPod| plan.removals.iter().all(|removal| removal.pod().uid != pod.uid());
        let is_reached = self.total(self.pods.iter().filter(stays)) <= self.target;
        // What each pod that went early freed, and whether its namespace was within its share.
        let mut payments = Vec::new();
        for removal in plan.removals.iter() {
            let position = left.iter().position(|pod| pod.uid() == removal.pod().uid).unwrap();
            if is_down(&left) && can_be_rescued {
                let largest = Self::takeable(&left).map(|pod| self.cost(pod)).max().unwrap();
                assert!(self.cost(&left[position]) * 6 > largest * 5, "over the cap, the most bytes per call go first");
                tested.insert("over the cap");
            } else if removal.reason.is_early() && left[position].is_being_deleted {
                assert!(payments.is_empty(), "a pod that is being deleted goes before any that is a loss");
                tested.insert("being deleted");
            } else if removal.reason.is_early() {
                assert_eq!(removal.reason, self.budget.reason());
                self.check_early(
                    &left[position],
                    &left,
                    start.get_or_insert_with(|| left.clone()),
                    is_reached,
                    &mut tested,
                );
                let share = self.fair_share(start.as_ref().unwrap());
                payments.push((self.cost(&left[position]), self.holdings(&left)[left[position].namespace] <= share));
            } else {
                assert!(start.is_none(), "what is due goes first");
            }
            left.remove(position);
        }

        let freed = |within: bool| payments.iter().filter(|it| it.1 == within).map(|it| it.0).sum::<u64>();
        let (size, is_list) = (self.total(&left), matches!(self.budget, Budget::List(_)));
        let largest = payments.iter().map(|it| it.0).max().unwrap_or(0);
        let cleared =
            is_list && size <= CRITICAL && self.is_critical(size + freed(false) + freed(true) + self.incoming());
        if size > self.target && !cleared {
            let buys = |freed: u64| freed == 0 || freed >= self.headway();
            assert!(buys(freed(true)) && buys(freed(true) + freed(false)), "a loss must buy something");
            let thin = payments.iter().map(|it| it.0).filter(|cost| cost * 10 <= largest);
            assert!(buys(thin.sum()), "thin pods do not go on the strength of far larger ones");
            assert!(
                freed(true) == 0 || !is_down(&left),
                "over the cap, a bystander pays only if kubelet can then list"
            );
            if self.is_critical(size) && Self::takeable(&left).next().is_some() {
                tested.insert(if is_down(&left) { "spared over the cap" } else { "spared" });
            }
        }

        if size > self.target && (!is_list || self.total(&self.pods) > self.gc.high_watermark.bytes()) {
            let share = self.fair_share(start.as_ref().unwrap_or(&left));
            for (namespace, held) in self.holdings(&left).into_iter().filter(|&(_, held)| held > share) {
                let payers = self.payers(&left, namespace);
                let is_little = self.total(payers.iter().copied()).min(held - share) < self.headway();
                assert!(payers.is_empty() || is_little, "{namespace} is above its share, and can pay");
                tested.insert("waits");
            }
        }
        tested
    }

    /// `start` is what was left when the first pod went early, and `left` what is left as this one goes.
    fn check_early(
        &self,
        pod: &TestPod,
        left: &[TestPod],
        start: &[TestPod],
        is_reached: bool,
        tested: &mut BTreeSet<&'static str>,
    ) {
        let (size, holdings, share) = (self.total(left), self.holdings(left), self.fair_share(start));
        let held = holdings[pod.namespace];
        assert!(size > self.target, "nothing goes early once the target is met");
        if pod.ended < Some(self.min_age()) {
            assert!(self.is_critical(size + self.incoming()), "a young pod goes only if a burst needs its room");
            tested.insert("burst");
        }
        if held <= share {
            assert!(self.is_critical(size), "a namespace within its share loses nothing, short of the cap");
            tested.insert("within its share");
        }
        // If the goal is out of reach, a pod may be spared for being thin beside any namespace's.
        let largest = if is_reached { 0 } else { Self::takeable(start).map(|pod| self.cost(pod)).max().unwrap_or(0) };
        let is_spared = |other: &TestPod| self.cost(other) * 10 <= largest;
        for (other, _) in holdings.iter().filter(|&(other, &more)| more > held + self.spared(left, other, largest)) {
            assert!(self.payers(left, other).into_iter().all(is_spared), "{other} holds more, and should pay first");
            tested.insert("another holds more");
        }
        for other in self.payers(left, pod.namespace).into_iter().filter(|other| !is_spared(other)) {
            assert!(rank(pod) <= rank(other), "succeeded before failed, oldest first, and those that ask go last");
        }
        // There is then no time to wait for a better one.
        let is_hurried = self.is_critical(size + self.incoming());
        let far_larger = |other: &&TestPod| {
            other.namespace == pod.namespace && other.asks_for.is_none() && self.cost(other) >= self.cost(pod) * 10
        };
        let larger = self.total(Self::takeable(start).filter(far_larger));
        let owed = self.holdings(start)[pod.namespace].saturating_sub(share).min(self.total(start) - self.target);
        let ahead = self.in_line(start, pod.namespace).into_iter().filter(|other| rank(other) < rank(pod));
        let is_needed = pod.asks_for.is_none() || self.total(ahead) < owed || is_hurried;
        assert!(is_needed, "no pod that asks to be kept pays for one that is only too young");
        if larger > 0 && !is_hurried {
            assert!(larger < owed, "a thin pod stays while far larger ones can pay");
            tested.insert("thin");
        }
    }
}

#[test]
fn the_namespace_that_holds_the_most_pays_first_and_no_more_than_is_needed() {
    let mut tested = BTreeSet::new();
    for seed in 0..CASES {
        let checked = std::panic::catch_unwind(|| Case::new(seed).check());
        tested.extend(checked.unwrap_or_else(|_| panic!("seed {seed} breaks the property named above")));
    }
    assert_eq!(
        Vec::from_iter(tested),
        [
            "another holds more",
            "being deleted",
            "burst",
            "over the cap",
            "spared",
            "spared over the cap",
            "thin",
            "waits",
            "within its share"
        ]
    );
}
