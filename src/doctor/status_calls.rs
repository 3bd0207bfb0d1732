//! Whether the runtime gives each container's status. Kubelet's PLEG waits for one that hangs, and the node goes
//! NotReady.

use std::cmp::Reverse;

use futures_util::{StreamExt, stream};

use super::deadline::Deadline;
use super::finding::{Code, Finding};
use crate::cri::{ErrorKind, Runtime, STATUS_CALLS_AT_ONCE};
use crate::model::{Container, ContainerState, Inventory, PodRef};

/// Kubelet asks only about a pod that has changed, so those that have not exited come first, and then the newest.
const MOST_ASKED: usize = 2000;
const MOST_NAMED: usize = 5;

pub async fn check(runtime: &Runtime, inventory: &Inventory, deadline: Deadline) -> Option<Finding> {
    let all = inventory.pods.values().flat_map(|pod| pod.containers.iter().map(|it| (&*pod.name, &**it)));
    let mut containers = Vec::from_iter(all);
    containers.sort_by_key(|(_, it)| (it.state == ContainerState::Exited, Reverse(it.created_at)));
    containers.truncate(MOST_ASKED);
    let patience = deadline.time_left() / 2;
    let ask = async |(pod, container): (&PodRef, &Container)| {
        let answer = tokio::time::timeout(patience, runtime.container_status(&container.id)).await;
        let hangs = answer.ok().is_none_or(|answer| answer.is_err_and(|error| error.kind == ErrorKind::Timeout));
        hangs.then(|| format!("{} of {pod}", container.id))
    };
    let answers = stream::iter(containers).map(ask).buffer_unordered(STATUS_CALLS_AT_ONCE);
    let answers = answers.take_until(tokio::time::sleep(deadline.time_left()));
    let hanging: Vec<String> = answers.filter_map(std::future::ready).take(MOST_NAMED).collect().await;
    let evidence =
        format!("the runtime lists these containers, but does not give their status: {}", hanging.join(", "));
    (!hanging.is_empty()).then(|| Code::ContainerStatusHangs.because(evidence))
}
