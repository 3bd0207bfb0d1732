//! What this node is: its runtime, its kubelet, its name, its credentials, and its static pods' processes.

mod access;
mod host_process;
mod kubeconfig;
mod kubelet;
mod kubelet_listing;
mod name;
mod runtime;
mod static_pods;

pub use access::{Access, OWN_POD, in_a_pod};
pub use host_process::{Trust, host_processes};
pub use kubelet::{find_kubelet, refresh_kubelet};
pub use kubelet_listing::{KubeletListing, ListingWatcher};
pub use name::NodeName;
pub use runtime::{Locator, runtime_memory};
pub use static_pods::{CONTROL_PLANE, ContainerProcesses, static_components, static_containers};
