//! The steps of a rescue.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::summary::{self, each, stays_over_the_cap};
use super::{give_up, order};
use crate::args::RescueRequest;
use crate::cluster::{Agent, ApiError, Fleet};
use crate::output::{self, Shortcomings, field, progress, say};
use crate::text::causes;

pub async fn run(fleet: &Fleet, request: &RescueRequest) -> Result<Shortcomings> {
    let (node, agent) = (&request.node, fleet.agent_on(&request.node).await?);
    let (mut sweep, only_planned) = match request.give_up {
        true => sweep_giving_up(fleet, &agent, request).await,
        false => order::sweep(fleet, &agent, request.set.clone()).await.map(|sweep| (sweep, false)),
    }
    .with_context(|| format!("on {node}"))?;
    if let Some(error) = sweep["journal_error"].as_str() {
        say(&format!("{node}: the journal misses some of these removals: {error}"));
    }
    if !fleet.wants_json() && !only_planned {
        summary::print(&sweep)?;
    }

    let ready = if only_planned {
        Err(format!("{node} is not rescued, and nothing was changed; --yes carries this plan out"))
    } else if stays_over_the_cap(&sweep) || sweep["dry_run"] == true {
        Err(format!("{node} is not rescued"))
    } else {
        await_ready(fleet, node, request.wait).await.map_err(|error| causes(error.as_ref()))
    };
    if fleet.wants_json() {
        sweep["ready"] = ready.is_ok().into();
        output::json(&sweep)?;
    } else {
        ready.iter().try_for_each(|()| output::print(&format!("\n{node} is Ready.")))?;
        summary::print_next_steps(&sweep)?;
    }
    Ok(each(&sweep, "problems").map(|problem| format!("{node}: {}", field(problem))).chain(ready.err()).collect())
}

/// Gives the summary of the sweep, or that of its dry run. The second value says that only a yes was lacking.
async fn sweep_giving_up(fleet: &Fleet, agent: &Agent, request: &RescueRequest) -> Result<(Value, bool)> {
    let mut summary = order::sweep(fleet, agent, [&request.set[..], &["gc.dry_run=true".into()]].concat()).await?;
    let plan = give_up::plan(fleet, &agent.node, &summary).await?;
    let would_do = !plan.is_empty() || !stays_over_the_cap(&summary);
    if would_do && !fleet.wants_json() {
        give_up::print(&agent.node, &plan)?;
    }
    let is_agreed = would_do && (request.yes || (!fleet.wants_json() && give_up::is_confirmed(&agent.node).await?));
    if is_agreed {
        let swept = async {
            give_up::annotate(fleet, &plan).await?;
            order::sweep(fleet, agent, request.set.clone()).await
        };
        let swept = swept.await;
        give_up::withdraw(fleet, &plan).await;
        summary = swept?;
    }
    summary["plan"] = serde_json::to_value(plan)?;
    Ok((summary, would_do && !is_agreed))
}

async fn await_ready(fleet: &Fleet, node: &str, wait: Duration) -> Result<()> {
    let (began, _bar) = (Instant::now(), progress(&format!("Waiting until {node} is Ready"), None));
    loop {
        let why = match fleet.node(node).await {
            Ok(found) => match found.context("the node is gone")?.why_not_ready() {
                Some(why) => why.to_owned(),
                None => return Ok(()),
            },
            Err(error) if matches!(error.downcast_ref(), Some(ApiError::Forbidden(_))) => {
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
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
