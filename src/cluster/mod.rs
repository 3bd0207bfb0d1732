//! The API server: proof that a pod has finished, and events on the Node.

mod client;
mod events;
mod pods;
mod proof;
mod watch;
mod witness;

pub use client::Access;
pub use events::{Event, Events};
pub use proof::{ApiPod, Phase, Proof, SHELF_LIFE};
#[cfg(test)]
pub use proof::{Census, Snapshot};
pub use witness::Witness;
