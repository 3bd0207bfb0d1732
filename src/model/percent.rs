//! A share of the cap, or of a disk.

use bilgepump_common::CAP;

/// A share, of which 100 is the whole.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Percent(pub f64);

impl Percent {
    /// This share of the cap.
    pub const fn bytes(self) -> u64 {
        (CAP as f64 * self.0 / 100.0) as u64
    }
}
