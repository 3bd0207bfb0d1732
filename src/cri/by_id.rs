//! Finding sandboxes that no list returns, by status calls.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tracing::debug;

use super::decode;
use super::error::{Error, ErrorKind};
use super::runtime::{Runtime, STATUS_CALLS_AT_ONCE};
use crate::model::{Sandbox, SandboxId};

const ID_LENGTH: usize = 64;
const PREFIXES_AT_ONCE: usize = 4;

impl Runtime {
    /// Those of these sandboxes that exist. On containerd a status gives a list entry's exact size.
    pub async fn sandboxes_by_id(&self, ids: Vec<SandboxId>) -> Result<Vec<Arc<Sandbox>>, Error> {
        let mut statuses = stream::iter(ids)
            .map(|id| async move { self.wire_sandbox_status(&id).await })
            .buffer_unordered(STATUS_CALLS_AT_ONCE);
        let mut sandboxes = Vec::new();
        while let Some(status) = statuses.try_next().await? {
            sandboxes.extend(status.map(|status| Arc::new(decode::sandbox_from_status(status, &self.label_keys))));
        }
        Ok(sandboxes)
    }

    /// The sandbox ids that can be found within `runtime.timeout`, at some six calls each. A status
    /// call takes an id's prefix, and tells none from one from several. The result may have gaps.
    pub async fn walk_sandbox_ids(&self) -> Vec<SandboxId> {
        // Docker looks a prefix up among all its containers, and among their names.
        let mut ambiguous = if self.is_docker() { Vec::new() } else { vec![String::new()] };
        let (deadline, mut ids) = (self.deadline(), Vec::new());
        while let Some(prefix) = ambiguous.pop().filter(|_| ids.len() < self.limits.records) {
            let longer: Vec<String> = (0..16).map(|digit| format!("{prefix}{digit:x}")).collect();
            let mut replies = stream::iter(longer)
                .map(|prefix| async move { (self.wire_sandbox_status(&prefix.as_str().into()).await, prefix) })
                .buffer_unordered(PREFIXES_AT_ONCE);
            while let Some((reply, prefix)) = replies.next().await {
                match reply {
                    _ if tokio::time::Instant::now() >= deadline => return ids,
                    Ok(status) => ids.extend(status.map(|status| SandboxId::from(status.id.as_str()))),
                    Err(error) if error.kind == ErrorKind::Ambiguous && prefix.len() < ID_LENGTH => {
                        ambiguous.push(prefix)
                    }
                    Err(error) if error.is_too_large() => {}
                    Err(error) => {
                        debug!(%error, "cannot search for more sandboxes");
                        return ids;
                    }
                }
            }
        }
        ids
    }
}
