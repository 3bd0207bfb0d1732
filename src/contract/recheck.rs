//! Clause 7: just before records go, ask whether the ruling still holds.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::finished::Finished;
use super::ruling::{Ground, Removable};
use super::superseded::last_attempts;
use crate::cri::{Error, Filter, Runtime, STATUS_CALLS_AT_ONCE};
use crate::model::{ApiPod, CAP, Container, ContainerState, ContainerStatus, Pod, RecordId, Sandbox, SandboxState};

impl Removable {
    /// Whether the proof behind it is too old to act on.
    pub fn has_expired(&self, now: Instant) -> bool {
        now >= self.expires
    }

    /// Whether the API server still shows the pod as it did, with the same labels and annotation. One that has been
    /// deleted since can no longer ask to be kept.
    pub fn is_unchanged(&self, current: Option<&ApiPod>) -> bool {
        current.is_none() || current == self.api_pod()
    }
}

/// A record that [`recheck`] has found fit to go. Nothing else can make one, and nothing else can be stopped or removed.
pub struct Rechecked<'a, R>(&'a R);

impl<R> Clone for Rechecked<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Rechecked<'_, R> {}

impl<'a, R> Rechecked<'a, R> {
    pub fn record(self) -> &'a R {
        self.0
    }
}

/// The records that are still there, oldest first.
#[derive(Default)]
pub struct Present<'a> {
    pub containers: Vec<(Rechecked<'a, Container>, ContainerStatus)>,
    pub sandboxes: Vec<Rechecked<'a, Sandbox>>,
    /// The ids of those that are not.
    pub gone: Vec<&'a RecordId>,
}

/// `None` if the runtime no longer holds the pod as it did.
pub async fn recheck<'a>(runtime: &Runtime, removable: &'a Removable) -> Result<Option<Present<'a>>, Error> {
    let (pod, records, finished) = (removable.pod(), removable.records(), removable.finished());
    let is_still_needed = match removable.ground() {
        Ground::Finished(_) => true,
        Ground::Superseded => still_superseded(runtime, pod, records).await?,
        Ground::GivenUp => is_over_the_cap(runtime).await,
    };
    if !is_still_needed {
        return Ok(None);
    }
    let may_be_live = removable.ground() == Ground::GivenUp;
    let by_api = matches!(finished, Some(Finished::Ended { .. } | Finished::Deleted));

    let mut present = Present::default();
    let ask = async |container: &'a Arc<Container>| Ok((container, runtime.container_status(&container.id).await?));
    let statuses = Vec::from_iter(records.containers.iter().map(ask));
    let mut statuses = stream::iter(statuses).buffered(STATUS_CALLS_AT_ONCE);
    while let Some((container, status)) = statuses.try_next().await? {
        match status {
            None => present.gone.push(&container.id.0),
            Some(status) if status.state == ContainerState::Exited || may_be_live => {
                present.containers.push((Rechecked(container), status))
            }
            Some(status) if status.state == ContainerState::Created && by_api => {
                present.containers.push((Rechecked(container), status))
            }
            Some(_) => return Ok(None),
        }
    }
    present.containers.sort_by_key(|(Rechecked(container), _)| (container.created_at, container.attempt));
    for sandbox in &records.sandboxes {
        match runtime.sandbox_state(&sandbox.id).await? {
            None => present.gone.push(&sandbox.id.0),
            Some(SandboxState::Ready) if !may_be_live => return Ok(None),
            Some(_) => present.sandboxes.push(Rechecked(sandbox)),
        }
    }
    let could_revive = matches!(finished, Some(Finished::Dead { .. }));
    if could_revive && has_new_records(runtime, pod).await? {
        return Ok(None);
    }
    Ok(Some(present))
}

async fn is_over_the_cap(runtime: &Runtime) -> bool {
    runtime.list_size::<Sandbox>().await > Some(CAP) || runtime.list_size::<Container>().await > Some(CAP)
}

/// Whether the newer records are still there to stand in for the `old` ones, and the old sandboxes still empty.
async fn still_superseded(runtime: &Runtime, pod: &Pod, old: &Pod) -> Result<bool, Error> {
    let names: HashSet<&str> = old.containers.iter().map(|container| &*container.name).collect();
    for (name, newest) in last_attempts(pod) {
        if names.contains(name)
            && runtime.container_status(&newest.id).await?.is_none_or(|status| status.state != ContainerState::Exited)
        {
            return Ok(false);
        }
    }
    for sandbox in &old.sandboxes {
        let Some(newest) = pod.sandboxes.last() else { return Ok(false) };
        if runtime.sandbox_state(&newest.id).await?.is_none()
            || !runtime.list::<Container>(Filter::sandbox(&sandbox.id)).await?.is_empty()
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Without the API server's word, only a fresh list shows that kubelet has not revived the pod.
async fn has_new_records(runtime: &Runtime, pod: &Pod) -> Result<bool, Error> {
    let uid = &pod.name.uid;
    let mut containers: Vec<Arc<Container>> = runtime.list(Filter::pod(uid)).await?;
    let sandboxes: Vec<Arc<Sandbox>> = if pod.labelled() {
        runtime.list(Filter::pod(uid)).await?
    } else {
        // Made by hand, so no label finds it. A sandbox that could start anything is READY.
        for sandbox in &pod.sandboxes {
            containers.extend(runtime.list(Filter::sandbox(&sandbox.id)).await?);
        }
        runtime.list(Filter::state(SandboxState::Ready)).await?
    };
    Ok(containers.iter().any(|container| !pod.holds(&container.id.0))
        || sandboxes.iter().any(|sandbox| sandbox.pod.uid == *uid && !pod.holds(&sandbox.id.0)))
}
