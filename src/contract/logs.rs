//! Clause 10: a log goes with its pod's records only where the operator has allowed that.

use crate::config::Gc;

/// Docker deletes a log with its container.
pub fn would_lose_logs(removal_deletes_logs: bool, gc: &Gc) -> bool {
    removal_deletes_logs && !gc.allow_log_loss
}
