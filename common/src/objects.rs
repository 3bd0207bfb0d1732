//! The few fields of the API's objects that the plugin and `helm test` read.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::run::Run;

#[derive(Deserialize)]
pub struct List<T> {
    #[serde(default)]
    metadata: Metadata,
    items: Option<Vec<T>>,
}

/// Those of a list that are `wanted`. `page` reads on from a `continue` token, which is empty at first.
pub async fn list_in_pages<T, E>(
    page: impl AsyncFn(&str) -> Result<List<T>, E>,
    wanted: impl Fn(&T) -> bool,
) -> Result<Vec<T>, E> {
    let (mut all, mut token) = (Vec::new(), String::new());
    loop {
        let List { metadata, items } = page(&token).await?;
        all.extend(items.into_iter().flatten().filter(&wanted));
        token = metadata.r#continue;
        if token.is_empty() {
            return Ok(all);
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<Owner>,
    pub finalizers: Vec<String>,
    pub managed_fields: Vec<ManagedFields>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub deletion_timestamp: Option<IgnoredAny>,
    pub r#continue: String,
}

/// Which of two fields of the spec a manager has set.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedFields {
    pub manager: String,
    pub fields_v1: Fields,
}

#[derive(Clone, Default, Deserialize)]
pub struct Fields {
    #[serde(default, rename = "f:spec")]
    pub spec: SpecFields,
}

#[derive(Clone, Default, Deserialize)]
pub struct SpecFields {
    #[serde(rename = "f:nodeName")]
    pub node_name: Option<IgnoredAny>,
    #[serde(rename = "f:unschedulable")]
    pub unschedulable: Option<IgnoredAny>,
}

impl Metadata {
    /// The first that is its controller, else the first.
    pub fn owner(&self) -> Option<&Owner> {
        self.owner_references.iter().min_by_key(|owner| owner.controller != Some(true))
    }

    pub fn pod_path(&self) -> String {
        format!("namespaces/{}/pods/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub metadata: Metadata,
    pub involved_object: Metadata,
    pub source: EventSource,
    pub message: String,
    pub last_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EventSource {
    pub host: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    pub metadata: Metadata,
    pub status: DaemonSetStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonSetStatus {
    pub desired_number_scheduled: u64,
    pub current_number_scheduled: u64,
    pub number_ready: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
pub struct NodeSpec {
    pub unschedulable: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub message: String,
    pub last_heartbeat_time: Option<String>,
}

impl Node {
    pub fn ready_condition(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == "Ready")
    }

    /// `None` if it is Ready.
    pub fn why_not_ready(&self) -> Option<&str> {
        match self.ready_condition() {
            Some(ready) => (ready.status != "True").then_some(&*ready.message),
            None => Some("kubelet has not reported"),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub affinity: Value,
    pub restart_policy: String,
    pub termination_grace_period_seconds: Option<i64>,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub ephemeral_containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub args: Vec<String>,
    pub env: Vec<Variable>,
    pub ports: Vec<Port>,
    pub volume_mounts: Vec<Volume>,
}

#[derive(Deserialize)]
pub struct Variable {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub host_path: Option<IgnoredAny>,
    pub empty_dir: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    #[serde(rename = "hostIP")]
    pub host_ip: Option<IpAddr>,
    pub conditions: Vec<Condition>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<StateDetail>,
    pub running: Option<StateDetail>,
    pub terminated: Option<StateDetail>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateDetail {
    pub reason: String,
    pub message: String,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
}

impl ContainerStatus {
    /// Kubelet also calls a container terminated of which it knows nothing, but gives it no time.
    fn attempts(&self) -> impl Iterator<Item = &StateDetail> {
        let states = [&self.state.running, &self.state.terminated, &self.last_state.terminated];
        states.into_iter().flatten().filter(|state| state.started_at.or(state.finished_at).is_some())
    }
}

impl Pod {
    /// Until a DaemonSet's pod is scheduled, only its affinity names its node.
    pub fn node(&self) -> &str {
        let required = &self.spec.affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let meant = required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str();
        meant.filter(|_| self.spec.node_name.is_empty()).unwrap_or(&self.spec.node_name)
    }

    /// Whether another like it could come to a cordoned node. The scheduler's binding has no manager, so a `nodeName`
    /// that has one came with the pod.
    pub fn passes_a_cordon(&self) -> bool {
        let tolerates = |Toleration { key, effect }: &Toleration| {
            ["", "node.kubernetes.io/unschedulable"].contains(&&**key) && ["", "NoSchedule"].contains(&&**effect)
        };
        self.spec.tolerations.iter().any(tolerates)
            || self.metadata.managed_fields.iter().any(|fields| fields.fields_v1.spec.node_name.is_some())
    }

    pub fn has_finished(&self) -> bool {
        ["Succeeded", "Failed"].contains(&&*self.status.phase)
    }

    /// The widest is first.
    pub fn runs(&self) -> Vec<Run> {
        let owner = self.metadata.owner().map(|owner| (&*owner.kind, &*owner.name));
        Run::all_of(owner, |key| self.metadata.labels.get(key).map(String::as_str))
    }

    fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    /// Its first container's start. One that failed to start shows the year 1970.
    pub fn started_at(&self) -> Option<Timestamp> {
        let times = self.statuses().flat_map(ContainerStatus::attempts).flat_map(|it| [it.started_at, it.finished_at]);
        times.flatten().filter(|&time| time > Timestamp::UNIX_EPOCH).min()
    }

    /// Its last container's exit, once the pod has finished.
    pub fn finished_at(&self) -> Option<Timestamp> {
        let exits = self.statuses().filter_map(|status| status.state.terminated.as_ref()?.finished_at);
        exits.max().filter(|_| self.has_finished())
    }

    /// In the order of its spec.
    pub fn started_containers(&self) -> impl Iterator<Item = &str> {
        let has_started = |name: &&str| self.statuses().any(|it| it.name == *name && it.attempts().next().is_some());
        self.container_names().into_iter().filter(has_started)
    }

    /// A static pod has another on its node than its mirror has in the API.
    pub fn uid_on_node(&self) -> &str {
        let is_mirror = self.metadata.owner_references.iter().any(|owner| owner.kind == "Node");
        self.metadata.annotations.get("kubernetes.io/config.mirror").filter(|_| is_mirror).unwrap_or(&self.metadata.uid)
    }

    pub fn container_names(&self) -> Vec<&str> {
        let PodSpec { init_containers, containers, ephemeral_containers, .. } = &self.spec;
        [init_containers, containers, ephemeral_containers].into_iter().flatten().map(|it| &*it.name).collect()
    }

    /// As kubectl chooses it.
    pub fn default_container(&self) -> Option<&str> {
        let named = self.metadata.annotations.get("kubectl.kubernetes.io/default-container").map(String::as_str);
        let first = self.spec.containers.first().map(|container| &*container.name);
        named.filter(|name| self.container_names().contains(name)).or(first)
    }
}
