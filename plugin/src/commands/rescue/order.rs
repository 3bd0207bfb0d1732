//! Gives an agent an order, and follows its answers. `bilgepump_common::order` has their format.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bilgepump_common::give_up::Outlook;
use bilgepump_common::order::{ANSWER_ANNOTATION, Answer, LIFETIME, ORDER_ANNOTATION, Order, OrderId, VERSION};
use serde_json::{Value, json};

use super::tally::Tally;
use crate::cluster::{Agent, AgentError, ApiError, Event, Fleet, Metadata};
use crate::output::progress;

const POLL: Duration = Duration::from_millis(250);
const REWRITE: Duration = Duration::from_secs(3);
/// By then an order is stale, and an agent at work would have spoken several times.
const SILENCE: Duration = LIFETIME.saturating_add(Duration::from_secs(10));

pub struct Swept {
    /// The JSON of `bilgepump sweep`.
    pub summary: Value,
    /// An agent that cannot give pods up has none.
    pub outlook: Option<Outlook>,
}

/// Gives the orders of one rescue.
pub struct Orders<'a> {
    pub fleet: &'a Fleet,
    pub agent: &'a Agent,
    /// The user's settings for each.
    pub set: &'a [String],
    /// `None` until one of them was more than a dry run.
    pub tally: Option<Tally>,
}

impl Orders<'_> {
    /// A dry run.
    pub async fn look(&self) -> Result<Swept> {
        give(self.fleet, self.agent, [self.set, &["gc.dry_run=true".into()]].concat(), Vec::new()).await
    }

    /// The safe removals, and then the pods with these UIDs. The summary counts the earlier sweeps too.
    pub async fn sweep(&mut self, give_up: Vec<String>) -> Result<Swept> {
        let mut swept = give(self.fleet, self.agent, self.set.to_vec(), give_up).await?;
        if swept.summary["dry_run"] != true {
            self.tally = Some(Tally::add(self.tally.take(), &mut swept.summary)?);
        }
        Ok(swept)
    }
}

async fn give(fleet: &Fleet, agent: &Agent, set: Vec<String>, give_up: Vec<String>) -> Result<Swept> {
    ensure!(agent.takes_orders, AgentError::TooOld);
    let id = OrderId(fastrand::u32(..));
    // Whoever could not read the answer gives no order.
    answer(fleet, agent, &id.outcome_event()).await?;
    let order = serde_json::to_string(&Order { version: VERSION, id, given_at: fleet.api.now().await?, set, give_up })?;
    let (namespace, name, uid) = (agent.namespace.clone(), agent.pod.clone(), agent.uid.clone());
    let pod = Metadata { namespace, name, uid, ..Metadata::default() };
    let write = async || fleet.api.annotate(&pod, json!({ORDER_ANNOTATION: order})).await;
    write().await?;
    let limit = fleet.options.timeout.unwrap_or(Duration::MAX);
    let outcome = tokio::time::timeout(limit, follow(fleet, agent, id, write)).await;
    // An order that stays does no harm, since it is obeyed once and soon goes stale.
    fleet.api.annotate(&pod, json!({ORDER_ANNOTATION: null})).await.unwrap_or_default();
    let mut summary =
        outcome.ok().with_context(|| format!("no answer in {limit:?}; a sweep that has begun may go on"))??;
    let fields = summary.as_object_mut().context("the agent's answer is not a JSON object")?;
    fields.insert("node".into(), (*agent.node).into());
    let outlook = fields.remove("outlook").map(serde_json::from_value).transpose();
    Ok(Swept { outlook: outlook.context("cannot read the agent's answer")?, summary })
}

async fn follow(fleet: &Fleet, agent: &Agent, id: OrderId, write: impl AsyncFn() -> Result<()>) -> Result<Value> {
    let bar = progress(&format!("Waiting for the agent on {}", agent.node), None);
    let (mut reports, mut heard, mut written) = (0, Instant::now(), Instant::now());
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
                    0 => format!("Listing the runtime of {}, after any other rescue there", agent.node),
                    _ => format!("Sweeping {}: {removed} of {planned} records", agent.node),
                });
            }
            Ok(None) if heard.elapsed() > SILENCE => bail!(
                "no word from the agent in {SILENCE:?}; it may be down, too old, or unable to reach the API server or \
                 to post events, and docs/runbook.md has other ways"
            ),
            // The node may be the one that serves the API.
            Err(error) if heard.elapsed() > SILENCE || !is_passing(&error) => return Err(error),
            // The pod holds one order, so another user's may have taken its place before the agent saw it.
            Ok(None) if reports == 0 && written.elapsed() > REWRITE => {
                write().await.unwrap_or_default();
                written = Instant::now();
            }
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
