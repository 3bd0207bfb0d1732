//! Containers' log files: finding them, printing them, and deleting them when their disk is short.

mod files;
mod folders;
mod print;

pub use files::{Log, PodFolder};
pub use folders::{Disk, LogRoot, Space};
pub use print::{Printed, View};
