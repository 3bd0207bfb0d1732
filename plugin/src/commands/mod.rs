//! A file for each command, and what they share.

mod agent_log;
pub mod doctor;
mod figures;
pub mod history;
mod journals;
pub mod keep;
mod kubelet_log;
mod locate;
pub mod logs;
pub mod nodes;
pub mod rescue;
mod scrape;
mod subject;
mod tenant;
pub mod top;
pub mod why;
