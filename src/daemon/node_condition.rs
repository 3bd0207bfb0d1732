//! Writes the Node condition when it changes, and as a rare heartbeat.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tracing::{info, warn};

use super::list_pressure::ListPressure;
use super::reload::Settings;
use crate::backoff::{Backoff, jitter};
use crate::errors::{Cause, Errors};
use crate::node::Access;
use crate::text::causes;

const KIND: &str = "ContainerListPressure";
const TASK: &str = "write the Node condition";
/// Each write of a Node's status wakes every controller that watches nodes.
const HEARTBEAT: Duration = Duration::from_hours(2);
const RETRY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_mins(10));

/// `wanted` is `None` while the condition is turned off or not yet known. Each pass sends it anew, so
/// the heartbeat stops when passes do.
pub async fn run(
    access: Access,
    settings: Settings,
    mut wanted: watch::Receiver<Option<ListPressure>>,
    errors: Errors,
) -> Infallible {
    let (mut written, mut heartbeat, mut retry) = (None, tokio::time::Instant::now(), RETRY);
    while wanted.changed().await.is_ok() {
        let (condition, config) = (*wanted.borrow_and_update(), settings.borrow().clone());
        let reason = condition.map(|condition| condition.reason);
        if reason == written && (reason.is_none() || tokio::time::Instant::now() < heartbeat) {
            errors.remember(Cause::Api, TASK, None::<&str>);
            continue;
        }
        let write = async {
            let api = access.open(&config.kubelet).await?;
            match condition {
                Some(is) => api.set_condition(KIND, is.holds(), is.reason.into_str(), &is.message()).await,
                None => api.remove_condition(KIND).await,
            }
        };
        let result = write.await;
        errors.record(Cause::Api, TASK, result.as_ref().err().map(|it| causes(it.as_ref())));
        match result {
            Ok(()) => {
                info!(reason = reason.map_or("turned off", |reason| reason.into_str()), "wrote the condition {KIND}");
                (written, heartbeat, retry) = (reason, tokio::time::Instant::now() + jitter(HEARTBEAT), RETRY);
            }
            Err(error) => {
                warn!(
                    error = causes(error.as_ref()),
                    "cannot write the condition {KIND}; it needs `patch nodes/status`"
                );
                // It may have been written all the same, so whatever is wanted next has to be written too.
                heartbeat = tokio::time::Instant::now();
                tokio::time::sleep(retry.next_delay()).await;
            }
        }
    }
    std::future::pending().await
}
