//! From the API server's JSON to the few fields that we keep of a pod.

use std::collections::BTreeMap;
use std::fmt;

use bilgepump_common::order::ORDER_ANNOTATION;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::pod_spec::PodSpec;
use crate::model::{
    ApiPod, ApiPods, ExpectedRecords, LabelKeys, OwnPod, Owner, Phase, PodRef, PodUid, Reported, Retention, Run,
    Status, Statuses,
};

const MIRROR: &str = "kubernetes.io/config.mirror";
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// The most that protobuf adds to a label or an annotation.
const PAIR_FRAMING: u64 = 11;
/// Of a UID in an annotation, which a tenant can write at any length.
const LONGEST_UID: usize = 64;

impl WirePod {
    pub fn version(&self) -> String {
        self.metadata.resource_version.clone()
    }

    pub fn into_pod(self, keys: &LabelKeys, own_pod: Option<&PodUid>) -> (PodUid, ApiPod) {
        let Self { metadata, spec, status } = self;
        let phase = match &*status.phase {
            "Succeeded" => Phase::Succeeded,
            "Failed" => Phase::Failed,
            _ => Phase::Unfinished,
        };
        let statuses = [status.init_container_statuses, status.container_statuses, status.ephemeral_container_statuses];
        let statuses: Vec<ContainerStatus> = statuses.into_iter().flatten().collect();
        let exits = statuses.iter().filter_map(|container| container.state.terminated.as_ref());
        let exits = exits.map(|terminated| reported(terminated.finished_at.as_deref()));
        let mut containers = BTreeMap::new();
        if phase != Phase::Unfinished {
            containers.extend(spec.container_names().map(|name| (name, Status::Waiting)));
            containers.extend(statuses.iter().map(|container| (&*container.name, container.status())));
        }
        let annotation = |key: &str| metadata.annotations.get(key).map(String::as_str);
        let scheduled = status.conditions.iter().find(|condition| &*condition.r#type == "PodScheduled");
        let scheduled = scheduled.and_then(|condition| condition.last_transition_time.as_deref());
        let pairs = metadata.labels.iter().chain(&metadata.annotations);
        let expected = (phase == Phase::Unfinished && annotation(MIRROR).is_none()).then(|| ExpectedRecords {
            namespace: (*metadata.namespace).into(),
            metadata_bytes: pairs.map(|(key, value)| key.len() as u64 + value.len() as u64 + PAIR_FRAMING).sum(),
            containers: spec.container_names().count(),
            scheduled_at: reported(scheduled.or(metadata.creation_timestamp.as_deref())),
        });
        let static_uid = annotation(MIRROR).filter(|uid| uid.len() <= LONGEST_UID).map(PodUid::from);
        let grace = metadata.deletion_grace_period_seconds.unwrap_or(0).max(0);
        let own = (own_pod == Some(&metadata.uid)).then(|| OwnPod {
            name: PodRef { namespace: (*metadata.namespace).into(), name: metadata.name, uid: metadata.uid.clone() },
            order: annotation(ORDER_ANNOTATION).map(str::to_owned),
        });
        // The first that is its controller, else the first.
        let owner = metadata.owner_references.into_iter().min_by_key(|owner| owner.controller != Some(true));
        let owner = owner.map(|OwnerReference { kind, name, .. }| Owner::new(&kind, &name));
        let label = |key: &str| metadata.labels.get(key).map(String::as_str);
        let mut runs = Run::all_of(owner.as_ref().map(|owner| (&*owner.kind, &*owner.name)), label);
        let runs_of_owner = owner.as_ref().map(Owner::runs).unwrap_or_default();
        runs.retain(|run| !runs_of_owner.contains(run));
        let asked = annotation(Retention::ANNOTATION);
        let pod = ApiPod {
            phase,
            runs_as: (status.phase == "Running").then(|| static_uid.unwrap_or(metadata.uid.clone())),
            labels: keys.pick(metadata.labels),
            finished_at: exits.max().unwrap_or_default(),
            memory_request: spec.memory_request(),
            statuses: Statuses::new(&containers),
            default_container: annotation(DEFAULT_CONTAINER)
                .filter(|name| containers.contains_key(name))
                .map(Into::into),
            retention: asked.map(Retention::asked_by),
            retention_is_at_least: asked.is_some() && asked == annotation(Retention::AT_LEAST_ANNOTATION),
            owner,
            labelled_runs: runs.into(),
            deletion_due_at: reported(metadata.deletion_timestamp.as_deref().filter(|_| phase == Phase::Unfinished)),
            expected: expected.map(Box::new),
            deletion_grace_seconds: metadata
                .deletion_timestamp
                .is_some()
                .then_some(grace.try_into().unwrap_or(u32::MAX)),
            own: own.map(Box::new),
        };
        (metadata.uid, pod)
    }
}

/// A time that cannot be read is unknown. One pod's odd status must not fail the list of all.
fn reported(time: Option<&str>) -> Reported {
    time.and_then(|time| time.parse::<Timestamp>().ok()).map(Into::into).unwrap_or_default()
}

/// The pods of a list and its version, unless the reply is something else or only a page.
pub fn whole_list(
    reply: impl std::io::Read,
    keys: &LabelKeys,
    own_pod: Option<&PodUid>,
) -> serde_json::Result<Option<(ApiPods, String)>> {
    let mut json = serde_json::Deserializer::from_reader(reply);
    let list = json.deserialize_map(WholeList(Items { keys, own_pod }))?;
    json.end().map(|()| list)
}

struct WholeList<'a>(Items<'a>);

