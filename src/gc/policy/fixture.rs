//! A node made of plain facts, for the tests and the benchmark of who pays.

use std::sync::Arc;
use std::time::Duration;

use internment::ArcIntern;

use crate::config::Gc;
use crate::contract::{Evidence, Proof, Snapshot};
use crate::model::*;

/// A pod of one container, which the API server knows.
#[derive(Clone, Debug)]
pub struct TestPod {
    pub number: usize,
    pub namespace: &'static str,
    pub bytes: Bytes,
    /// How long ago it ended. `None` if it runs.
    pub ended: Option<Duration>,
    pub failed: bool,
    pub asks_for: Option<Retention>,
    pub is_being_deleted: bool,
}

impl TestPod {
    pub fn new(number: usize, namespace: &'static str) -> Self {
        let bytes = Bytes { containers: 750, sandboxes: 660 };
        Self { number, namespace, bytes, ended: None, failed: false, asks_for: None, is_being_deleted: false }
    }

    pub fn uid(&self) -> PodUid {
        format!("{:08}", self.number).as_str().into()
    }

    /// Adds it as the runtime holds it, and gives it as the API server shows it.
    fn add_to(&self, pods: &mut Pods, now: Now) -> ApiPod {
        let (uid, last_change) = (self.uid(), Reported::from(now.wall - self.ended.unwrap_or_default()));
        let name =
            ArcIntern::new(PodRef { namespace: self.namespace.into(), name: uid.as_str().into(), uid: uid.clone() });
        let (state, sandbox_state, phase) = match (self.ended, self.failed) {
            (None, _) => (ContainerState::Running, SandboxState::Ready, Phase::Unfinished),
            (Some(_), false) => (ContainerState::Exited, SandboxState::NotReady, Phase::Succeeded),
            (Some(_), true) => (ContainerState::Exited, SandboxState::NotReady, Phase::Failed),
        };
        let container = Container {
            id: uid.as_str().into(),
            sandbox: uid.as_str().into(),
            pod: Some(name.clone()),
            name: "main".into(),
            attempt: 0,
            state,
            created_at: last_change,
            exit: self.ended.map(|_| Exit { code: self.failed.into(), at: last_change }),
            bytes: self.bytes.containers,
            seen: now.steady,
        };
        let sandbox = Sandbox {
            id: uid.as_str().into(),
            pod: name.clone(),
            attempt: 0,
            state: sandbox_state,
            created_at: last_change,
            origin: Origin::Api,
            labels: Labels::default(),
            labelled: true,
            bytes: self.bytes.sandboxes,
            seen: now.steady,
        };
        let pod = Pod { name, containers: vec![container.into()], sandboxes: vec![sandbox.into()], complete: true };
        pods.insert(uid, pod.into());
        let deletion_grace_seconds = self.is_being_deleted.then_some(0);
        ApiPod { phase, retention: self.asks_for, deletion_grace_seconds, ..ApiPod::default() }
    }
}

/// `incoming` are pods that only the API server has.
pub fn node(
    pods: impl IntoIterator<Item = TestPod>,
    incoming: impl IntoIterator<Item = (PodUid, ExpectedRecords)>,
    gc: &Gc,
    now: Now,
) -> (Inventory, Evidence) {
    let mut held = Pods::default();
    let started = pods.into_iter().map(|pod| (pod.uid(), pod.add_to(&mut held, now)));
    let incoming = incoming
        .into_iter()
        .map(|(uid, records)| (uid, ApiPod { expected: Some(records.into()), ..ApiPod::default() }));
    let pods = Arc::new(started.chain(incoming).map(|(uid, pod)| (uid, pod.into())).collect());
    let proof = Proof::Api { pods: Some(Snapshot { pods, confirmed_at: now.steady }), consistent_list: None };
    let bytes: Bytes = held.values().map(|pod| pod.bytes()).sum();
    let lists =
        PerList::from_fn(|list| Measure { bytes: bytes[list], way: Way::Plain, incomplete: None, worst_batch: None });
    let inventory = Inventory { pods: held, lists, began: now.steady };
    (inventory, Evidence { proof, gc: gc.clone(), removal_deletes_logs: false, own_pod: None, now })
}
