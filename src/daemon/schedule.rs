//! When to look again: sooner than `gc.interval` if a list grows fast, or pods come and go while room is short.

use std::time::{Duration, Instant};

use strum::VariantArray;

use crate::cluster::Activity;
use crate::gc::policy::CRITICAL;
use crate::model::{Bytes, CAP, List, PerList};

const SOONEST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Schedule {
    last: Option<(Instant, Bytes)>,
    /// Bytes a second, of the faster list. It rises at once and falls slowly, since pods come in bursts.
    growth: f64,
}

impl Schedule {
    pub fn next_look(&mut self, at: Instant, bytes: Bytes, interval: Duration) -> Duration {
        if let Some((then, before)) = self.last.replace((at, bytes)) {
            let grown = List::VARIANTS.iter().map(|&list| bytes[list].saturating_sub(before[list])).max().unwrap_or(0);
            let elapsed = at.duration_since(then).max(SOONEST).as_secs_f64();
            self.growth = (grown as f64 / elapsed).max(self.growth * 0.5f64.powf(elapsed / 60.0));
        }
        // Over the cap no new pod starts, and listing is at its most costly.
        let Some(room) = CAP.checked_sub(bytes.largest()) else { return interval };
        Duration::try_from_secs_f64(room as f64 / self.growth / 4.0)
            .map_or(interval, |soon| soon.max(SOONEST).min(interval))
    }
}

/// How full the last pass found the lists.
pub struct Headroom {
    /// With what kubelet was about to add.
    pub bytes: Bytes,
    pub successors: Bytes,
    pub pressed: PerList<bool>,
    pub high_watermark: u64,
}

impl Headroom {
    /// Whether what has happened since that pass could change its plan in a way that cannot wait.
    pub fn calls_for_a_look(&self, since: Activity) -> bool {
        List::VARIANTS.iter().any(|&list| {
            let (bytes, arrived) = (self.bytes[list].saturating_add(since.arrived[list]), since.arrived[list]);
            let is_short = bytes.saturating_add(self.successors[list]).saturating_add(arrived) > CRITICAL;
            let has_changed = arrived > 0 || since.ended_pods > 0;
            has_changed && bytes > self.high_watermark && (is_short || !self.pressed[list])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_that_come_and_go_call_for_a_look_only_when_pressure_begins_or_room_is_short() {
        let share = |percent: u64| Bytes { containers: 0, sandboxes: CAP * percent / 100 };
        // The list, its successors and the new pods as shares of the cap, and whether a pod has ended.
        for (list, successors, arrived, ended_pods, expected) in [
            (20, 0, 20, 1, false),
            (45, 0, 10, 0, true),
            (55, 5, 5, 1, false),
            (55, 0, 20, 0, true),
            (65, 30, 0, 1, true),
            (95, 0, 0, 1, true),
            (95, 0, 0, 0, false),
        ] {
            let pressed = PerList { containers: false, sandboxes: list > 50 };
            let headroom =
                Headroom { bytes: share(list), successors: share(successors), pressed, high_watermark: CAP / 2 };
            let since = Activity { arrived: share(arrived), ended_pods };
            assert_eq!(headroom.calls_for_a_look(since), expected, "{list}% and {since:?}");
        }
    }

    #[test]
    fn a_fast_growing_list_is_looked_at_sooner_until_it_has_calmed() {
        let (start, interval, mut schedule) = (Instant::now(), Duration::from_secs(15), Schedule::default());
        let mut look = |second, mib: u64| {
            schedule.next_look(
                start + Duration::from_secs(second),
                Bytes { containers: 0, sandboxes: mib << 20 },
                interval,
            )
        };
        assert_eq!(look(0, 0), interval);
        assert_eq!(look(8, 8), Duration::from_secs(2));
        assert_eq!(look(10, 15), SOONEST);
        assert_eq!(look(11, 17), interval);
        assert!(look(12, 8) < interval);
        assert_eq!(look(600, 8), interval);
    }
}
