//! Tests that need a cluster of their own, since they sink it, or change its control plane or its host for good.

mod deploy;
mod disk;
mod doctor;
mod give_up;
mod install;
mod kubelet;
mod pinning;
pub mod rescue;
mod runbook;
mod sunk;
mod systemd;
