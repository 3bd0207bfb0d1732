//! Clause 10: a log goes only with its pod's records, where the operator has allowed that, or after them.

use jiff::Timestamp;

use crate::config::Gc;

/// Docker deletes a log with its container.
pub fn would_lose_logs(removal_deletes_logs: bool, gc: &Gc) -> bool {
    removal_deletes_logs && !gc.allow_log_loss
}

/// Whether a log may go while its disk is short. The journal must show its pod collected, and it must not have been
/// written since. A time in the future is from before the clock was set back, and shows nothing.
pub fn log_may_go(collected_at: Timestamp, written_at: Timestamp, now: Timestamp) -> bool {
    written_at <= collected_at || written_at > now
}
