//! The steps of a rescue.

use anyhow::{Context, Result, ensure};
use bilgepump_common::lists::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::drain::Drain;
use super::give_up::{self, Ended};
use super::order::Orders;
use super::recovery::{await_kubelet, stays_under_the_cap};
use super::summary::{self, each, stays_over_the_cap};
use crate::args::RescueRequest;
use crate::cluster::Fleet;
use crate::output::{self, Shortcomings, field, say};
use crate::text::causes;

pub async fn run(fleet: &Fleet, request: &RescueRequest) -> Result<Shortcomings> {
    let (node, agent) = (&*request.node, fleet.agent_on(&request.node).await?);
    let (orders, mut drain) = (Orders { fleet, agent: &agent, set: &request.set }, Drain::new(fleet, node));
    // A user who may not read the Node can still have it swept.
    let was_down = drain.read_node().await.is_ok_and(|node| node.why_not_ready().is_some());
    let ended = match request.give_up {
        true => give_up::run(&orders, &mut drain, request.yes).await,
        false => orders.sweep(Vec::new()).await.map(|swept| Ended::Swept(swept.summary)),
    };
    let (mut sweep, back) = match ended.with_context(|| format!("on {node}"))? {
        Ended::Unchanged(look, why) => (look, Err(format!("{node} is not rescued, and nothing was changed; {why}"))),
        Ended::Swept(sweep) => {
            if let Some(error) = sweep["journal_error"].as_str() {
                say(&format!("{node}: the journal misses some of these removals: {error}"));
            }
            if !fleet.wants_json() {
                summary::print(&sweep)?;
            }
            let back = await_recovery(&orders, &drain, &sweep, was_down, request).await;
            (sweep, back.map_err(|error| causes(error.as_ref())))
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
    Ok(each(&sweep, "problems").map(|problem| format!("{node}: {}", field(problem))).chain(back.err()).collect())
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
    match Bytes::deserialize(&sweep["before_bytes"])?.over_cap() || was_down || drain.has_cordon {
        true => stays_under_the_cap(orders, drain, request.wait).await,
        false => Ok(Bytes::deserialize(&sweep["after_bytes"])?),
    }
}
