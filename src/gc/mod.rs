//! Collection: a pass observes, `policy` decides, `sweep` acts, and `journal` records it.

pub mod journal;
pub mod logs;
mod metrics;
mod namespace_metrics;
mod pass;
pub mod policy;
pub mod sweep;
mod tenant_events;

pub use metrics::CollectionMetrics;
pub use pass::{Collector, Pass, Relist, gather_proof};
pub use tenant_events::{EventQueue, PendingEvent, early_causes, post_events};
