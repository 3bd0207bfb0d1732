//! What finished pods are estimated to cost kubelet and the runtime, by what would give each part back.

use std::fmt;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::text::{count, size};

/// Less than either of these is worth nobody's attention.
const WORTH_ACTING_ON: Cost = Cost { millicores: 5.0, memory_bytes: 10 << 20 };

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

    /// In words, with only the parts that are worth acting on. `None` if there is none.
    pub fn describe(&self) -> Option<String> {
        let Self { due, retained, pod_objects } = *self;
        let parts = [
            (due, format!("A sweep would give back {due}")),
            (retained, format!("A shorter retention would give back up to {retained} beyond what is due")),
            (pod_objects, format!("Only deleting the Pod objects gives back {pod_objects} of it")),
        ];
        let parts = parts.iter().filter(|(cost, _)| cost.is_worth_acting_on());
        let parts = String::from_iter(parts.map(|(_, text)| format!("\n  {text}.")));
        let all = due + retained + pod_objects;
        (!parts.is_empty()).then(|| format!("Estimate: finished pods cost kubelet and the runtime {all}.{parts}"))
    }
}

impl Cost {
    pub fn is_worth_acting_on(self) -> bool {
        self.millicores >= WORTH_ACTING_ON.millicores || self.memory_bytes >= WORTH_ACTING_ON.memory_bytes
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
        match self.millicores.round() as usize {
            0 => f.write_str(&size(self.memory_bytes)),
            millicores => write!(f, "{} and {}", count(millicores, "millicore"), size(self.memory_bytes)),
        }
    }
}
