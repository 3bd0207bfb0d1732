//! The pod or the run that `logs` or `why` is asked about.

use std::fmt;

use bilgepump_common::run::{KINDS, Kind};
use serde::Serialize;

use crate::config::Problems;
use crate::gc::journal::Entry;
use crate::model::{PodRef, Run};
use crate::text::printable;

#[derive(clap::Args, Clone)]
pub struct PodArgs {
    /// The pod, as NAMESPACE/POD; with -n, a POD, or a run such as job/nightly
    #[arg(value_name = "NAMESPACE/POD")]
    pod: String,
    /// The pod's namespace
    #[arg(short, long)]
    namespace: Option<String>,
}

/// Several pods can have had it, one after another.
#[derive(Clone, Copy, Serialize)]
pub struct PodName<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Subject<'a> {
    Pod(PodName<'a>),
    Run { namespace: &'a str, run: Run },
}

impl PodArgs {
    /// A node has no current namespace, so one must be given. Without -n, `job/NAME` is a pod of the namespace `job`.
    pub fn subject(&self) -> Result<Subject<'_>, Problems> {
        let bad = |problem: String| Problems(vec![problem]);
        let (namespace, pod) = match (self.namespace.as_deref(), self.pod.split_once('/')) {
            // With -n, kubectl's own `pod/NAME` is not taken for a namespace.
            (Some(flag), Some((prefix, pod))) if [flag, "pod", "pods", "po"].contains(&prefix) => (flag, pod),
            (Some(namespace), Some((prefix, name))) => {
                let kind = Kind::parse(prefix).ok_or_else(|| {
                    bad(format!("two namespaces are given, or {prefix:?} is an unknown kind; a run is a {KINDS}"))
                })?;
                let run = Run::new(kind, name).ok_or_else(|| bad(format!("{name:?} cannot be the name of a run")))?;
                return Ok(Subject::Run { namespace, run });
            }
            (None, Some(parts)) => parts,
            (flag, None) => (flag.unwrap_or_default(), &*self.pod),
        };
        if namespace.is_empty() || pod.is_empty() || pod.contains('/') {
            return Err(bad("write NAMESPACE/POD, such as default/job-x7k2p, or -n NAMESPACE POD".into()));
        }
        Ok(Subject::Pod(PodName { namespace, pod }))
    }
}

impl<'a> Subject<'a> {
    pub fn pod(&self) -> Option<PodName<'a>> {
        if let Self::Pod(name) = self { Some(*name) } else { None }
    }

    /// In its namespace.
    pub fn pod_named(&self, pod: &'a str) -> PodName<'a> {
        let (Self::Pod(PodName { namespace, .. }) | Self::Run { namespace, .. }) = self;
        PodName { namespace, pod }
    }

    pub fn covers(&self, pod: &PodRef, its_runs: impl FnOnce() -> Vec<Run>) -> bool {
        match self {
            Self::Pod(name) => *pod.namespace == *name.namespace && *pod.name == *name.pod,
            Self::Run { namespace, run } => *pod.namespace == **namespace && its_runs().contains(run),
        }
    }

    pub fn has(&self, entry: &Entry) -> bool {
        self.covers(&entry.pod, || entry.runs.iter().filter_map(|run| Run::parse(run)).collect())
    }
}

impl fmt::Display for PodName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", printable(self.namespace), printable(self.pod))
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(name) => name.fmt(f),
            Self::Run { namespace, run } => write!(f, "{run} in namespace {}", printable(namespace)),
        }
    }
}
