//! Posting events.

use anyhow::{Context, Result, ensure};
use bilgepump_common::order::{ANSWER_ANNOTATION, Answer};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::client::Api;
use crate::model::PodRef;
use crate::text::printable;

impl Api {
    pub async fn post_node_event(&self, reason: &str, message: &str) -> Result<()> {
        // As in kubelet's own events, the name stands in for the UID.
        let node = json!({"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": self.node});
        self.post_warning("default", node, reason, message).await
    }

    pub async fn post_namespace_event(&self, namespace: &str, reason: &str, message: &str) -> Result<()> {
        // The API server wants the object to be in the event's namespace, even if it is that Namespace.
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "name": namespace, "namespace": namespace});
        self.post_warning(namespace, object, reason, message).await
    }

    pub async fn post_pod_event(&self, pod: &PodRef, reason: &str, message: &str) -> Result<()> {
        self.post_warning(&pod.namespace, reference(pod), reason, message).await
    }

    /// Answers an order on `pod`, and gives the time at which the API server took the answer. It refuses a `name`
    /// that it has already with 409.
    pub async fn post_answer(&self, pod: &PodRef, name: &str, answer: &Answer, message: &str) -> Result<Timestamp> {
        let metadata = json!({"name": name, "annotations": {ANSWER_ANNOTATION: serde_json::to_string(answer)?}});
        let event = json!({"metadata": metadata, "involvedObject": reference(pod), "type": "Normal"});
        let created: Value = self.post_event(&pod.namespace, event, "Rescue", message).await?;
        Ok(created["metadata"]["creationTimestamp"].as_str().context("the event has no time")?.parse()?)
    }

    async fn post_warning(&self, namespace: &str, object: Value, reason: &str, message: &str) -> Result<()> {
        let event = json!({"metadata": {"generateName": "bilgepump-"}, "involvedObject": object, "type": "Warning"});
        self.post_event::<IgnoredAny>(namespace, event, reason, message).await.map(drop)
    }

    async fn post_event<T: DeserializeOwned>(
        &self,
        namespace: &str,
        mut event: Value,
        reason: &str,
        message: &str,
    ) -> Result<T> {
        // The name may come from the runtime, and goes into a path.
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        ensure!((1..64).contains(&namespace.len()) && namespace.chars().all(allowed), "no namespace has such a name");
        let now = json!(Timestamp::from_second(Timestamp::now().as_second())?);
        (event["reason"], event["message"]) = (reason.into(), printable(message).into());
        (event["firstTimestamp"], event["lastTimestamp"], event["count"]) = (now.clone(), now, 1.into());
        event["source"] = json!({"component": "bilgepump", "host": self.node});
        self.post(&format!("/api/v1/namespaces/{namespace}/events"), &event).await
    }
}

fn reference(pod: &PodRef) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid})
}
