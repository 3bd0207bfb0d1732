//! What the journal says of a removal, apart from its records.

use std::sync::Arc;

use super::entry::{Entry, RecordedReason};
use crate::contract::Finished;
use crate::gc::policy::Removal;

/// An entry with no record in it yet.
pub fn header(removal: &Removal, node: Option<Arc<str>>) -> Entry {
    let (api, terms) = (removal.removable.api_pod(), &removal.terms);
    Entry {
        owner: api.and_then(|api| api.owner.clone()),
        runs: removal.runs().iter().map(ToString::to_string).collect(),
        node,
        failed: removal.removable.finished().is_some_and(Finished::failed),
        age_seconds: terms.age.map(|age| age.as_secs()),
        due_at: terms.due_at,
        decided_by: terms.decided_by.clone(),
        default_container: api.and_then(|api| api.default_container.clone()),
        ..Entry::new(removal.pod().clone(), RecordedReason::Known(removal.reason))
    }
}
