//! What goes now, of all that the contract allows. Pure: it is given the time, and does no I/O.

mod budget;
mod burst;
mod candidate;
mod decided_by;
mod fair_order;
#[cfg(test)]
mod fairness_properties;
#[cfg(any(test, feature = "replay"))]
pub mod fixture;
#[cfg(test)]
mod give_up_properties;
mod outlook;
mod plan;
mod planner;
#[cfg(test)]
mod properties;
mod removal;
mod shortfall;
mod urgency;
mod verdict;

pub use candidate::SweepState;
pub use decided_by::DecidedBy;
pub use fair_order::thin_up_to;
pub use outlook::{outlook, stage};
pub use plan::{Plan, REPLAN};
pub use planner::plan;
pub use removal::{Pace, Removal};
pub use shortfall::Shortfall;
pub use verdict::{Decision, Reason, Verdict};
