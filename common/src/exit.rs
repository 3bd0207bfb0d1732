//! How a command ends.

use std::fmt;

pub const DONE: u8 = 0;
pub const FELL_SHORT: u8 = 1;
pub const BAD_INPUT: u8 = 2;

/// Why a command that ran to its end fell short. Empty means that it did not.
pub type Shortcomings = Vec<String>;

/// The agent's last line on standard error, if it is asked for one.
///
/// `kubectl exec` exits 0 when kubelet or the runtime restarts under it, with whatever it had copied by then. So
/// only this line shows that the command has ended, how it ended, and whether all of its output has arrived.
#[derive(Clone, Copy)]
pub struct Receipt {
    /// Of standard output.
    pub bytes: u64,
    pub status: u8,
}

impl Receipt {
    pub fn parse(line: &str) -> Option<Self> {
        let (bytes, status) = line.strip_prefix("receipt: ")?.split_once(" bytes, exit status ")?;
        Some(Self { bytes: bytes.parse().ok()?, status: status.parse().ok()? })
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "receipt: {} bytes, exit status {}", self.bytes, self.status)
    }
}
