//! Which way of reading a list to try next. Pure. `docs/how-it-works.md` says which works where.

use crate::cri::{ErrorKind, Limit};
use crate::model::{CAP, Way};

/// The size of kubelet's own call, and why it cannot be read by that call.
#[derive(Clone, Copy, Debug)]
pub struct Oversize {
    pub size: u64,
    pub limit: Limit,
}

/// What has been learnt while reading one list.
#[derive(Debug, Default)]
pub struct Attempts {
    /// The way that worked for the last inventory.
    pub last: Way,
    pub failed: Vec<Way>,
    pub oversize: Option<Oversize>,
    /// Whether a way has found more than `runtime.max_records`.
    pub over_max_records: bool,
}

impl Attempts {
    /// Learns from a way that has failed. Returns whether another is worth trying: it is not when kubelet's
    /// own call fails for any reason but size.
    pub fn note_failure(&mut self, way: Way, error: ErrorKind) -> bool {
        self.failed.push(way);
        let ErrorKind::TooLarge { size, limit } = error else { return way != Way::Plain };
        self.over_max_records |= limit == Limit::Records;
        if way == Way::Plain || (limit == Limit::Records && size.is_some()) {
            self.oversize = Some(Oversize { size: size.unwrap_or(CAP + 1), limit });
        }
        true
    }
}

/// The cheapest way that may still work.
pub fn next(attempts: &Attempts, max_message_size: u64) -> Way {
    let untried = |way: Way| !attempts.failed.contains(&way);
    // Only a stream shows how a kubelet that streams would fare. A runtime that has none says so at once.
    if untried(Way::Stream) {
        return Way::Stream;
    }
    let Some(Oversize { size, limit }) = attempts.oversize else {
        // A refused call costs the runtime as much as a good one, so skip it if the size can be had without.
        return if attempts.last.measures() && untried(attempts.last) { attempts.last } else { Way::Plain };
    };
    if attempts.over_max_records {
        return Way::Split;
    }
    let fits = size <= max_message_size;
    let candidates = [
        (Way::Store, attempts.last == Way::Store),
        (Way::Larger, fits && limit == Limit::Receiving),
        (Way::Gzip, fits),
        (Way::Store, true),
    ];
    candidates.into_iter().find(|&(way, may_work)| may_work && untried(way)).map_or(Way::Split, |(way, _)| way)
}

#[cfg(test)]
mod tests {
    use super::Way::*;
    use super::*;

    #[test]
    fn the_ways_are_tried_from_the_cheapest_that_may_work() {
        use Limit::{Receiving, Records, Sending};
        // The last way, the list's MiB, the limit that it meets, and the ways tried if each fails.
        let table: [(Way, u64, Limit, &[Way]); 9] = [
            (Plain, 17, Sending, &[Stream, Plain, Gzip, Store, Split]),
            (Plain, 17, Receiving, &[Stream, Plain, Larger, Gzip, Store, Split]),
            (Plain, 80, Receiving, &[Stream, Plain, Larger, Gzip, Store, Split]),
            (Plain, 81, Sending, &[Stream, Plain, Store, Split]),
            (Plain, 81, Receiving, &[Stream, Plain, Store, Split]),
            (Gzip, 17, Sending, &[Stream, Gzip, Plain, Store, Split]),
            (Store, 17, Sending, &[Stream, Plain, Store, Gzip, Split]),
            (Split, 17, Sending, &[Stream, Plain, Gzip, Store, Split]),
            (Stream, 1, Records, &[Stream, Split]),
        ];
        for (last, mib, limit, expected) in table {
            let mut attempts = Attempts { last, ..Attempts::default() };
            for _ in expected {
                let way = next(&attempts, 80 << 20);
                assert!(attempts.note_failure(way, ErrorKind::TooLarge { size: Some(mib << 20), limit }));
            }
            assert_eq!(attempts.failed, expected, "after {last}, {mib} MiB, {limit:?}");
        }
    }

    #[test]
    fn only_kubelet_s_own_call_ends_the_attempt_by_failing() {
        let goes_on = |way| Attempts::default().note_failure(way, ErrorKind::Timeout);
        assert_eq!([Plain, Stream, Gzip, Store].map(goes_on), [false, true, true, true]);
    }
}
