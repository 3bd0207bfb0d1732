//! Cases that take turns on one real cluster. See `support/shared.rs` for what they may change.

mod admission;
mod doctor;
mod early_removal;
mod hosts;
mod logs;
pub mod plugin;
mod retention;
mod runs;
mod wrong_runtime;
