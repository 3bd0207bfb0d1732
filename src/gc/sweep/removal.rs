//! Removes one pod's records, in an order that can be resumed. Nothing else calls stop or remove.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use super::notes::{Asked, Note, Notes};
use super::pacing::Permit;
use crate::cluster::CurrentPods;
use crate::contract::{Finished, Ground, Present, Rechecked, Removable, recheck};
use crate::cri::{Error, ErrorKind, Runtime};
use crate::gc::journal::{RemovedContainer, header};
use crate::gc::policy::{Pace, Reason, Removal};
use crate::model::{Bytes, Container, ContainerStatus, PerList, PodRef, RecordId, Run, Sandbox};

/// Kubernetes' own, for a pod that is gone from the API and whose records do not give one.
const DEFAULT_GRACE_SECONDS: u32 = 30;
/// Kubelet may be stopping the same record. The runtime then refuses whichever call is behind, at the CNI or again at
/// the network namespace. So a stop has failed only once it has been refused this often.
const STOP_TRIES: usize = 3;

/// The node on which a plan's removals are made.
#[derive(Clone)]
pub struct SweptNode {
    pub runtime: Runtime,
    /// `None` if the plan was made without the API server.
    pub pods: Option<CurrentPods>,
    pub notes: Notes,
    pub node: Option<Arc<str>>,
}

#[derive(Debug)]
pub struct Outcome {
    pub pod: PodRef,
    /// The widest that the pod belongs to.
    pub run: Option<Run>,
    pub reason: Reason,
    /// The reason under which the pod is counted: the first one, if its sandboxes were put off.
    pub first_reason: Reason,
    /// How long before the plan the pod had ended. Zero for superseded records.
    pub age: Duration,
    /// Whether its owner had run `keep` on it.
    pub was_kept: bool,
    pub removed: PerList<usize>,
    pub freed: Bytes,
    pub end: End,
    /// The journal's trouble never stops a removal.
    pub journal_error: Option<io::Error>,
}

#[derive(Debug)]
pub enum End {
    Done,
    /// Its containers have gone, and the plan leaves the rest for later.
    SandboxesPutOff,
    /// The pod is no longer as the plan saw it, or the proof has run out.
    Outdated,
    /// The API server is not being heard, for this reason, so the pod may have been marked to stay.
    Unwatched(String),
    /// Kubelet or another bilgepump is removing it.
    Contended,
    Failed(Error),
}

impl Outcome {
    pub fn records(&self) -> usize {
        self.removed.containers + self.removed.sandboxes
    }

    /// Whether it took the last of a pod's records.
    pub fn removed_pod(&self) -> bool {
        matches!(self.end, End::Done) && self.reason != Reason::Superseded && self.records() > 0
    }

    /// Whether it cut a pod's retention short. A part counts, since the rest then goes as resumed.
    pub fn removed_early(&self) -> bool {
        self.reason.is_early() && self.records() > 0
    }

    fn journalled(&mut self, result: io::Result<()>) {
        self.journal_error = self.journal_error.take().or(result.err());
    }

    fn fail(&mut self, error: Error) {
        self.end = if error.kind == ErrorKind::Contended { End::Contended } else { End::Failed(error) };
    }
}

