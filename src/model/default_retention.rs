//! The setting `gc.retention`.

use std::time::Duration;

use bilgepump_common::retention::Retention;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefaultRetention {
    /// 24 hours, but each namespace's [`Self::NEWEST`] finished pods stay. They cost a node about two millicores, and
    /// their logs are what a tenant looks for on Monday.
    Auto,
    Exact(Retention),
}

impl DefaultRetention {
    pub const NEWEST: usize = 10;

    /// The least that it gives a pod.
    pub fn length(self) -> Retention {
        match self {
            Self::Auto => Retention::For(Duration::from_hours(24)),
            Self::Exact(length) => length,
        }
    }
}
