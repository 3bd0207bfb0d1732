//! What the agent and the kubectl plugin share, so that both print and end in the same way, and read the API alike.

pub mod estimate;
pub mod exit;
pub mod give_up;
pub mod lists;
pub mod objects;
pub mod order;
pub mod output;
pub mod page;
pub mod retention;
pub mod rollout;
pub mod run;
pub mod summary;
pub mod text;

/// The largest reply that kubelet accepts. It cannot be configured.
pub const CAP: u64 = 16 << 20;
/// Past this a list is about to reach the cap: speed comes first, and `gc.min_age` gives way to API proof.
pub const CRITICAL: u64 = CAP * 9 / 10;
