//! Why the settings remove nothing, in words that name the file to edit.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Pause {
    /// `gc.dry_run` is true.
    DryRun { source: String },
    /// `gc.enabled` is false.
    Disabled { source: String },
    /// The process began just after this file had changed, so it may lack rules.
    Unsettled { source: String },
    /// The daemon began on a bad cluster layer, and has no good copy of it.
    BadClusterLayer,
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DryRun { source } => write!(f, "this is a dry run (gc.dry_run, from {source})"),
            Self::Disabled { source } => write!(f, "collection is off (gc.enabled, from {source})"),
            Self::Unsettled { source } => write!(f, "{source} has changed within gc.settle_time"),
            Self::BadClusterLayer => f.write_str("the cluster's settings are bad, and there is no good copy of them"),
        }
    }
}
