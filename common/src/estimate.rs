//! What finished pods are estimated to cost kubelet and the runtime, by what would give each part back.

use std::fmt;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::text::size;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// While the node is idle.
    pub millicores: f64,
    pub memory_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Estimate {
    /// The records that a sweep would remove now.
    pub due: Cost,
    /// Those of the other finished pods that a shorter retention would take.
    pub retained: Cost,
    /// The finished pods that the API has on this node, collected or not.
    pub pod_objects: Cost,
}

impl Estimate {
    /// The values of the metrics' label `part`.
    pub const PARTS: [&str; 3] = ["due", "retained", "pod_objects"];

    pub fn parts(&self) -> [Cost; 3] {
        [self.due, self.retained, self.pod_objects]
    }

    pub fn is_zero(&self) -> bool {
        self.parts() == [Cost::default(); 3]
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let memory_bytes = self.memory_bytes.saturating_add(other.memory_bytes);
        Self { millicores: self.millicores + other.millicores, memory_bytes }
    }
}

impl Add for Estimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let [due, retained, pod_objects] = std::array::from_fn(|part| self.parts()[part] + other.parts()[part]);
        Self { due, retained, pod_objects }
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0} millicores and {}", self.millicores, size(self.memory_bytes))
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { due, retained, pod_objects } = *self;
        writeln!(f, "Estimate: finished pods cost kubelet and the runtime {}.", due + retained + pod_objects)?;
        writeln!(f, "  A sweep would give back {due}.")?;
        writeln!(f, "  A shorter retention would give back up to {retained} more.")?;
        write!(f, "  Only deleting the Pod objects gives back the other {pod_objects}.")
    }
}
