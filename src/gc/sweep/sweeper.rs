//! Works through a plan's removals, paced by how the runtime responds.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::pacing::{Pacer, Permit};
use super::removal::{End, Outcome, SweptNode, remove_pod};
use crate::backoff::Backoff;
use crate::cri::ErrorKind;
use crate::gc::policy::{Reason, Removal};
use crate::model::PodUid;

const RETRY: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_mins(10));

#[derive(Default)]
pub struct Sweeper {
    queue: Option<Queue>,
    pacer: Pacer,
    tasks: JoinSet<Outcome>,
    in_flight: HashSet<PodUid>,
    retries: HashMap<PodUid, (Backoff, Instant)>,
    /// Why each pod began to go whose sandboxes were put off.
    put_off: HashMap<PodUid, Reason>,
}

/// What has not begun.
struct Queue {
    removals: VecDeque<Removal>,
    node: SweptNode,
}

impl Sweeper {
    /// Replaces whatever has not begun.
    pub fn assign(&mut self, mut removals: VecDeque<Removal>, node: SweptNode) {
        let waiting = self.backing_off();
        let planned: HashSet<&PodUid> = removals.iter().map(|removal| &removal.pod().uid).collect();
        self.put_off.retain(|uid, _| planned.contains(uid) || waiting.contains(uid));
        removals.retain(|removal| {
            let uid = &removal.pod().uid;
            !self.in_flight.contains(uid) && !waiting.contains(uid)
        });
        self.queue = (!removals.is_empty()).then_some(Queue { removals, node });
        self.retries.retain(|_, (_, due)| due.elapsed() < Duration::from_hours(1));
    }

    /// Drops whatever has not begun.
    pub fn cancel(&mut self) {
        self.queue = None;
    }

    /// Whether any removal has not begun.
    pub fn has_more(&self) -> bool {
        self.queue.is_some()
    }

    pub fn pending(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.removals.len()) + self.tasks.len()
    }

    /// Whether this pod's last removal failed, whether or not its next try is due.
    pub fn has_failed(&self, uid: &PodUid) -> bool {
        self.retries.contains_key(uid)
    }

    pub fn backing_off(&self) -> HashSet<PodUid> {
        let now = Instant::now();
        self.retries.iter().filter(|(_, (_, due))| now < *due).map(|(uid, _)| uid.clone()).collect()
    }

    /// The next pod's outcome, or `None` when nothing is left. Safe to cancel.
    pub async fn next(&mut self) -> Option<Outcome> {
        loop {
            let pace = self.queue.as_ref().and_then(|queue| Some(queue.removals.front()?.pace));
            let pacer = self.pacer.clone();
            tokio::select! {
                biased;
                Some(joined) = self.tasks.join_next() => {
                    if let Ok(mut outcome) = joined {
                        self.note(&mut outcome);
                        return Some(outcome);
                    }
                }
                Some(permit) = async { Some(pacer.admit(pace?).await) } => self.start(permit),
                else => return None,
            }
        }
    }

    fn start(&mut self, permit: Permit) {
        let Some(Queue { removals, node }) = &mut self.queue else { return };
        if let Some(removal) = removals.pop_front() {
            self.in_flight.insert(removal.pod().uid.clone());
            self.tasks.spawn(remove_pod(removal, node.clone(), permit));
        }
        self.queue.take_if(|queue| queue.removals.is_empty());
    }

    fn note(&mut self, outcome: &mut Outcome) {
        let uid = &outcome.pod.uid;
        self.in_flight.remove(uid);
        match &outcome.end {
            End::Failed(error) => {
                let (backoff, due) = self.retries.entry(uid.clone()).or_insert((RETRY, Instant::now()));
                *due = Instant::now() + backoff.next_delay();
                // If the whole runtime is away, the next pod would fare no better. The next look will tell.
                if error.kind == ErrorKind::Unreachable {
                    self.cancel();
                }
            }
            End::Done => {
                self.retries.remove(uid);
                outcome.first_reason = self.put_off.remove(uid).unwrap_or(outcome.reason);
            }
            End::SandboxesPutOff => drop(self.put_off.insert(uid.clone(), outcome.reason)),
            End::Unwatched(_) => self.cancel(),
            End::Outdated | End::Contended => {}
        }
    }
}
