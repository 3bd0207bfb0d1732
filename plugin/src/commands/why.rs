//! `why`.

use anyhow::{Context, Result};

use super::locate::{Located, locate};
use crate::args::PodRequest;
use crate::cluster::Fleet;
use crate::output::{self, Shortcomings};

pub async fn run(fleet: &Fleet, request: &PodRequest) -> Result<Shortcomings> {
    let Located { name, node, .. } = locate(fleet, request).await?;
    let (agent, on_node) = (fleet.agent_on(&node).await?, || format!("on {node}"));
    let mut answer = fleet.ask_as_wanted(&agent, &["why", &name]).await.with_context(on_node)?;
    if fleet.wants_json() {
        let document = answer.json().with_context(on_node)?;
        answer.falls_short(document["pods"][0].is_null().then(|| format!("the agent found nothing of {name}")));
        output::json(&document)?;
    } else {
        output::print(&answer.stdout)?;
    }
    Ok(answer.finish())
}
