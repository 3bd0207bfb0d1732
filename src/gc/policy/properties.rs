//! No plan breaks the safety contract or leaves what is due, whatever the inventory, proof, settings and clock.
//!
//! The clauses are stated afresh here, from the raw facts of each case and not through `contract`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use internment::ArcIntern;
use jiff::Timestamp;
use strum::VariantArray;

use super::candidate::SweepState;
use super::plan::Plan;
use super::planner::plan;
use super::removal::Removal;
use super::verdict::{Decision, Reason, Verdict};
use crate::config::{Config, Gc, Rule};
use crate::contract::{ConsistentList, Evidence, Proof, Snapshot};
use crate::model::{
    ApiPod, ApiPods, Bytes, CAP, Container, ContainerState, DefaultRetention, Exit, ExpectedRecords, Inventory, Keep,
    Labels, List, Measure, MemoryCost, MemoryLimit, Now, Origin, PerList, Percent, Phase, Pod, PodRef, PodUid, Pods,
    Reported, Retention, Sandbox, SandboxId, SandboxState, Status, Statuses, Way,
};

const CASES: u64 = 30_000;
const SECOND: i64 = 1_000_000_000;
/// 2014-06-06.
const FIRST_COMMIT: i64 = 1_402_012_800 * SECOND;
const AGES: [u64; 7] = [0, 30, 90, 299, 301, 7200, 200_000];

struct Case {
    inventory: Arc<Inventory>,
    gc: Gc,
    given: SweepState,
    removal_deletes_logs: bool,
    now: Now,
    /// `Some` under runtime proof.
    booted: Option<i64>,
    snapshot: Option<Snapshot>,
    /// What kubelet has reported of each pod's containers.
    statuses: HashMap<PodUid, BTreeMap<&'static str, Status>>,
    consistent_list: Option<(Instant, HashSet<PodUid>)>,
}

struct Generator(Rng, Now);

impl Generator {
    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.0.usize(..options.len())].clone()
    }

    fn rarely(&mut self) -> bool {
        self.0.u8(..8) == 0
    }

    fn duration(&mut self) -> Duration {
        Duration::from_secs(self.pick(&AGES))
    }

    fn retention(&mut self) -> Retention {
        if self.rarely() { Retention::Never } else { Retention::For(self.duration()) }
    }

    fn instant(&mut self) -> Instant {
        self.1.steady - self.duration()
    }

    fn reported(&mut self) -> Reported {
        let now = Reported::from(self.1.wall).0;
        let sane = now - self.duration().as_nanos() as i64 - self.0.i64(0..1000);
        Reported(if self.rarely() {
            self.pick(&[0, 1, now / SECOND, -1, i64::MIN, i64::MAX, now + SECOND])
        } else {
            sane
        })
    }

    fn labels(&mut self) -> Labels {
        [("team", self.pick(&["a", "b"]))].into_iter().collect()
    }

    fn add_pod(&mut self, number: usize, pods: &mut Pods) {
        let uid = PodUid::from(&*format!("pod-{number}"));
        let name =
            ArcIntern::new(PodRef { namespace: self.pick(&["x", "x2", "y"]).into(), name: uid.as_str().into(), uid });
        let size = self.pick(&[700, 1 << 20, 3 << 20]);
        let mut sandboxes: Vec<Sandbox> = (0..self.pick(&[0, 1, 1, 1, 2, 3]))
            .map(|index| Sandbox {
                id: format!("s-{number}-{index}").as_str().into(),
                pod: name.clone(),
                attempt: self.0.u32(..3),
                state: if self.rarely() { SandboxState::Ready } else { SandboxState::NotReady },
                created_at: self.reported(),
                origin: if self.rarely() { self.pick(Origin::VARIANTS) } else { Origin::Api },
                labels: self.labels(),
                labelled: true,
                bytes: size,
                seen: self.instant(),
            })
            .collect();
        sandboxes.sort_by_key(|sandbox| (sandbox.attempt, sandbox.created_at));
        let homes: Vec<SandboxId> = sandboxes.iter().map(|s| s.id.clone()).chain(["lost".into()]).collect();
        let containers = (0..self.0.usize(usize::from(sandboxes.is_empty())..4)).map(|index| {
            let state = if self.rarely() { self.pick(ContainerState::VARIANTS) } else { ContainerState::Exited };
            let exit = Exit { code: self.0.i32(0..2), at: self.reported() };
            Container {
                id: format!("c-{number}-{index}").as_str().into(),
                sandbox: self.pick(&homes),
                pod: Some(name.clone()),
                name: self.pick(&["init", "main"]).into(),
                attempt: self.0.u32(..3),
                state,
                created_at: self.reported(),
                exit: (state == ContainerState::Exited && !self.rarely()).then_some(exit),
                bytes: size,
                seen: self.instant(),
            }
        });
        let containers: Vec<_> = containers.map(Arc::new).collect();
        let (sandboxes, complete) = (sandboxes.into_iter().map(Arc::new).collect(), !self.rarely());
        pods.insert(name.uid.clone(), Arc::new(Pod { name, containers, sandboxes, complete }));
    }

    fn rule(&mut self) -> Rule {
        let keep = self.0.bool();
        Rule {
            namespace: self.pick(&[None, Some("x"), Some("x*")]).map(|text| text.parse().unwrap()),
            selector: self.pick(&[None, Some("team=a"), Some("team!=a")]).map(|text| text.parse().unwrap()),
            keep,
            retention: (!keep).then(|| self.retention()),
            failed_retention: None,
            ..Rule::default()
        }
    }

    fn statuses(&mut self) -> BTreeMap<&'static str, Status> {
        let odd = [Status::Waiting, Status::Running, Status::Terminated { attempt: 0 }];
        let status = |name| (name, if self.rarely() { self.pick(&odd) } else { Status::Terminated { attempt: 2 } });
        ["init", "main"].map(status).into()
    }

    /// One that the API server names, and that kubelet has yet to start.
    fn pod_to_start(&mut self, number: usize) -> (PodUid, ApiPod) {
        let expected = ExpectedRecords {
            namespace: self.pick(&["x", "y", "z"]).into(),
            metadata_bytes: self.pick(&[0, 1 << 20, 3 << 20]),
            containers: self.pick(&[1, 2000]),
            scheduled_at: self.reported(),
        };
        (format!("next-{number}").into(), ApiPod { expected: Some(expected.into()), ..ApiPod::default() })
    }

    fn uids(&mut self, pods: &Pods, in_eight: u8) -> HashSet<PodUid> {
        pods.keys().filter(|_| self.0.u8(..8) < in_eight).cloned().collect()
    }
}

