//! The daemon: its loops, reloading, and HTTP.

mod collect;
mod events;
mod failures;
mod http;
mod list_pressure;
mod node_checks;
mod node_condition;
mod node_metrics;
mod orders;
mod page;
mod pass_log;
mod pinning;
mod process_metrics;
mod reload;
mod reporter;
mod restore;
mod schedule;
mod thread;
mod wiring;

pub use wiring::run;
