//! Pods that kubelet cannot finish with, as when the CNI fails to take their network down.
//!
//! The runtime gives that error only to whoever asks it to stop the sandbox, which `doctor` may not do. Kubelet's
//! credentials may not read events. So the error comes from kubelet's log.

use std::time::Duration;

use crate::clock;
use crate::doctor::deadline::Deadline;
use crate::doctor::finding::{Code, Finding};
use crate::host::Kubelet;
use crate::model::{ApiPods, Inventory, Phase, Pod, SandboxState};
use crate::text::{age, causes};

/// Past its grace period. A busy kubelet takes some seconds.
const OVERDUE: Duration = Duration::from_mins(2);
const PODS_NAMED: usize = 10;

pub async fn check(
    inventory: &Inventory,
    api: Option<&ApiPods>,
    kubelet: &Kubelet,
    deadline: Deadline,
) -> Vec<Finding> {
    let suspect = |pod: &'_ Pod| {
        let api = api?.get(&pod.name.uid).filter(|api| api.phase == Phase::Unfinished)?;
        let is_stopped = pod.sandboxes.last()?.state == SandboxState::NotReady;
        let is_deleted = api.deletion_due_at.timestamp().is_some();
        // CRI-O takes the network down first, so its sandbox stays READY.
        let is_idle = !pod.containers.iter().any(|container| container.state.may_be_running());
        (is_stopped || is_deleted || is_idle).then(|| api.deletion_due_at.age(clock::now()))
    };
    let suspects = Vec::from_iter(inventory.pods.values().filter_map(|pod| Some((pod, suspect(pod)?))));
    if suspects.is_empty() {
        return Vec::new();
    }
    let log = deadline.bound(kubelet.recent_log()).await;
    let finding = |(pod, overdue): (&std::sync::Arc<Pod>, Option<Duration>)| {
        let state = overdue.map_or("it cannot end".to_owned(), |it| format!("it is Terminating, {} overdue", age(it)));
        let error = log.as_ref().map(|log| repeated_error(log, pod.sandboxes.last().map_or("", |it| it.id.as_str())));
        let is_overdue = overdue.is_some_and(|overdue| overdue > OVERDUE);
        let finding = match error {
            Ok(Some(error)) => {
                Code::PodStopFailing.because(format!("{state}, since its sandbox cannot be stopped: {error}"))
            }
            Ok(None) if is_overdue => Code::PodStuckTerminating.because(state),
            Err(error) if overdue.is_some() => {
                Code::PodStopUnknown.because(format!("{state}; {}", causes(error.as_ref())))
            }
            _ => return None,
        };
        Some(finding.about(&pod.name.to_string()))
    };
    suspects.into_iter().filter_map(finding).take(PODS_NAMED).collect()
}

/// The last error from stopping this sandbox, if there was more than one.
fn repeated_error(log: &str, sandbox: &str) -> Option<String> {
    let mut lines = log
        .lines()
        .rev()
        .filter(|line| line.contains("StopPodSandbox from runtime service failed") && line.contains(sandbox));
    let (last, _earlier) = lines.next().zip(lines.next())?;
    // The error is a quoted string, in kubelet's text format as in its JSON.
    let quoted = ["err=", "\"err\":"].iter().find_map(|key| Some(last.split_once(key)?.1));
    let error = quoted.and_then(|text| serde_json::Deserializer::from_str(text).into_iter::<String>().next()?.ok());
    Some(error.unwrap_or_else(|| last.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_counts_once_it_is_repeated_in_either_format_of_the_log() {
        let text = r#"E0102 log.go:32] "StopPodSandbox from runtime service failed" err="type=\"x\" failed" podSandboxID="ab""#;
        let json =
            r#"{"msg":"StopPodSandbox from runtime service failed","podSandboxID":"ab","err":"type=\"x\" failed"}"#;
        for line in [text, json] {
            assert_eq!(repeated_error(line, "ab"), None);
            assert_eq!(repeated_error(&[line, line].join("\n"), "cd"), None);
            assert_eq!(repeated_error(&[line, line].join("\n"), "ab").unwrap(), r#"type="x" failed"#);
        }
    }
}
