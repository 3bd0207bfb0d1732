//! What goes and what stays. Pure: it is given the time, and does no I/O.

mod budget;
mod burst;
mod candidate;
mod contract;
mod decided_by;
mod fair_order;
#[cfg(test)]
mod fairness_properties;
#[cfg(test)]
pub mod fixture;
mod input;
mod plan;
mod planner;
#[cfg(test)]
mod properties;
mod removal;
mod removals;
mod retention;
mod shortfall;
mod urgency;
mod verdict;

pub use candidate::SweepState;
pub use contract::{Finished, Superseded};
pub use decided_by::DecidedBy;
pub use fair_order::thin_up_to;
pub use input::PlanInput;
pub use plan::Plan;
pub use planner::plan;
pub use removal::{Pace, Removal, Scope};
pub use removals::Removals;
pub use shortfall::Shortfall;
pub use urgency::CRITICAL;
pub use verdict::{Decision, Keep, Reason, Verdict};
