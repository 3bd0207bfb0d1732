//! A file for each command, and what they share.

mod agent_log;
pub mod doctor;
pub mod history;
mod journals;
mod kubelet_log;
mod locate;
pub mod logs;
pub mod nodes;
pub mod rescue;
mod scrape;
pub mod why;
