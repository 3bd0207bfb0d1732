//! The agent's own log, on standard error.

mod reminder;
mod subscriber;

pub use reminder::Reminder;
pub use subscriber::{Format, dropped_lines, init};
