//! The container runtime, over CRI. No generated type leaves this folder.

mod by_id;
mod calls;
mod decode;
mod error;
mod known;
mod labels;
mod list;
mod memory_cost;
mod record;
mod removal;
mod reply;
mod runtime;
mod store;

pub use error::{Error, ErrorKind, Limit};
pub use known::Known;
pub use list::ReplyFormat;
pub use record::{Filter, Record};
pub use runtime::{Identity, Runtime, STATUS_CALLS_AT_ONCE};
