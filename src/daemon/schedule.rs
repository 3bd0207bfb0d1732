//! When the next pass is, and whether it may use the last one's inventory. [`Schedule::step`] alone decides. Pure.

use std::time::{Duration, Instant};

use strum::VariantArray;

use crate::cluster::Activity;
use crate::gc::Relist;
use crate::gc::policy::REPLAN;
use crate::model::{Bytes, CAP, CRITICAL, List, PerList};

/// Between passes that a growing list calls for, and before the first retry.
const SOONEST: Duration = Duration::from_secs(1);
/// Between passes that pods call for.
const LEAST_GAP: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// How long one inventory may serve.
const REUSE: Duration = Duration::from_hours(1);

#[derive(Clone, Copy)]
pub enum Event {
    Passed(Findings),
    /// The pass found no runtime to list.
    Failed,
    /// The sweep is through with a pod.
    Swept {
        removed_any: bool,
        pending: usize,
    },
    /// Pods have come to the node, or have ended.
    PodsChanged(Activity),
    /// The API server has answered a list of the pods, or has failed to.
    PodsListed,
    SettingsChanged,
    /// An order has had its turn, and may have removed pods.
    OrderEnded,
}

/// What the schedule needs to know of a pass.
#[derive(Clone, Copy)]
pub struct Findings {
    pub took: Duration,
    pub listed_at: Instant,
    /// The largest messages that kubelet has to receive.
    pub bytes: Bytes,
    pub streams: bool,
    pub complete: bool,
    pub reused: bool,
    /// Whether its plan has removals, and the settings allow them.
    pub has_work: bool,
    /// `None` if the settings allow no removal, so that no pass could make room.
    pub headroom: Option<Headroom>,
}

#[derive(Clone, Copy)]
pub struct Headroom {
    /// The lists, with what kubelet is about to add.
    pub bytes: Bytes,
    /// The largest messages, with that and with the room that the pods after those will need.
    pub with_successors: Bytes,
    pub pressed: PerList<bool>,
    pub high_watermark: u64,
}

#[derive(Clone, Copy)]
pub struct Schedule {
    pub next_pass: Instant,
    pub relist: Relist,
    /// When the lists were last read, and their sizes.
    listed: Option<(Instant, Bytes)>,
    /// Bytes a second, of the faster list. It rises at once and falls slowly, since pods come in bursts.
    growth: f64,
    /// The room that is left since the last pass, and the earliest that a lack of it may bring the next.
    headroom: Option<(Headroom, Instant)>,
    /// Whether the sweep has removed anything since the last pass.
    removed_any: bool,
    retry: Duration,
}

impl Schedule {
    pub fn new(now: Instant) -> Self {
        let (next_pass, relist) = (now, Relist::Always);
        Self { next_pass, relist, listed: None, growth: 0.0, headroom: None, removed_any: false, retry: SOONEST }
    }

