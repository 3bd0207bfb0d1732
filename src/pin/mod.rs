//! Keeps etcd on the CPUs meant for it: find it, work out the set, apply it, read it back.

mod cpuset;
mod discover;
mod docker;
mod pinner;
mod plan;
mod record;
mod report;

pub use cpuset::CpuSet;
pub use discover::{Target, find_etcd};
pub use pinner::{Pinner, Role};
pub use plan::Cpus;
pub use record::{Notice, enforced};
pub use report::{Cause, Report, State};
