//! Which collected pods' logs go while their disk is short. Pure.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::gc::policy::thin_up_to;
use crate::model::{Percent, PodRef, Space};

/// The share of the disk that collected pods may always hold.
const ALWAYS_KEPT: Percent = Percent(0.5);
/// A log shipper may not have read the log of a pod that ended so recently.
const UNSHIPPED: Duration = Duration::from_mins(5);

/// The logs of a collected pod.
#[derive(Clone, Debug)]
pub struct PodLogs {
    pub pod: PodRef,
    pub space: Space,
    pub ended_at: Timestamp,
    pub asks_to_be_kept: bool,
}

/// How much of what is `lacking` on a disk of this `size` the `logs` have to give.
pub fn owed<'a>(logs: impl Iterator<Item = &'a PodLogs>, lacking: Space, size: Space) -> Space {
    let spare = logs.map(|logs| logs.space).sum::<Space>().less(size.share(ALWAYS_KEPT));
    Space { bytes: lacking.bytes.min(spare.bytes), inodes: lacking.inodes.min(spare.inodes) }
}

/// The logs that go, in order.
pub fn plan(mut logs: Vec<&PodLogs>, lacking: Space, size: Space, now: Timestamp) -> Vec<&PodLogs> {
    let owed = owed(logs.iter().copied(), lacking, size);
    let mut chosen = take(&mut logs, owed.bytes, |logs| logs.space.bytes, now);
    let inodes = owed.less(chosen.iter().map(|logs| logs.space).sum()).inodes;
    chosen.extend(take(&mut logs, inodes, |logs| logs.space.inodes, now));
    chosen
}

/// Takes out of `logs` enough to pay what is `owed` of one resource.
fn take<'a>(logs: &mut Vec<&'a PodLogs>, owed: u64, cost: fn(&PodLogs) -> u64, now: Timestamp) -> Vec<&'a PodLogs> {
    let goes_last = |logs: &PodLogs| {
        logs.asks_to_be_kept || now.duration_since(logs.ended_at).as_secs() < UNSHIPPED.as_secs() as i64
    };
    let thin = thin_up_to(logs.iter().map(|logs| (cost(logs), goes_last(logs))), owed);

    // A log's turn comes when its namespace holds the most. By then the namespace holds it, and those behind it.
    logs.sort_by_key(|logs| Reverse((cost(logs) <= thin, goes_last(logs), logs.ended_at, &logs.pod.uid)));
    let mut held: HashMap<&str, u64> = HashMap::new();
    let mut turns: Vec<(u64, &PodLogs)> = Vec::new();
    for logs in logs.drain(..) {
        let held = held.entry(&logs.pod.namespace).or_default();
        *held += cost(logs);
        turns.push((*held, logs));
    }
    turns.sort_by_key(|&(held, logs)| (cost(logs) <= thin, goes_last(logs), Reverse(held), logs.ended_at));

    let (mut chosen, mut paid) = (Vec::new(), 0);
    for (_, next) in turns {
        if paid < owed {
            paid += cost(next);
            chosen.push(next);
        } else {
            logs.push(next);
        }
    }
    // A large log at the end may have made some of the earlier ones needless.
    chosen.reverse();
    logs.extend(chosen.extract_if(.., |logs| {
        let needless = paid - cost(logs) >= owed;
        paid -= if needless { cost(logs) } else { 0 };
        needless
    }));
    chosen.reverse();
    chosen
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::sample::select;

    use super::*;

    const DISK: Space = Space { bytes: 10_000, inodes: 1000 };
    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    /// `NAMESPACE/POD`, its bytes, and the minutes since it ended. A pod named `kept` asks to be.
    fn logs((name, bytes, minutes): (&str, u64, u64)) -> PodLogs {
        let (namespace, pod) = name.split_once('/').unwrap();
        PodLogs {
            pod: PodRef { namespace: namespace.into(), name: pod.into(), uid: name.into() },
            space: Space { bytes, inodes: 2 },
            ended_at: NOW - Duration::from_mins(minutes),
            asks_to_be_kept: pod == "kept",
        }
    }

    #[track_caller]
    fn goes(all: &[(&str, u64, u64)], bytes: u64, inodes: u64) -> String {
        let all: Vec<_> = all.iter().copied().map(logs).collect();
        let chosen = plan(all.iter().collect(), Space { bytes, inodes }, DISK, NOW);
        chosen.iter().map(|logs| logs.pod.to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn collected_pods_may_always_hold_half_a_percent() {
        assert_eq!(goes(&[("a/1", 25, 60), ("a/2", 25, 50)], 900, 90), "");
        assert_eq!(goes(&[("a/1", 25, 60), ("a/2", 25, 50), ("a/3", 25, 40)], 900, 0), "a/1");
    }

    #[test]
    fn the_namespace_that_holds_the_most_pays_oldest_first_until_it_is_level_with_the_next() {
        let all = [("b/1", 100, 99), ("b/2", 50, 98), ("a/1", 100, 30), ("a/2", 100, 20), ("a/3", 100, 10)];
        assert_eq!([100, 200, 300].map(|lacking| goes(&all, lacking, 0)), ["a/1", "a/1 a/2", "a/1 a/2 b/1"]);
    }

    #[test]
    fn pods_that_ask_to_be_kept_or_have_just_ended_go_last() {
        let all = [("a/kept", 100, 99), ("a/fresh", 100, 4), ("a/plain", 100, 6), ("b/plain", 100, 7)];
        assert_eq!([200, 300].map(|lacking| goes(&all, lacking, 0)), ["a/plain b/plain", "a/plain b/plain a/kept"]);
    }

    #[test]
    fn no_log_goes_for_next_to_nothing() {
        let all = [("quiet/1", 4, 99), ("a/line", 4, 98), ("a/1", 800, 1), ("a/2", 800, 0)];
        assert_eq!(goes(&all, 802, 0), "a/1 a/2");
        assert_eq!(goes(&[("a/small", 200, 99), ("a/large", 800, 60)], 700, 0), "a/large");
    }

    #[test]
    fn inodes_are_freed_too_and_those_that_went_for_their_bytes_count() {
        let all = [("a/1", 0, 99), ("a/2", 0, 98), ("a/3", 0, 97), ("a/4", 0, 96), ("b/large", 800, 60)];
        assert_eq!(goes(&all, 100, 4), "b/large a/1");
    }

    proptest::proptest! {
        #[test]
        fn what_is_owed_is_freed_and_every_log_that_goes_is_needed_for_it(
            all in vec((select(vec!["a", "b", "c"]), select(vec![0, 1, 9, 40, 300, 2000u64]), 0..20u64), 0..30),
            lacking in 0..6000u64,
        ) {
            let named = all.iter().enumerate().map(|(n, &(namespace, bytes, age))| logs((&format!("{namespace}/{n}"), bytes, age)));
            let all: Vec<_> = named.collect();
            let owed = lacking.min(all.iter().map(|logs| logs.space.bytes).sum::<u64>().saturating_sub(50));
            let chosen = plan(all.iter().collect(), Space { bytes: lacking, inodes: 0 }, DISK, NOW);
            let freed: u64 = chosen.iter().map(|logs| logs.space.bytes).sum();
            assert!(freed >= owed && chosen.iter().all(|logs| freed - logs.space.bytes < owed));
        }
    }
}