pub async fn remove_pod(removal: Removal, on: SweptNode, permit: Permit) -> Outcome {
    let SweptNode { runtime, mut pods, notes, node } = on;
    let (removable, pod) = (&removal.removable, removal.pod());
    let mut outcome = Outcome {
        pod: pod.clone(),
        run: removal.runs().into_iter().next(),
        reason: removal.reason,
        first_reason: removal.reason,
        age: removal.terms.age.unwrap_or_default(),
        was_kept: removable.api_pod().is_some_and(|api| api.retention_is_at_least),
        removed: PerList::default(),
        freed: Bytes::default(),
        end: End::Done,
        journal_error: None,
    };
    // Keeping the node up cannot wait for the API server, whose last word on a finished pod is still good.
    if let Some(pods) = pods.as_mut().filter(|_| removal.pace != Pace::Urgent)
        && let Err(why) = pods.watched().await
    {
        return Outcome { end: End::Unwatched(why), ..outcome };
    }
    let is_unchanged = || pods.as_ref().is_none_or(|pods| removable.is_unchanged(pods.get(&pod.uid).as_deref()));
    let mut note = match notes.lock(&pod.uid) {
        Ok(None) => return Outcome { end: End::Contended, ..outcome },
        Ok(Some(note)) => note,
        Err(error) => {
            outcome.journal_error = Some(error);
            notes.in_memory()
        }
    };

    match permit.call(recheck(&runtime, removable)).await {
        Ok(Some(mut present)) if !removable.has_expired(Instant::now()) && is_unchanged() => {
            // An earlier sweep's note may be here, with records that went after it was cut short.
            outcome.journalled(note.journal(|id| present.gone.contains(&id) || !removable.pod().holds(id)));
            note.begin(header(&removal, node));
            let mut calls = Calls {
                runtime: &runtime,
                permit: &permit,
                note: &mut note,
                outcome: &mut outcome,
                removed: HashSet::new(),
            };
            calls.remove_all(&removal, &mut present, pods.as_ref()).await;
            calls.journal();
        }
        Ok(_) => outcome.end = End::Outdated,
        Err(error) => outcome.fail(error),
    }
    outcome.journalled(note.release(matches!(outcome.end, End::Done)));
    if outcome.records() > 0 {
        permit.removed();
    }
    outcome
}

/// The calls that remove one pod, and the account of them.
struct Calls<'a> {
    runtime: &'a Runtime,
    permit: &'a Permit,
    note: &'a mut Note,
    outcome: &'a mut Outcome,
    removed: HashSet<&'a RecordId>,
}

impl<'a> Calls<'a> {
    async fn remove_all(&mut self, removal: &Removal, present: &mut Present<'a>, pods: Option<&CurrentPods>) {
        let (runtime, removable) = (self.runtime, &removal.removable);
        if removable.ground() == Ground::GivenUp
            && let Err(error) = self.stop_pod(removable, present, pods).await
        {
            return self.outcome.fail(error);
        }
        // Without the API server's word the check is all that protects the pod, and it must not go stale.
        let may_rest = !matches!(removable.finished(), Some(Finished::Dead { .. }));
        for (index, &(rechecked, ref status)) in present.containers.iter().enumerate() {
            if may_rest && index > 0 {
                self.permit.rest().await;
                if removable.has_expired(Instant::now()) {
                    self.outcome.end = End::Outdated;
                    return;
                }
            }
            let container = rechecked.record();
            let (id, record) = (&container.id, Asked::Container(removed_container(container, status)));
            match self.remove(&id.0, record, runtime.remove_container(rechecked), runtime.container_status(id)).await {
                // The newer containers stay, to give the pod its age, and the sandboxes to give its origin.
                Err(error) => return self.outcome.fail(error),
                Ok(Remover::Another) => {}
                Ok(Remover::Us) => {
                    self.outcome.removed.containers += 1;
                    self.outcome.freed.containers += container.bytes;
                }
            }
        }
        if removal.containers_only {
            self.outcome.end = End::SandboxesPutOff;
            return;
        }
        // Only a stop needs the CNI, so one that fails or hangs holds back nothing but its sandbox.
        for &rechecked in &present.sandboxes {
            if let Err(error) = self.stop_sandbox(rechecked).await {
                self.outcome.fail(error);
                continue;
            }
            let sandbox = rechecked.record();
            let (id, record) = (&sandbox.id, Asked::Sandbox(sandbox.id.clone()));
            match self.remove(&id.0, record, runtime.remove_sandbox(rechecked), runtime.sandbox_state(id)).await {
                Err(error) => return self.outcome.fail(error),
                Ok(Remover::Another) => {}
                Ok(Remover::Us) => {
                    self.outcome.removed.sandboxes += 1;
                    self.outcome.freed.sandboxes += sandbox.bytes;
                }
            }
        }
    }

