//! Collection: a pass observes, `policy` decides, `sweep` acts, and `journal` records it.

mod estimate;
pub mod journal;
pub mod logs;
mod metrics;
mod namespace_metrics;
pub mod once;
mod pass;
pub mod policy;
pub mod sweep;
mod tenant_events;

pub use metrics::CollectionMetrics;
pub use namespace_metrics::ByNamespace;
pub use pass::{Collector, Pass, Progress, Relist, WrongRuntime, gather_proof};
pub use tenant_events::{EventQueue, PendingEvent, early_causes, post_events, post_given_up};
