//! No plan breaks the safety contract, whatever the inventory, proof, settings and clock.
//!
//! The clauses are stated afresh here, from the raw facts of each case and not through `contract`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use jiff::Timestamp;

use super::contract::Superseded;
use super::plan::{Circumstances, Plan, Scope, plan};
use super::verdict::{Fate, Keep, Reason};
use crate::clock::{Now, Reported};
use crate::cluster::{ApiPod, Census, Phase, Proof, Snapshot};
use crate::config::{Config, Gc, Percent, Rule};
use crate::cri::*;
use crate::inventory::{Inventory, Measure, PerList, Pod, Way};
use crate::labels::Labels;

const CASES: u64 = 30_000;
const SECOND: i64 = 1_000_000_000;
const AGES: [u64; 7] = [0, 30, 90, 299, 301, 7200, 200_000];

struct Case {
    inventory: Inventory,
    gc: Gc,
    given: Circumstances,
    now: Now,
    /// `Some` under runtime proof.
    booted: Option<i64>,
    snapshot: Option<Snapshot>,
    census: Option<(Instant, HashSet<PodUid>)>,
}

struct Dice(Rng, Now);

impl Dice {
    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.0.usize(..options.len())].clone()
    }

    fn rarely(&mut self) -> bool {
        self.0.u8(..8) == 0
    }

    fn duration(&mut self) -> Duration {
        Duration::from_secs(self.pick(&AGES))
    }

    fn instant(&mut self) -> Instant {
        self.1.steady - self.duration()
    }

    fn reported(&mut self) -> Reported {
        let now = Reported::from(self.1.wall).0;
        let sane = now - self.duration().as_nanos() as i64 - self.0.i64(0..1000);
        Reported(if self.rarely() { self.pick(&[0, -1, i64::MIN, i64::MAX, now + SECOND]) } else { sane })
    }

    fn labels(&mut self) -> Labels {
        [("team", self.pick(&["a", "b"]))].into_iter().collect()
    }

    fn pod(&mut self, number: usize) -> Pod {
        let uid = PodUid::from(&*format!("pod-{number}"));
        let name = Arc::new(PodRef { namespace: self.pick(&["x", "y"]).into(), name: uid.as_str().into(), uid });
        let size = self.pick(&[700, 1 << 20, 3 << 20]);
        let mut sandboxes: Vec<Sandbox> = (0..self.pick(&[0, 1, 1, 1, 2, 3]))
            .map(|index| Sandbox {
                id: format!("s-{number}-{index}").as_str().into(),
                pod: name.clone(),
                attempt: self.0.u32(..3),
                state: if self.rarely() { SandboxState::Ready } else { SandboxState::NotReady },
                created_at: self.reported(),
                origin: if self.rarely() { self.pick(Origin::ALL) } else { Origin::Api },
                labels: self.labels(),
                labelled: true,
                bytes: size,
                seen: self.instant(),
            })
            .collect();
        sandboxes.sort_by_key(|sandbox| (sandbox.attempt, sandbox.created_at));
        let homes: Vec<SandboxId> = sandboxes.iter().map(|s| s.id.clone()).chain(["lost".into()]).collect();
        let containers = (0..self.0.usize(usize::from(sandboxes.is_empty())..4)).map(|index| {
            let state = if self.rarely() { self.pick(ContainerState::ALL) } else { ContainerState::Exited };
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
        Pod { containers: containers.collect(), sandboxes, complete: !self.rarely(), name }
    }

    fn rule(&mut self) -> Rule {
        let keep = self.0.bool();
        Rule {
            namespace: self.pick(&[None, Some("x".to_owned())]),
            selector: self.pick(&[None, Some("team=a"), Some("team!=a")]).map(|text| text.parse().unwrap()),
            keep,
            retention: (!keep).then(|| self.duration()),
            failed_retention: None,
        }
    }

    fn uids(&mut self, pods: &[Arc<Pod>], in_eight: u8) -> HashSet<PodUid> {
        pods.iter().filter(|_| self.0.u8(..8) < in_eight).map(|pod| pod.name.uid.clone()).collect()
    }
}

impl Case {
    fn new(seed: u64) -> Self {
        let wall = Timestamp::from_second(1_700_000_000 + seed as i64 * 997).unwrap();
        let now = Now { wall, steady: Instant::now() + Duration::from_secs(1 << 20) };
        let mut dice = Dice(Rng::with_seed(seed), now);
        let pods: Vec<Arc<Pod>> = (0..dice.0.usize(..9)).map(|number| Arc::new(dice.pod(number))).collect();
        let bytes: PerList<u64> = pods.iter().map(|pod| pod.bytes()).sum();
        let high = dice.pick(&[5.0, 50.0, 100.0]);
        let gc = Gc {
            retention: dice.duration(),
            failed_retention: dice.0.bool().then(|| dice.duration()),
            min_age: dice.duration(),
            high_watermark: Percent(high),
            low_watermark: Percent(high * dice.0.f64()),
            max_finished_pods: dice.rarely().then(|| dice.0.usize(..3)),
            allow_log_loss: dice.0.bool(),
            rules: (0..dice.pick(&[0, 0, 1, 3])).map(|_| dice.rule()).collect(),
            ..Config::default().gc
        };
        let given = Circumstances {
            removal_deletes_logs: dice.rarely(),
            pressed: PerList::from_fn(|_| dice.rarely()),
            half_removed: dice.uids(&pods, 1),
            backing_off: dice.uids(&pods, 1),
        };
        let known: BTreeSet<PodUid> = dice.uids(&pods, 6).into_iter().collect();
        let known = known.into_iter().map(|uid| {
            let phase = dice.pick(&[Phase::Succeeded, Phase::Failed, Phase::Unfinished]);
            (uid, ApiPod { phase, labels: dice.labels(), finished_at: dice.reported(), memory_request: 0 })
        });
        let known: Arc<HashMap<_, _>> = Arc::new(known.collect());
        Self {
            booted: (dice.0.u8(..4) == 0).then(|| Reported::from(wall).0 - dice.duration().as_nanos() as i64),
            snapshot: (!dice.rarely()).then(|| Snapshot { pods: known, heard: dice.instant() }),
            census: dice.0.bool().then(|| (dice.instant(), dice.uids(&pods, 3))),
            inventory: Inventory {
                lists: PerList::from_fn(|list| Measure { bytes: bytes[list], way: Way::Plain, incomplete: None }),
                began: now.steady,
                pods,
            },
            gc,
            given,
            now,
        }
    }

    fn plan(&self) -> Plan {
        let census = self.census.clone().and_then(|(began, uids)| Census::new(began, uids, &self.inventory));
        let proof = match self.booted {
            Some(booted) => Proof::Runtime { booted: Reported(booted).timestamp().unwrap() },
            None => Proof::Api { pods: self.snapshot.clone(), census: census.map(Arc::new) },
        };
        plan(&self.inventory, &proof, &self.gc, &self.given, self.now)
    }

    fn age_of(&self, time: Reported) -> Option<Duration> {
        let now = Reported::from(self.now.wall).0;
        (1..=now).contains(&time.0).then(|| Duration::from_nanos((now - time.0) as u64))
    }

    fn fresh(&self) -> Option<&HashMap<PodUid, ApiPod>> {
        let fresh = |snapshot: &&Snapshot| self.booted.is_none() && (self.now.steady - snapshot.heard).as_secs() < 300;
        self.snapshot.as_ref().filter(fresh).map(|snapshot| &*snapshot.pods)
    }

    fn api(&self, pod: &Pod) -> Option<&ApiPod> {
        self.fresh()?.get(&pod.name.uid)
    }

    fn is_deleted(&self, pod: &Pod) -> bool {
        let mut seen = pod.containers.iter().map(|c| c.seen).chain(pod.sandboxes.iter().map(|s| s.seen));
        self.booted.is_none()
            && self.api(pod).is_none()
            && pod.sandboxes.iter().any(|sandbox| sandbox.origin == Origin::Api)
            && self.census.as_ref().is_some_and(|(began, uids)| {
                !uids.is_empty() && !uids.contains(&pod.name.uid) && seen.all(|seen| seen < *began)
            })
    }

    fn check_whole(&self, pod: &Pod, reason: Reason) {
        let deleted = self.is_deleted(pod);
        assert!(
            pod.containers.iter().all(|c| [ContainerState::Exited, ContainerState::Created].contains(&c.state)),
            "1"
        );
        assert!(deleted || pod.sandboxes.iter().all(|s| s.state == SandboxState::NotReady), "1");
        match self.booted {
            None => assert!(deleted || self.api(pod).is_some_and(|api| api.phase != Phase::Unfinished), "2"),
            Some(booted) => {
                for container in &pod.containers {
                    assert_eq!(container.state, ContainerState::Exited, "3");
                    let surely_before = container.exit.is_some_and(|exit| (1..booted).contains(&exit.at.0));
                    assert!(container.created_at.0 >= booted || surely_before, "3");
                }
            }
        }
        assert!(pod.sandboxes.iter().all(|sandbox| sandbox.origin != Origin::Static), "4");
        assert_eq!(deleted, reason == Reason::Deleted, "8");
        if deleted {
            return;
        }
        let by_api = self.api(pod).and_then(|api| self.age_of(api.finished_at));
        let age = |time: Option<Reported>, seen| {
            time.and_then(|t| self.age_of(t)).or(by_api).unwrap_or(self.now.steady - seen)
        };
        let by_exit = pod.containers.iter().map(|c| age(c.exit.map(|exit| exit.at), c.seen)).min();
        let age = by_exit.or(pod.sandboxes.iter().map(|s| age(Some(s.created_at), s.seen)).min()).unwrap();
        self.check_rules(pod, age, reason);
    }

    fn check_superseded(&self, pod: &Pod, record: &Superseded) {
        let age = match *record {
            Superseded::Container { index, .. } => {
                let old = &pod.containers[index];
                let exited = |c: &Container| c.state == ContainerState::Exited;
                let newer =
                    |c: &Container| c.name == old.name && c.attempt > old.attempt && c.created_at > old.created_at;
                assert!(exited(old) && pod.containers.iter().any(|c| exited(c) && newer(c)), "5");
                old.exit.and_then(|exit| self.age_of(exit.at)).unwrap_or(self.now.steady - old.seen)
            }
            Superseded::Sandbox { index, .. } => {
                let old = &pod.sandboxes[index];
                assert!(old.state == SandboxState::NotReady && pod.containers.iter().all(|c| c.sandbox != old.id), "5");
                assert!(pod.sandboxes.iter().any(|s| s.attempt > old.attempt && s.created_at > old.created_at), "5");
                self.age_of(old.created_at).expect("8")
            }
        };
        self.check_rules(pod, age, Reason::Superseded);
    }

    fn check_rules(&self, pod: &Pod, age: Duration, reason: Reason) {
        let labels = self.api(pod).map(|api| &api.labels).or(pod.sandboxes.last().map(|sandbox| &sandbox.labels));
        let rules = self.gc.rules.iter().filter(|rule| {
            let other_namespace = rule.namespace.as_ref().is_some_and(|namespace| *namespace != *pod.name.namespace);
            let other_labels =
                matches!((&rule.selector, labels), (Some(selector), Some(labels)) if !selector.matches(labels));
            !other_namespace && !other_labels
        });
        assert!(rules.clone().all(|rule| !rule.keep), "9");

        let default = self.gc.retention.min(self.gc.failed_retention.unwrap_or(Duration::MAX));
        let due = age >= rules.clone().next().and_then(|rule| rule.retention).unwrap_or(default);
        let largest = self.inventory.bytes().largest();
        let floor = if self.fresh().is_some() && largest * 10 > CAP * 9 { Duration::ZERO } else { self.gc.min_age };
        let latched = self.given.pressed != PerList::default() && largest > self.gc.low_watermark.bytes();
        let early = (latched || largest > self.gc.high_watermark.bytes()) && age >= floor;
        let allowed = match reason {
            Reason::Retention => due,
            Reason::Pressure => early,
            Reason::Superseded => due || early,
            Reason::Count => self.gc.max_finished_pods.is_some() && age >= self.gc.min_age,
            Reason::Resumed => self.given.half_removed.contains(&pod.name.uid),
            Reason::Deleted => false,
        };
        assert!(allowed, "8 and 9: {reason} at {age:?}");
    }

    fn check(&self, plan: &Plan) {
        let pods: HashSet<_> = plan.removals.iter().map(|removal| &removal.pod().name.uid).collect();
        assert_eq!(pods.len(), plan.removals.len(), "a pod is planned twice");
        for removal in &plan.removals {
            assert!(removal.pod().complete, "6");
            assert!(!self.given.removal_deletes_logs || self.gc.allow_log_loss, "10");
            match removal.scope() {
                Scope::Whole(_) => self.check_whole(removal.pod(), removal.reason()),
                Scope::Part(records) => records.iter().for_each(|record| self.check_superseded(removal.pod(), record)),
            }
        }
        for (pod, verdict) in std::iter::zip(&self.inventory.pods, &plan.verdicts) {
            let goes = matches!(verdict.fate, Fate::Remove(_)) || verdict.superseded > 0;
            assert_eq!(goes, pods.contains(&pod.name.uid), "the dry run and the sweep differ");
        }
    }
}

#[test]
fn no_plan_breaks_the_safety_contract() {
    let mut seen = BTreeSet::new();
    for seed in 0..CASES {
        let case = Case::new(seed);
        let plan = case.plan();
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case.check(&plan)));
        assert!(checked.is_ok(), "seed {seed} breaks the clause named above");
        seen.extend(plan.verdicts.iter().map(|verdict| verdict.fate));
        seen.extend(plan.removals.iter().map(|removal| Fate::Remove(removal.reason())));
    }
    // A plan that removes nothing would pass all the rest.
    assert_eq!(seen.len(), Keep::ALL.len() + Reason::ALL.len(), "the cases reach only {seen:?}");
}
