//! Containers' log files: finding them, printing them, and deleting them when their disk is short.

mod files;
mod folders;
mod open_files;
mod print;

pub use files::{Log, PodFolder};
pub use folders::{LogRoot, disk_of};
pub use open_files::OpenFiles;
pub use print::{Printed, View};
