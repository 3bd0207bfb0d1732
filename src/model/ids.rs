//! The ids of pods and their records, which cannot be mixed up.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::interned::Interned;
use crate::text::printable;

/// The id of a container or of a sandbox.
pub type RecordId = Interned;

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub Interned);

        impl $name {
            /// As it came. `Display` makes it safe to print.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl<T: Into<Interned>> From<T> for $name {
            fn from(text: T) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&printable(&self.0))
            }
        }
    };
}

id_type! {
    /// A pod's UID. A static pod's differs from its mirror's in the API.
    PodUid
}
id_type! {
    /// A container's full id. Runtimes take prefixes too, and answer ambiguous ones wrongly.
    ContainerId
}
id_type! {
    /// A sandbox's full id.
    SandboxId
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PodRef {
    pub namespace: Interned,
    #[serde(rename = "pod")]
    pub name: Box<str>,
    pub uid: PodUid,
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", printable(&self.namespace), printable(&self.name))
    }
}
