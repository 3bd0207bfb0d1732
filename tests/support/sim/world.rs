//! What the simulated runtime and API server hold, and how a test bends them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use k8s_cri::v1::{self, ContainerState, PodSandboxState};
use serde_json::{Value, json};

use super::{Flavor, Kubelet};
use crate::support::cri::{container_annotations, pod_labels, uid_of};
use crate::support::filler;

pub const SECOND: i64 = 1_000_000_000;
pub const HOUR: i64 = 3600 * SECOND;

pub fn now() -> i64 {
    jiff::Timestamp::now().as_nanosecond() as i64
}

#[derive(Clone)]
pub struct Container {
    pub listed: Arc<v1::Container>,
    pub finished_at: i64,
    pub exit_code: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub name: String,
    /// The id that it is about, if any.
    pub id: String,
}

pub enum Fault {
    Fail(tonic::Status),
    Hang,
    /// It answers after this long.
    Slow(std::time::Duration),
    /// The call takes effect, but never answers.
    HangAfter,
    /// A stream sends half of its messages, then fails.
    Break,
}

/// Runs before each call, and may change the world.
pub type Hook = Box<dyn FnMut(&mut World, &Call) -> Option<Fault> + Send>;

pub struct World {
    pub flavor: Flavor,
    pub containers: BTreeMap<String, Container>,
    pub sandboxes: BTreeMap<String, Arc<v1::PodSandbox>>,
    /// Each sandbox's containers, gone ones included.
    pub members: HashMap<String, Vec<String>>,
    pub calls: Vec<Call>,
    /// Running containers that a call killed.
    pub killed: Vec<String>,
    pub hook: Option<Hook>,
    /// The API server's pods, by name.
    pub pods: BTreeMap<String, Value>,
    /// Every change to them, as a watch event.
    pub events: Vec<Value>,
    /// The API server answers every request with this status.
    pub api_refusal: Option<u16>,
    /// The same, for watches alone.
    pub watch_refusal: Option<u16>,
    /// While this is set, a list of pods gets no answer.
    pub holds_lists: bool,
    /// Each with its namespace.
    pub posted_events: Vec<(String, Value)>,
    /// The status with which a namespace refuses events.
    pub event_refusals: BTreeMap<&'static str, u16>,
    pub api_requests: Vec<String>,
    /// Each condition that was patched into the Node.
    pub conditions: Vec<Value>,
    /// A watch from a version before this one gets 410.
    pub compacted: usize,
    /// Raising this ends the watches that are open.
    pub watch_generation: u32,
    /// The version of the last event that a watch was sent.
    pub watched: usize,
    pub kubelet: Option<Kubelet>,
    pub kubelet_port: u16,
    pub kubelet_requests: usize,
    random: fastrand::Rng,
}

/// A pod to add. By default it succeeded two days ago.
#[derive(Clone)]
pub struct Pod {
    pub namespace: &'static str,
    /// `None` if the API server does not have it.
    pub phase: Option<&'static str>,
    pub running: bool,
    pub source: &'static str,
    pub finished_at: i64,
    pub containers: usize,
    pub container_padding: usize,
    pub sandbox_padding: usize,
    pub labels: &'static [(&'static str, &'static str)],
}

impl Pod {
    pub fn old() -> Self {
        Self {
            namespace: "batch",
            phase: Some("Succeeded"),
            running: false,
            source: "api",
            finished_at: now() - 48 * HOUR,
            containers: 1,
            container_padding: 0,
            sandbox_padding: 0,
            labels: &[],
        }
    }

    pub fn young() -> Self {
        Self { finished_at: now() - HOUR, ..Self::old() }
    }

    pub fn live() -> Self {
        Self { phase: Some("Running"), running: true, ..Self::old() }
    }

    /// What kubelet reports of one of its containers.
    fn status(&self, name: &str, attempt: u32) -> Value {
        let finished_at = jiff::Timestamp::from_second(self.finished_at / SECOND).unwrap();
        let state =
            if self.running { json!({"running": {}}) } else { json!({"terminated": {"finishedAt": finished_at}}) };
        json!({"name": name, "restartCount": attempt, "state": state})
    }

    /// Takes about a sixteenth of the cap in each list.
    pub fn fat(self) -> Self {
        Self { container_padding: 1 << 20, sandbox_padding: 1 << 20, ..self }
    }
}

