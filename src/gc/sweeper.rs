//! Works through a plan's removals, paced by how the runtime responds.

use std::collections::{HashMap, HashSet, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use super::journal::Journal;
use super::plan::{Pace, Removal};
use super::removal::{End, Outcome, carry_out};
use crate::backoff::Backoff;
use crate::cri::{ErrorKind, PodUid, Runtime};

/// How many pods go at once when it is urgent. More gains little, and starves kubelet.
const LANES: u32 = 16;
/// A call that takes this long gives up its lane, so that a stuck pod holds up no other.
const STALLED: Duration = Duration::from_secs(3);
/// With this many pods stuck at once, it is the runtime that is.
const MOST_IN_FLIGHT: usize = 32;
const RETRY: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_mins(10));

pub struct Sweeper {
    queue: VecDeque<Removal>,
    site: Option<(Runtime, Journal)>,
    lanes: Arc<Semaphore>,
    tasks: JoinSet<Outcome>,
    in_flight: HashSet<PodUid>,
    retries: HashMap<PodUid, (Backoff, Instant)>,
}

impl Default for Sweeper {
    fn default() -> Self {
        Self {
            queue: VecDeque::new(),
            site: None,
            lanes: Arc::new(Semaphore::new(LANES as usize)),
            tasks: JoinSet::new(),
            in_flight: HashSet::new(),
            retries: HashMap::new(),
        }
    }
}

impl Sweeper {
    /// Replaces whatever has not begun.
    pub fn assign(&mut self, removals: Vec<Removal>, runtime: Runtime, journal: Journal) {
        let waiting = self.backing_off();
        self.queue = removals.into();
        self.queue.retain(|removal| {
            let uid = &removal.pod().name.uid;
            !self.in_flight.contains(uid) && !waiting.contains(uid)
        });
        self.site = Some((runtime, journal));
        self.retries.retain(|_, (_, due)| due.elapsed() < Duration::from_hours(1));
    }

    /// Drops whatever has not begun.
    pub fn cancel(&mut self) {
        self.queue = VecDeque::new();
    }

    pub fn pending(&self) -> usize {
        self.queue.len() + self.tasks.len()
    }

    pub fn backing_off(&self) -> HashSet<PodUid> {
        let now = Instant::now();
        self.retries.iter().filter(|(_, (_, due))| now < *due).map(|(uid, _)| uid.clone()).collect()
    }

    /// The next pod's outcome, or `None` when nothing is left. Safe to cancel.
    pub async fn next(&mut self) -> Option<Outcome> {
        loop {
            let next = self.queue.front().filter(|_| self.tasks.len() < MOST_IN_FLIGHT);
            let width = next.map(|removal| if removal.pace() == Pace::Urgent { 1 } else { LANES });
            let lanes = self.lanes.clone();
            tokio::select! {
                biased;
                Some(joined) = self.tasks.join_next() => {
                    if let Ok(outcome) = joined {
                        self.note(&outcome);
                        return Some(outcome);
                    }
                }
                Some(permit) = async { lanes.acquire_many_owned(width?).await.ok() } => self.start(permit),
                else => return None,
            }
        }
    }

    fn start(&mut self, permit: OwnedSemaphorePermit) {
        if let Some((removal, (runtime, journal))) = self.queue.pop_front().zip(self.site.clone()) {
            self.in_flight.insert(removal.pod().name.uid.clone());
            let lane = Lane { permit: Some(permit), pace: removal.pace(), owed: Duration::ZERO };
            self.tasks.spawn(carry_out(removal, runtime, journal, lane));
        }
    }

    fn note(&mut self, outcome: &Outcome) {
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
            End::Done => drop(self.retries.remove(uid)),
            End::Outdated | End::Contended => {}
        }
    }
}

/// One pod's turn at the runtime.
pub struct Lane {
    permit: Option<OwnedSemaphorePermit>,
    pace: Pace,
    /// Rest that is yet to be taken.
    owed: Duration,
}

impl Lane {
    /// Makes a call, which earns rest in proportion to the time it took: a slow runtime gets more peace.
    pub async fn call<T>(&mut self, call: impl Future<Output = T>) -> T {
        let (began, mut call) = (Instant::now(), pin!(call));
        let Ok(answer) = tokio::time::timeout(STALLED, &mut call).await else {
            self.permit = None;
            return call.await;
        };
        self.owed += match self.pace {
            Pace::Gentle => began.elapsed() * 3,
            Pace::Brisk => began.elapsed() / 2,
            Pace::Urgent => Duration::ZERO,
        };
        answer
    }

    pub async fn rest(&mut self) {
        if self.owed >= Duration::from_millis(5) {
            tokio::time::sleep(std::mem::take(&mut self.owed)).await;
        }
    }
}
