//! Whether an argument names a pod or a run, and the pods that the API has of a run.

use anyhow::{Result, bail};
use bilgepump_common::run::{KINDS, Kind, Run};
use serde::Deserialize;

use crate::args::Target;
use crate::cluster::{AgentError, Fleet, Metadata, Pod};
use crate::text::is_name;

pub struct Subject {
    pub namespace: String,
    pub what: What,
}

pub enum What {
    Pod(String),
    Run(Run),
}

pub struct RunPods {
    /// The run. For a CronJob, then its Jobs that were made by hand, whose pods do not show where they came from.
    pub runs: Vec<Run>,
    /// In the order in which they started.
    pub pods: Vec<Pod>,
}

impl Subject {
    /// `job/NAME` could be a pod of the namespace `job`, and is taken for one if the API has that pod.
    pub async fn of(fleet: &Fleet, Target { prefix, name }: &Target) -> Result<Self> {
        let pod_of = |namespace| Self { namespace, what: What::Pod(name.clone()) };
        let Some(prefix) = prefix else { return Ok(pod_of(fleet.namespace().await?)) };
        let (flag, run) = (fleet.options.namespace.as_ref(), Kind::parse(prefix).and_then(|kind| Run::new(kind, name)));
        let path = format!("namespaces/{prefix}/pods/{name}");
        let has_pod = async || is_name(prefix) && matches!(fleet.api.get::<Pod>(&path).await, Ok(Some(_)));
        match run {
            Some(run) if flag.is_some_and(|flag| flag != prefix) || !has_pod().await => {
                Ok(Self { namespace: fleet.namespace().await?, what: What::Run(run) })
            }
            _ if is_name(prefix) && flag.is_none_or(|flag| flag == prefix) => Ok(pod_of(prefix.clone())),
            _ if has_pod().await => Ok(pod_of(prefix.clone())),
            _ => bail!(AgentError::BadInput(unknown_kind(prefix))),
        }
    }

    /// As another command of the plugin would take it.
    pub fn arguments(&self) -> String {
        match &self.what {
            What::Pod(name) => format!("-n {} {name}", self.namespace),
            What::Run(run) => format!("-n {} {run}", self.namespace),
        }
    }
}

pub fn unknown_kind(prefix: &str) -> String {
    format!("{prefix:?} is not a kind of run; a run is a {KINDS}")
}

#[derive(Deserialize)]
struct Job {
    metadata: Metadata,
}

impl RunPods {
    /// No selector finds a pod by its owner, so this goes through the namespace's pods.
    pub async fn find(fleet: &Fleet, namespace: &str, run: &Run) -> Result<Self> {
        let runs = with_jobs_made_by_hand(fleet, namespace, run).await;
        let belongs = |pod: &Pod| pod.runs().iter().any(|run| runs.contains(run));
        let mut pods = fleet.api.list_where(&format!("namespaces/{namespace}/pods"), "", "", belongs).await?;
        pods.sort_by_cached_key(|pod| (pod.started_at().is_none(), pod.started_at(), pod.metadata.name.clone()));
        Ok(Self { runs, pods })
    }
}

/// As many of them as the user may see.
pub async fn with_jobs_made_by_hand(fleet: &Fleet, namespace: &str, run: &Run) -> Vec<Run> {
    let is_its = |job: &Job| job.metadata.owner().is_some_and(|it| it.kind == "CronJob" && *it.name == *run.name);
    let path = format!("/apis/batch/v1/namespaces/{namespace}/jobs");
    let jobs = match run.kind {
        Kind::CronJob => fleet.api.list_where(&path, "", "", is_its).await.unwrap_or_default(),
        _ => Vec::new(),
    };
    let by_hand = jobs.iter().filter(|job| !Run::all_of(Some(("Job", &job.metadata.name)), |_| None).contains(run));
    [run.clone()].into_iter().chain(by_hand.filter_map(|job| Run::new(Kind::Job, &job.metadata.name))).collect()
}
