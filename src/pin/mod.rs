//! Keeps etcd on the CPUs meant for it: find it, decide, apply the decision, read it back.

mod apply;
mod decide;
mod docker;
mod find;
mod lock;
mod machine;
mod metrics;
mod pinner;
mod record;
mod status;
mod store;
mod unmanaged;

pub use decide::Role;
pub use find::find_etcd;
pub use metrics::PinMetrics;
pub use pinner::Pinner;
pub use status::{Cause, PinStatus, State};
pub use unmanaged::PEER_PORT;
