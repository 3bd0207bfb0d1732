//! Runs: the Jobs, Workflows and the like in which people think of their pods.

use std::fmt;

use crate::text::is_name;

pub const KINDS: &str = "job, cronjob, workflow, taskrun or pipelinerun";

/// A kind that can hold another comes before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Kind {
    #[strum(to_string = "Workflow", serialize = "workflows", serialize = "wf")]
    Workflow,
    #[strum(to_string = "PipelineRun", serialize = "pipelineruns", serialize = "pr")]
    PipelineRun,
    #[strum(to_string = "CronJob", serialize = "cronjobs", serialize = "cj")]
    CronJob,
    #[strum(to_string = "TaskRun", serialize = "taskruns", serialize = "tr")]
    TaskRun,
    #[strum(to_string = "Job", serialize = "jobs")]
    Job,
}

/// The labels by which each system names a pod's run.
pub const LABELS: [(&str, Kind); 5] = [
    ("workflows.argoproj.io/workflow", Kind::Workflow),
    ("tekton.dev/pipelineRun", Kind::PipelineRun),
    ("tekton.dev/taskRun", Kind::TaskRun),
    ("batch.kubernetes.io/job-name", Kind::Job),
    ("job-name", Kind::Job),
];

impl Kind {
    /// In any form that kubectl takes or prints, such as `jobs`, `cj` or `job.batch`.
    pub fn parse(text: &str) -> Option<Self> {
        text.split('.').next()?.parse().ok()
    }
}

/// Its name is one that Kubernetes allows, so it is safe in a path and in a command that someone will paste.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Run {
    pub kind: Kind,
    pub name: Box<str>,
}

impl Run {
    pub fn new(kind: Kind, name: &str) -> Option<Self> {
        is_name(name).then(|| Self { kind, name: name.into() })
    }

    /// From `KIND/NAME`.
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, name) = text.split_once('/')?;
        Self::new(Kind::parse(kind)?, name)
    }

    /// The runs that a pod's owner, as its kind and name, and its labels name. There is at most one of each kind, and
    /// the widest is first.
    pub fn all_of<'a>(owner: Option<(&str, &str)>, label: impl Fn(&str) -> Option<&'a str>) -> Vec<Self> {
        let owner = owner.and_then(|(kind, name)| Self::new(kind.parse().ok()?, name));
        let labelled = LABELS.into_iter().filter_map(|(key, kind)| Self::new(kind, label(key)?));
        let mut runs: Vec<Self> = owner.into_iter().chain(labelled).collect();
        runs.extend(runs.iter().find(|run| run.kind == Kind::Job).and_then(Self::cron_job));
        runs.sort_by_key(|run| run.kind);
        runs.dedup_by_key(|run| run.kind);
        runs
    }

    /// Nothing on a pod names its CronJob, but that names each Job after itself and the minutes since 1970. A date
    /// such as 20261230 is far too few of them.
    fn cron_job(&self) -> Option<Self> {
        let (name, minutes) = self.name.rsplit_once('-')?;
        Self::new(Kind::CronJob, name).filter(|_| matches!(minutes.parse(), Ok(26_000_000..=60_000_000_u32)))
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.to_string().to_lowercase(), self.name)
    }
}

impl serde::Serialize for Run {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(owner: Option<(&str, &str)>, labels: &[(&str, &'static str)]) -> String {
        let label = |wanted: &str| labels.iter().find(|(key, _)| *key == wanted).map(|(_, value)| *value);
        Run::all_of(owner, label).iter().map(Run::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_pod_belongs_to_each_run_that_its_owner_or_its_labels_name() {
        let tekton = [("tekton.dev/pipelineRun", "ci"), ("tekton.dev/taskRun", "ci-build")];
        assert_eq!(runs(Some(("TaskRun", "ci-build")), &tekton), "pipelinerun/ci taskrun/ci-build");
        assert_eq!(runs(Some(("Job", "etl-29481234")), &[]), "cronjob/etl job/etl-29481234");
        assert_eq!(runs(None, &[("job-name", "etl-20261230")]), "job/etl-20261230");
        assert_eq!(runs(Some(("ReplicaSet", "web")), &[]), "");
        assert_eq!(runs(Some(("Job", "a; rm -r /")), &[]), "");
    }

    #[test]
    fn a_kind_may_be_written_as_for_kubectl() {
        for text in ["pipelinerun/ci", "PipelineRun/ci", "pr/ci", "pipelineruns/ci", "pipelinerun.tekton.dev/ci"] {
            assert_eq!(Run::parse(text).unwrap().to_string(), "pipelinerun/ci");
        }
        assert_eq!([Run::parse("deployment/web"), Run::parse("job/"), Run::parse("job/a/b")], [None, None, None]);
    }
}
