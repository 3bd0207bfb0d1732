//! Of pods that are not proven finished, none goes unless it is named and being deleted. Checked over generated nodes.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::candidate::SweepState;
use super::fixture::{TestPod, node};
use super::planner::plan;
use crate::clock;
use crate::config::Config;
use crate::contract::{ConsistentList, Proof, give_up};
use crate::model::{ApiPod, Bytes, CAP, Origin, PodUid};

const CASES: u64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Ordinary,
    Static,
    /// Nothing on its sandbox says where it came from.
    Unmarked,
    Agent,
    Incomplete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum InApi {
    Present,
    BeingDeleted,
    Gone,
}

#[derive(Clone, Copy, PartialEq)]
enum Word {
    Fresh,
    Stale,
    /// The list began before the records were seen.
    EarlyList,
    NoList,
    RuntimeProof,
}

/// Returns what sorts of pods went.
fn check(seed: u64) -> Vec<(Kind, InApi)> {
    use {InApi::*, Kind::*, Word::*};
    let (mut random, mut now) = (Rng::with_seed(seed), clock::now());
    let word = random.choice([Fresh, Fresh, Fresh, Stale, EarlyList, NoList, RuntimeProof]).unwrap();
    let pod = |number: usize| {
        let bytes = Bytes { containers: 750, sandboxes: random.u64(..CAP / 4) };
        let kind = if number == 1 {
            Agent
        } else {
            random.choice([Ordinary, Ordinary, Static, Unmarked, Incomplete]).unwrap()
        };
        let in_api = if number == 0 { Present } else { random.choice([Present, BeingDeleted, Gone]).unwrap() };
        (TestPod { bytes, ..TestPod::new(number, "batch") }, kind, in_api, random.bool())
    };
    let pods = Vec::from_iter((0..9).map(pod));
    let (mut inventory, mut evidence) = node(pods.iter().map(|it| it.0.clone()), [], &Config::default().gc, now);
    let Proof::Api { pods: Some(snapshot), consistent_list } = &mut evidence.proof else { unreachable!() };
    for (pod, kind, in_api, _) in &pods {
        let records = Arc::make_mut(inventory.pods.get_mut(&pod.uid()).unwrap());
        match kind {
            Static => Arc::make_mut(&mut records.sandboxes[0]).origin = Origin::Static,
            Unmarked => Arc::make_mut(&mut records.sandboxes[0]).origin = Origin::Unmarked,
            Incomplete => records.complete = false,
            Agent => evidence.own_pod = Some(pod.uid()),
            Ordinary => {}
        }
        let api = Arc::make_mut(&mut snapshot.pods);
        match in_api {
            BeingDeleted => {
                drop(api.insert(pod.uid(), ApiPod { deletion_grace_seconds: Some(30), ..ApiPod::default() }.into()))
            }
            Gone => drop(api.remove(&pod.uid())),
            Present => {}
        }
    }
    let began = if word == EarlyList { now.steady } else { now.steady + Duration::from_secs(1) };
    *consistent_list =
        ConsistentList::new(began, snapshot.pods.clone(), &inventory).filter(|_| word != NoList).map(Arc::new);
    now.steady += Duration::from_secs(if word == Stale { 302 } else { 2 });
    evidence.now = now;
    if word == RuntimeProof {
        evidence.proof = Proof::Runtime { booted: now.wall };
    }

    let named: HashSet<PodUid> = pods.iter().filter(|it| it.3).map(|it| it.0.uid()).collect();
    let may_go = pods.iter().filter(|&&(_, kind, in_api, is_named)| {
        let is_deleted = match in_api {
            Present => false,
            BeingDeleted => matches!(kind, Ordinary | Unmarked) && matches!(word, Fresh | EarlyList | NoList),
            Gone => kind == Ordinary && word == Fresh,
        };
        is_named && is_deleted && inventory.bytes().sandboxes > CAP
    });
    let going = Vec::from_iter(give_up(&named, &inventory, &evidence).iter().map(|it| it.pod().name.uid.clone()));
    assert_eq!(going, Vec::from_iter(may_go.clone().map(|it| it.0.uid())), "seed {seed}");
    let state = SweepState { to_be_given_up: inventory.bytes(), ..SweepState::default() };
    assert!(plan(&inventory, &evidence, &state).removals.is_empty(), "seed {seed}: a plan takes a pod that runs");
    may_go.map(|&(_, kind, in_api, _)| (kind, in_api)).collect()
}

#[test]
fn no_unfinished_pod_goes_unless_it_is_named_and_being_deleted_and_kubelet_cannot_list() {
    let went: BTreeSet<_> = (0..CASES).flat_map(check).collect();
    let expected =
        [(Kind::Ordinary, InApi::BeingDeleted), (Kind::Ordinary, InApi::Gone), (Kind::Unmarked, InApi::BeingDeleted)];
    assert_eq!(Vec::from_iter(went), expected);
}
