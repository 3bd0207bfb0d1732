//! The API server: this node's pods, its Node object, and events.

mod certificate;
mod client;
mod condition;
mod events;
mod http_get;
mod kubelet;
mod node;
mod pod_json;
mod pod_lister;
mod pod_source;
mod pod_spec;
mod pod_watcher;
mod pods;
mod resolve;
mod transport;
mod watch;

pub use certificate::ClientCertificate;
pub use client::{Api, Connector, refused_with};
pub use http_get::http_get;
pub use kubelet::{KubeletPort, ListingReport};
pub use node::{NodeCondition, NodeInfo};
pub use pod_lister::PodLister;
pub use pod_source::PodSource;
pub use pod_watcher::PodWatcher;
pub use pods::{Freshness, PodList};
pub use watch::{Activity, CurrentPods};
