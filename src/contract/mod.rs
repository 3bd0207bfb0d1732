//! The safety contract: every rule that says what may go. `docs/safety.md` has the same clauses in words.
//!
//! [`rule_on`] applies them to one pod. It and [`give_up`] are the only makers of a [`Removable`], and what goes now is
//! for `gc::policy` to choose, among those. Only [`recheck`] turns one into the [`Rechecked`] records that the calls to
//! stop and remove take. Only `recheck` and `runtime` do I/O, and they only ask.

// The ruling on one pod.
mod ruling;

// Clause 2: what the API server has said, and how long its word holds.
mod proof;

// Clauses 1 to 4, and 6: whether a pod is proven finished.
mod finished;

// Clause 5: what may go of a pod that is not.
mod superseded;

// Clause 7: the check just before a removal. `gc::sweep::removal` keeps the order of the calls.
mod recheck;

// Clause 8: how long ago a pod ended.
mod age;

// Clause 9: keep rules, retention, and how far pressure may shorten it.
mod retention;

// Clause 10: logs.
mod log_disk;
mod logs;

// Clause 11: only kubelet's runtime.
mod runtime;

// Clause 12: pods that a person has given up.
mod give_up;

pub use finished::{Finished, has_ended};
pub use give_up::{can_be_given_up, give_up, is_deleted};
pub use log_disk::{RemovableLogs, rule_on_logs};
pub use proof::{ConsistentList, Proof, Snapshot};
pub use recheck::{Present, Rechecked, recheck};
pub use retention::{Decider, PodRetention, least_min_age, pod_retention};
pub use ruling::{Evidence, Ground, Removable, has_ended_for, rule_on};
pub use runtime::{RuntimeCheck, wrong_runtime};
