//! PodDisruptionBudgets. The API server judges each eviction alone, so a plan has to count what its pods take together.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::cluster::{Metadata, Pod};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DisruptionBudget {
    pub metadata: Metadata,
    spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub disruptions_allowed: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl DisruptionBudget {
    /// Whether the eviction of this pod of its namespace takes one of its disruptions. Only a Ready pod's does.
    pub fn counts(&self, pod: &Pod) -> bool {
        let labels = &pod.metadata.labels;
        let holds = |Requirement { key, operator, values }: &Requirement| match (&**operator, labels.get(key)) {
            ("In", value) => value.is_some_and(|value| values.contains(value)),
            ("NotIn", value) => value.is_none_or(|value| !values.contains(value)),
            ("DoesNotExist", value) => value.is_none(),
            (_, value) => value.is_some(),
        };
        let selects = |Selector { match_labels, match_expressions }: &Selector| {
            match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
                && match_expressions.iter().all(holds)
        };
        self.spec.selector.as_ref().is_some_and(selects)
            && pod.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }
}
