//! This node's static pods and their processes. Only root can make a static pod, so its names can be believed.

use crate::cri::{Error, Filter, Runtime};
use crate::host::{Host, Process};
use crate::model::{Container, ContainerId, ContainerState, Inventory, Origin};

/// The control plane's components, by the name of their container or process. The last two are several of the others in
/// one.
pub const CONTROL_PLANE: [&str; 6] =
    ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "k3s-server", "microshift"];

/// Each component that runs as a static pod, with its containers, the current one last.
pub fn static_components(inventory: &Inventory) -> impl Iterator<Item = (&'static str, Vec<&Container>)> {
    CONTROL_PLANE.into_iter().filter_map(|name| {
        let pods = inventory.pods.values().filter(|pod| {
            pod.origin() == Origin::Static
                && (&*pod.name.namespace == "kube-system" || pod.name.namespace.starts_with("openshift-"))
        });
        let mut containers: Vec<&Container> =
            pods.flat_map(|pod| &pod.containers).map(AsRef::as_ref).filter(|c| &*c.name == name).collect();
        containers.sort_by_key(|container| container.created_at);
        (!containers.is_empty()).then_some((name, containers))
    })
}

/// The running containers of this name in a namespace's static pods, for a caller with no inventory.
/// The filter is narrow enough to work over the cap.
pub async fn static_containers(runtime: &Runtime, namespace: &str, name: &str) -> Result<Vec<Container>, Error> {
    let mut found = Vec::new();
    for container in runtime.list::<Container>(Filter::state(ContainerState::Running).named(namespace, name)).await? {
        if runtime.sandbox_origin(&container.sandbox).await? == Some(Origin::Static) {
            found.push(Container::clone(&container));
        }
    }
    Ok(found)
}

/// The processes of one running container: its first, and all that share that one's cgroups.
pub struct ContainerProcesses {
    /// Not always the program itself: on OpenShift and under kops it is a wrapper.
    pub first: Process,
}

impl ContainerProcesses {
    /// `None` if the container has ended, or its processes cannot be seen from here.
    pub async fn of(host: &Host, runtime: &Runtime, id: &ContainerId) -> Result<Option<Self>, Error> {
        // The runtime's process ids mean something only to those who share its PID namespace.
        if runtime.pid().is_none() {
            return Ok(None);
        }
        Ok(runtime.container_pid(id).await?.and_then(|pid| Self::with_first(host, pid)))
    }

    pub fn with_first(host: &Host, pid: i32) -> Option<Self> {
        host.process(pid).map(|first| Self { first })
    }

    /// Takes out of `candidates` the first that runs in this container.
    pub fn take_from(&self, candidates: &mut Vec<Process>) -> Option<Process> {
        let cgroups = Some(self.first.cgroups()).filter(|cgroups| !cgroups.is_empty())?;
        Some(candidates.remove(candidates.iter().position(|candidate| candidate.cgroups() == cgroups)?))
    }
}
