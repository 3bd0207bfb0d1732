//! Whose pods went early, and whose would go, for a bounded number of namespaces.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use bilgepump_common::page::{OTHER, Planned, Youngest};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use super::pass::Pass;
use super::policy::Plan;
use crate::metrics::{Gauge, Metrics};
use crate::model::Share;
use crate::text::printable;

/// A batch cluster can have thousands of namespaces.
pub const NAMESPACES: usize = 10;
/// A new counter stays at 0 this long, since `increase()` misses what a series holds when it is first scraped.
const HELD_AT_ZERO: Duration = Duration::from_mins(2);
/// How long an early removal counts as recent.
const RECENT: Duration = Duration::from_hours(1);

type Labels<const N: usize> = [(&'static str, String); N];

/// Prometheus gives the label `namespace` to the agent's own.
pub fn namespace_label(namespace: &str) -> (&'static str, String) {
    ("pod_namespace", printable(namespace).into_owned())
}

/// A pass, as the metrics, the plugin's page and `status` give it.
pub struct ByNamespace<'a> {
    /// The largest is first.
    pub held: Vec<Share<'a>>,
    pub planned: BTreeMap<&'a str, Planned>,
}

impl Pass {
    pub fn by_namespace(&self) -> ByNamespace<'_> {
        ByNamespace { held: self.inventory.namespaces(), planned: planned(&self.plan) }
    }
}

pub struct EarlyRemovalMetrics {
    pods: Family<Labels<1>, Counter>,
    youngest: Family<Labels<1>, Gauge>,
    series: HashMap<String, Series>,
}

struct Series {
    began: Instant,
    unpublished: u64,
    /// When a pod went and how old it was, for each that is or may become the youngest recent one.
    ages: VecDeque<(Instant, Duration)>,
}

impl EarlyRemovalMetrics {
    pub fn register(all: &mut Metrics, now: Instant) -> Self {
        let mut metrics = Self {
            pods: all.add("early_removed_pods", "Pods removed ahead of their retention"),
            youngest: all.add("early_removed_youngest_age_seconds", "The age of the youngest of them in the last hour"),
            series: HashMap::from([(OTHER.to_owned(), Series::new(now))]),
        };
        metrics.publish(now);
        metrics
    }

    pub fn add(&mut self, namespace: &str, age: Duration, now: Instant) {
        let namespace = printable(namespace);
        let has_room = self.series.contains_key(&*namespace) || self.series.len() <= NAMESPACES;
        let name = if has_room { &namespace } else { OTHER };
        let series = self.series.entry(name.to_owned()).or_insert_with(|| Series::new(now));
        series.unpublished += 1;
        series.ages.retain(|&(_, earlier)| earlier < age);
        // One entry a minute is exact enough, and bounds the queue.
        if series.ages.back().is_none_or(|&(at, _)| now - at >= Duration::from_mins(1)) {
            series.ages.push_back((now, age));
        }
        self.publish(now);
    }

    pub fn youngest(&self) -> Option<Youngest> {
        let of = |(namespace, series): (&String, &Series)| {
            Some(Youngest { age_seconds: series.ages.front()?.1.as_secs(), namespace: namespace.clone() })
        };
        self.series.iter().filter_map(of).min()
    }

    pub fn publish(&mut self, now: Instant) {
        self.series.retain(|name, series| {
            let labels = [namespace_label(name)];
            series.ages.retain(|&(at, _)| now - at < RECENT);
            if let Some((_, age)) = series.ages.front() {
                self.youngest.get_or_create(&labels).set(age.as_secs() as f64);
            } else {
                self.youngest.remove(&labels);
                if series.unpublished == 0 && name != OTHER {
                    self.pods.remove(&labels);
                    return false;
                }
            }
            let is_known = now - series.began >= HELD_AT_ZERO;
            self.pods.get_or_create(&labels).inc_by(if is_known { std::mem::take(&mut series.unpublished) } else { 0 });
            true
        });
    }
}

impl Series {
    fn new(began: Instant) -> Self {
        Self { began, unpublished: 0, ages: VecDeque::new() }
    }
}

pub struct PlannedRemovalMetrics {
    pods: Family<Labels<2>, Gauge>,
    youngest: Family<Labels<1>, Gauge>,
}

