//! Why a node's agent is not running, and what to change, from its pod, its DaemonSet and their events.

use serde_json::Value;

use crate::objects::{Container, ContainerStatus, DaemonSet, Event, Metadata, Pod};

pub const LABEL: &str = "app.kubernetes.io/name=bilgepump";
pub const CONTAINER: &str = "bilgepump";
/// The field selector for [`Rollout::warnings`].
pub const WARNINGS: &str = "type=Warning";
const DEFAULT_PORT: u16 = 20260;

/// What the chart's values must say about each of its volumes, if kubelet cannot mount it.
const MOUNTS: [(&str, &str); 5] = [
    ("volume \"runtime\"", "correct the chart's host.runtimeSocket, or leave it empty"),
    ("volume \"node-config\"", "where /etc is read-only, make the chart's host.configDir empty"),
    ("volume \"pod-logs\"", "set the chart's config.kubelet.pod_logs_dir to kubelet's podLogsDir"),
    ("volume \"kubelet-", "correct the chart's pin.kubeletDirs"),
    ("volume \"docker\"", "correct the chart's pin.dockerSocket"),
];

impl Pod {
    pub fn agent(&self) -> Option<&Container> {
        self.spec.containers.iter().find(|container| container.name == CONTAINER)
    }

    pub fn agent_status(&self) -> Option<&ContainerStatus> {
        self.status.container_statuses.iter().find(|status| status.name == CONTAINER)
    }

    /// A pod whose container keeps ending is in the phase Running too.
    pub fn agent_runs(&self) -> bool {
        let is_down = |status: &ContainerStatus| status.state.waiting.is_some() || status.state.terminated.is_some();
        self.status.phase == "Running" && !self.agent_status().is_some_and(is_down)
    }

    pub fn agent_port(&self) -> u16 {
        let mut ports = self.agent().into_iter().flat_map(|container| &container.ports);
        ports.find(|port| port.name == "metrics").map_or(DEFAULT_PORT, |port| port.container_port)
    }
}

#[derive(Default)]
pub struct Rollout {
    pub daemon_sets: Vec<DaemonSet>,
    /// Those of the DaemonSets' namespaces.
    pub warnings: Vec<Event>,
}

impl Rollout {
    pub fn why_not_running(&self, pod: &Pod) -> String {
        let unscheduled = pod.status.conditions.iter().find(|it| it.r#type == "PodScheduled" && it.status == "False");
        match unscheduled.map(|condition| &condition.message) {
            Some(why) if why.contains("free ports") => {
                format!("another pod has the agent's port {}; set the chart's metrics.port", pod.agent_port())
            }
            Some(why) => format!("the agent's pod cannot be scheduled: {why}"),
            None => why_not_started(pod).unwrap_or_else(|| self.why_pending(pod)),
        }
    }

    fn why_pending(&self, pod: &Pod) -> String {
        let Some(warning) = self.last_warning(&pod.metadata) else {
            return format!("the agent's pod is {}", pod.status.phase);
        };
        let remedy = MOUNTS.iter().find(|(volume, _)| warning.contains(volume));
        format!("the agent's pod cannot start: {warning}{}", remedy.map(|it| format!("; {}", it.1)).unwrap_or_default())
    }

    /// Why some nodes that should have an agent's pod have none, if a DaemonSet's pods are being refused.
    pub fn why_no_pod(&self) -> Option<String> {
        let mut short = self.daemon_sets.iter().filter(|it| it.lacks_pods());
        let (set, refusal) = short.find_map(|set| Some((&set.metadata, self.last_warning(&set.metadata)?)))?;
        let (namespace, name) = (&set.namespace, &set.name);
        let why = if refusal.contains("violates PodSecurity") {
            format!(
                "Pod Security refuses them; run `kubectl label --overwrite namespace {namespace} \
                 pod-security.kubernetes.io/enforce=privileged`"
            )
        } else if refusal.contains("security context constraint") {
            "no SecurityContextConstraints allow them; set the chart's openshift=true".into()
        } else if refusal.contains("quota to match these scopes") {
            "their priority class needs a quota outside kube-system; set the chart's gke=true".into()
        } else {
            // The name of the pod comes first, and is new each time.
            refusal.split_once("is forbidden: ").map_or(refusal, |(_, why)| why).into()
        };
        Some(format!("the DaemonSet {namespace}/{name} cannot make its pods: {why}"))
    }

    fn last_warning(&self, object: &Metadata) -> Option<&str> {
        let about_it = self.warnings.iter().filter(|event| event.involved_object.uid == object.uid);
        about_it.max_by_key(|event| &event.last_timestamp).map(|event| &*event.message)
    }
}

impl DaemonSet {
    pub fn lacks_pods(&self) -> bool {
        self.status.current_number_scheduled < self.status.desired_number_scheduled
    }
}

/// What the container's own status says, if it says anything.
fn why_not_started(pod: &Pod) -> Option<String> {
    let (image, status) = (&pod.agent()?.image, pod.agent_status()?);
    let waiting = status.state.waiting.as_ref();
    if let Some(waiting) = waiting.filter(|waiting| waiting.reason.contains("Image")) {
        return Some(format!(
            "the agent's image {image} cannot be pulled ({}); check the chart's image.repository and image.pullSecrets",
            waiting.reason
        ));
    }
    let Some(ended) = status.state.terminated.as_ref().or(status.last_state.terminated.as_ref()) else {
        return waiting.filter(|it| !it.message.is_empty()).map(|it| format!("the agent cannot start: {}", it.message));
    };
    // Kubelet gives the end of its log.
    let line = ended.message.lines().last().filter(|_| ended.reason != "OOMKilled").unwrap_or(&ended.reason);
    let json: Value = serde_json::from_str(line).unwrap_or_default();
    Some(match json["message"].as_str().unwrap_or(line) {
        words if words.contains("Address already in use") => {
            format!("something on the host has the agent's port {}; set the chart's metrics.port", pod.agent_port())
        }
        words => format!("the agent keeps ending: {words}"),
    })
}
