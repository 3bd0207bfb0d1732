//! The record of what was removed.

mod entry;
mod files;
mod header;
mod pod;
mod reader;
mod tally;

pub use entry::{Entry, RecordedReason, RemovedContainer};
pub use files::{CONTAINERS_PER_LINE, History, Journal};
pub use header::header;
pub use pod::PodHistory;
pub use reader::Reader;
pub use tally::NamespaceTally;
