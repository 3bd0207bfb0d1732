//! The pods that keep a node over the cap after its safe removals. A person chooses among them; no plan does.

use std::sync::Arc;

use bilgepump_common::give_up::{Holder, Outlook, Stage};

use super::plan::Plan;
use crate::contract::{Evidence, can_be_given_up, is_deleted, rule_on};
use crate::model::{ApiPods, Bytes, ContainerState, Inventory, Pod, PodRef, PodUid};

/// Its `obstacle` is left for whoever can ask the runtime.
pub fn outlook(plan: &Plan, inventory: &Inventory, evidence: &Evidence) -> Outlook {
    let (no_pods, left) = (ApiPods::new(), plan.messages(inventory.bytes().less(plan.reclaimable)));
    let api = evidence.proof.api_pods(evidence.now).map_or(&no_pods, AsRef::as_ref);
    let to_come = |uid: &PodUid| {
        let expected = api.get(uid).and_then(|pod| pod.expected.as_ref());
        expected.map(|it| it.still_to_come(inventory.pods.get(uid).map(AsRef::as_ref))).unwrap_or_default()
    };
    let waiting = api.keys().map(to_come).sum();
    let being_deleted = api.iter().filter(|(_, pod)| pod.is_being_deleted());
    let being_deleted = being_deleted.map(|(uid, _)| uid.as_str().into()).collect();
    if !left.over_cap() || inventory.gap().is_some() {
        return Outlook { left, waiting, being_deleted, ..Outlook::default() };
    }

    let staying = plan.verdicts.iter().filter(|it| it.terms.age.is_none() || it.terms.has_keep_rule);
    let unstarted = api.iter().filter(|(uid, _)| !inventory.pods.contains_key(uid)).filter_map(|(uid, pod)| {
        let name = PodRef { namespace: pod.expected.as_ref()?.namespace.clone(), name: "".into(), uid: uid.clone() };
        Some(Pod { name: name.into(), containers: Vec::new(), sandboxes: Vec::new(), complete: true }.into())
    });
    let pods = Vec::from_iter(staying.map(|verdict| verdict.pod.clone()).chain(unstarted));
    let holder = |pod: &Arc<Pod>| {
        let ruling = rule_on(pod, evidence);
        let superseded: Bytes = ruling.removable.iter().flatten().map(|it| it.records().bytes()).sum();
        let mut exited = pod.containers.iter().filter(|container| container.state == ContainerState::Exited);
        Holder {
            namespace: pod.name.namespace.to_string(),
            pod: pod.name.name.to_string(),
            uid: pod.name.uid.as_str().into(),
            sandbox: pod.sandboxes.last().map(|sandbox| sandbox.id.as_str().into()),
            holds: pod.bytes().less(superseded),
            to_come: to_come(&pod.name.uid),
            stage: stage(pod),
            is_deleted: is_deleted(pod, evidence).is_some(),
            has_keep_rule: ruling.retention.is_some_and(|retention| retention.is_keep_rule()),
            may_have_failed: exited.any(|container| container.exit.is_none_or(|exit| exit.code != 0)),
        }
    };
    let mut pods = Vec::from_iter(pods.iter().filter(|pod| can_be_given_up(pod, evidence)).map(holder));
    pods.sort_by_cached_key(|pod| (!pod.is_deleted, pod.has_keep_rule, pod.rank(left)));
    Outlook { left, waiting, pods, being_deleted, obstacle: None }
}

pub fn stage(pod: &Pod) -> Stage {
    if pod.containers.iter().any(|container| container.state.may_be_running()) {
        Stage::Running
    } else if pod.containers.iter().any(|container| container.state == ContainerState::Exited) {
        Stage::Exited
    } else {
        Stage::NotStarted
    }
}
