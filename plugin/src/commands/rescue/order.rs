//! Gives an agent an order, and follows its answers. `bilgepump_common::order` has their format.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bilgepump_common::order::{ANSWER_ANNOTATION, Answer, LIFETIME, ORDER_ANNOTATION, Order, OrderId, VERSION};
use serde_json::{Value, json};

use crate::cluster::{Agent, AgentError, ApiError, Event, Fleet, Metadata};
use crate::output::progress;

const POLL: Duration = Duration::from_millis(250);
/// By then an order is stale, and an agent at work would have spoken several times.
const SILENCE: Duration = LIFETIME.saturating_add(Duration::from_secs(10));

/// Has the agent sweep with these settings, and gives its summary.
pub async fn sweep(fleet: &Fleet, agent: &Agent, set: Vec<String>) -> Result<Value> {
    ensure!(
        agent.takes_orders,
        "the agent is too old for this plugin, and a sunk node cannot start a newer one; run `kubectl -n {} exec {} -- \
         bilgepump sweep --set gc.dry_run=false`",
        agent.namespace,
        agent.pod
    );
    let id = OrderId(fastrand::u32(..));
    // Whoever could not read the answer gives no order.
    answer(fleet, agent, &id.outcome_event()).await?;
    let order = serde_json::to_string(&Order { version: VERSION, id, given_at: fleet.api.now().await?, set })?;
    let (namespace, name, uid) = (agent.namespace.clone(), agent.pod.clone(), agent.uid.clone());
    let pod = Metadata { namespace, name, uid, ..Metadata::default() };
    fleet.api.annotate(&pod, json!({ORDER_ANNOTATION: order})).await?;
    let limit = fleet.options.timeout.unwrap_or(Duration::MAX);
    let outcome = tokio::time::timeout(limit, follow(fleet, agent, id)).await;
    // An order that stays does no harm, since it is obeyed once and soon goes stale.
    fleet.api.annotate(&pod, json!({ORDER_ANNOTATION: null})).await.unwrap_or_default();
    let mut summary =
        outcome.ok().with_context(|| format!("no answer in {limit:?}; a sweep that has begun may go on"))??;
    summary
        .as_object_mut()
        .context("the agent's answer is not a JSON object")?
        .insert("node".into(), (*agent.node).into());
    Ok(summary)
}

async fn follow(fleet: &Fleet, agent: &Agent, id: OrderId) -> Result<Value> {
    let bar = progress(&format!("Waiting for the agent on {}", agent.node), None);
    let (mut reports, mut heard) = (0, Instant::now());
    loop {
        let next = match answer(fleet, agent, &id.outcome_event()).await {
            Ok(None) => answer(fleet, agent, &id.progress_event(reports)).await,
            outcome => outcome,
        };
        match next {
            Ok(Some(Answer::Swept(summary))) => return Ok(summary),
            Ok(Some(Answer::Failed(why))) => bail!(why),
            Ok(Some(Answer::BadInput(why))) => bail!(AgentError::BadInput(why)),
            Ok(Some(Answer::Progress { removed, planned })) => {
                (reports, heard) = (reports + 1, Instant::now());
                bar.set_message(match planned {
                    0 => format!("Listing the runtime of {}", agent.node),
                    _ => format!("Sweeping {}: {removed} of {planned} records", agent.node),
                });
            }
            Ok(None) if heard.elapsed() > SILENCE => bail!(
                "no word from the agent in {SILENCE:?}; it may be down, too old, or unable to reach the API server or \
                 to post events, and docs/runbook.md has other ways"
            ),
            // The node may be the one that serves the API.
            Err(error) if heard.elapsed() > SILENCE || !is_passing(&error) => return Err(error),
            Ok(None) | Err(_) => tokio::time::sleep(POLL).await,
        }
    }
}

fn is_passing(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ApiError::Other(_)))
}

async fn answer(fleet: &Fleet, agent: &Agent, name: &str) -> Result<Option<Answer>> {
    let event: Option<Event> = fleet.api.get(&format!("namespaces/{}/events/{name}", agent.namespace)).await?;
    // The chart's admission policy lets no agent give another node as its host.
    ensure!(event.as_ref().is_none_or(|event| event.source.host == agent.node), "the answer came from another node");
    let text = event.and_then(|mut event| event.metadata.annotations.remove(ANSWER_ANNOTATION));
    text.map(|text| serde_json::from_str(&text)).transpose().context("cannot read the agent's answer")
}
