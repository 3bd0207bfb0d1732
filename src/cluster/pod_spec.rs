//! The part of a pod's spec that names its containers, and says how much memory they ask for.

use serde::Deserialize;

use crate::model::quantity;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: Amounts,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Box<str>,
    resources: Resources,
    restart_policy: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Amounts,
}

#[derive(Clone, Default, Deserialize)]
struct Amounts {
    memory: Option<String>,
}

impl Amounts {
    fn bytes(&self) -> Option<u64> {
        quantity(self.memory.as_ref()?)
    }
}

impl PodSpec {
    pub fn container_names(&self) -> impl Iterator<Item = &str> {
        self.init_containers.iter().chain(&self.containers).map(|container| &*container.name)
    }

    /// Init containers run one at a time, beside the sidecars that came before them.
    pub fn memory_request(&self) -> u64 {
        let request = |container: &Container| container.resources.requests.bytes().unwrap_or(0);
        let (mut sidecars, mut peak) = (0u64, 0);
        for init in &self.init_containers {
            let with_it = sidecars.saturating_add(request(init));
            peak = peak.max(with_it);
            if init.restart_policy.as_deref() == Some("Always") {
                sidecars = with_it;
            }
        }
        let by_containers = self.containers.iter().map(request).fold(sidecars, u64::saturating_add).max(peak);
        self.resources.requests.bytes().unwrap_or(by_containers).saturating_add(self.overhead.bytes().unwrap_or(0))
    }
}
