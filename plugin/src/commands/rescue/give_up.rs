//! `--give-up`: a small drain, in which the agent does only the part that a sunk kubelet cannot do.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail, ensure};
use bilgepump_common::give_up::MOST_PODS;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::drain::Drain;
use super::order::{Orders, Swept};
use super::plan::{NeedsAPlan, Plan, PlannedPod, plan};
use super::summary::{self, each, stays_over_the_cap};
use crate::cluster::AgentError;
use crate::text::printable;

pub enum Ended {
    /// With the summary of its sweeps.
    Swept(Value),
    /// With the summary of its last look, and why no plan was carried out.
    Refused(Value, &'static str),
}

/// Makes one plan, and carries it out.
pub async fn run(orders: &mut Orders<'_>, drain: &mut Drain<'_>, is_agreed: bool) -> Result<Ended> {
    let (node, wants_json) = (&*orders.agent.node, orders.fleet.wants_json());
    // Only a sweep shows which finished pods cannot be removed. It may stand in for a look once it has been agreed to.
    let has_swept = orders.tally.is_some();
    let look = if has_swept { orders.sweep(Vec::new()).await? } else { orders.look().await? };
    let (plan, mut summary) = (plan_for(orders, &look, None).await?, look.summary);
    if !wants_json {
        plan.print(node)?;
    }
    (summary["plan"], summary["in_the_way"]) = (json!([]), json!([]));
    let pods = match plan {
        Plan::GiveUp(pods) => pods,
        Plan::InTheWay(pods) => {
            summary["in_the_way"] = json!(pods);
            return Ok(Ended::Refused(summary, "the pods that would have to leave may not be evicted"));
        }
        Plan::NotEnough => {
            if !wants_json {
                summary::print_shortfall(&summary)?;
            }
            let is_cut = look.outlook.is_some_and(|outlook| outlook.pods.len() >= MOST_PODS);
            let why = if is_cut {
                "giving up as many pods as the agent can name would not be enough"
            } else {
                "giving pods up would not be enough"
            };
            return Ok(Ended::Refused(summary, why));
        }
    };
    summary["plan"] = json!(pods);
    if !(is_agreed || (has_swept && pods.is_empty()) || (!wants_json && is_confirmed(node).await?)) {
        return Ok(Ended::Refused(summary, "--yes carries this plan out"));
    }
    let mut swept = carry_out(&pods, orders, drain).await?;
    (swept["plan"], swept["in_the_way"]) = (summary["plan"].take(), json!([]));
    Ok(Ended::Swept(swept))
}

async fn plan_for(orders: &Orders<'_>, look: &Swept, only: Option<&[PlannedPod]>) -> Result<Plan> {
    if !stays_over_the_cap(&look.summary) {
        return Ok(Plan::GiveUp(Vec::new()));
    }
    let outlook = look.outlook.as_ref().ok_or(AgentError::TooOld)?;
    if let Some(obstacle) = &outlook.obstacle {
        bail!("giving pods up would free nothing: {obstacle}");
    }
    // One failure may be that pod's own.
    let removals_fail = each(&look.summary, "failures").count() > 1 && look.summary["removed"]["sandboxes"] == 0;
    match outlook.pods.is_empty() {
        true => Ok(Plan::NotEnough),
        false => plan(orders.fleet, &orders.agent.node, outlook, only, removals_fail).await,
    }
}

async fn carry_out(agreed: &[PlannedPod], orders: &mut Orders<'_>, drain: &mut Drain<'_>) -> Result<Value> {
    let not_enough = NeedsAPlan(format!("the plan is not enough to get {} under the cap", orders.agent.node));
    let safe = orders.sweep(Vec::new()).await?.summary;
    if safe["dry_run"] == true || !stays_over_the_cap(&safe) {
        return Ok(safe);
    }
    ensure!(!agreed.is_empty(), not_enough);
    drain.cordon().await?;
    // More pods may have been bound here since the plan, and fewer may be needed.
    let look = orders.sweep(Vec::new()).await?;
    let Plan::GiveUp(mut pods) = plan_for(orders, &look, Some(agreed)).await? else { bail!(not_enough) };
    let (uids, left) = (Vec::from_iter(pods.iter().map(|pod| pod.uid.clone())), look.outlook.unwrap_or_default().left);
    // Only a stop shows whether the CNI lets a sandbox go. So one pod goes ahead, unless that would wake kubelet.
    let goes_ahead =
        pods.iter().position(|pod| pod.holds.total() > 0).filter(|&at| left.less(pods[at].holds).over_cap());
    if let Some(first) = goes_ahead.filter(|_| pods.iter().any(|pod| !pod.is_deleted)).map(|at| pods.remove(at)) {
        drain.evict(std::slice::from_ref(&first)).await?;
        let swept = orders.sweep(uids.clone()).await?.summary;
        if !stays_over_the_cap(&swept) || !each(&swept, "given_up").any(|pod| pod["uid"] == *first.uid) {
            return Ok(swept);
        }
    }
    drain.evict(&pods).await?;
    let Swept { summary, outlook } = orders.sweep(uids.clone()).await?;
    let holders = outlook.unwrap_or_default().pods;
    let all_have_gone = holders.iter().all(|pod| !uids.contains(&pod.uid) || pod.holds.total() == 0);
    let others_have_grown = all_have_gone && !holders.is_empty() && stays_over_the_cap(&summary);
    ensure!(!others_have_grown, NeedsAPlan::over_the_cap_again(&orders.agent.node));
    Ok(summary)
}

/// Without a terminal the answer is no.
async fn is_confirmed(node: &str) -> io::Result<bool> {
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Ok(false);
    }
    write!(io::stderr(), "Rescue {} in this way? [y/N] ", printable(node))?;
    let line = BufReader::new(tokio::io::stdin()).lines().next_line().await?;
    Ok(line.is_some_and(|line| ["y", "yes"].contains(&&*line.trim().to_lowercase())))
}