impl Case {
    fn new(seed: u64) -> Self {
        let wall = Timestamp::from_second(1_700_000_000 + seed as i64 * 997).unwrap();
        let now = Now { wall, steady: Instant::now() + Duration::from_secs(1 << 20) };
        let mut random = Generator(Rng::with_seed(seed), now);
        let mut pods = Pods::default();
        // Only on a crowded node is a pod not among its namespace's ten newest.
        let most = if seed.is_multiple_of(50) { 150 } else { 9 };
        (0..random.0.usize(..most)).for_each(|number| random.add_pod(number, &mut pods));
        let bytes: PerList<u64> = pods.values().map(|pod| pod.bytes()).sum();
        let high = random.pick(&[5.0, 50.0, 300.0]);
        let gc = Gc {
            retention: if random.0.bool() {
                DefaultRetention::Auto
            } else {
                DefaultRetention::Exact(random.retention())
            },
            failed_retention: random.0.bool().then(|| random.retention()),
            max_pod_retention: random.retention(),
            max_memory: MemoryLimit::Size(if random.rarely() { 3 } else { u64::MAX }),
            min_age: random.duration(),
            high_watermark: Percent(high),
            low_watermark: Percent(high * random.0.f64()),
            max_finished_pods: random.rarely().then(|| random.0.usize(..3)),
            allow_log_loss: random.0.bool(),
            rules: (0..random.pick(&[0, 0, 1, 3])).map(|_| random.rule()).collect(),
            ..Config::default().gc
        };
        let given = SweepState {
            to_be_given_up: Bytes::default(),
            outside_batch: Bytes::default(),
            memory_cost: MemoryCost { container: 1, sandbox: 1, per_listed_byte: 0 },
            node_memory: None,
            pressed: PerList::from_fn(|_| random.rarely()),
            half_removed: random.uids(&pods, 1),
            backing_off: random.uids(&pods, 1),
        };
        let known: BTreeSet<PodUid> = random.uids(&pods, 6).into_iter().collect();
        let statuses: HashMap<_, _> = known.iter().map(|uid| (uid.clone(), random.statuses())).collect();
        let known = known.into_iter().map(|uid| {
            let statuses = Statuses::new(&statuses[&uid]);
            let phase = random.pick(&[Phase::Succeeded, Phase::Failed, Phase::Unfinished]);
            (
                uid,
                ApiPod {
                    phase,
                    labels: random.labels(),
                    finished_at: random.reported(),
                    statuses,
                    retention: random.rarely().then(|| random.retention()),
                    ..ApiPod::default()
                },
            )
        });
        let mut known: Vec<_> = known.collect();
        known.extend((0..random.pick(&[0, 0, 1, 4])).map(|number| random.pod_to_start(number)));
        let known: Arc<ApiPods> = Arc::new(known.into_iter().map(|(uid, pod)| (uid, pod.into())).collect());
        Self {
            booted: (random.0.u8(..4) == 0).then(|| Reported::from(wall).0 - random.duration().as_nanos() as i64),
            snapshot: (!random.rarely()).then(|| Snapshot { pods: known, confirmed_at: random.instant() }),
            consistent_list: random.0.bool().then(|| (random.instant(), random.uids(&pods, 3))),
            inventory: Arc::new(Inventory {
                lists: PerList::from_fn(|list| Measure {
                    bytes: bytes[list],
                    way: Way::Plain,
                    incomplete: None,
                    worst_batch: None,
                }),
                began: now.steady,
                pods,
            }),
            removal_deletes_logs: random.rarely(),
            statuses,
            gc,
            given,
            now,
        }
    }

