//! Plain values that the other folders share. Nothing here does I/O or reads a clock.

mod api_pod;
mod cpuset;
mod disk;
mod ids;
mod interned;
mod inventory;
mod keep;
mod labels;
mod memory;
mod namespace;
mod pin_cpus;
mod pin_target;
mod pod;
mod quantity;
mod record;
mod size;
mod time;

pub use api_pod::{ApiPod, ApiPods, ExpectedRecords, OwnPod, Owner, Phase, Status, Statuses, runs_of};
pub use bilgepump_common::retention::Retention;
pub use bilgepump_common::run::Run;
pub use cpuset::CpuSet;
pub use disk::{DEFAULT_EVICTION, Disk, Space, Thresholds};
pub use ids::{ContainerId, PodRef, PodUid, RecordId, SandboxId};
pub use interned::Interned;
pub use inventory::{Inventory, Measure, Share, Way};
pub use keep::Keep;
pub use labels::{LabelKeys, Labels, Selector};
pub use memory::{MemoryCost, MemoryLimit};
pub use namespace::NamespacePattern;
pub use pin_cpus::Cpus;
pub use pin_target::{Target, USUAL_TARGETS};
pub use pod::{Pod, Pods};
pub use quantity::quantity;
pub use record::{Condition, Container, ContainerState, ContainerStatus, Exit, Origin, Sandbox, SandboxState};
pub use size::{Bytes, CAP, List, PerList, Percent};
pub use time::{Now, Reported};
