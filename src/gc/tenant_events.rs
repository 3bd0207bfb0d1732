//! What each namespace has yet to be told about the pods that it has lost, and when it may be.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracing::warn;

use super::policy::Reason;
use super::sweep::Outcome;
use crate::backoff::jitter;
use crate::cluster::{Connector, refused_with};
use crate::model::{PodRef, Run};
use crate::text::{age, causes, count, printable};

/// A namespace is told at most once in a time between half of this and all of it.
const QUIET: Duration = Duration::from_mins(20);
/// A node may post this many events at once, and earns one back in each `REFILL`.
const BURST: u32 = 5;
const REFILL: Duration = Duration::from_mins(5);
/// How many namespaces a process tells as it ends.
const AT_EXIT: usize = 20;
const MOST_WAITING: usize = 1000;
const RUNS_COUNTED: usize = 50;
const RUNS_NAMED: usize = 3;

/// One namespace's losses since it was last told.
#[derive(Debug)]
pub struct PendingEvent {
    namespace: String,
    pods: BTreeMap<Reason, usize>,
    /// The pods that each run has lost, in the order of their first losses.
    runs: Vec<(Run, usize)>,
    youngest: Duration,
    /// How many of the pods had been kept.
    kept: usize,
    /// How many collected pods lost their logs.
    logs: usize,
    since: Instant,
}

/// Clones share one queue.
#[derive(Clone, Default)]
pub struct EventQueue(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    waiting: HashMap<String, PendingEvent>,
    quiet_until: HashMap<String, Instant>,
    /// When the node will have earned back its whole burst.
    refilled_at: Option<Instant>,
}

impl EventQueue {
    /// Counts the pod if it went early.
    pub fn add(&self, outcome: &Outcome, since: Instant) {
        if outcome.removed_early() {
            let event =
                PendingEvent::of_a_pod(&outcome.pod.namespace, outcome.run.clone(), outcome.reason, outcome.age, since);
            self.put_back(PendingEvent { kept: outcome.was_kept.into(), ..event });
        }
    }

    pub fn add_log(&self, namespace: &str, since: Instant) {
        self.put_back(PendingEvent { logs: 1, ..PendingEvent::new(namespace, since) });
    }

