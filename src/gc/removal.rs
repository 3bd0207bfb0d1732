//! Removes one pod's records, in the order of clause 7. Nothing else calls stop or remove.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use jiff::Timestamp;

use super::contract::Finished;
use super::journal::{self, Entry, Journal, RemovedContainer};
use super::plan::{Removal, Scope};
use super::recheck::{Present, recheck};
use super::sweeper::Lane;
use super::verdict::Reason;
use crate::cri::{Error, ErrorKind, PodRef, Runtime};
use crate::inventory::{Bytes, PerList};

#[derive(Debug)]
pub struct Outcome {
    pub pod: Arc<PodRef>,
    pub reason: Reason,
    pub removed: PerList<usize>,
    pub freed: Bytes,
    pub end: End,
    /// The journal's trouble never stops a removal.
    pub journal_error: Option<io::Error>,
}

#[derive(Debug)]
pub enum End {
    Done,
    /// The pod is no longer as the plan saw it, or the proof has run out.
    Outdated,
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

    fn journalled(&mut self, result: io::Result<()>) {
        self.journal_error = self.journal_error.take().or(result.err());
    }

    fn fail(&mut self, error: Error) {
        self.end = if error.kind == ErrorKind::Contended { End::Contended } else { End::Failed(error) };
    }
}

pub async fn carry_out(removal: Removal, runtime: Runtime, journal: Journal, mut lane: Lane) -> Outcome {
    let pod = removal.pod();
    let mut outcome = Outcome {
        pod: pod.name.clone(),
        reason: removal.reason(),
        removed: PerList::default(),
        freed: Bytes::default(),
        end: End::Done,
        journal_error: None,
    };
    let mut claim = match journal.claim(&pod.name.uid) {
        Ok(None) => return Outcome { end: End::Contended, ..outcome },
        Ok(claim) => claim,
        Err(error) => {
            outcome.journal_error = Some(error);
            None
        }
    };

    match lane.call(recheck(&runtime, &removal)).await {
        Ok(Some(present)) if !removal.has_expired() => {
            let mut entry = entry(&removal, &present);
            if let Some(claim) = &mut claim {
                // An earlier sweep's note may be here, with records that went before it was cut short.
                outcome.journalled(claim.account(|id| present.gone.contains(&id) || !pod.holds(id)));
                outcome.journalled(claim.intend(entry.clone()));
            }
            // Without the API server's word the check is all that protects the pod, and it must not go stale.
            let may_rest = !matches!(removal.scope(), Scope::Whole(Finished::Dead { .. }));
            let removed = remove(&runtime, &present, &mut lane, may_rest, &mut outcome).await;
            match &mut claim {
                Some(claim) => outcome.journalled(claim.account(|id| removed.contains(id))),
                None if removed.is_empty() => {}
                None => outcome.journalled(journal.append(&entry.extract(|id| removed.contains(id)))),
            }
        }
        Ok(_) => outcome.end = End::Outdated,
        Err(error) => outcome.fail(error),
    }
    outcome.journalled(claim.map_or(Ok(()), |claim| claim.release()));
    lane.rest().await;
    outcome
}

/// Returns the ids of the records that went.
async fn remove<'a>(
    runtime: &Runtime,
    present: &Present<'a>,
    lane: &mut Lane,
    may_rest: bool,
    outcome: &mut Outcome,
) -> HashSet<&'a str> {
    let (mut removed, mut stopped) = (HashSet::new(), Vec::new());
    for &sandbox in &present.sandboxes {
        match lane.call(runtime.stop_sandbox(&sandbox.id)).await {
            Err(error) if error.kind != ErrorKind::NotFound => outcome.fail(error),
            _ => stopped.push(sandbox),
        }
    }

    // Runtimes word "already gone" in many ways, and a call that timed out may have worked, so
    // after any error it is a status call that decides.
    for (container, _) in &present.containers {
        if let Err(error) = lane.call(runtime.remove_container(&container.id)).await
            && !matches!(runtime.container_status(&container.id).await, Ok(None))
        {
            // The newer containers stay, to give the pod its age, and the sandboxes to give its origin.
            outcome.fail(error);
            return removed;
        }
        removed.insert(container.id.as_str());
        outcome.removed.containers += 1;
        outcome.freed.containers += container.bytes;
        if may_rest {
            lane.rest().await;
        }
    }
    for sandbox in stopped {
        if let Err(error) = lane.call(runtime.remove_sandbox(&sandbox.id)).await
            && !matches!(runtime.sandbox_state(&sandbox.id).await, Ok(None))
        {
            outcome.fail(error);
            return removed;
        }
        removed.insert(sandbox.id.as_str());
        outcome.removed.sandboxes += 1;
        outcome.freed.sandboxes += sandbox.bytes;
    }
    removed
}

fn entry(removal: &Removal, present: &Present<'_>) -> Entry {
    let containers = present.containers.iter().map(|(container, status)| RemovedContainer {
        id: container.id.clone(),
        name: container.name.to_string(),
        attempt: container.attempt,
        exit_code: status.exit.map(|exit| exit.code),
        exit_reason: status.reason.clone(),
        started_at: status.started_at.timestamp(),
        finished_at: status.exit.and_then(|exit| exit.at.timestamp()),
        log_path: status.log_path.clone(),
    });
    Entry {
        version: journal::VERSION,
        removed_at: Timestamp::now(),
        pod: PodRef::clone(&removal.pod().name),
        reason: removal.reason(),
        failed: matches!(removal.scope(), Scope::Whole(finished) if finished.failed()),
        containers: containers.collect(),
        sandboxes: present.sandboxes.iter().map(|sandbox| sandbox.id.clone()).collect(),
    }
}