impl<'de> Visitor<'de> for WholeList<'_> {
    type Value = Option<(ApiPods, String)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a PodList")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let (mut kind, mut metadata, mut pods) = (String::new(), None::<ListMeta>, None);
        while let Some(field) = fields.next_key::<String>()? {
            match &*field {
                "kind" => kind = fields.next_value()?,
                "metadata" => metadata = Some(fields.next_value()?),
                "items" => pods = Some(fields.next_value_seed(self.0)?),
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        let metadata = metadata.filter(|metadata| kind == "PodList" && metadata.r#continue.is_empty());
        Ok(pods.zip(metadata.map(|metadata| metadata.resource_version)))
    }
}

/// Cuts each pod down as it arrives, so that only one is ever held whole.
#[derive(Clone, Copy)]
struct Items<'a> {
    keys: &'a LabelKeys,
    own_pod: Option<&'a PodUid>,
}

impl<'de> DeserializeSeed<'de> for Items<'_> {
    type Value = ApiPods;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<ApiPods, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Items<'_> {
    type Value = ApiPods;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of pods")
    }

    /// Go writes an empty list as null.
    fn visit_unit<E>(self) -> Result<ApiPods, E> {
        Ok(ApiPods::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<ApiPods, A::Error> {
        let pods = std::iter::from_fn(|| list.next_element::<WirePod>().transpose());
        pods.map(|pod| pod.map(|pod| pod.into_pod(self.keys, self.own_pod)).map(|(uid, pod)| (uid, pod.into())))
            .collect()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

#[derive(Clone, Deserialize)]
pub struct WirePod {
    metadata: Meta,
    #[serde(default)]
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    uid: PodUid,
    #[serde(default)]
    resource_version: String,
    #[serde(default)]
    namespace: Box<str>,
    #[serde(default)]
    name: Box<str>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    #[serde(default)]
    owner_references: Vec<OwnerReference>,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Clone, Deserialize)]
struct OwnerReference {
    kind: Box<str>,
    name: Box<str>,
    controller: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    conditions: Vec<PodCondition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    r#type: Box<str>,
    last_transition_time: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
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

#[derive(Clone, Default, Deserialize)]
struct ContainerState {
    running: Option<IgnoredAny>,
    terminated: Option<Terminated>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    finished_at: Option<String>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn what_is_held_of_a_pod_does_not_grow_with_what_a_tenant_puts_into_it() {
        let held = |many: usize| {
            let names = || (0..many).map(|number| format!("name-{number}"));
            let mut labels: Value = names().map(|name| (name, "x")).collect();
            labels["team"] = "etl".into();
            let containers: Value = names().map(|name| json!({"name": name})).collect();
            let annotations = json!({
                MIRROR: "x".repeat(99 * many),
                DEFAULT_CONTAINER: "x".repeat(many),
                ORDER_ANNOTATION: "x".repeat(many),
            });
            let metadata = json!({"uid": "a", "labels": labels, "annotations": annotations});
            let pod = json!({"metadata": metadata, "spec": {"containers": containers}, "status": {"phase": "Failed"}});
            serde_json::from_value::<WirePod>(pod)
                .unwrap()
                .into_pod(&["team"].into_iter().collect(), Some(&"b".into()))
                .1
        };
        assert_eq!(held(3000), held(1));
        assert_eq!(held(3000).labels.get("team"), Some("etl"));
    }
}
