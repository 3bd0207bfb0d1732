//! The safety contract: what may go at all. `docs/safety.md` has it in words.
//!
//! Nothing here depends on pressure or on a setting, and the plan only chooses among what this allows.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::verdict::Keep;
use crate::model::{
    ApiPod, ConsistentList, Container, ContainerId, ContainerState, Now, Origin, Phase, Pod, Proof, Reported,
    SandboxId, SandboxState, Snapshot,
};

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

    /// When the API server's word for it runs out. `None` if `proof` holds no such word.
    pub fn until(self, proof: &Proof) -> Option<Instant> {
        let Proof::Api { pods, consistent_list } = proof else { return None };
        match self {
            Self::Ended { .. } => pods.as_ref().map(Snapshot::expires),
            Self::Deleted => consistent_list.as_deref().map(ConsistentList::expires),
            Self::Dead { .. } => None,
        }
    }
}

/// Whether all of a pod's records may go.
pub fn judge(pod: Pod<'_>, proof: &Proof, now: Now) -> Result<Finished, Keep> {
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
                Some(api) => ended(pod, api),
                None => deleted(pod, consistent_list.as_deref(), now),
            }
        }
        Proof::Runtime { booted } => dead(pod, (*booted).into(), now),
    }
}

/// A pod that the API server has: its phase is final, and kubelet has reported each exit.
fn ended(pod: Pod<'_>, api: &ApiPod) -> Result<Finished, Keep> {
    if api.phase == Phase::Unfinished {
        return Err(Keep::NotFinished);
    }
    // Kubelet reports a container whose record has gone unseen as killed, whatever its exit code was.
    let mut exited = pod.containers.iter().filter(|container| container.state == ContainerState::Exited);
    if !api.has_ended() || exited.any(|container| api.awaits_exit(&container.name, container.attempt)) {
        return Err(Keep::ExitUnreported);
    }
    sandboxes_stopped(pod)?;
    Ok(Finished::Ended { failed: api.phase == Phase::Failed })
}

/// A pod that the API server lacks: it came from there, and a consistent list confirms that it is gone.
fn deleted(pod: Pod<'_>, consistent_list: Option<&ConsistentList>, now: Now) -> Result<Finished, Keep> {
    if pod.origin() != Origin::Api {
        return Err(Keep::UnknownOrigin);
    }
    sandboxes_stopped(pod)?;
    match consistent_list.zip(pod.seen()) {
        Some((consistent_list, seen)) if consistent_list.shows_deleted(&pod.name.uid, seen, now) => {
            Ok(Finished::Deleted)
        }
        _ => Err(Keep::UnconfirmedDeletion),
    }
}

/// Runtime proof: everything has exited, and no reboot can have been what ended it.
fn dead(pod: Pod<'_>, booted: Reported, now: Now) -> Result<Finished, Keep> {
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
fn sandboxes_stopped(pod: Pod<'_>) -> Result<(), Keep> {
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

/// The highest exited attempt of each container name.
fn last_attempts(pod: Pod<'_>) -> HashMap<&str, &Container> {
    let mut last: HashMap<&str, &Container> = HashMap::new();
    for container in pod.containers.iter().filter(|container| container.state == ContainerState::Exited) {
        let held = last.entry(&container.name).or_insert(container);
        if container.attempt >= held.attempt {
            *held = container;
        }
    }
    last
}

/// A record that kubelet would drop itself, and the newer one that stands in for it.
#[derive(Clone, Debug)]
pub enum Superseded {
    Container { index: usize, by: ContainerId },
    Sandbox { index: usize, by: SandboxId },
}

/// What may go of a pod that is not proven finished, each with its own age.
pub fn superseded(pod: Pod<'_>, now: Now) -> Vec<(Superseded, Duration)> {
    if !pod.complete || (pod.containers.len() < 2 && pod.sandboxes.len() < 2) {
        return Vec::new();
    }
    let older = |old: (u32, Reported), new: (u32, Reported)| {
        old.0 < new.0 && old.1 < new.1 && old.1.age(now).is_some() && new.1.age(now).is_some()
    };
    let last = last_attempts(pod);
    let containers = pod.containers.iter().enumerate().filter_map(|(index, old)| {
        let new = last.get(&*old.name)?;
        let goes =
            old.state == ContainerState::Exited && older((old.attempt, old.created_at), (new.attempt, new.created_at));
        goes.then(|| (Superseded::Container { index, by: new.id.clone() }, dead_for(old, None, now)))
    });
    let occupied: HashSet<_> = pod.containers.iter().map(|container| &container.sandbox).collect();
    let sandboxes = pod.sandboxes.iter().enumerate().filter_map(|(index, old)| {
        let new = pod.sandboxes.last()?;
        let goes = old.state == SandboxState::NotReady
            && !occupied.contains(&old.id)
            && older((old.attempt, old.created_at), (new.attempt, new.created_at));
        goes.then_some((Superseded::Sandbox { index, by: new.id.clone() }, old.created_at.age(now)?))
    });
    containers.chain(sandboxes).collect()
}

/// The time since a pod's last exit or, with no container, since its newest sandbox was created.
pub fn age(pod: Pod<'_>, api: Option<&ApiPod>, now: Now) -> Duration {
    let by_api = api.and_then(|api| api.finished_at.age(now));
    let by_containers = pod.containers.iter().map(|container| dead_for(container, by_api, now)).min();
    let by_sandboxes = pod.sandboxes.iter().map(|s| s.created_at.age(now).or(by_api).unwrap_or(now.since(s.seen)));
    by_containers.or_else(|| by_sandboxes.min()).unwrap_or_default()
}

fn dead_for(container: &Container, by_api: Option<Duration>, now: Now) -> Duration {
    let by_exit = container.exit.and_then(|exit| exit.at.age(now));
    // No container has been dead for longer than it has existed.
    let by_exit = by_exit.map(|age| age.min(container.created_at.age(now).unwrap_or(age)));
    by_exit.or(by_api).unwrap_or(now.since(container.seen))
}
