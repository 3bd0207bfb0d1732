//! Clauses 1 to 4, and 6: whether a pod is proven finished, so that all of its records may go.

use std::time::Instant;

use super::proof::{ConsistentList, PROOF_TTL, Proof};
use super::superseded::last_attempts;
use crate::model::{ApiPod, Container, ContainerState, Keep, Now, Origin, Phase, Pod, Reported, SandboxState, Status};

/// How a pod was proven finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finished {
    /// Succeeded or Failed in the API.
    Ended { failed: bool },
    /// Gone from the API.
    Deleted,
    /// Dead in the runtime, which the operator has chosen to accept.
    Dead { failed: bool },
}

impl Finished {
    pub fn failed(self) -> bool {
        matches!(self, Self::Ended { failed: true } | Self::Dead { failed: true })
    }
}

/// How a pod is proven finished and when that proof runs out, or why it is not.
pub fn judge(pod: &Pod, proof: &Proof, now: Now) -> Result<(Finished, Instant), Keep> {
    let has = |state: ContainerState| pod.containers.iter().any(|container| container.state == state);
    // Kubelet runs a static pod again when its records are gone, however it ended.
    if pod.origin() == Origin::Static {
        return Err(Keep::Static);
    }
    // Removal kills whatever runs, and a container in an unknown state may.
    if has(ContainerState::Running) {
        return Err(Keep::Running);
    }
    if has(ContainerState::Unknown) {
        return Err(Keep::UnknownState);
    }
    // A record that was not listed could be a live one.
    if !pod.complete {
        return Err(Keep::Incomplete);
    }
    match proof {
        Proof::Api { pods, consistent_list } => {
            let snapshot = pods.as_ref().filter(|snapshot| snapshot.is_fresh(now)).ok_or(Keep::NoProof)?;
            match snapshot.pods.get(&pod.name.uid) {
                Some(api) => Ok((ended(pod, api)?, snapshot.expires())),
                None => Ok((Finished::Deleted, deleted(pod, consistent_list.as_deref(), now)?.expires())),
            }
        }
        Proof::Runtime { booted } => Ok((dead(pod, (*booted).into(), now)?, now.steady + PROOF_TTL)),
    }
}

/// A pod that the API server has: its phase is final, and kubelet has reported each exit.
fn ended(pod: &Pod, api: &ApiPod) -> Result<Finished, Keep> {
    if api.phase == Phase::Unfinished {
        return Err(Keep::NotFinished);
    }
    // Kubelet reports a container whose record has gone unseen as killed, whatever its exit code was.
    let mut exited = pod.containers.iter().filter(|container| container.state == ContainerState::Exited);
    if !has_ended(api) || exited.any(|container| awaits_exit(api, container)) {
        return Err(Keep::ExitUnreported);
    }
    sandboxes_stopped(pod)?;
    Ok(Finished::Ended { failed: api.phase == Phase::Failed })
}

/// Anyone can set a phase, but only kubelet reports that a container has stopped.
pub fn has_ended(api: &ApiPod) -> bool {
    api.phase != Phase::Unfinished && !api.statuses.any_running()
}

fn awaits_exit(api: &ApiPod, exited: &Container) -> bool {
    let reported = |status: Status| matches!(status, Status::Terminated { attempt } if attempt >= exited.attempt);
    api.statuses.of(&exited.name).is_some_and(|status| !reported(status))
}

/// A pod that the API server lacks: it came from there, and a consistent list confirms that it is gone.
fn deleted<'a>(pod: &Pod, list: Option<&'a ConsistentList>, now: Now) -> Result<&'a ConsistentList, Keep> {
    if pod.origin() != Origin::Api {
        return Err(Keep::UnknownOrigin);
    }
    sandboxes_stopped(pod)?;
    list.filter(|list| pod.seen().is_some_and(|seen| list.shows_deleted(&pod.name.uid, seen, now)))
        .ok_or(Keep::UnconfirmedDeletion)
}

/// Runtime proof: everything has exited, and no reboot can have been what ended it.
fn dead(pod: &Pod, booted: Reported, now: Now) -> Result<Finished, Keep> {
    // Only a sandbox can show that a pod is not static.
    if pod.sandboxes.is_empty() {
        return Err(Keep::UnknownOrigin);
    }
    if pod.containers.iter().any(|container| container.state != ContainerState::Exited) {
        return Err(Keep::NotFinished);
    }
    if pod.containers.iter().any(|container| may_span(container, booted, now)) {
        return Err(Keep::Rebooted);
    }
    sandboxes_stopped(pod)?;
    let succeeded = |container: &&Container| container.exit.is_some_and(|exit| exit.code == 0);
    Ok(Finished::Dead { failed: !last_attempts(pod).values().all(succeeded) })
}

/// A READY sandbox means that kubelet has not finished with the pod. That holds for a deleted pod
/// too: a kubelet that could not list has not heard of the deletion, and acts on what it knew before.
fn sandboxes_stopped(pod: &Pod) -> Result<(), Keep> {
    match pod.sandboxes.iter().any(|sandbox| sandbox.state == SandboxState::Ready) {
        true => Err(Keep::SandboxReady),
        false => Ok(()),
    }
}

/// Whether a container may have been created before the boot and have ended after it.
fn may_span(container: &Container, booted: Reported, now: Now) -> bool {
    let known = |time: Reported| time.age(now).is_some();
    let created_after = known(container.created_at) && container.created_at >= booted;
    let ended_before = container.exit.map(|exit| exit.at).is_some_and(|at| known(at) && at < booted);
    !created_after && !ended_before
}
