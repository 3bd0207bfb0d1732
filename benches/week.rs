//! A week of mixed tenants and floods, replayed through the product's own plan and through oldest-first order.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use bilgepump::fixture::{TestPod, node};
use bilgepump::{CAP, CRITICAL, Config, DefaultRetention, ExpectedRecords, Gc, Now, Retention, Rule, SweepState, plan};
use fastrand::Rng;

const HOUR: u32 = 60;
const DAY: u32 = 24 * HOUR;
const WEEKEND: u32 = 3 * DAY;
const WEEK: u32 = 7 * DAY;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Quiet,
    Large,
    Flood,
}

/// Each tenant that runs all week: the minutes between its pods, and the size of their sandboxes.
const STEADY: [(&str, Kind, u32, u64); 6] = [
    ("finance", Kind::Quiet, 12 * HOUR, 60_000),
    ("web", Kind::Quiet, 10, 2_000),
    ("ml", Kind::Quiet, HOUR, 20_000),
    ("backup", Kind::Quiet, HOUR, 1_000),
    ("billing", Kind::Quiet, WEEK, 2_000),
    ("reports", Kind::Large, 30, 60_000),
];

/// A pod that starts at this minute, and has ended by the next.
struct Run {
    minute: u32,
    kind: Kind,
    pod: TestPod,
}

impl Run {
    fn retention(&self) -> u32 {
        if self.pod.namespace == "finance" { WEEK } else { DAY }
    }

    fn at(&self, minute: u32) -> TestPod {
        let ended = minute.checked_sub(self.minute + 1).map(|age| Duration::from_mins(age.into()));
        TestPod { ended, ..self.pod.clone() }
    }
}

/// Each day has two floods of one to three hours, in which up to 20 pods start every minute.
fn workload(random: &mut Rng) -> Vec<Run> {
    let mut starts = Vec::new();
    for (namespace, kind, gap, size) in STEADY {
        starts.extend((0..WEEK).step_by(gap as usize).map(|minute| (minute, namespace, kind, size)));
    }
    for (day, namespace) in (0..7).flat_map(|day| [(day, "ci"), (day, "etl")]) {
        // They never coincide, which keeps the live pods within 30% of the cap.
        let begins = day * DAY + u32::from(namespace == "etl") * 12 * HOUR + random.u32(..9 * HOUR);
        let size = random.u64(20_000..=245_000);
        for minute in begins..begins + random.u32(HOUR..=3 * HOUR) {
            starts.extend(vec![(minute, namespace, Kind::Flood, size); random.usize(..=20)]);
        }
    }
    starts.sort_by_key(|start| start.0);
    let runs = starts.into_iter().enumerate().map(|(number, (minute, namespace, kind, size))| {
        let mut pod = TestPod { failed: random.u8(..20) == 0, ..TestPod::new(number, namespace) };
        pod.bytes.sandboxes = size;
        Run { minute, kind, pod }
    });
    runs.collect()
}

#[derive(Default)]
struct Outcome {
    lost_pod_hours: BTreeMap<Kind, f64>,
    peak: u64,
    /// The numbers of the pods that went within three days of their end.
    gone_by_monday: HashSet<usize>,
}

impl Outcome {
    /// Of those `runs` that have three days of the week left, the percentage that stay for them.
    fn three_days_later<'a>(&self, runs: impl Iterator<Item = &'a Run>) -> f64 {
        let runs = Vec::from_iter(runs.filter(|run| run.minute + 1 + WEEKEND < WEEK));
        let there = runs.iter().filter(|run| !self.gone_by_monday.contains(&run.pod.number));
        100.0 * there.count() as f64 / runs.len() as f64
    }
}

/// `pass` gets the pods that the node holds and those about to start, and gives the numbers of those that go.
fn replay(runs: &[Run], mut pass: impl FnMut(u32, &[&Run], &[Run]) -> Vec<usize>) -> Outcome {
    let (mut outcome, mut held) = (Outcome::default(), Vec::new());
    for starting in runs.chunk_by(|a, b| a.minute == b.minute) {
        let minute = starting[0].minute;
        let gone = pass(minute, &held, starting);
        for run in held.extract_if(.., |run| gone.contains(&run.pod.number)) {
            let due = (run.minute + 1 + run.retention()).min(WEEK);
            *outcome.lost_pod_hours.entry(run.kind).or_default() += f64::from(due.saturating_sub(minute)) / 60.0;
            outcome.gone_by_monday.extend((minute <= run.minute + 1 + WEEKEND).then_some(run.pod.number));
        }
        held.extend(starting);
        outcome.peak = outcome.peak.max(held.iter().map(|run| run.pod.bytes.sandboxes).sum());
    }
    outcome
}