    /// `interval` is `gc.interval`, the longest time between two passes.
    #[must_use]
    pub fn step(self, event: Event, now: Instant, interval: Duration) -> Self {
        match event {
            Event::SettingsChanged | Event::PodsListed => Self { next_pass: now, ..self },

            Event::OrderEnded => Self { next_pass: now, relist: Relist::Always, ..self },
            Event::Failed => {
                let (next_pass, retry) = (now + self.retry.min(interval), (self.retry * 2).min(LONGEST_RETRY));
                Self { next_pass, retry, relist: Relist::Always, headroom: None, ..self }
            }

            // Nothing may go by an inventory that was reused.
            Event::Passed(Findings { reused: true, has_work: true, .. }) => {
                Self { next_pass: now, relist: Relist::Always, ..self }
            }

            // Over the cap no pod starts and kubelet sees none end, while listing is at its most costly.
            Event::Passed(pass) if pass.bytes.over_cap() => {
                let may_reuse = !pass.has_work && pass.complete && now - pass.listed_at < REUSE;
                let relist = if may_reuse { Relist::IfChanged } else { Relist::Always };
                Self { relist, ..self.after(pass, now, interval) }
            }

            // The next pass comes before a growing list has used a quarter of its room.
            Event::Passed(pass) => {
                let next = self.after(pass, now, interval);
                let soon = Duration::try_from_secs_f64((CAP - pass.bytes.largest()) as f64 / next.growth / 4.0);
                let wait = soon.map_or(interval, |soon| soon.max(SOONEST).min(interval));
                // However busy the node, the runtime spends at most half of its time on our lists.
                let headroom = pass.headroom.map(|headroom| (headroom, now + pass.took.max(LEAST_GAP)));
                Self { next_pass: next.next_pass.min(now + wait), headroom, ..next }
            }

            // When a sweep ends, a pass brings the figures up to date and finds what it uncovered.
            Event::Swept { removed_any, pending } => match removed_any || self.removed_any {
                true if pending == 0 => Self { next_pass: now, relist: Relist::Always, ..self },
                removed_any => Self { removed_any, ..self },
            },

            Event::PodsChanged(activity) => {
                let Some((headroom, earliest)) = self.headroom else { return self };
                let headroom = headroom.less(activity.arrived);
                let next_pass = if headroom.is_short(activity) { self.next_pass.min(earliest) } else { self.next_pass };
                Self { next_pass, headroom: Some((headroom, earliest)), ..self }
            }
        }
    }

    /// The ordinary step after a pass.
    fn after(self, pass: Findings, now: Instant, interval: Duration) -> Self {
        let growth = self.listed.map_or(0.0, |(then, before)| {
            let elapsed = pass.listed_at.duration_since(then).max(SOONEST).as_secs_f64();
            (pass.bytes.less(before).largest() as f64 / elapsed).max(self.growth * 0.5f64.powf(elapsed / 60.0))
        });
        let wait = if pass.has_work || pass.streams { interval.min(REPLAN) } else { interval };
        Self { listed: Some((pass.listed_at, pass.bytes)), growth, ..Self::new(now + wait) }
    }
}

impl Headroom {
    fn less(self, arrived: Bytes) -> Self {
        Self { bytes: self.bytes + arrived, with_successors: self.with_successors + arrived + arrived, ..self }
    }

