//! Whether a node is back. Its Ready condition alone shows nothing, since that outlives a kubelet by most of a minute.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bilgepump_common::give_up::Outlook;
use bilgepump_common::lists::Bytes;
use serde_json::Value;

use super::drain::Drain;
use super::order::Orders;
use super::plan::NeedsAPlan;
use super::summary::messages;
use crate::cluster::{Fleet, is_forbidden};
use crate::output::progress;
use crate::text::causes;

const POLL: Duration = Duration::from_secs(1);

/// Waits until the node is Ready, by a word of kubelet's that is newer than the sweep. If it `was_down` before the
/// sweep, Ready is such a word.
pub async fn await_kubelet(fleet: &Fleet, node: &str, was_down: bool, wait: Duration) -> Result<()> {
    let (began, _bar) = (Instant::now(), progress(&format!("Waiting until {node} is Ready"), None));
    let (mut heartbeat, mut renewal) = (Changes::default(), Changes::default());
    loop {
        let lease = fleet
            .api
            .get::<Value>(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}"))
            .await;
        renewal.note(lease.as_ref().ok().and_then(|lease| lease.as_ref()?["spec"]["renewTime"].as_str()));
        let why = match fleet.node(node).await {
            Ok(found) => {
                let found = found.context("the node is gone")?;
                heartbeat.note(found.ready_condition().and_then(|ready| ready.last_heartbeat_time.as_deref()));
                match (found.why_not_ready(), lease) {
                    (Some(why), _) => why.to_owned(),
                    _ if was_down || renewal.has_changed || heartbeat.has_changed => return Ok(()),
                    // Kubelet renews its lease every ten seconds, and the condition every five minutes.
                    (None, Err(error)) => format!("nothing shows that kubelet runs: {}", causes(error.as_ref())),
                    (None, Ok(_)) => "kubelet has not been heard from since the sweep, so it may be stopped".into(),
                }
            }
            Err(error) if is_forbidden(&error) => {
                return Err(error.context("the sweep is done, but the wait for Ready is not"));
            }
            // The node may be the one that serves the API.
            Err(error) => causes(error.as_ref()),
        };
        if began.elapsed() >= wait {
            bail!(
                "{node} is under the cap, but not Ready after {wait:?}: {why}; see `kubectl bilgepump doctor {node}`"
            );
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Times are only compared with each other, so no clock has to be right.
#[derive(Default)]
struct Changes {
    first: Option<String>,
    has_changed: bool,
}

impl Changes {
    fn note(&mut self, time: Option<&str>) {
        self.has_changed |= time.is_some_and(|time| self.first.get_or_insert_with(|| time.into()) != time);
    }
}

/// Measures the lists again, until a waking kubelet has started the pods that could sink it again, and has finished
/// deleting those that the `drain` has had leave. Returns the lists' sizes, with the pods that still wait.
pub async fn stays_under_the_cap(orders: &Orders<'_>, drain: &Drain<'_>, wait: Duration) -> Result<Bytes> {
    let (node, began) = (&orders.agent.node, Instant::now());
    // Which pods an earlier rescue has evicted is not known.
    let is_ours = |uid: &String| {
        drain.leaving.iter().any(|pod| pod.uid == *uid) || (drain.leaving.is_empty() && drain.has_cordon)
    };
    loop {
        let look = orders.look().await.with_context(|| format!("cannot tell whether {node} stays under the cap"))?;
        let bytes = messages(&look.summary, "before");
        ensure!(!bytes.over_cap(), NeedsAPlan::over_the_cap_again(node));
        let Outlook { waiting, being_deleted, .. } = look.outlook.unwrap_or_default();
        let why = match (bytes + waiting).over_cap() {
            true => "the pods that wait to start would take it over again",
            false if being_deleted.iter().any(is_ours) => {
                "kubelet has not finished deleting its pods, and may start them again"
            }
            false => return Ok(bytes + waiting),
        };
        ensure!(began.elapsed() < wait, "{node} is under the cap, but after {wait:?} {why}");
        // Each look is an order, with its events.
        tokio::time::sleep(POLL.max(began.elapsed() / 4)).await;
    }
}
