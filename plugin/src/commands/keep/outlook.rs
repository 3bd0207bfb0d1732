//! What a run's own object says of the pods that it is yet to make.

use bilgepump_common::retention::Retention;
use bilgepump_common::run::{Kind, Run};
use serde_json::Value;

use crate::cluster::Fleet;
use crate::text::count;

pub async fn note(fleet: &Fleet, namespace: &str, run: &Run, length: &str) -> Option<String> {
    let group = match run.kind {
        Kind::Job | Kind::CronJob => "batch/v1",
        Kind::Workflow => "argoproj.io/v1alpha1",
        Kind::TaskRun | Kind::PipelineRun => "tekton.dev/v1",
    };
    let path = format!("/apis/{group}/namespaces/{namespace}/{}s/{}", run.kind.to_string().to_lowercase(), run.name);
    let both = format!("{}={length} {}={length}", Retention::ANNOTATION, Retention::AT_LEAST_ANNOTATION);
    let remedy = match run.kind {
        Kind::CronJob => format!("Give its pod template the annotations {both}"),
        Kind::TaskRun | Kind::PipelineRun => {
            format!("To cover them, run `kubectl annotate --overwrite -n {namespace} {run} {both}`")
        }
        Kind::Job | Kind::Workflow => "Run this again when it has ended".to_owned(),
    };
    let Ok(Some(object)) = fleet.api.get::<Value>(&path).await else {
        return Some(format!("{run} cannot be read. Any pod that it is yet to make will not be kept. {remedy}."));
    };
    to_be_made(run.kind, &object).map(|pods| format!("{run} is yet to make {pods}, which will not be kept. {remedy}."))
}

/// `None` once the run has ended.
fn to_be_made(kind: Kind, object: &Value) -> Option<String> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let has_failed = each(&status["conditions"]).iter().any(|it| it["type"] == "Failed" && it["status"] == "True");
    if has_failed || status["completionTime"].is_string() || status["finishedAt"].is_string() {
        return None;
    }
    let number = |value: &Value| value.as_u64().unwrap_or(0) as usize;
    let pods = number(&spec["completions"]).saturating_sub(number(&status["succeeded"]) + number(&status["active"]));
    let (begun, skipped) = (each(&status["childReferences"]), each(&status["skippedTasks"]));
    let tasks = [each(&status["pipelineSpec"]["tasks"]), each(&status["pipelineSpec"]["finally"])].concat();
    let is_to_come = |name: &&str| {
        !begun.iter().any(|it| it["pipelineTaskName"] == *name) && !skipped.iter().any(|it| it["name"] == *name)
    };
    let tasks = Vec::from_iter(tasks.iter().filter_map(|task| task["name"].as_str()).filter(is_to_come));
    Some(match kind {
        Kind::CronJob => "the pods of its later Jobs".to_owned(),
        Kind::Job if pods > 0 => count(pods, "pod"),
        Kind::PipelineRun if !tasks.is_empty() => format!("the pods of its tasks {}", tasks.join(", ")),
        _ => "any pods for retries or later steps".to_owned(),
    })
}
