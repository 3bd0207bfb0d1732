//! What the journal says of a removal, apart from its records.

use std::sync::Arc;

use jiff::Timestamp;

use super::entry::{ENTRY_VERSION, Entry, RecordedReason};
use crate::gc::policy::{Finished, Removal};

/// An entry with no record in it yet.
pub fn header(removal: &Removal, node: Option<Arc<str>>) -> Entry {
    let (api, terms) = (removal.api_pod(), removal.terms());
    Entry {
        version: ENTRY_VERSION,
        removed_at: Timestamp::now(),
        pod: removal.pod().name.clone(),
        owner: api.and_then(|api| api.owner.clone()),
        node,
        reason: RecordedReason::Known(removal.reason()),
        failed: removal.scope().finished().is_some_and(Finished::failed),
        age_seconds: terms.age.map(|age| age.as_secs()),
        due_at: terms.due_at,
        decided_by: terms.decided_by.map(Arc::new),
        default_container: api.and_then(|api| api.default_container_name()).map(Into::into),
        containers: Vec::new(),
        sandboxes: Vec::new(),
    }
}
