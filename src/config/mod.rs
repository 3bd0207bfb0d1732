//! Settings: their schema, layers and validation. `docs/configuration.md` describes each.

mod document;
mod keys;
mod pause;
mod removal;
mod schema;
mod seen;
mod set_in;
mod sources;
mod values;

pub use document::Problems;
pub use pause::Pause;
pub use removal::{cautious, removes_more};
pub use schema::{Config, Gc, Kubelet, Limits, ProofMode, Rule};
pub use seen::Seen;
pub use sources::{Layers, Sources};
pub use values::{duration, period, retention, show_retention, socket_path};
