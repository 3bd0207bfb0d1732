//! What the Node's conditions say, in the words of whoever set them.

use anyhow::{Error, Result};

use super::finding::{Code, Finding};
use crate::cluster::{NodeCondition, NodeInfo};
use crate::config::Config;
use crate::model::{Now, Reported};
use crate::text::age;

pub fn judge(node: Result<&NodeInfo, &Error>, config: &Config, now: Now) -> Vec<Finding> {
    let conditions = match node {
        Ok(node) => &node.conditions,
        Err(error) => return vec![Code::NodeConditionsUnknown.failed(error)],
    };
    let finding = |condition: &NodeCondition| {
        let evidence = evidence(condition, now);
        let finding = match (&*condition.r#type, &*condition.status) {
            ("Ready", "True") => Code::NodeReady.because(evidence),
            ("Ready", "False") => Code::NodeNotReady.because(evidence),
            // The node controller sets all of kubelet's conditions to Unknown at once, and this one speaks for them.
            ("Ready", _) => Code::NodeNotReady
                .because(evidence)
                .with_remedy("Kubelet has stopped reporting. See that it runs, and that it reaches the API server."),
            ("MemoryPressure" | "DiskPressure" | "PIDPressure", "True") => Code::NodeUnderPressure.because(evidence),
            ("NetworkUnavailable", "True") => Code::NodeNetworkUnavailable.because(evidence),
            ("ContainerListPressure", "True") => Code::ContainerListPressure.because(evidence).with_remedy(format!(
                "`bilgepump status` says what holds the bytes, and what `{}` would free.",
                config.sweep_command()
            )),
            _ => return None,
        };
        Some(finding.about(&condition.r#type))
    };
    let silent = !conditions.iter().any(|condition| condition.r#type == "Ready");
    let silent = silent.then(|| Code::NodeConditionsUnknown.because("the Node has no Ready condition"));
    conditions.iter().filter_map(finding).chain(silent).collect()
}

/// A condition stays when its writer has gone, so the time of its last report is part of the evidence.
fn evidence(condition: &NodeCondition, now: Now) -> String {
    let ago = |time: Option<jiff::Timestamp>| Reported::from(time?).age(now).map(age);
    let lasted = ago(condition.last_transition_time).map(|ago| format!(" for {ago}")).unwrap_or_default();
    let reported =
        ago(condition.last_heartbeat_time).map(|ago| format!(", last reported {ago} ago")).unwrap_or_default();
    let said = [&condition.reason, &condition.message].into_iter().filter(|text| !text.is_empty());
    said.fold(format!("{}{lasted}{reported}", condition.status), |line, text| format!("{line}: {text}"))
}