/// The [`NAMESPACES`] that would lose the most, and the rest as [`OTHER`]. A pod that only awaits the removal of its
/// sandboxes has gone already, as far as its tenant can tell.
fn planned(plan: &Plan) -> BTreeMap<&str, Planned> {
    let mut all: HashMap<&str, Planned> = HashMap::new();
    for removal in plan.removals.iter().filter(|it| it.reason.is_for_a_finished_pod() && !it.terms.is_half_removed) {
        let early = removal.reason.is_early();
        let youngest_early_age_seconds = removal.terms.age.filter(|_| early).map(|age| age.as_secs());
        let planned = Planned { due: (!early).into(), early: early.into(), youngest_early_age_seconds };
        all.entry(&removal.pod().namespace).or_default().add(planned);
    }
    let mut other = all.remove(OTHER).unwrap_or_default();
    let mut rows = Vec::from_iter(all);
    rows.sort_by_key(|&(name, planned)| (Reverse((planned.early, planned.due)), name));
    rows.drain(rows.len().min(NAMESPACES)..).for_each(|(_, planned)| other.add(planned));
    rows.into_iter().chain([(OTHER, other)]).collect()
}

impl PlannedRemovalMetrics {
    pub fn register(all: &mut Metrics) -> Self {
        Self {
            pods: all.add("namespace_planned_pods", "Pods that the last plan would remove, due or early"),
            youngest: all.add("namespace_planned_youngest_age_seconds", "The age of the youngest that would go early"),
        }
    }

    /// The caller holds scrapes.
    pub fn record(&self, planned: &BTreeMap<&str, Planned>) {
        let labels = |name: &str, when: &str| [namespace_label(name), ("when", when.to_owned())];
        self.pods.clear();
        self.youngest.clear();
        for (name, planned) in planned {
            self.pods.get_or_create(&labels(name, "due")).set(planned.due as f64);
            self.pods.get_or_create(&labels(name, "early")).set(planned.early as f64);
            if let Some(age) = planned.youngest_early_age_seconds {
                self.youngest.get_or_create(&[namespace_label(name)]).set(age as f64);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    fn value(all: &Metrics, name: &str, namespace: &str) -> Option<f64> {
        let series = format!("bilgepump_{name}{{pod_namespace=\"{namespace}\"}} ");
        all.encode().unwrap().lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
    }

    #[test]
    fn a_counter_begins_at_zero_then_misses_nothing_and_leaves_after_a_quiet_hour() {
        let (mut all, start) = (Metrics::default(), Instant::now());
        let mut metrics = EarlyRemovalMetrics::register(&mut all, start);
        let shown =
            || ["pods_total", "youngest_age_seconds"].map(|name| value(&all, &format!("early_removed_{name}"), "ci"));
        metrics.add("ci", 9 * MINUTE, start);
        metrics.add("ci", 5 * MINUTE, start);
        assert_eq!(shown(), [Some(0.0), Some(300.0)]);
        metrics.publish(start + HELD_AT_ZERO);
        assert_eq!(shown(), [Some(2.0), Some(300.0)]);
        metrics.add("ci", 7 * MINUTE, start + 30 * MINUTE);
        assert_eq!(shown(), [Some(3.0), Some(300.0)]);
        metrics.publish(start + 61 * MINUTE);
        assert_eq!(shown(), [Some(3.0), Some(420.0)]);
        metrics.publish(start + 91 * MINUTE);
        assert_eq!(shown(), [None, None]);
    }

    #[test]
    fn namespaces_past_the_bound_are_summed_until_a_place_is_free() {
        let (mut all, start) = (Metrics::default(), Instant::now());
        let mut metrics = EarlyRemovalMetrics::register(&mut all, start);
        (0..100).for_each(|number| metrics.add(&format!("team-{number}"), MINUTE, start));
        metrics.publish(start + HELD_AT_ZERO);
        let pods = |namespace| value(&all, "early_removed_pods_total", namespace);
        assert_eq!(["team-9", "team-10", OTHER].map(pods), [Some(1.0), None, Some(90.0)]);
        metrics.publish(start + RECENT);
        metrics.add("team-10", MINUTE, start + RECENT);
        assert_eq!(["team-9", "team-10", OTHER].map(pods), [None, Some(0.0), Some(90.0)]);
    }
}