    /// Whether `activity` could change the plan in a way that cannot wait: pressure begins, or a list nears the cap.
    fn is_short(self, activity: Activity) -> bool {
        List::VARIANTS.iter().any(|&list| {
            (activity.arrived[list] > 0 || activity.ended_pods > 0)
                && ((self.bytes[list] > self.high_watermark && !self.pressed[list])
                    || self.with_successors[list] > CRITICAL)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(percent: u64) -> Bytes {
        Bytes { containers: 0, sandboxes: CAP * percent / 100 }
    }

    /// Events such as `pass 55 work, +8, arrive 20`, where `+8` lets 8 s go by and other numbers are shares of the cap.
    /// Gives the seconds to the next pass, and `reuse` if that may use the last inventory.
    fn play(events: &str, interval: u64) -> String {
        let start = Instant::now();
        let (mut now, mut listed_at, mut schedule) = (start, start, Schedule::new(start));
        for event in events.split(", ") {
            let has = |word| event.split(' ').any(|it| it == word);
            let number = |n| event.split(' ').filter_map(|word| word.parse::<u64>().ok()).nth(n).unwrap_or(0);
            let event = match event.split(' ').next().unwrap() {
                "pass" => {
                    listed_at = if has("reused") { listed_at } else { now };
                    let (bytes, with_successors) = (share(number(0)), share(number(0) + number(1)));
                    let pressed = PerList { containers: false, sandboxes: number(0) > 50 };
                    let headroom = Headroom { bytes, with_successors, pressed, high_watermark: CAP / 2 };
                    Event::Passed(Findings {
                        took: Duration::from_secs(if has("slow") { 3 } else { 0 }),
                        listed_at,
                        bytes,
                        streams: has("streams"),
                        complete: !has("incomplete"),
                        reused: has("reused"),
                        has_work: has("work"),
                        headroom: (!has("paused")).then_some(headroom),
                    })
                }
                "fail" => Event::Failed,
                "removed" | "skipped" => Event::Swept { removed_any: has("removed"), pending: !has("last") as usize },
                "arrive" => Event::PodsChanged(Activity { arrived: share(number(0)), ended_pods: 0 }),
                "end" => Event::PodsChanged(Activity { ended_pods: 1, ..Activity::default() }),
                "listed" => Event::PodsListed,
                "order" => Event::OrderEnded,
                "settings" => Event::SettingsChanged,
                seconds => {
                    now += Duration::from_secs(seconds.parse().unwrap());
                    continue;
                }
            };
            schedule = schedule.step(event, now, Duration::from_secs(interval));
        }
        let reuse = if schedule.relist == Relist::IfChanged { " reuse" } else { "" };
        format!("{:.1}{reuse}", schedule.next_pass.saturating_duration_since(now).as_secs_f64())
    }

    #[test]
    fn each_run_of_events_leads_to_its_next_pass() {
        for (events, interval, next) in [
            ("pass 20", 15, "15.0"),
            ("pass 20, +5, settings", 15, "0.0"),
            ("pass 20, +5, listed", 15, "0.0"),
            ("pass 20 streams", 600, "60.0"),
            // A runtime that is away.
            ("fail", 60, "1.0"),
            ("fail, fail, fail", 60, "4.0"),
            ("fail, fail, fail, fail, fail, fail, fail", 60, "30.0"),
            ("fail, fail, fail, fail, fail", 15, "15.0"),
            ("fail, fail, pass 20, fail", 15, "1.0"),
            ("pass 95, fail, end", 15, "1.0"),
            // A sweep.
            ("pass 20 work", 600, "60.0"),
            ("pass 20 work, removed", 15, "15.0"),
            ("pass 20 work, removed last", 15, "0.0"),
            ("pass 20 work, removed, skipped last", 15, "0.0"),
            ("pass 20 work, removed, pass 20 work, skipped last", 15, "15.0"),
            // A list that grows, until it has calmed.
            ("pass 0, +8, pass 50", 15, "2.0"),
            ("pass 0, +8, pass 50, +2, pass 94", 15, "1.0"),
            ("pass 0, +8, pass 50, +60, pass 50", 15, "4.0"),
            ("pass 0, +8, pass 50, +600, pass 50", 15, "15.0"),
            // Pods that come and go bring a pass only when pressure begins or room is short.
            ("pass 20, arrive 20, end", 15, "15.0"),
            ("pass 45, arrive 3, arrive 3", 15, "0.2"),
            ("pass 55 5, arrive 5, end", 15, "15.0"),
            ("pass 55, arrive 20", 15, "0.2"),
            ("pass 65 30, end", 15, "0.2"),
            ("pass 95", 15, "15.0"),
            ("pass 95 slow, +1, end", 15, "2.0"),
            ("pass 95 paused, end", 15, "15.0"),
            // Over the cap.
            ("pass 0, +1, pass 110, arrive 5, end", 15, "15.0 reuse"),
            ("pass 110 work", 15, "15.0"),
            ("pass 110 incomplete", 15, "15.0"),
            ("pass 110, settings", 15, "0.0 reuse"),
            ("pass 110, +15, pass 110 reused", 15, "15.0 reuse"),
            ("pass 110, +15, pass 110 reused work", 15, "0.0"),
            ("pass 110, +3600, pass 110 reused", 15, "15.0"),
            ("pass 110, removed last", 15, "0.0"),
            ("pass 110, order", 15, "0.0"),
            ("pass 110, fail", 15, "1.0"),
        ] {
            assert_eq!(play(events, interval), next, "{events}");
        }
    }
}
