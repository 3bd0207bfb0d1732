//! The pod that `logs` or `why` is asked about.

use std::fmt;

use crate::config::Problems;
use crate::model::PodRef;
use crate::text::printable;

#[derive(clap::Args)]
pub struct PodArgs {
    /// The pod, as NAMESPACE/POD, or as POD with -n
    #[arg(value_name = "NAMESPACE/POD")]
    pod: String,
    /// The pod's namespace
    #[arg(short, long)]
    namespace: Option<String>,
}

/// Several pods can have had it, one after another.
#[derive(Clone, Copy, serde::Serialize)]
pub struct PodName<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
}

impl PodArgs {
    /// A node has no current namespace, so one must be given.
    pub fn name(&self) -> Result<PodName<'_>, Problems> {
        let bad = |problem: String| Err(Problems(vec![problem]));
        let (namespace, pod) = match (self.namespace.as_deref(), self.pod.split_once('/')) {
            // With -n, kubectl's own `pod/NAME` is not taken for a namespace.
            (Some(flag), Some((prefix, pod))) if [flag, "pod", "pods", "po"].contains(&prefix) => (flag, pod),
            (Some(flag), Some((prefix, _))) => {
                return bad(format!("two namespaces are given: {flag:?} and {prefix:?}"));
            }
            (None, Some(parts)) => parts,
            (flag, None) => (flag.unwrap_or_default(), &*self.pod),
        };
        if namespace.is_empty() || pod.is_empty() || pod.contains('/') {
            return bad("write NAMESPACE/POD, such as default/job-x7k2p, or -n NAMESPACE POD".into());
        }
        Ok(PodName { namespace, pod })
    }
}

impl PodName<'_> {
    pub fn names(self, pod: &PodRef) -> bool {
        *pod.namespace == *self.namespace && *pod.name == *self.pod
    }
}

impl fmt::Display for PodName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", printable(self.namespace), printable(self.pod))
    }
}