impl World {
    pub fn new(flavor: Flavor) -> Self {
        Self {
            flavor,
            containers: BTreeMap::new(),
            sandboxes: BTreeMap::new(),
            members: HashMap::new(),
            calls: Vec::new(),
            killed: Vec::new(),
            hook: None,
            pods: BTreeMap::new(),
            events: Vec::new(),
            api_refusal: None,
            watch_refusal: None,
            holds_lists: false,
            posted_events: Vec::new(),
            event_refusals: BTreeMap::new(),
            api_requests: Vec::new(),
            conditions: Vec::new(),
            compacted: 0,
            watch_generation: 0,
            watched: 0,
            kubelet: None,
            kubelet_port: 0,
            kubelet_requests: 0,
            random: fastrand::Rng::with_seed(1),
        }
    }

    fn new_id(&mut self) -> String {
        format!("{:032x}{:032x}", self.random.u128(..), self.random.u128(..))
    }

    /// Adds the pods `PREFIX-0` and on.
    pub fn add_many(&mut self, prefix: &str, count: usize, pod: Pod) {
        (0..count).for_each(|number| drop(self.add(&format!("{prefix}-{number}"), pod.clone())));
    }

    /// Returns its sandbox's id.
    pub fn add(&mut self, name: &str, pod: Pod) -> String {
        let sandbox = self.add_sandbox(name, 0, &pod);
        for step in 0..pod.containers {
            self.add_record(&sandbox, &format!("step-{step}"), 0, &pod);
        }
        if let Some(phase) = pod.phase {
            let labels: HashMap<_, _> = pod.labels.iter().copied().collect();
            let metadata = json!({"name": name, "namespace": pod.namespace, "uid": uid_of(name), "labels": labels});
            let statuses: Vec<_> = (0..pod.containers).map(|step| pod.status(&format!("step-{step}"), 0)).collect();
            let status = json!({"phase": phase, "containerStatuses": statuses});
            self.announce("ADDED", json!({"metadata": metadata, "status": status}));
        }
        sandbox
    }

