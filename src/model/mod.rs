//! Plain values that the other folders share. Nothing here does I/O or reads a clock.

mod api_pod;
mod api_pods;
mod cpuset;
mod ids;
mod interned;
mod inventory;
mod labels;
mod memory;
mod namespace;
mod pin_cpus;
mod pin_target;
mod pod;
mod pods;
mod proof;
mod record;
mod retention;
mod size;
mod time;

pub use api_pod::{ApiPod, ExpectedRecords, Owner, Phase, Status};
pub use api_pods::ApiPods;
pub use cpuset::CpuSet;
pub use ids::{ContainerId, PodRef, PodUid, RecordId, SandboxId};
pub use interned::Interned;
pub use inventory::{Inventory, Measure, Share, Way};
pub use labels::{Labels, Selector};
pub use memory::{MemoryCost, MemoryLimit};
pub use namespace::NamespacePattern;
pub use pin_cpus::Cpus;
pub use pin_target::{Target, USUAL_TARGETS};
pub use pod::Pod;
pub use pods::Pods;
pub use proof::{ConsistentList, PROOF_TTL, Proof, Snapshot};
pub use record::{Condition, Container, ContainerState, ContainerStatus, Exit, Origin, Sandbox, SandboxState};
pub use retention::Retention;
pub use size::{Bytes, CAP, List, PerList, Percent};
pub use time::{Now, Reported};
