//! The machine: /proc, cgroups, kubelet's files and the pods' logs.

mod distribution;
mod flags;
mod kubelet;
mod kubelet_config;
mod kubelet_log;
mod listener;
mod load;
mod oom;
pub mod pod_log;
mod process;
mod root;
pub mod yaml;

pub use distribution::K3S;
pub use kubelet::Kubelet;
pub use load::{Load, Memory};
#[cfg(test)]
pub use oom::OomKill;
pub use oom::{KernelLog, uptime};
pub use process::Process;
pub use root::{Host, boot_time};
