//! Capped, jittered retry delays.

use std::time::Duration;

/// Doubles from `first` to `cap`. The jitter keeps a fleet of agents from retrying in step.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, cap: Duration) -> Self {
        Self { first, cap, failures: 0 }
    }

    /// The delay before the next try: between half of the current step and all of it.
    pub fn next_delay(&mut self) -> Duration {
        let step = self.first.saturating_mul(2u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        jitter(step.min(self.cap))
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// A random duration between half of `most` and all of it.
pub fn jitter(most: Duration) -> Duration {
    most.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap_and_start_over_after_a_reset() {
        let secs = Duration::from_secs;
        let mut backoff = Backoff::new(secs(2), secs(16));
        for step in [2, 4, 8].into_iter().chain([16; 100]) {
            assert!((secs(step / 2)..=secs(step)).contains(&backoff.next_delay()));
        }
        backoff.reset();
        assert!(backoff.next_delay() <= secs(2));
    }
}
