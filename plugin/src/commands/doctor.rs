//! `doctor`.

use anyhow::{Context, Result};

use crate::cluster::Fleet;
use crate::output::{self, Shortcomings};
use crate::text::count;

pub async fn run(fleet: &Fleet, node: &str) -> Result<Shortcomings> {
    let (agent, on_node) = (fleet.agent_on(node).await?, || format!("on {node}"));
    // The daemon's flags do not hold under `exec`.
    let listen = format!("--set=metrics.listen={}", agent.address);
    // The rest is for kubectl.
    let timeout = fleet.options.timeout.map(|time| format!("--timeout={}s", (time.as_secs() / 4 * 3).max(1)));
    let command = Vec::from_iter(["doctor", &listen].into_iter().chain(timeout.as_deref()));
    let mut answer = fleet.ask_as_wanted(&agent, &command).await.with_context(on_node)?;
    let failures = if fleet.wants_json() {
        let document = answer.json().with_context(on_node)?;
        output::json(&document)?;
        document["failures"].as_u64().unwrap_or(0) as usize
    } else {
        output::print(&answer.stdout)?;
        answer.stdout.lines().filter(|line| line.starts_with("failure ")).count()
    };
    answer.falls_short((failures > 0).then(|| format!("{} failed", count(failures, "check"))));
    Ok(answer.finish())
}
