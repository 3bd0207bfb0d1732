//! Clause 8: how long ago a pod ended. A time that cannot be true gives way to the API's, and then to our own.

use std::time::Duration;

use crate::model::{ApiPod, Container, Now, Pod};

/// The time since a pod's last exit or, with no container, since its newest sandbox was created.
pub fn age(pod: &Pod, api: Option<&ApiPod>, now: Now) -> Duration {
    let by_api = api.and_then(|api| api.finished_at.age(now));
    let by_containers = pod.containers.iter().map(|container| dead_for(container, by_api, now)).min();
    let by_sandboxes = pod.sandboxes.iter().map(|s| s.created_at.age(now).or(by_api).unwrap_or(now.since(s.seen)));
    by_containers.or_else(|| by_sandboxes.min()).unwrap_or_default()
}

pub fn dead_for(container: &Container, by_api: Option<Duration>, now: Now) -> Duration {
    let by_exit = container.exit.and_then(|exit| exit.at.age(now));
    // No container has been dead for longer than it has existed.
    let by_exit = by_exit.map(|age| age.min(container.created_at.age(now).unwrap_or(age)));
    by_exit.or(by_api).unwrap_or(now.since(container.seen))
}
