//! From the API server's JSON to the few fields that we keep of a pod.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};

use super::pod_spec::PodSpec;
use crate::config;
use crate::model::{ApiPod, ApiPods, ExpectedRecords, Owner, Phase, PodUid, Reported, Retention, Status};

const MIRROR: &str = "kubernetes.io/config.mirror";
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// The most that protobuf adds to a label or an annotation.
const PAIR_FRAMING: u64 = 11;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "WirePod")]
pub struct Pod {
    pub uid: PodUid,
    pub version: Box<str>,
    pub fields: ApiPod,
}

impl From<WirePod> for Pod {
    fn from(WirePod { metadata, spec, status }: WirePod) -> Self {
        let statuses = [status.init_container_statuses, status.container_statuses, status.ephemeral_container_statuses];
        let statuses: Vec<ContainerStatus> = statuses.into_iter().flatten().collect();
        let exits = statuses.iter().filter_map(|container| container.state.terminated.as_ref());
        let exits = exits.map(|terminated| reported(terminated.finished_at.as_deref()));
        let mut containers = BTreeMap::new();
        if status.phase != Phase::Unfinished {
            containers.extend(spec.container_names().map(|name| (name, Status::Waiting)));
            containers.extend(statuses.iter().map(|container| (&*container.name, container.status())));
        }
        let default_container = metadata.annotations.get(DEFAULT_CONTAINER);
        let default_container = default_container.and_then(|wanted| containers.keys().position(|name| name == wanted));
        let asked = metadata.annotations.get(Retention::ANNOTATION);
        let will_start = status.phase == Phase::Unfinished && !metadata.annotations.contains_key(MIRROR);
        let scheduled = status.conditions.iter().find(|condition| &*condition.r#type == "PodScheduled");
        let scheduled = scheduled.and_then(|condition| condition.last_transition_time.as_deref());
        let pairs = metadata.labels.iter().chain(&metadata.annotations);
        let expected = will_start.then(|| ExpectedRecords {
            namespace: metadata.namespace,
            metadata_bytes: pairs.map(|(key, value)| key.len() as u64 + value.len() as u64 + PAIR_FRAMING).sum(),
            containers: spec.container_names().count(),
            scheduled_at: reported(scheduled.or(metadata.creation_timestamp.as_deref())),
        });
        // The first that is its controller, else the first.
        let owner = metadata.owner_references.into_iter().min_by_key(|owner| owner.controller != Some(true));
        let fields = ApiPod {
            retention: asked.map(|text| Box::new(config::retention(text.trim()).unwrap_or(Retention::Never))),
            owner: owner.map(|OwnerReference { kind, name, .. }| Owner::new(&kind, &name)),
            expected: expected.map(Box::new),
            default_container: default_container.and_then(|position| position.try_into().ok()),
            phase: status.phase,
            labels: metadata.labels.into_iter().collect(),
            finished_at: exits.max().unwrap_or_default(),
            memory_request: spec.memory_request(),
            containers: containers.into_iter().map(|(name, status)| (name.into(), status)).collect::<Vec<_>>().into(),
        };
        Self { uid: metadata.uid, version: metadata.resource_version, fields }
    }
}

/// A time that cannot be read is unknown. One pod's odd status must not fail the list of all.
fn reported(time: Option<&str>) -> Reported {
    time.and_then(|time| time.parse::<Timestamp>().ok()).map(Into::into).unwrap_or_default()
}

#[derive(Deserialize)]
pub struct WireList {
    kind: String,
    metadata: ListMeta,
    /// Required, so that a reply without it is not read as "no pods". Go writes an empty list as null.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<PodsByUid>,
}

impl WireList {
    /// The pods and their version, unless this is something else or only a page.
    pub fn whole(self) -> Option<(ApiPods, String)> {
        let is_whole = self.kind == "PodList" && self.metadata.r#continue.is_empty();
        is_whole.then(|| (self.items.unwrap_or_default().0, self.metadata.resource_version))
    }
}

/// Filled pod by pod, so that the list is never held twice.
#[derive(Default)]
struct PodsByUid(ApiPods);

impl<'de> Deserialize<'de> for PodsByUid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for PodsByUid {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of pods")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        let pods = std::iter::from_fn(|| list.next_element().transpose());
        pods.map(|pod| pod.map(|Pod { uid, fields, .. }| (uid, fields))).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

#[derive(Deserialize)]
struct WirePod {
    metadata: Meta,
    #[serde(default)]
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    uid: PodUid,
    #[serde(default)]
    resource_version: Box<str>,
    #[serde(default)]
    namespace: Box<str>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    #[serde(default)]
    owner_references: Vec<OwnerReference>,
    creation_timestamp: Option<String>,
}

#[derive(Deserialize)]
struct OwnerReference {
    kind: Box<str>,
    name: Box<str>,
    controller: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: Phase,
    conditions: Vec<PodCondition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    r#type: Box<str>,
    last_transition_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: Box<str>,
    restart_count: i32,
    state: ContainerState,
}

impl ContainerStatus {
    fn status(&self) -> Status {
        match self.state {
            ContainerState { running: Some(_), .. } => Status::Running,
            ContainerState { terminated: Some(_), .. } => {
                Status::Terminated { attempt: self.restart_count.try_into().unwrap_or(0) }
            }
            _ => Status::Waiting,
        }
    }
}

#[derive(Default, Deserialize)]
struct ContainerState {
    running: Option<serde::de::IgnoredAny>,
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    finished_at: Option<String>,
}
