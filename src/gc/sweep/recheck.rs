//! The second check: just before a removal, ask the runtime whether the plan still holds.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::cri::{Error, Filter, Runtime, STATUS_CALLS_AT_ONCE};
use crate::gc::policy::{Finished, Removal, Scope, Superseded};
use crate::model::{Container, ContainerState, ContainerStatus, Pod, RecordId, Sandbox, SandboxState};

/// The records of a removal that are still there, oldest first.
#[derive(Default)]
pub struct Present<'a> {
    pub containers: Vec<(&'a Container, ContainerStatus)>,
    pub sandboxes: Vec<&'a Sandbox>,
    /// The ids of those that are not.
    pub gone: Vec<&'a RecordId>,
}

/// `None` if the pod is no longer as the plan saw it.
pub async fn recheck<'a>(runtime: &Runtime, removal: &'a Removal) -> Result<Option<Present<'a>>, Error> {
    let pod = removal.pod();
    let (mut containers, mut sandboxes) = (Vec::new(), Vec::new());
    let finished = match removal.scope() {
        Scope::Whole(finished) => {
            containers.extend(0..pod.containers.len());
            sandboxes.extend(0..pod.sandboxes.len());
            Some(*finished)
        }
        Scope::Part(records) => {
            for record in records {
                match *record {
                    Superseded::Container { index, .. } => containers.push(index),
                    Superseded::Sandbox { index, .. } => sandboxes.push(index),
                }
                if !still_superseded(runtime, pod, record).await? {
                    return Ok(None);
                }
            }
            containers.sort_unstable();
            sandboxes.sort_unstable();
            None
        }
    };
    let by_api = matches!(finished, Some(Finished::Ended { .. } | Finished::Deleted));

    let mut present = Present::default();
    let mut statuses = stream::iter(containers)
        .map(|index| async move { Ok::<_, Error>((index, runtime.container_status(&pod.containers[index].id).await?)) })
        .buffered(STATUS_CALLS_AT_ONCE);
    while let Some((index, status)) = statuses.try_next().await? {
        let container = &pod.containers[index];
        match status {
            None => present.gone.push(&container.id.0),
            Some(status) if status.state == ContainerState::Exited => present.containers.push((container, status)),
            Some(status) if status.state == ContainerState::Created && by_api => {
                present.containers.push((container, status))
            }
            Some(_) => return Ok(None),
        }
    }
    for index in sandboxes {
        let sandbox = &pod.sandboxes[index];
        match runtime.sandbox_state(&sandbox.id).await? {
            None => present.gone.push(&sandbox.id.0),
            Some(SandboxState::Ready) => return Ok(None),
            Some(SandboxState::NotReady) => present.sandboxes.push(sandbox),
        }
    }
    let could_revive = matches!(finished, Some(Finished::Dead { .. }));
    if could_revive && has_new_records(runtime, pod).await? {
        return Ok(None);
    }
    Ok(Some(present))
}

async fn still_superseded(runtime: &Runtime, pod: Pod<'_>, record: &Superseded) -> Result<bool, Error> {
    Ok(match record {
        Superseded::Container { by, .. } => {
            runtime.container_status(by).await?.is_some_and(|status| status.state == ContainerState::Exited)
        }
        Superseded::Sandbox { index, by } => {
            runtime.sandbox_state(by).await?.is_some()
                && runtime.list::<Container>(Filter::sandbox(&pod.sandboxes[*index].id)).await?.is_empty()
        }
    })
}

/// Without the API server's word, only a fresh list shows that kubelet has not revived the pod.
async fn has_new_records(runtime: &Runtime, pod: Pod<'_>) -> Result<bool, Error> {
    let uid = &pod.name.uid;
    let mut containers: Vec<Arc<Container>> = runtime.list(Filter::pod(uid)).await?;
    let sandboxes: Vec<Arc<Sandbox>> = if pod.labelled() {
        runtime.list(Filter::pod(uid)).await?
    } else {
        // Made by hand, so no label finds it. A sandbox that could start anything is READY.
        for sandbox in pod.sandboxes {
            containers.extend(runtime.list(Filter::sandbox(&sandbox.id)).await?);
        }
        runtime.list(Filter::state(SandboxState::Ready)).await?
    };
    Ok(containers.iter().any(|container| !pod.holds(&container.id.0))
        || sandboxes.iter().any(|sandbox| sandbox.pod.uid == *uid && !pod.holds(&sandbox.id.0)))
}
