//! How many pods a sweep works on at once, and how long it rests. A slower runtime gets less of both.

use std::collections::HashMap;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use crate::gc::policy::Pace;

/// How many pods go at once when it is urgent. More gains little, and starves kubelet.
const MOST_PODS: usize = 16;
/// One slow pod may be stuck, so another is tried beside it. Two mean that the runtime is slow.
const SLOW_RUNTIME_PODS: usize = 2;
/// The most pods at once, stuck ones included, when it is not urgent.
const MOST_UNHURRIED_PODS: usize = 4;
const SLOW_CALL: Duration = Duration::from_secs(3);
/// The timer cannot keep a shorter one, so these add up first.
const SHORTEST_REST: Duration = Duration::from_millis(5);
/// Well within the life of a plan's proof.
const LONGEST_REST: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Quick,
    /// One of its calls has been slow, and nothing shows yet whether the pod or the runtime is to blame.
    Slow,
    /// It is slow though another pod has gone quickly meanwhile.
    Stuck,
}

/// What the sweep is asking of the runtime.
struct InFlight {
    pods: HashMap<u64, Progress>,
    admitted: u64,
    /// Halved by each slow pod, and raised by one by each quick one.
    urgent_limit: usize,
    /// All pods share one rest, so that two of them do no more than one would.
    rest_until: Instant,
}

impl InFlight {
    fn has_room(&self, pace: Pace) -> bool {
        let count = |progress: Progress| self.pods.values().filter(|&&pod| pod == progress).count();
        let (quick, slow) = (count(Progress::Quick), count(Progress::Slow));
        match pace {
            Pace::Urgent => quick + slow < self.urgent_limit && self.pods.len() < MOST_PODS,
            _ => quick == 0 && slow < SLOW_RUNTIME_PODS && self.pods.len() < MOST_UNHURRIED_PODS,
        }
    }

    fn note_slow_call(&mut self, pod: u64) {
        if let Some(progress @ Progress::Quick) = self.pods.get_mut(&pod) {
            *progress = Progress::Slow;
            self.urgent_limit = (self.urgent_limit / 2).max(SLOW_RUNTIME_PODS);
        }
    }

    fn note_removed(&mut self, pod: u64) {
        if self.pods.get(&pod) == Some(&Progress::Quick) {
            self.urgent_limit = (self.urgent_limit + 1).min(MOST_PODS);
            self.pods.values_mut().filter(|other| **other == Progress::Slow).for_each(|other| *other = Progress::Stuck);
        }
    }

    /// Books a call and the rest after it. Calls that overlap are booked one after the other.
    fn book(&mut self, began: Instant, now: Instant, rest_per_call: f64) {
        let booked = (now - began).mul_f64(1.0 + rest_per_call);
        self.rest_until = (self.rest_until.max(began) + booked).min(now + LONGEST_REST);
    }
}

#[derive(Clone)]
pub struct Pacer(watch::Sender<InFlight>);

impl Default for Pacer {
    fn default() -> Self {
        Self(watch::Sender::new(InFlight {
            pods: HashMap::new(),
            admitted: 0,
            urgent_limit: MOST_PODS,
            rest_until: Instant::now(),
        }))
    }
}

impl Pacer {
    /// Waits until another pod may begin. Safe to cancel.
    pub async fn admit(&self, pace: Pace) -> Permit {
        let mut changes = self.0.subscribe();
        loop {
            self.rest(pace).await;
            if changes.borrow_and_update().has_room(pace) {
                break;
            }
            // The sender is our own, so this cannot fail.
            changes.changed().await.ok();
        }
        let pod = self.0.borrow().admitted;
        self.0.send_modify(|load| {
            load.admitted += 1;
            load.pods.insert(pod, Progress::Quick);
        });
        Permit { pacer: self.clone(), pod, pace }
    }

    async fn rest(&self, pace: Pace) {
        let due = |until: &Instant| pace != Pace::Urgent && *until >= Instant::now() + SHORTEST_REST;
        let until = || Some(self.0.borrow().rest_until).filter(due);
        while let Some(until) = until() {
            sleep_until(until).await;
        }
    }
}

/// Leave to make one pod's calls.
pub struct Permit {
    pacer: Pacer,
    pod: u64,
    pace: Pace,
}

