//! The command line: a file for each command.

mod args;
mod config;
mod dispatch;
mod doctor;
mod dry_run;
mod generate;
mod history;
mod list;
mod log_attempts;
mod log_files;
mod logs;
mod output;
mod pin;
mod pod_name;
mod rollout;
mod sizes;
mod status;
mod sweep;
mod why;

pub use dispatch::main;
