//! Clause 5: what may go of a pod that is not proven finished. It is only what kubelet would drop itself.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::age::dead_for;
use crate::model::{Container, ContainerState, Now, Pod, Reported, SandboxState};

/// Each record that a newer one stands in for, as a part of the pod, with its own age.
pub fn superseded(pod: &Pod, now: Now) -> Vec<(Pod, Duration)> {
    if !pod.complete {
        return Vec::new();
    }
    let older = |old: (u32, Reported), new: (u32, Reported)| {
        old.0 < new.0 && old.1 < new.1 && old.1.age(now).is_some() && new.1.age(now).is_some()
    };
    let part = |containers, sandboxes| Pod { name: pod.name.clone(), containers, sandboxes, complete: false };

    let last = last_attempts(pod);
    let containers = pod.containers.iter().filter_map(|old| {
        let new = last.get(&*old.name)?;
        let goes =
            old.state == ContainerState::Exited && older((old.attempt, old.created_at), (new.attempt, new.created_at));
        goes.then(|| (part(vec![old.clone()], vec![]), dead_for(old, None, now)))
    });

    let occupied: HashSet<_> = pod.containers.iter().map(|container| &container.sandbox).collect();
    let sandboxes = pod.sandboxes.iter().filter_map(|old| {
        let (new, age) = (pod.sandboxes.last()?, old.created_at.age(now)?);
        let goes = old.state == SandboxState::NotReady
            && !occupied.contains(&old.id)
            && older((old.attempt, old.created_at), (new.attempt, new.created_at));
        goes.then(|| (part(vec![], vec![old.clone()]), age))
    });
    containers.chain(sandboxes).collect()
}

/// The highest exited attempt of each container name.
pub fn last_attempts(pod: &Pod) -> HashMap<&str, &Container> {
    let mut last: HashMap<&str, &Container> = HashMap::new();
    for container in pod.containers.iter().filter(|container| container.state == ContainerState::Exited) {
        let held = last.entry(&container.name).or_insert(container);
        if container.attempt >= held.attempt {
            *held = container;
        }
    }
    last
}
