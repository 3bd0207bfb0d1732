//! Time as plain data, so that nothing that decides has to read a clock.

use std::time::{Duration, Instant};

use jiff::Timestamp;

/// One reading of both clocks. What we observe ourselves is measured on `steady`, which no clock
/// step can move; `wall` is only for times that others report.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Timestamp,
    pub steady: Instant,
}

impl Now {
    pub fn since(self, earlier: Instant) -> Duration {
        self.steady.saturating_duration_since(earlier)
    }
}

/// A time that a runtime or the API server reported, in nanoseconds since 1970. It may be nonsense.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reported(pub i64);

impl Reported {
    /// The day of Kubernetes' first commit, 2014-06-06. No pod is older.
    const EARLIEST: i64 = 1_402_012_800_000_000_000;

    /// The time, unless it is from before Kubernetes existed.
    pub fn timestamp(self) -> Option<Timestamp> {
        (self.0 >= Self::EARLIEST).then(|| Timestamp::from_nanosecond(self.0.into()).ok())?
    }

    /// How long ago it was. A time that cannot be true is unknown, not old.
    pub fn age(self, now: Now) -> Option<Duration> {
        let nanoseconds = now.wall.as_nanosecond() - i128::from(self.0);
        nanoseconds.try_into().ok().filter(|_| self.0 >= Self::EARLIEST).map(Duration::from_nanos)
    }
}

impl From<Timestamp> for Reported {
    fn from(time: Timestamp) -> Self {
        Self(time.as_nanosecond().try_into().unwrap_or(0))
    }
}
