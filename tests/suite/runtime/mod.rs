//! The product on a real host with no kubelet, and at most a runtime. Each starts in a second or two.

mod config;
mod disk;
mod doctor;
mod faults;
mod listing;
mod memory;
pub mod pinning;
mod promises;
mod reload;
mod simulation;
mod stalls;