impl Permit {
    /// Makes a call, which earns the runtime rest in proportion to the time it took.
    pub async fn call<T, E>(&self, call: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let (began, mut call) = (Instant::now(), pin!(call));
        let answer = match timeout(SLOW_CALL, &mut call).await {
            Ok(answer) => answer,
            Err(_) => {
                self.pacer.0.send_modify(|load| load.note_slow_call(self.pod));
                call.await
            }
        };
        self.pacer.0.send_modify(|load| match self.pace {
            // Waiting in vain on a stuck pod was no work for the runtime, and must not delay the others.
            _ if answer.is_err() && load.pods.get(&self.pod) == Some(&Progress::Stuck) => {}
            Pace::Gentle => load.book(began, Instant::now(), 3.0),
            Pace::Brisk => load.book(began, Instant::now(), 0.5),
            Pace::Urgent => {}
        });
        answer
    }

    /// Takes now the rest that would otherwise come before the next pod.
    pub async fn rest(&self) {
        self.pacer.rest(self.pace).await;
    }

    /// Says that records went. If they went quickly, the runtime is well.
    pub fn removed(self) {
        self.pacer.0.send_modify(|load| load.note_removed(self.pod));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.pacer.0.send_modify(|load| {
            load.pods.remove(&self.pod);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tokio::task::JoinSet;

    use super::*;

    const TIMEOUT: Duration = Duration::from_mins(1);

    struct Swept {
        /// The mean number of calls in flight.
        load: f64,
        most_at_once: usize,
        /// When the last pod that was not stuck had gone.
        took: Duration,
    }

    /// Sweeps pods of three calls each, which take these milliseconds. A call of [`TIMEOUT`] fails.
    async fn sweep(pace: Pace, pods: Vec<u64>) -> Swept {
        let (pacer, began, mut tasks) = (Pacer::default(), Instant::now(), JoinSet::new());
        let (in_flight, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        for call in pods.iter().copied().map(Duration::from_millis) {
            let (permit, in_flight, most) = (pacer.admit(pace).await, in_flight.clone(), most.clone());
            tasks.spawn(async move {
                for _ in 0..3 {
                    let answer = permit.call(async {
                        most.fetch_max(in_flight.fetch_add(1, Relaxed) + 1, Relaxed);
                        tokio::time::sleep(call).await;
                        in_flight.fetch_sub(1, Relaxed);
                        if call < TIMEOUT { Ok(()) } else { Err(()) }
                    });
                    answer.await.ok()?;
                    permit.rest().await;
                }
                permit.removed();
                Some(began.elapsed())
            });
        }
        let took = tasks.join_all().await.into_iter().flatten().max().unwrap_or_default();
        let busy = pods.iter().sum::<u64>() as f64 * 3.0 / 1000.0;
        Swept { load: busy / took.as_secs_f64(), most_at_once: most.load(Relaxed), took }
    }

    #[tokio::test(start_paused = true)]
    async fn however_slow_the_runtime_an_unhurried_sweep_keeps_it_busy_for_the_same_share_of_the_time() {
        for (pace, share) in [(Pace::Gentle, 1.0 / 4.0), (Pace::Brisk, 2.0 / 3.0)] {
            for (millis, most) in [(1, 1), (100, 1), (2900, 1), (4000, 2), (15_000, 2)] {
                let swept = sweep(pace, vec![millis; 100]).await;
                assert_eq!(swept.most_at_once, most, "{pace:?} at {millis} ms");
                assert!((swept.load / share - 1.0).abs() < 0.03, "{pace:?} at {millis} ms: {}", swept.load);
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_urgent_sweep_narrows_to_two_pods_on_a_slow_runtime_and_widens_when_it_recovers() {
        let quick = sweep(Pace::Urgent, vec![100; 800]).await;
        assert!(quick.most_at_once == 16 && quick.load > 15.0);
        let slow = sweep(Pace::Urgent, vec![4000; 800]).await;
        assert!(slow.most_at_once == 16 && slow.load < 2.1, "{}", slow.load);
        let recovered = sweep(Pace::Urgent, [vec![4000; 16], vec![100; 800]].concat()).await;
        assert!(recovered.took < Duration::from_secs(14) + quick.took, "{:?}", recovered.took);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stuck_pod_delays_the_others_by_one_slow_call() {
        for pace in [Pace::Gentle, Pace::Brisk, Pace::Urgent] {
            let alone = sweep(pace, vec![100; 300]).await;
            let beside = sweep(pace, [vec![60_000], vec![100; 300]].concat()).await;
            assert!(beside.took <= alone.took + SLOW_CALL, "{pace:?}: {:?} against {:?}", beside.took, alone.took);
        }
    }
}
