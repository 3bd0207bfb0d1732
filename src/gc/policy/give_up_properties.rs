//! Without the annotation nothing changes, and with it no more goes than it takes. Checked over generated nodes, against
//! a search of every set of pods.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::candidate::SweepState;
use super::fixture::{TestPod, node};
use super::plan::Plan;
use super::planner::plan;
use super::verdict::Reason;
use crate::clock;
use crate::config::{Config, Gc, Rule};
use crate::contract::Proof;
use crate::model::{ApiPod, Bytes, CAP, ContainerState, List, Origin, OwnPod, PodUid};

const CASES: u64 = 3000;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Finished,
    Running,
    Exited,
    Static,
    Kept,
    Agent,
    Incomplete,
}

struct Case {
    /// Each with its annotation.
    pods: Vec<(TestPod, Kind, Option<String>)>,
    both_lists: bool,
    has_proof: bool,
}

impl Case {
    fn new(seed: u64) -> Self {
        use Kind::*;
        let mut random = Rng::with_seed(seed);
        let (list, both_lists) = (random.choice([List::Containers, List::Sandboxes]).unwrap(), random.u8(..4) == 0);
        let pod = |number: usize| {
            let kinds = [Finished, Running, Running, Running, Exited, Exited, Exited, Static, Kept, Agent, Incomplete];
            let kind = random.choice(kinds).unwrap();
            let mut pod = TestPod::new(number, if kind == Kept { "kept" } else { "batch" });
            let mut size = || random.choice([800, CAP / 9, CAP / 8, CAP / 7, CAP / 3]).unwrap();
            pod.bytes = Bytes::from_fn(|each| if each == list || both_lists { size() } else { 800 });
            pod.ended = (kind == Finished).then_some(Duration::from_secs(5));
            let values = [None, Some("true"), Some("true"), Some(pod.uid().as_str()), Some("spent")]
                .map(|it| it.map(String::from));
            (pod, kind, random.choice(values).unwrap())
        };
        Self { pods: (0..10).map(pod).collect(), both_lists, has_proof: !seed.is_multiple_of(10) }
    }

    fn plan(&self, annotated: bool) -> Plan {
        let keep = Rule { namespace: "kept".parse().ok(), keep: true, ..Rule::default() };
        let gc = Gc { rules: vec![keep], ..Config::default().gc };
        let (mut inventory, mut evidence) = node(self.pods.iter().map(|it| it.0.clone()), [], &gc, clock::now());
        let Proof::Api { pods: Some(snapshot), .. } = &mut evidence.proof else { unreachable!() };
        for (pod, kind, annotation) in &self.pods {
            let records = Arc::make_mut(inventory.pods.get_mut(&pod.uid()).unwrap());
            let own = (*kind == Kind::Agent).then(|| OwnPod { name: (*records.name).clone(), order: None }.into());
            let give_up = annotation.clone().filter(|_| annotated).map(Into::into);
            let api = Arc::make_mut(&mut snapshot.pods).get_mut(&pod.uid()).unwrap();
            *api = ApiPod { own, give_up, ..(**api).clone() }.into();
            match kind {
                Kind::Exited => Arc::make_mut(&mut records.containers[0]).state = ContainerState::Exited,
                Kind::Static => Arc::make_mut(&mut records.sandboxes[0]).origin = Origin::Static,
                Kind::Incomplete => records.complete = false,
                _ => {}
            }
        }
        snapshot.confirmed_at -= Duration::from_mins(if self.has_proof { 0 } else { 5 });
        plan(&inventory, &evidence, &SweepState::default())
    }

    /// The numbers of the pods that could be given up, or of those that have been.
    fn offered(&self, annotated: bool) -> Vec<usize> {
        let is_asked = |value: &Option<String>| value.as_ref().is_some_and(|value| value != "spent");
        let live = self.pods.iter().filter(|(_, kind, _)| matches!(kind, Kind::Running | Kind::Exited));
        live.filter(|(.., value)| self.has_proof && (!annotated || is_asked(value))).map(|it| it.0.number).collect()
    }

    fn is_enough(&self, numbers: &[usize]) -> bool {
        let stays = |(pod, kind, _): &&(TestPod, Kind, _)| *kind != Kind::Finished && !numbers.contains(&pod.number);
        !self.pods.iter().filter(stays).map(|it| it.0.bytes).sum::<Bytes>().over_cap()
    }

    fn check_choice<'a>(&self, chosen: impl Iterator<Item = &'a PodUid>, offered: &[usize]) -> &'static str {
        let chosen: Vec<usize> = chosen.map(|uid| uid.as_str().parse().unwrap()).collect();
        assert!(chosen.iter().all(|number| offered.contains(number)), "a pod goes that may not be given up");
        let set = |bits: u32| Vec::from_iter((0..offered.len()).filter(|at| bits >> at & 1 == 1).map(|at| offered[at]));
        let enough: Vec<Vec<usize>> = (0..1 << offered.len()).map(set).filter(|set| self.is_enough(set)).collect();
        let Some(fewest) = enough.iter().map(Vec::len).min() else {
            assert!(chosen.is_empty(), "a pod is given up for nothing");
            return "not enough";
        };
        assert!(self.is_enough(&chosen), "a node that can be rescued must be");
        for spared in &chosen {
            let rest: Vec<usize> = chosen.iter().copied().filter(|number| number != spared).collect();
            assert!(!self.is_enough(&rest), "a pod goes that is not needed");
        }
        assert!(self.both_lists || chosen.len() == fewest, "fewer would do");
        if fewest == 0 { "not needed" } else { "needed" }
    }

    fn check(&self) -> [&'static str; 2] {
        let given_up = |plan: &Plan| {
            let removals = plan.removals.iter().filter(|removal| removal.reason == Reason::GivenUp);
            Vec::from_iter(removals.map(|removal| removal.pod().uid.clone()))
        };
        let (without, with) = (self.plan(false), self.plan(true));
        assert!(without.removals.iter().all(|it| it.removable.finished().is_some()), "an unfinished pod goes unasked");
        let proposed = self.check_choice(without.to_give_up.iter().map(|it| &it.pod.name.uid), &self.offered(false));
        let taken = self.check_choice(given_up(&with).iter(), &self.offered(true));
        let decisions = |plan: &Plan| Vec::from_iter(plan.verdicts.iter().map(|verdict| verdict.decision));
        match taken {
            "needed" => assert!(!with.after.over_cap(), "the safe removals must go with them"),
            _ => assert_eq!(decisions(&with), decisions(&without), "an annotation that is of no use changes nothing"),
        }
        // Where one pod is enough, one that has exited is proposed if any would do.
        if let [only] = &without.to_give_up[..] {
            let exited = |&number: &usize| self.pods[number].1 == Kind::Exited && self.is_enough(&[number]);
            let is_exited = exited(&only.pod.name.uid.as_str().parse().unwrap());
            assert!(self.both_lists || is_exited || !self.offered(false).iter().any(exited), "running work is lost");
        }
        [proposed, taken]
    }
}

#[test]
fn a_pod_is_given_up_only_if_it_is_asked_for_and_needed_and_no_more_go_than_it_takes() {
    let check = |seed| {
        let checked = std::panic::catch_unwind(|| Case::new(seed).check());
        checked.unwrap_or_else(|_| panic!("seed {seed} breaks the property named above"))
    };
    let reached: BTreeSet<_> = (0..CASES).map(check).collect();
    let expected = [["needed", "needed"], ["needed", "not enough"], ["not enough"; 2], ["not needed"; 2]];
    assert_eq!(Vec::from_iter(reached), expected);
}
