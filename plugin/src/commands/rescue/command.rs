//! The steps of a rescue.

use anyhow::{Context, Result, anyhow, ensure};
use bilgepump_common::lists::Bytes;
use serde_json::{Value, json};

use super::drain::Drain;
use super::give_up::{self, Ended};
use super::order::Orders;
use super::plan::NeedsAPlan;
use super::recovery::{await_kubelet, stays_under_the_cap};
use super::summary::{self, each, messages, stays_over_the_cap};
use crate::args::RescueRequest;
use crate::cluster::Fleet;
use crate::output::{self, Shortcomings, field, say};
use crate::text::causes;

/// A plan falls short if a finished pod cannot be removed, or if the pods that a waking kubelet starts sink it again.
const MOST_PLANS: usize = 3;

pub async fn run(fleet: &Fleet, request: &RescueRequest) -> Result<Shortcomings> {
    let (node, agent) = (&*request.node, fleet.agent_on(&request.node).await?);
    let mut orders = Orders { fleet, agent: &agent, set: &request.set, tally: None };
    let mut drain = Drain::new(fleet, node);
    // A user who may not read the Node can still have it swept.
    let was_down = drain.read_node().await.is_ok_and(|node| node.why_not_ready().is_some());
    let mut plans = 1;
    let (mut sweep, back) = loop {
        let ended = attempt(&mut orders, &mut drain, was_down, request).await;
        match &ended {
            Err(error) | Ok((_, Err(error)))
                if let Some(NeedsAPlan(why)) = error.downcast_ref()
                    && request.give_up
                    && plans < MOST_PLANS =>
            {
                say(&format!("Planning again, since {why}."));
                plans += 1;
            }
            _ => break ended.with_context(|| format!("on {node}"))?,
        }
    };
    if let Ok(left) = back {
        let cordon = drain.finish(left).await.map(Value::from);
        sweep["next_steps"] = each(&sweep, "next_steps").cloned().chain(cordon).collect();
    }
    if fleet.wants_json() {
        sweep["ready"] = back.is_ok().into();
        (sweep["cordoned"], sweep["evicted"]) = (drain.has_cordon.into(), json!(Vec::from_iter(drain.evicted())));
        output::json(&sweep)?;
    } else {
        back.iter().try_for_each(|_| output::print(&format!("\n{node} is Ready.")))?;
        summary::print_next_steps(&sweep)?;
    }
    let problems = each(&sweep, "problems").map(|problem| format!("{node}: {}", field(problem)));
    Ok(problems.chain(back.err().map(|error| causes(error.as_ref()))).collect())
}

/// Returns the summary of the sweeps, and what the node holds once it is back.
async fn attempt(
    orders: &mut Orders<'_>,
    drain: &mut Drain<'_>,
    was_down: bool,
    request: &RescueRequest,
) -> Result<(Value, Result<Bytes>)> {
    let ended = match request.give_up {
        true => give_up::run(orders, drain, request.yes).await?,
        false => Ended::Swept(orders.sweep(Vec::new()).await?.summary),
    };
    match (ended, &request.node) {
        (Ended::Refused(look, why), node) => {
            let unchanged = if orders.tally.is_none() { ", and nothing was changed" } else { "" };
            Ok((look, Err(anyhow!("{node} is not rescued{unchanged}; {why}"))))
        }
        (Ended::Swept(sweep), node) => {
            if let Some(error) = sweep["journal_error"].as_str() {
                say(&format!("{node}: the journal misses some of these removals: {error}"));
            }
            if !orders.fleet.wants_json() {
                summary::print(&sweep)?;
            }
            let back = await_recovery(orders, drain, &sweep, was_down, request).await;
            Ok((sweep, back))
        }
    }
}

/// Returns what the node holds once it is back.
async fn await_recovery(
    orders: &Orders<'_>,
    drain: &Drain<'_>,
    sweep: &Value,
    was_down: bool,
    request: &RescueRequest,
) -> Result<Bytes> {
    ensure!(!stays_over_the_cap(sweep) && sweep["dry_run"] != true, "{} is not rescued", request.node);
    await_kubelet(orders.fleet, &request.node, was_down, request.wait).await?;
    match messages(sweep, "before").over_cap() || was_down || drain.has_cordon {
        true => stays_under_the_cap(orders, drain, request.wait).await,
        false => Ok(messages(sweep, "after")),
    }
}