    /// Ends a pod that is given up. No record may go before all of this has worked, since a pod that has lost its
    /// containers and keeps its sandbox has freed next to nothing.
    async fn stop_pod(
        &self,
        removable: &Removable,
        present: &mut Present<'a>,
        pods: Option<&CurrentPods>,
    ) -> Result<(), Error> {
        let (uid, mut grace) =
            (&removable.pod().name.uid, removable.api_pod().and_then(|api| api.deletion_grace_seconds));
        // As with kubelet, a second deletion can cut the wait short.
        loop {
            tokio::select! {
                stopped = self.stop_containers(present, grace) => break stopped?,
                Some(less) = async { Some(pods?.grace_below(uid, grace?).await) } => grace = Some(less),
            }
        }
        for &sandbox in &present.sandboxes {
            self.stop_sandbox(sandbox).await?;
        }
        Ok(())
    }

    /// The wait for a container to end is no work for the runtime, so it is not paced.
    async fn stop_containers(&self, present: &mut Present<'a>, of_the_deletion: Option<u32>) -> Result<(), Error> {
        let running = present.containers.iter_mut().filter(|(_, status)| status.state.may_be_running());
        let stops = running.map(|(container, status)| async move {
            let grace = of_the_deletion.or(status.grace_seconds).unwrap_or(DEFAULT_GRACE_SECONDS);
            stop(|| self.runtime.stop_container(*container, Duration::from_secs(grace.into()))).await?;
            // So that the journal says how it ended.
            if let Some(stopped) = self.runtime.container_status(&container.record().id).await? {
                *status = stopped;
            }
            Ok(())
        });
        try_join_all(stops).await.map(drop)
    }

    async fn stop_sandbox(&self, sandbox: Rechecked<'a, Sandbox>) -> Result<(), Error> {
        stop(|| self.permit.call(self.runtime.stop_sandbox(sandbox))).await
    }

    /// Removes one record. It stays in the note only if a call of ours removed it, or still may.
    async fn remove<S>(
        &mut self,
        id: &'a RecordId,
        record: Asked,
        call: impl Future<Output = Result<(), Error>>,
        status: impl Future<Output = Result<Option<S>, Error>>,
    ) -> Result<Remover, Error> {
        if self.note.is_full() {
            self.journal();
        }
        let asked_before = self.note.holds(id);
        self.outcome.journalled(self.note.add(record));
        let Err(error) = self.permit.call(call).await else {
            self.removed.insert(id);
            return Ok(Remover::Us);
        };

        // Runtimes word "already gone" in many ways, and a call that timed out may have worked, so
        // after any error it is a status call that decides.
        let gone = self.permit.call(status).await.ok().map(|status| status.is_none());
        let ours = match error.kind {
            ErrorKind::Timeout => true,
            ErrorKind::Unreachable => gone != Some(false),
            ErrorKind::NotFound | ErrorKind::Contended => asked_before,
            // It was refused, as CRI-O refuses the loser of a race.
            _ => asked_before && gone != Some(false),
        };
        if !ours {
            self.outcome.journalled(self.note.withdraw(id));
        }
        match gone {
            Some(true) if ours => {
                self.removed.insert(id);
                Ok(Remover::Us)
            }
            Some(true) => Ok(Remover::Another),
            _ => Err(error),
        }
    }

    fn journal(&mut self) {
        self.outcome.journalled(self.note.journal(|id| self.removed.contains(id)));
    }
}

/// A record that has gone is stopped.
async fn stop<Call: Future<Output = Result<(), Error>>>(call: impl Fn() -> Call) -> Result<(), Error> {
    let mut tries = 1;
    loop {
        match call().await {
            Err(error) if error.kind == ErrorKind::NotFound => return Ok(()),
            Err(error) if error.kind == ErrorKind::Other && tries < STOP_TRIES => tries += 1,
            stopped => return stopped,
        }
    }
}

/// Whose call took a record away.
enum Remover {
    Us,
    Another,
}

fn removed_container(container: &Container, status: &ContainerStatus) -> RemovedContainer {
    RemovedContainer {
        id: container.id.clone(),
        name: container.name.to_string(),
        attempt: container.attempt,
        exit_code: status.exit.map(|exit| exit.code),
        exit_reason: status.reason.clone(),
        started_at: status.started_at.timestamp(),
        finished_at: status.exit.and_then(|exit| exit.at.timestamp()),
        log_path: status.log_path.clone(),
    }
}
