//! The log disk. Kubelet frees finished pods' logs just before it evicts, but finds them through the records that
//! we remove. So we stand in for it, and do no more than that: `eviction` and `level` say when, `collected` whose logs
//! may go, `plan` which of them do, and `deleter` acts.

mod collected;
mod deleter;
mod eviction;
mod last_pass;
mod level;
mod metrics;
mod plan;
mod preview;

pub use deleter::LogDeleter;
pub use eviction::Eviction;
pub use last_pass::LastPass;
pub use preview::LogPreview;
