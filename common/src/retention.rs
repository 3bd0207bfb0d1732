//! How long a finished pod may stay.

use std::time::Duration;

use crate::text::duration;

/// Ordered from the shortest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Retention {
    For(Duration),
    /// The pod goes only when a budget needs it.
    Never,
}

impl Retention {
    /// With which a pod asks for its own.
    pub const ANNOTATION: &str = "bilgepump/retention";
    /// While this has the same value, that annotation can lengthen the pod's retention, but not shorten it.
    pub const AT_LEAST_ANNOTATION: &str = "bilgepump/retention-at-least";
    pub const ZERO: Self = Self::For(Duration::ZERO);

    /// An annotation's value that cannot be read asks for as much as may be.
    pub fn asked_by(annotation: &str) -> Self {
        retention(annotation.trim()).unwrap_or(Self::Never)
    }

    /// `None` if it has no end.
    pub fn length(self) -> Option<Duration> {
        if let Self::For(length) = self { Some(length) } else { None }
    }

    pub fn has_passed_at(self, age: Duration) -> bool {
        Self::For(age) >= self
    }
}

pub fn retention(text: &str) -> Result<Retention, String> {
    match text.eq_ignore_ascii_case("never") {
        true => Ok(Retention::Never),
        false => duration(text).map(Retention::For).map_err(|cause| format!("{cause}, or write \"never\"")),
    }
}
