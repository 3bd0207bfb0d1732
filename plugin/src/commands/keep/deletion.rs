//! When a pod's owners delete it. Its log goes with it, whatever its retention.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use bilgepump_common::objects::{Metadata, Owner};
use bilgepump_common::retention::Retention;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Fleet, Pod};
use crate::text::{age, count, is_name};

const AT_ONCE: usize = 16;

pub struct Deletion {
    /// How long after its end at the soonest. `None` if that depends on later runs, or cannot be read.
    pub after: Option<Duration>,
    pub note: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Value,
    status: Value,
}

/// Each Job or Workflow that has been asked for, by kind and name. `None` if it cannot be read.
pub struct Owners(HashMap<(String, String), Option<Object>>);

impl Owners {
    /// Those of the `pods`, and the CronJobs and CronWorkflows of those.
    pub async fn read(fleet: &Fleet, namespace: &str, pods: &[Pod]) -> Self {
        let mut owners = read_owners(fleet, namespace, pods.iter().map(|pod| &pod.metadata)).await;
        let schedules = read_owners(fleet, namespace, owners.values().flatten().map(|it| &it.metadata)).await;
        owners.extend(schedules);
        Self(owners)
    }

    fn of<'a>(&self, owned: &'a Metadata) -> Option<(&'a Owner, Option<&Object>)> {
        let owner = owned.owner()?;
        Some((owner, self.0.get(&(owner.kind.clone(), owner.name.clone()))?.as_ref()))
    }

    /// Those that may come before the pod has been finished for this `length`.
    pub fn deletions(&self, pod: &Pod, length: Retention) -> Vec<Deletion> {
        let Some((Owner { kind, name, .. }, run)) = self.of(&pod.metadata) else { return Vec::new() };
        let Some(run) = run else {
            return vec![Deletion {
                after: None,
                note: format!("{kind} {name} cannot be read, and may delete its pods sooner."),
            }];
        };
        let mut deletions = if kind == "Job" { Vec::from_iter(by_a_job(run)) } else { by_a_workflow(run, pod) };
        deletions.extend(self.of(&run.metadata).map(|(owner, schedule)| by_a_schedule(owner, schedule, kind, run)));
        deletions.retain(|it| it.after.is_none_or(|after| Retention::For(after) < length));
        deletions
    }
}

async fn read_owners(
    fleet: &Fleet,
    namespace: &str,
    owned: impl Iterator<Item = &Metadata>,
) -> HashMap<(String, String), Option<Object>> {
    let owners = owned.filter_map(Metadata::owner).filter(|owner| is_name(&owner.name)).filter_map(|owner| {
        let group = match &*owner.kind {
            "Job" | "CronJob" => "batch/v1",
            "Workflow" | "CronWorkflow" => "argoproj.io/v1alpha1",
            _ => return None,
        };
        Some((group, owner.kind.clone(), owner.name.clone()))
    });
    let read = async |(group, kind, name): (&str, String, String)| {
        let path = format!("/apis/{group}/namespaces/{namespace}/{}s/{name}", kind.to_lowercase());
        ((kind, name), fleet.api.get(&path).await.ok().flatten())
    };
    stream::iter(BTreeSet::from_iter(owners)).map(read).buffer_unordered(AT_ONCE).collect().await
}

impl Object {
    /// `None` until it has ended.
    fn has_failed(&self) -> Option<bool> {
        let mut conditions = self.status["conditions"].as_array().into_iter().flatten();
        let failed = conditions.any(|it| it["type"] == "Failed" && it["status"] == "True")
            || matches!(self.status["phase"].as_str(), Some("Failed" | "Error"));
        (failed || self.status["completionTime"].is_string() || self.status["phase"] == "Succeeded").then_some(failed)
    }

    /// The two ways to end that are still open to it, or the one.
    fn outcomes(&self) -> impl Iterator<Item = bool> {
        [true, false].into_iter().filter(|&failed| self.has_failed().is_none_or(|it| it == failed))
    }
}

fn by_a_job(job: &Object) -> Option<Deletion> {
    let ttl = Duration::from_secs(job.spec["ttlSecondsAfterFinished"].as_u64()?);
    let note = format!("Its ttlSecondsAfterFinished deletes the pods, with their logs, {} after a Job ends.", age(ttl));
    Some(Deletion { after: Some(ttl), note })
}

fn by_a_workflow(workflow: &Object, pod: &Pod) -> Vec<Deletion> {
    // That of a workflow from a template is merged with the template's.
    let specs = [&workflow.status["storedWorkflowTemplateSpec"], &workflow.spec];
    let spec = specs.into_iter().find(|spec| spec.is_object()).unwrap_or(&Value::Null);
    let ttl = |failed: bool| {
        let own = if failed { "secondsAfterFailure" } else { "secondsAfterSuccess" };
        [own, "secondsAfterCompletion"].iter().find_map(|key| spec["ttlStrategy"][key].as_u64())
    };
    let by_ttl = workflow.outcomes().filter_map(ttl).min().map(Duration::from_secs).map(|ttl| Deletion {
        after: Some(ttl),
        note: format!(
            "Its ttlStrategy deletes the pods, with their logs, as soon as {} after the workflow ends.",
            age(ttl)
        ),
    });
    let strategy = spec["podGC"]["strategy"].as_str().filter(|&strategy| match strategy {
        "OnPodCompletion" | "OnWorkflowCompletion" => true,
        "OnPodSuccess" => pod.status.phase != "Failed",
        "OnWorkflowSuccess" => workflow.has_failed() != Some(true),
        _ => false,
    });
    let by_pod_gc = strategy.map(|strategy| Deletion {
        after: None,
        note: format!("Its podGC deletes the pods that it selects, with their logs, {strategy}."),
    });
    by_ttl.into_iter().chain(by_pod_gc).collect()
}

/// A CronWorkflow has a CronJob's limits, and their defaults.
fn by_a_schedule(Owner { kind, name, .. }: &Owner, schedule: Option<&Object>, of: &str, run: &Object) -> Deletion {
    let limit = |failed: bool| {
        let (how, default) = if failed { ("failed", 1) } else { ("successful", 3) };
        let key = format!("{how}JobsHistoryLimit");
        let most = schedule.and_then(|it| it.spec[&key].as_u64()).unwrap_or(default);
        format!("{} ({key})", count(most as usize, &format!("{how} {of}")))
    };
    let (limits, by_default) =
        (Vec::from_iter(run.outcomes().map(limit)), if schedule.is_none() { " by default" } else { "" });
    let note = format!(
        "{kind} {name} keeps only its last {}{by_default}, and deletes the pods of earlier ones with their logs. Raise \
         that, or save the logs.",
        limits.join(" and ")
    );
    Deletion { after: None, note }
}
