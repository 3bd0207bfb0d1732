//! `rescue`: orders to one node's agent, a small drain if those are not enough, and the wait for its kubelet.

mod command;
mod cost;
mod disruption_budget;
mod drain;
mod give_up;
mod job;
mod order;
mod plan;
mod recovery;
mod summary;
mod tally;

pub use command::run;
