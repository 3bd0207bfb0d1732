//! The safety contract: what may go at all. The numbers are the clauses of `docs/safety.md`.
//!
//! Nothing here depends on pressure or on a setting, and the plan only chooses among what this allows.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::verdict::Keep;
use crate::clock::{Now, Reported};
use crate::cluster::{ApiPod, Phase, Proof};
use crate::cri::{Container, ContainerId, ContainerState, Origin, SandboxId, SandboxState};
use crate::inventory::Pod;

/// How a pod was proven finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finished {
    /// Succeeded or Failed in the API.
    Ended {
        failed: bool,
        until: Instant,
    },
    Deleted {
        until: Instant,
    },
    /// Dead in the runtime, which the operator has chosen to accept.
    Dead {
        failed: bool,
    },
}

impl Finished {
    pub fn failed(self) -> bool {
        matches!(self, Self::Ended { failed: true, .. } | Self::Dead { failed: true })
    }

    /// When the API server's word runs out.
    pub fn until(self) -> Option<Instant> {
        match self {
            Self::Ended { until, .. } | Self::Deleted { until } => Some(until),
            Self::Dead { .. } => None,
        }
    }
}

/// Whether all of a pod's records may go.
pub fn judge(pod: &Pod, proof: &Proof, now: Now) -> Result<Finished, Keep> {
    // 4
    if pod.origin() == Origin::Static {
        return Err(Keep::Static);
    }
    // 1
    if pod.containers.iter().any(|container| container.state.may_be_running()) {
        return Err(Keep::Running);
    }
    // 6
    if !pod.complete {
        return Err(Keep::Incomplete);
    }
    let finished = match proof {
        // 2
        Proof::Api { pods, census } => {
            let snapshot = pods.as_ref().filter(|snapshot| snapshot.is_fresh(now)).ok_or(Keep::NoProof)?;
            match snapshot.pods.get(&pod.name.uid).map(|known| known.phase) {
                Some(Phase::Unfinished) => return Err(Keep::NotFinished),
                Some(phase) => Finished::Ended { failed: phase == Phase::Failed, until: snapshot.expires() },
                // 4
                None if pod.origin() != Origin::Api => return Err(Keep::UnknownOrigin),
                None => match census.as_ref().zip(pod.seen()) {
                    Some((census, seen)) if census.shows_deleted(&pod.name.uid, seen, now) => {
                        Finished::Deleted { until: census.expires() }
                    }
                    _ => return Err(Keep::UnconfirmedDeletion),
                },
            }
        }
        // 3
        Proof::Runtime { booted } => {
            // Only a sandbox can show that a pod is not static.
            if pod.sandboxes.is_empty() {
                return Err(Keep::UnknownOrigin);
            }
            if pod.containers.iter().any(|container| container.state != ContainerState::Exited) {
                return Err(Keep::NotFinished);
            }
            if pod.containers.iter().any(|container| may_span(container, (*booted).into(), now)) {
                return Err(Keep::Rebooted);
            }
            let succeeded = |container: &&Container| container.exit.is_some_and(|exit| exit.code == 0);
            Finished::Dead { failed: !last_attempts(pod).values().all(succeeded) }
        }
    };
    // 1
    let ready = pod.sandboxes.iter().any(|sandbox| sandbox.state == SandboxState::Ready);
    if ready && !matches!(finished, Finished::Deleted { .. }) {
        return Err(Keep::SandboxReady);
    }
    Ok(finished)
}

/// Whether a container may have been created before the boot and have ended after it.
fn may_span(container: &Container, booted: Reported, now: Now) -> bool {
    let known = |time: &Reported| time.age(now).is_some();
    let created_after = known(&container.created_at) && container.created_at >= booted;
    let ended_before = container.exit.is_some_and(|exit| known(&exit.at) && exit.at < booted);
    !created_after && !ended_before
}

/// The highest exited attempt of each container name.
fn last_attempts(pod: &Pod) -> HashMap<&str, &Container> {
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

/// 5: what may go of a pod that is not proven finished, each with its own age.
pub fn superseded(pod: &Pod, now: Now) -> Vec<(Superseded, Duration)> {
    // 6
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

/// 8: the time since a pod's last exit or, with no container, since its newest sandbox was created.
pub fn age(pod: &Pod, api: Option<&ApiPod>, now: Now) -> Duration {
    let by_api = api.and_then(|api| api.finished_at.age(now));
    let by_containers = pod.containers.iter().map(|container| dead_for(container, by_api, now)).min();
    let by_sandboxes = pod.sandboxes.iter().map(|s| s.created_at.age(now).or(by_api).unwrap_or(now.since(s.seen)));
    by_containers.or_else(|| by_sandboxes.min()).unwrap_or_default()
}

fn dead_for(container: &Container, by_api: Option<Duration>, now: Now) -> Duration {
    container.exit.and_then(|exit| exit.at.age(now)).or(by_api).unwrap_or(now.since(container.seen))
}