    pub fn add_sandbox(&mut self, name: &str, attempt: u32, pod: &Pod) -> String {
        let (id, uid) = (self.new_id(), uid_of(name));
        let mut labels = pod_labels(pod.namespace, name, &uid);
        labels.extend(pod.labels.iter().map(|&(key, value)| (key.into(), value.into())));
        let annotations =
            [("kubernetes.io/config.source", pod.source.into()), ("example.com/template", filler(pod.sandbox_padding))];
        let sandbox = v1::PodSandbox {
            id: id.clone(),
            metadata: Some(v1::PodSandboxMetadata { name: name.into(), uid, namespace: pod.namespace.into(), attempt }),
            state: if pod.running { PodSandboxState::SandboxReady } else { PodSandboxState::SandboxNotready }.into(),
            created_at: pod.finished_at - (100 - i64::from(attempt)) * SECOND,
            labels,
            annotations: annotations
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(k, v)| (k.into(), v))
                .collect(),
            ..Default::default()
        };
        self.sandboxes.insert(id.clone(), sandbox.into());
        id
    }

    /// Adds it to the runtime, and reports it to the API server unless that has a later attempt.
    pub fn add_container(&mut self, sandbox: &str, name: &str, attempt: u32, pod: &Pod) -> String {
        let owner = self.sandboxes[sandbox].metadata.clone().unwrap().name;
        if self.pods.contains_key(&owner) {
            self.modify(&owner, |owner| {
                let statuses = owner["status"]["containerStatuses"].as_array_mut().unwrap();
                statuses
                    .retain(|status| status["name"] != name || status["restartCount"].as_u64() > Some(attempt.into()));
                if statuses.iter().all(|status| status["name"] != name) {
                    statuses.push(pod.status(name, attempt));
                }
            });
        }
        self.add_record(sandbox, name, attempt, pod)
    }

    fn add_record(&mut self, sandbox: &str, name: &str, attempt: u32, pod: &Pod) -> String {
        let (id, owner) = (self.new_id(), self.sandboxes[sandbox].metadata.clone().unwrap());
        let mut labels = pod_labels(&owner.namespace, &owner.name, &owner.uid);
        labels.insert("io.kubernetes.container.name".into(), name.into());
        let image = format!("sha256:{:064x}", 7);
        let listed = v1::Container {
            id: id.clone(),
            pod_sandbox_id: sandbox.into(),
            metadata: Some(v1::ContainerMetadata { name: name.into(), attempt }),
            image: Some(v1::ImageSpec { image: image.clone(), ..Default::default() }),
            image_ref: image,
            state: if pod.running { ContainerState::ContainerRunning } else { ContainerState::ContainerExited }.into(),
            created_at: pod.finished_at - (50 - i64::from(attempt)) * SECOND,
            labels,
            annotations: container_annotations(pod.container_padding),
            ..Default::default()
        };
        let exit_code = i32::from(pod.phase == Some("Failed"));
        self.containers
            .insert(id.clone(), Container { listed: listed.into(), finished_at: pod.finished_at, exit_code });
        self.members.entry(sandbox.into()).or_default().push(id.clone());
        id
    }

    pub fn set_state(&mut self, container: &str, state: ContainerState) {
        if let Some(container) = self.containers.get_mut(container) {
            Arc::make_mut(&mut container.listed).state = state.into();
        }
    }

    /// Changes the API server's pods, and tells its watchers.
    pub fn announce(&mut self, kind: &str, mut pod: Value) {
        pod["metadata"]["resourceVersion"] = (self.events.len() + 1).to_string().into();
        let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
        if kind == "DELETED" {
            self.pods.remove(&name)
        } else {
            self.pods.insert(name, pod.clone())
        };
        self.events.push(json!({"type": kind, "object": pod}));
    }

    pub fn modify(&mut self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut pod = self.pods[name].clone();
        change(&mut pod);
        self.announce("MODIFIED", pod);
    }

    /// With a null `value` it takes the annotation away.
    pub fn annotate(&mut self, name: &str, key: &str, value: impl Into<Value>) {
        self.modify(name, |pod| {
            pod["metadata"]["annotations"][key] = value.into();
            pod["metadata"]["annotations"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
        });
    }

    pub fn posted_event(&self, name: &str) -> Option<Value> {
        self.posted_events.iter().map(|(_, event)| event).find(|event| event["metadata"]["name"] == name).cloned()
    }

    pub fn begin_deleting(&mut self, name: &str) {
        self.modify(name, |pod| {
            pod["metadata"]["deletionTimestamp"] = json!(jiff::Timestamp::now());
            pod["metadata"]["deletionGracePeriodSeconds"] = 30.into();
        });
    }

    /// What a kubelet that can list does: it ends the deletion of each pod of which the runtime holds nothing. Returns
    /// their names.
    pub fn finish_deletions(&mut self) -> Vec<String> {
        let (held, being_deleted) = (self.names(), |pod: &Value| pod["metadata"]["deletionTimestamp"].is_string());
        let done = self.pods.iter().filter(|(name, pod)| being_deleted(pod) && !held.contains(name));
        let done = Vec::from_iter(done.map(|(name, _)| name.clone()));
        done.iter().for_each(|name| self.delete(name));
        done
    }

    pub fn delete(&mut self, name: &str) {
        self.announce("DELETED", self.pods[name].clone());
    }

    /// A write to something else in the cluster, of which a watch hears only the version.
    pub fn bookmark(&mut self) {
        let metadata = json!({"resourceVersion": (self.events.len() + 1).to_string()});
        self.events
            .push(json!({"type": "BOOKMARK", "object": {"kind": "Pod", "apiVersion": "v1", "metadata": metadata}}));
    }

    /// Takes the API server back to a version. Open watches hear nothing until it has caught up with them.
    pub fn restore(&mut self, version: usize) {
        self.pods.clear();
        for event in std::mem::take(&mut self.events).into_iter().take(version) {
            match event["type"].as_str().unwrap() {
                "BOOKMARK" => self.bookmark(),
                kind => self.announce(kind, event["object"].clone()),
            }
        }
    }

    pub fn on_call(&mut self, hook: impl FnMut(&mut World, &Call) -> Option<Fault> + Send + 'static) {
        self.hook = Some(Box::new(hook));
    }

    /// The names of the pods of which the runtime holds anything.
    pub fn names(&self) -> Vec<String> {
        let labels =
            self.containers.values().map(|c| &c.listed.labels).chain(self.sandboxes.values().map(|s| &s.labels));
        labels.map(|labels| labels["io.kubernetes.pod.name"].clone()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether any call was made that changes anything.
    pub fn was_touched(&self) -> bool {
        self.count_calls("Stop") + self.count_calls("Remove") > 0
    }

    pub fn count_calls(&self, prefix: &str) -> usize {
        self.calls.iter().filter(|call| call.name.starts_with(prefix)).count()
    }
}
