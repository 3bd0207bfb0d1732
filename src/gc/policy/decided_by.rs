//! Puts into words what gave a pod its retention.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::config::{Gc, Rule, show_retention};
use crate::contract::{Decider, PodRetention};
use crate::model::{DefaultRetention, Retention};
use crate::text::printable;

/// The journal stores this, so it is all text: a line opens whatever settings and layers its writer knew.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DecidedBy {
    /// A key, such as `gc.retention` or `gc.rules`, or the annotation's name.
    pub setting: String,
    #[serde(rename = "match", default, skip_serializing_if = "Option::is_none")]
    pub rule_match: Option<RuleMatch>,
    /// A duration, `never`, or `keep` for a keep rule.
    pub retention: String,
    /// Under `auto`, the pod stays past that while it is among this many of its namespace's newest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newest: Option<usize>,
    /// One of the settings' layers, or `pod`.
    pub layer: String,
    /// `FILE:LINE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// How a rule picks its pods.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RuleMatch {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
}

impl DecidedBy {
    /// `gc` are the settings that gave the retention.
    pub(super) fn new(PodRetention { decider, length, as_newest, .. }: PodRetention<'_>, gc: &Gc) -> Self {
        let (setting, origin, rule) = match decider {
            Decider::Rule(rule) => ("gc.rules", Some(&rule.origin), Some(rule)),
            Decider::Retention => ("gc.retention", Some(&gc.origins.retention), None),
            Decider::FailedRetention => ("gc.failed_retention", Some(&gc.origins.failed_retention), None),
            Decider::MaxPodRetention => ("gc.max_pod_retention", Some(&gc.origins.max_pod_retention), None),
            Decider::Annotation => (Retention::ANNOTATION, None, None),
        };
        Self {
            setting: setting.to_owned(),
            rule_match: rule.map(RuleMatch::of),
            retention: if rule.is_some_and(|rule| rule.keep) { "keep".to_owned() } else { show_retention(length) },
            newest: (as_newest > length).then_some(DefaultRetention::NEWEST),
            layer: origin.map_or("pod".to_owned(), |origin| origin.layer.to_string()),
            source: origin.and_then(|origin| origin.source.as_ref()).map(bounded),
        }
    }
}

impl RuleMatch {
    fn of(rule: &Rule) -> Self {
        Self { namespace: rule.namespace.as_ref().map(bounded), selector: rule.selector.as_ref().map(bounded) }
    }
}

/// A selector can be as long as its file, and would be in every line of the journal.
fn bounded(value: &impl ToString) -> String {
    printable(&value.to_string()).into_owned()
}

/// "168h by rule namespace=team-* (cluster, /etc/cluster.toml:4)"
impl fmt::Display for DecidedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} by ", self.retention)?;
        match &self.rule_match {
            None => f.write_str(&self.setting)?,
            Some(RuleMatch { namespace, selector }) => {
                f.write_str("rule")?;
                namespace.iter().try_for_each(|namespace| write!(f, " namespace={namespace}"))?;
                selector.iter().try_for_each(|selector| write!(f, " selector={selector:?}"))?;
            }
        }
        match &self.source {
            Some(source) => write!(f, " ({}, {source})", self.layer)?,
            None => write!(f, " ({})", self.layer)?,
        }
        self.newest.map_or(Ok(()), |newest| write!(f, ", or while among its namespace's {newest} newest"))
    }
}
