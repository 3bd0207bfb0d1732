//! The ids of pods and their records, which cannot be mixed up.
//!
//! An id in the usual form is held as bytes, at half the size of its text. Any other is held as it came.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::interned::Interned;
use crate::text::printable;

/// The id of a container or of a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId(Packed<[u8; 32]>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Packed<T> {
    Usual(T),
    Text(Interned),
}

impl RecordId {
    fn new(text: &str) -> Self {
        let mut bytes = [0; 32];
        // The decoder would also take a `0x` in front.
        let usual = text.len() == 64 && is_lower_case(text) && const_hex::decode_to_slice(text, &mut bytes).is_ok();
        Self(if usual { Packed::Usual(bytes) } else { Packed::Text(text.into()) })
    }

    /// Exactly what it was made from.
    pub fn text(&self) -> String {
        match &self.0 {
            Packed::Usual(bytes) => const_hex::encode(bytes),
            Packed::Text(text) => text.to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Uid(Packed<Uuid>);

impl Uid {
    fn new(text: &str) -> Self {
        // Of the forms that parse, only this length has hyphens and nothing else.
        let usual = Uuid::try_parse(text).ok().filter(|_| text.len() == 36 && is_lower_case(text));
        Self(usual.map_or_else(|| Packed::Text(text.into()), Packed::Usual))
    }

    fn text(&self) -> String {
        match &self.0 {
            Packed::Usual(uuid) => uuid.to_string(),
            Packed::Text(text) => text.to_string(),
        }
    }
}

fn is_lower_case(text: &str) -> bool {
    !text.bytes().any(|byte| byte.is_ascii_uppercase())
}

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident($visibility:vis $inner:ident)) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub struct $name($visibility $inner);

        impl $name {
            /// Exactly what it was made from. `Display` makes that safe to print.
            pub fn text(&self) -> String {
                self.0.text()
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self($inner::new(text))
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                text.as_str().into()
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.text()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&printable(&self.text()))
            }
        }
    };
}

id_type! {
    /// A pod's UID. A static pod's differs from its mirror's in the API.
    PodUid(Uid)
}
id_type! {
    /// A container's full id. Runtimes take prefixes too, and answer ambiguous ones wrongly.
    ContainerId(pub RecordId)
}
id_type! {
    /// A sandbox's full id.
    SandboxId(pub RecordId)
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

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn an_id_in_any_form_gives_back_its_very_text(
            text in "(0x)?[0-9a-f]{64}|0x[0-9a-f]{62}|[0-9a-fA]{62,66}|[0-9a-f]{32}|\\{?[0-9a-fA]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\\}?|.{0,40}"
        ) {
            assert_eq!([PodUid::from(&*text).text(), ContainerId::from(&*text).text()], [&*text; 2]);
        }
    }
}