    pub fn put_back(&self, event: PendingEvent) {
        let mut queue = self.lock();
        if let Some(waiting) = queue.waiting.get_mut(&event.namespace) {
            event.pods.into_iter().for_each(|(reason, pods)| *waiting.pods.entry(reason).or_default() += pods);
            event.runs.into_iter().for_each(|(run, pods)| waiting.count_for(run, pods));
            waiting.youngest = waiting.youngest.min(event.youngest);
            waiting.kept += event.kept;
            waiting.logs += event.logs;
            waiting.since = waiting.since.min(event.since);
        } else if queue.waiting.len() < MOST_WAITING {
            queue.waiting.insert(event.namespace.clone(), event);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those that the limits allow now. The namespace that has waited longest is first.
    pub fn take_due(&self, now: Instant) -> Vec<PendingEvent> {
        let mut queue = self.lock();
        queue.quiet_until.retain(|_, until| now < *until);
        let mut due = Vec::new();
        loop {
            let refilled_at = queue.refilled_at.map_or(now, |at| at.max(now)) + REFILL;
            let ready = queue.waiting.values().filter(|event| !queue.quiet_until.contains_key(&event.namespace));
            let next = ready.min_by_key(|event| event.since).filter(|_| refilled_at <= now + REFILL * BURST);
            let Some(namespace) = next.map(|event| event.namespace.clone()) else { return due };
            due.extend(queue.waiting.remove(&namespace));
            queue.quiet_until.insert(namespace, now + jitter(QUIET));
            queue.refilled_at = Some(refilled_at);
        }
    }

    /// For a process that is ending, and so cannot wait: the namespaces that lost the most pods.
    pub fn take_last(&self) -> Vec<PendingEvent> {
        let mut last: Vec<PendingEvent> = std::mem::take(&mut self.lock().waiting).into_values().collect();
        last.sort_by_key(|event| std::cmp::Reverse(event.total()));
        if last.len() > AT_EXIT {
            warn!(namespaces = last.len() - AT_EXIT, "too many namespaces lost pods early to tell them all");
            last.truncate(AT_EXIT);
        }
        last
    }
}

impl PendingEvent {
    fn new(namespace: &str, since: Instant) -> Self {
        let (pods, runs, kept, logs) = Default::default();
        Self { namespace: namespace.into(), pods, runs, youngest: Duration::MAX, kept, logs, since }
    }

    fn of_a_pod(namespace: &str, run: Option<Run>, reason: Reason, youngest: Duration, since: Instant) -> Self {
        let runs = Vec::from_iter(run.map(|run| (run, 1)));
        Self { pods: [(reason, 1)].into(), runs, youngest, ..Self::new(namespace, since) }
    }

    fn total(&self) -> usize {
        self.pods.values().sum::<usize>() + self.logs
    }

    /// A namespace may have a Job for each pod. So past a bound, a new run takes the place of the first that lost least.
    fn count_for(&mut self, run: Run, pods: usize) {
        if let Some((_, lost)) = self.runs.iter_mut().find(|(counted, _)| *counted == run) {
            return *lost += pods;
        }
        let least = (0..self.runs.len()).min_by_key(|&position| self.runs[position].1);
        if let Some(least) = least.filter(|_| self.runs.len() >= RUNS_COUNTED) {
            self.runs.remove(least);
        }
        self.runs.push((run, pods));
    }

    /// An event is cut at 1,024 bytes, so what a tenant can best do without comes last.
    fn message(&self, node: &str) -> String {
        let mut runs = Vec::from_iter(&self.runs);
        runs.sort_by_key(|(_, pods)| std::cmp::Reverse(*pods));
        let mut sentences = Vec::new();
        if !self.pods.is_empty() {
            sentences.push(format!(
                "Node {node} removed the containers of {} of this namespace ahead of retention: {}. The youngest had \
                 ended {} before. `kubectl logs` no longer works for them; the Pod objects stay.",
                count(self.total() - self.logs, "finished pod"),
                early_causes(self.pods.iter().map(|(&reason, &pods)| (reason, pods))),
                age(self.youngest),
            ));
        }
        if self.logs > 0 {
            let pods = count(self.logs, "collected pod");
            sentences.push(format!("Node {node} deleted the log files of {pods}, because their disk was short."));
        }
        let named = runs.iter().take(RUNS_NAMED).map(|(run, pods)| format!("{run} ({})", count(*pods, "pod")));
        sentences.extend(named.reduce(|all, run| format!("{all}, {run}")).map(|all| format!("Most were of {all}.")));
        sentences.push(match self.kept {
            0 => format!(
                "`kubectl bilgepump keep -n {} {} --for 3d` makes what is left of it go last.",
                self.namespace,
                runs.first().map_or("POD".to_owned(), |(run, _)| run.to_string()),
            ),
            kept => {
                format!("{} had been kept, and went last; only an operator's rule can do more.", count(kept, "pod"))
            }
        });
        sentences.push(
            "An operator may still read a log with `bilgepump logs`. The namespace that holds the most on a node pays \
             first, so delete finished pods that you do not need, and archive logs that you do."
                .into(),
        );
        sentences.join(" ")
    }
}

/// "3 for the size of the runtime's lists, 1 for the runtime's memory".
pub fn early_causes(pods: impl Iterator<Item = (Reason, usize)>) -> String {
    let cause = |(reason, pods): (Reason, usize)| match reason {
        _ if pods == 0 => None,
        Reason::Pressure => Some(format!("{pods} for the size of the runtime's lists")),
        Reason::Count => Some(format!("{pods} for the count of finished pods")),
        Reason::Memory => Some(format!("{pods} for the runtime's memory")),
        Reason::Deleted | Reason::Retention | Reason::Superseded | Reason::Resumed | Reason::GivenUp => None,
    };
    pods.filter_map(cause).collect::<Vec<_>>().join(", ")
}

/// Posts an event for each, and returns those that are worth another try.
pub async fn post_events(connect: Connector, events: Vec<PendingEvent>) -> Vec<PendingEvent> {
    if events.is_empty() {
        return events;
    }
    let api = match connect().await {
        Ok(api) => api,
        Err(error) => {
            warn!(error = causes(error.as_ref()), "cannot tell namespaces of their early removals");
            return events;
        }
    };
    let post = async |event: PendingEvent| {
        let message = event.message(&api.node);
        let error = api.post_namespace_event(&event.namespace, "PodsCollectedEarly", &message).await.err()?;
        let namespace = printable(&event.namespace).into_owned();
        warn!(namespace, error = causes(error.as_ref()), "cannot tell a namespace of its early removals");
        // The namespace is terminating or gone, or the right is missing.
        (!matches!(refused_with(&error), Some(400 | 403 | 404 | 422))).then_some(event)
    };
    futures_util::future::join_all(events.into_iter().map(post)).await.into_iter().flatten().collect()
}

/// Each pod that was given up has an event of its own, which no limit holds back.
pub async fn post_given_up(connect: Connector, pod: PodRef) {
    let posted = async {
        let api = connect().await?;
        let message = format!(
            "Node {} was over kubelet's cap of 16 MiB, so kubelet could not finish deleting this pod. At an operator's \
             order its containers were stopped and removed. It may start once more before kubelet hears of that.",
            api.node
        );
        api.post_pod_event(&pod, "PodGivenUp", &message).await
    };
    if let Err(error) = posted.await {
        warn!(%pod, error = causes(error.as_ref()), "cannot post that a pod was given up");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    #[test]
    fn removals_in_the_quiet_time_and_those_of_a_failed_post_go_into_the_next_event() {
        let (queue, start) = (EventQueue::default(), Instant::now());
        queue.put_back(PendingEvent::of_a_pod("ci", None, Reason::Pressure, 3 * MINUTE, start));
        let failed = queue.take_due(start).remove(0);
        queue.put_back(PendingEvent::of_a_pod("ci", None, Reason::Memory, 9 * MINUTE, start));
        queue.put_back(PendingEvent::of_a_pod("ci", None, Reason::Pressure, 8 * MINUTE, start));
        queue.put_back(failed);
        assert!(queue.take_due(start + 9 * MINUTE).is_empty());
        let message = queue.take_due(start + QUIET)[0].message("n1");
        let causes = "2 for the size of the runtime's lists, 1 for the runtime's memory. The youngest had ended 3m";
        assert!(message.contains("3 finished pods") && message.contains(causes), "{message}");
        assert!(queue.take_due(start + 9 * QUIET).is_empty());
    }

    #[test]
    fn the_run_that_lost_most_is_named_though_it_is_spread_among_thousands_of_others() {
        let (queue, start) = (EventQueue::default(), Instant::now());
        for number in 0..5000 {
            let run = if number > 4000 && number % 20 == 0 { "pr/ci".to_owned() } else { format!("job/j{number}") };
            queue.put_back(PendingEvent::of_a_pod("ci", Run::parse(&run), Reason::Count, MINUTE, start));
        }
        let event = queue.take_due(start).remove(0);
        let message = event.message("n1");
        assert!(message.contains("Most were of pipelinerun/ci (49 pods), job/"), "{message}");
        assert!(message.contains("`kubectl bilgepump keep -n ci pipelinerun/ci --for 3d`"), "{message}");
        assert_eq!(event.runs.len(), RUNS_COUNTED);
    }

    #[test]
    fn a_node_keeps_to_its_rate_however_many_namespaces_lose_pods_and_tells_each_in_turn() {
        let (queue, start) = (EventQueue::default(), Instant::now());
        let (mut told, mut pods) = (Vec::new(), 0);
        for minute in 0..1000 {
            let now = start + minute * MINUTE;
            for team in (0..50).filter(|_| minute < 500) {
                queue.put_back(PendingEvent::of_a_pod(&format!("team-{team}"), None, Reason::Count, MINUTE, now));
            }
            for event in queue.take_due(now) {
                pods += event.total();
                told.push(event.namespace);
            }
            assert!(told.len() as u32 <= BURST + minute / 5);
        }
        assert_eq!(told[..50].iter().collect::<std::collections::HashSet<_>>().len(), 50);
        assert_eq!(pods, 50 * 500);
    }
}
