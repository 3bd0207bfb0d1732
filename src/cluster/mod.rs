//! The API server: proof that a pod has finished.

mod client;
mod pods;
mod proof;
mod watch;
mod witness;

pub use client::Access;
pub use proof::{ApiPod, Phase, Proof, SHELF_LIFE};
#[cfg(test)]
pub use proof::{Census, Snapshot};
pub use witness::Witness;