/// Succeeded before failed and oldest first, whoever's they are, with no word of what is about to start.
fn oldest_first(gc: &Gc) -> impl FnMut(u32, &[&Run], &[Run]) -> Vec<usize> {
    let mut pressed = false;
    move |minute, held, _| {
        let mut size: u64 = held.iter().map(|run| run.pod.bytes.sandboxes).sum();
        pressed = size > if pressed { gc.low_watermark } else { gc.high_watermark }.bytes();
        let min_age = if size > CRITICAL { Duration::ZERO } else { gc.min_age };
        let is_due = |run: &Run| minute > run.minute + run.retention();
        let mut goes = held.to_vec();
        goes.sort_by_key(|run| (!is_due(run), run.pod.failed, run.minute));
        goes.retain(|run| {
            let needed = pressed && size > gc.low_watermark.bytes() && run.at(minute).ended >= Some(min_age);
            size -= if needed || is_due(run) { run.pod.bytes.sandboxes } else { 0 };
            needed || is_due(run)
        });
        goes.iter().map(|run| run.pod.number).collect()
    }
}

fn by_the_plan(gc: &Gc) -> impl FnMut(u32, &[&Run], &[Run]) -> Vec<usize> {
    let (mut state, start) = (SweepState::default(), jiff::Timestamp::now());
    move |minute, held, starting| {
        let now = Now { wall: start + Duration::from_mins(minute.into()), steady: Instant::now() };
        let incoming = starting.iter().map(|Run { pod, .. }| {
            let metadata_bytes = pod.bytes.sandboxes;
            (
                pod.uid(),
                ExpectedRecords {
                    namespace: pod.namespace.into(),
                    metadata_bytes,
                    containers: 1,
                    scheduled_at: now.wall.into(),
                },
            )
        });
        let (inventory, evidence) = node(held.iter().map(|run| run.at(minute)), incoming, gc, now);
        let plan = plan(&inventory, &evidence, &state);
        state.pressed = plan.pressed;
        plan.removals.iter().map(|removal| removal.pod().uid.as_str().parse().unwrap()).collect()
    }
}

fn main() {
    let seed = std::env::var("BILGEPUMP_SEED").map_or(1, |seed| seed.parse().unwrap());
    let runs = workload(&mut Rng::with_seed(seed));
    let week = Some(Retention::For(Duration::from_mins(WEEK.into())));
    let rule = Rule { namespace: "finance".parse().ok(), retention: week, ..Rule::default() };
    let gc = Gc { rules: vec![rule], ..Config::default().gc };
    let exact = Gc { retention: DefaultRetention::Exact(gc.retention.length()), ..gc.clone() };
    let outcomes =
        [replay(&runs, oldest_first(&gc)), replay(&runs, by_the_plan(&exact)), replay(&runs, by_the_plan(&gc))];
    let row = |what: &str, figure: &dyn Fn(&Outcome) -> String| {
        println!("| {what} | {} |", outcomes.each_ref().map(figure).join(" | "));
    };

    println!("\n## week\n\n| What | Oldest first | 24h | auto |\n|---|---|---|---|");
    for (kind, who) in
        [(Kind::Quiet, "five quiet namespaces"), (Kind::Large, "a large one"), (Kind::Flood, "the floods")]
    {
        let pods = runs.iter().filter(|run| run.kind == kind).count();
        let lost = |outcome: &Outcome| format!("{:.0}", outcome.lost_pod_hours.get(&kind).unwrap_or(&0.0));
        row(&format!("Pod-hours of logs lost by {who}, of {pods} pods"), &lost);
    }
    for (who, prefix) in [("the quiet namespaces", ""), ("the weekly job", "billing")] {
        let theirs = || runs.iter().filter(|run| run.kind == Kind::Quiet && run.pod.namespace.starts_with(prefix));
        let there = |outcome: &Outcome| format!("{:.1}%", outcome.three_days_later(theirs()));
        row(&format!("Logs of {who} that are there after three days"), &there);
    }
    row("The list's peak, as a share of the cap", &|outcome| format!("{}%", 100 * outcome.peak / CAP));
}