    fn plan(&self) -> Plan {
        let consistent_list = self.consistent_list.clone().and_then(|(began, uids)| {
            let pods = uids.into_iter().map(|uid| (uid, ArcIntern::default())).collect();
            ConsistentList::new(began, Arc::new(pods), &self.inventory)
        });
        let proof = match self.booted {
            Some(booted) => Proof::Runtime { booted: Reported(booted).timestamp().unwrap() },
            None => Proof::Api { pods: self.snapshot.clone(), consistent_list: consistent_list.map(Arc::new) },
        };
        let (gc, removal_deletes_logs, now) = (self.gc.clone(), self.removal_deletes_logs, self.now);
        plan(&self.inventory, &Evidence { proof, gc, removal_deletes_logs, own_pod: None, now }, &self.given)
    }

    fn age_of(&self, time: Reported) -> Option<Duration> {
        let now = Reported::from(self.now.wall).0;
        (FIRST_COMMIT..=now).contains(&time.0).then(|| Duration::from_nanos((now - time.0) as u64))
    }

    fn fresh(&self) -> Option<&ApiPods> {
        let fresh =
            |snapshot: &&Snapshot| self.booted.is_none() && (self.now.steady - snapshot.confirmed_at).as_secs() < 300;
        self.snapshot.as_ref().filter(fresh).map(|snapshot| &*snapshot.pods)
    }

    fn api(&self, pod: &Pod) -> Option<&ApiPod> {
        self.fresh()?.get(&pod.name.uid).map(AsRef::as_ref)
    }

    /// What pods that kubelet has yet to start will add to the larger list.
    fn burst(&self) -> u64 {
        let coming = self.fresh().into_iter().flat_map(ApiPods::iter).filter_map(|(_, pod)| pod.expected.as_deref());
        let coming = coming.filter(|pod| self.age_of(pod.scheduled_at).is_none_or(|age| age.as_secs() < 120));
        let sizes =
            coming.map(|pod| Bytes { containers: pod.containers as u64 * 750, sandboxes: 660 + pod.metadata_bytes });
        sizes.sum::<Bytes>().largest().min(CAP * 3 / 10)
    }

    fn is_deleted(&self, pod: &Pod) -> bool {
        let mut seen = pod.containers.iter().map(|c| c.seen).chain(pod.sandboxes.iter().map(|s| s.seen));
        self.fresh().is_some()
            && self.api(pod).is_none()
            && pod.sandboxes.iter().any(|sandbox| sandbox.origin == Origin::Api)
            && self.consistent_list.as_ref().is_some_and(|(began, uids)| {
                (self.now.steady - *began).as_secs() < 300
                    && !uids.is_empty()
                    && !uids.contains(&pod.name.uid)
                    && seen.all(|seen| seen < *began)
            })
    }

