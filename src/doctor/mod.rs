//! Node checks: observations in, findings out.

mod agent;
mod conditions;
mod control_plane;
mod daemon;
mod deadline;
mod dns_probe;
mod etcd_quota;
mod examine;
mod finding;
mod headroom;
mod kubelet_probe;
mod leftovers;
mod metrics_path;
mod observe;
mod oom;
pub mod slots;
mod status_calls;

pub use examine::{Diagnosis, examine};
pub use finding::{Code, Severity};