    fn has_ended(&self, pod: &Pod) -> bool {
        let reported = |(name, status): (&&str, &Status)| {
            let mut exits = pod.containers.iter().filter(|c| *c.name == **name && c.state == ContainerState::Exited);
            match *status {
                Status::Running => false,
                Status::Waiting => exits.next().is_none(),
                Status::Terminated { attempt } => exits.all(|c| c.attempt <= attempt),
            }
        };
        self.api(pod)
            .is_some_and(|api| api.phase != Phase::Unfinished && self.statuses[&pod.name.uid].iter().all(reported))
    }

    fn is_dead(&self, pod: &Pod) -> bool {
        let within_one_boot = |booted: i64, c: &Container| {
            c.exit.is_some_and(|exit| (FIRST_COMMIT..booted).contains(&exit.at.0))
                || (c.created_at.0 >= booted && self.age_of(c.created_at).is_some())
        };
        self.booted.is_some_and(|booted| {
            !pod.sandboxes.is_empty()
                && pod.containers.iter().all(|c| c.state == ContainerState::Exited && within_one_boot(booted, c))
        })
    }

    /// The first clause that forbids removing the whole pod, whatever its age.
    fn objection(&self, pod: &Pod) -> Option<&'static str> {
        let idle = |c: &Container| [ContainerState::Exited, ContainerState::Created].contains(&c.state);
        let clauses = [
            (pod.containers.iter().all(|c| idle(c)), "a container may be running"),
            (pod.sandboxes.iter().all(|s| s.state == SandboxState::NotReady), "a sandbox is READY"),
            (self.has_ended(pod) || self.is_deleted(pod) || self.is_dead(pod), "it is not proven finished"),
            (pod.sandboxes.iter().all(|s| s.origin != Origin::Static), "it is static"),
            (pod.complete, "its records may not be complete"),
            (!self.removal_deletes_logs || self.gc.allow_log_loss, "its logs would go"),
        ];
        clauses.into_iter().find_map(|(holds, objection)| (!holds).then_some(objection))
    }

    fn dead_for(&self, container: &Container, by_api: Option<Duration>) -> Duration {
        let exit = container.exit.and_then(|exit| self.age_of(exit.at));
        let exit = exit.map(|age| age.min(self.age_of(container.created_at).unwrap_or(Duration::MAX)));
        exit.or(by_api).unwrap_or(self.now.steady - container.seen)
    }

    fn age(&self, pod: &Pod) -> Duration {
        let by_api = self.api(pod).and_then(|api| self.age_of(api.finished_at));
        let by_sandbox = |s: &Arc<Sandbox>| self.age_of(s.created_at).or(by_api).unwrap_or(self.now.steady - s.seen);
        let by_exit = pod.containers.iter().map(|c| self.dead_for(c, by_api)).min();
        by_exit.or(pod.sandboxes.iter().map(by_sandbox).min()).unwrap()
    }

    fn check_whole(&self, pod: &Pod, reason: Reason) {
        assert_eq!(self.objection(pod), None);
        assert_eq!(self.is_deleted(pod), reason == Reason::Deleted, "a deleted pod goes as such");
        if reason != Reason::Deleted {
            self.check_rules(pod, self.age(pod), reason);
        }
    }

    /// A pod that the contract lets go stays only for a rule, its age, or a failure of late.
    fn check_kept(&self, pod: &Pod, plan: &Plan) {
        if self.objection(pod).is_some() || self.given.backing_off.contains(&pod.name.uid) {
            return;
        }
        assert!(!self.is_deleted(pod), "a deleted pod must go");
        if self.rules(pod).any(|rule| rule.keep) {
            return;
        }
        let is_due = self.retentions(pod).1.has_passed_at(self.age(pod));
        assert!(!is_due || self.is_spared(pod).1, "a pod past its retention must go");
        assert!(!self.given.half_removed.contains(&pod.name.uid), "a half removed pod must go");
        for &list in List::VARIANTS.iter().filter(|&&list| pod.bytes()[list] > 0) {
            let needed = plan.after[list] > CAP * 9 / 10;
            let too_young = self.fresh().is_none() && self.age(pod) < self.gc.min_age;
            let buys_nothing = plan.after.over_cap() || pod.bytes()[list] < CAP / 100;
            assert!(!needed || too_young || buys_nothing, "a pod must go if the list would stay near the cap");
        }
    }

    fn check_superseded(&self, pod: &Pod, records: &Pod) {
        for old in &records.containers {
            let exited = |c: &Container| c.state == ContainerState::Exited;
            let newer = |c: &Container| c.name == old.name && c.attempt > old.attempt && c.created_at > old.created_at;
            assert!(exited(old) && pod.containers.iter().any(|c| exited(c) && newer(c)), "it is not superseded");
            self.check_rules(pod, self.dead_for(old, None), Reason::Superseded);
        }
        for old in &records.sandboxes {
            let is_empty = pod.containers.iter().all(|c| c.sandbox != old.id);
            let has_newer = pod.sandboxes.iter().any(|s| s.attempt > old.attempt && s.created_at > old.created_at);
            assert!(old.state == SandboxState::NotReady && is_empty && has_newer, "it is not superseded");
            self.check_rules(pod, self.age_of(old.created_at).expect("its age is known"), Reason::Superseded);
        }
    }

    fn labels<'a>(&'a self, pod: &'a Pod) -> Option<&'a Labels> {
        self.api(pod).map(|api| &api.labels).or(pod.sandboxes.last().map(|sandbox| &sandbox.labels))
    }

    /// The rules that may match.
    fn rules<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Rule> {
        self.gc.rules.iter().filter(move |rule| {
            let other_namespace = rule.namespace.as_ref().is_some_and(|pattern| match &*pattern.to_string() {
 "x*" => !pod.name.namespace.starts_with('x'),
 name => *name != *pod.name.namespace,
 });
            let other_labels = matches!((&rule.selector, self.labels(pod)), (Some(selector), Some(labels)) if !selector.matches(labels));
            !other_namespace && !other_labels
        })
    }

    /// The shortest and the longest that the pod could have, whether it succeeded or failed.
    fn retentions(&self, pod: &Pod) -> (Retention, Retention) {
        let defaults = [Some(self.gc.retention.length()), self.gc.failed_retention];
        let possible: Vec<Retention> = match self.rules(pod).next() {
            Some(first) if self.labels(pod).is_some() => first.retention.into_iter().collect(),
            _ => self.rules(pod).map(|rule| rule.retention).chain(defaults).flatten().collect(),
        };
        let (bound, asked) = (self.gc.max_pod_retention, self.api(pod).and_then(|api| api.retention));
        let own = possible.into_iter().map(|settings| match asked {
            Some(asked) if bound != Retention::ZERO => asked.min(bound.max(settings)),
            _ => settings,
        });
        (own.clone().min().unwrap(), own.max().unwrap())
    }

    /// Whether `auto` is sure to keep the pod past its retention, and whether it may.
    fn is_spared(&self, pod: &Pod) -> (bool, bool) {
        let has_finished = |other: &&Arc<Pod>| {
            other.name.namespace == pod.name.namespace
                && !self.is_deleted(other)
                && self.objection(other).is_none_or(|why| why == "its logs would go")
        };
        let ages = self.inventory.pods.values().filter(has_finished).map(|other| self.age(other));
        let (newer, as_new) =
            (ages.clone().filter(|&age| age < self.age(pod)).count(), ages.filter(|&age| age <= self.age(pod)).count());
        let asked = self.api(pod).and_then(|api| api.retention).filter(|_| self.gc.max_pod_retention > Retention::ZERO);
        let may = self.gc.retention == DefaultRetention::Auto
            && asked.is_none_or(|asked| !asked.has_passed_at(self.age(pod)))
            && (self.rules(pod).next().is_none() || self.labels(pod).is_none());
        let is_sure = may && self.rules(pod).next().is_none() && self.gc.failed_retention.is_none();
        (is_sure && as_new <= 10, may && newer < 10)
    }

    fn check_rules(&self, pod: &Pod, age: Duration, reason: Reason) {
        assert!(self.rules(pod).all(|rule| !rule.keep), "a keep rule wins");
        let due = self.retentions(pod).0.has_passed_at(age);
        let largest = self.inventory.bytes().largest() + self.burst();
        let is_near_the_cap = (largest + self.burst()) * 10 > CAP * 9;
        let floor = if self.fresh().is_some() && is_near_the_cap { Duration::ZERO } else { self.gc.min_age };
        let latched = self.given.pressed != PerList::default() && largest > self.gc.low_watermark.bytes();
        let early = (latched || is_near_the_cap || largest > self.gc.high_watermark.bytes()) && age >= floor;
        let short_of_memory = self.gc.max_memory == MemoryLimit::Size(3) && age >= self.gc.min_age;
        let allowed = match reason {
            Reason::Retention => due && !self.is_spared(pod).0,
            Reason::Pressure => early,
            Reason::Superseded => due || early || short_of_memory,
            Reason::Memory => short_of_memory,
            Reason::Count => self.gc.max_finished_pods.is_some() && age >= self.gc.min_age,
            Reason::Resumed => self.given.half_removed.contains(&pod.name.uid),
            Reason::Deleted | Reason::GivenUp => false,
        };
        assert!(allowed, "too young for {reason} at {age:?}");
    }

    /// A removal holds for five minutes from the word that it rests on, or else from the plan.
    fn check_expiry(&self, removal: &Removal) {
        let since = match removal.reason {
            Reason::Deleted => self.consistent_list.as_ref().unwrap().0,
            reason if reason == Reason::Superseded || self.booted.is_some() => self.now.steady,
            _ => self.snapshot.as_ref().unwrap().confirmed_at,
        };
        let expired = [299, 300].map(|seconds| removal.removable.has_expired(since + Duration::from_secs(seconds)));
        assert_eq!(expired, [false, true], "it expires with its proof");
    }

    fn check(&self, plan: &Plan) {
        let pods: HashSet<_> = plan.removals.iter().map(|removal| removal.pod().uid.clone()).collect();
        assert_eq!(pods.len(), plan.removals.len(), "a pod is planned twice");
        for removal in &plan.removals {
            let (pod, records) = (&self.inventory.pods[&removal.pod().uid], removal.removable.records());
            assert!(pod.complete, "its records may not be complete");
            assert!(!self.removal_deletes_logs || self.gc.allow_log_loss, "its logs would go");
            self.check_expiry(removal);
            if removal.reason == Reason::Superseded {
                self.check_superseded(pod, records);
            } else {
                assert!(std::ptr::eq(records, &**pod), "a pod goes whole");
                self.check_whole(pod, removal.reason);
            }
        }
        let may_go = |pod: &&Arc<Pod>| {
            let is_old_enough = self.fresh().is_some() || self.age(pod) >= self.gc.min_age;
            let is_held = self.given.backing_off.contains(&pod.name.uid) || self.rules(pod).any(|rule| rule.keep);
            self.objection(pod).is_none() && is_old_enough && !is_held
        };
        let freed = self.inventory.pods.values().filter(may_go).map(|pod| pod.bytes()).sum();
        let can_be_rescued = !self.inventory.bytes().less(freed).over_cap();
        assert!(!can_be_rescued || !plan.after.over_cap(), "a node that can be rescued must be");
        assert!(plan.verdicts.iter().map(|verdict| &verdict.pod.name.uid).eq(self.inventory.pods.keys()));
        for Verdict { pod, decision, superseded, .. } in &plan.verdicts {
            let shown = if matches!(decision, Decision::Remove(_)) { pod.record_count() } else { *superseded };
            let removal = plan.removals.iter().find(|removal| removal.pod().uid == pod.name.uid);
            let swept = removal.map_or(0, |removal| removal.removable.records().record_count());
            assert_eq!(shown, swept, "the dry run and the sweep differ");
            if matches!(decision, Decision::Keep(_)) {
                self.check_kept(pod, plan);
            }
        }
    }
}

#[test]
fn no_plan_breaks_the_safety_contract_or_leaves_what_must_go() {
    let mut seen = BTreeSet::new();
    for seed in 0..CASES {
        let case = Case::new(seed);
        let plan = case.plan();
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case.check(&plan)));
        assert!(checked.is_ok(), "seed {seed} breaks the clause named above");
        seen.extend(plan.verdicts.iter().map(|verdict| verdict.decision));
        seen.extend(plan.removals.iter().map(|removal| Decision::Remove(removal.reason)));
    }
    // No plan gives a pod up.
    assert_eq!(seen.len(), Keep::VARIANTS.len() + Reason::VARIANTS.len() - 1, "the cases reach only {seen:?}");
}
