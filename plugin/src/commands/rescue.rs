//! `rescue`: a sweep on one node, and the wait for its kubelet.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::args::RescueRequest;
use crate::cluster::{ApiError, Fleet, Sink};
use crate::output::{self, Shortcomings, field, progress};
use crate::text::{causes, count, size};

const LISTS: [&str; 2] = ["containers", "sandboxes"];

pub async fn run(fleet: &Fleet, RescueRequest { node, set, wait }: &RescueRequest) -> Result<Shortcomings> {
    let agent = fleet.agent_on(node).await?;
    let settings: Vec<String> = set.iter().map(|setting| format!("--set={setting}")).collect();
    // `--no-dry-run` would win over a `--set` that asks for a dry run.
    let decided = set.iter().any(|setting| setting.split('=').next().is_some_and(|key| key.contains("dry_run")));
    let mut command = vec!["sweep", "--output=json", if decided { "--set=gc.dry_run=false" } else { "--no-dry-run" }];
    command.extend(settings.iter().map(String::as_str));
    let bar = progress(&format!("Sweeping {node}"), None);
    let mut answer = fleet.run(&agent, &command, Sink::Kept).await?;
    drop(bar);
    let mut sweep = answer.json().with_context(|| format!("on {node}"))?;
    answer.falls_short(sweep["problems"].as_array().into_iter().flatten().map(field));
    let mut shortcomings = answer.finish();
    if !fleet.wants_json() {
        print(&sweep)?;
    }

    let over_cap = LISTS.iter().any(|list| sweep["after_bytes"][list].as_u64() > sweep["limit_bytes"].as_u64());
    let ready = match over_cap || sweep["dry_run"] == true {
        true => Err(format!("{node} is not rescued")),
        false => await_ready(fleet, node, *wait).await.map_err(|error| causes(error.as_ref())),
    };
    if fleet.wants_json() {
        sweep["ready"] = ready.is_ok().into();
        output::json(&sweep)?;
    } else if ready.is_ok() {
        output::print(&format!("\n{node} is Ready."))?;
    }
    shortcomings.extend(ready.err());
    Ok(shortcomings)
}

fn print(sweep: &Value) -> io::Result<()> {
    let removed = |key: &str, noun| count(sweep["removed"][key].as_u64().unwrap_or(0) as usize, noun);
    let records = format!("{} and {}", removed("containers", "container"), removed("sandboxes", "sandbox"));
    output::print(&format!("Removed {} on {}: {records}.\n\n", removed("pods", "pod"), field(&sweep["node"])))?;
    let share = |bytes: &Value| match bytes.as_u64().zip(sweep["limit_bytes"].as_u64()) {
        Some((bytes, limit)) => format!("{} ({}%)", size(bytes), bytes.saturating_mul(100) / limit.max(1)),
        None => "-".to_owned(),
    };
    let row = |list: &str| [list.to_owned(), share(&sweep["before_bytes"][list]), share(&sweep["after_bytes"][list])];
    output::table(["LIST", "BEFORE", "AFTER"], LISTS.into_iter().map(row))?;
    if sweep["shortfall"].is_object() { print_shortfall(&sweep["shortfall"]) } else { Ok(()) }
}

fn print_shortfall(shortfall: &Value) -> io::Result<()> {
    let each = |key: &str| shortfall[key].as_array().into_iter().flatten();
    let bytes = |it: &Value| size(it["bytes"].as_u64().unwrap_or(0));
    let (list, left) = (field(&shortfall["list"]), bytes(shortfall));
    output::print(&format!("\nSafe removals are not enough: the list of {list} stays at {left}.\n\n"))?;
    let groups = each("kept").map(|it| [field(&it["reason"]), field(&it["pods"]), bytes(it), field(&it["remedy"])]);
    output::table(["KEPT FOR", "PODS", "SIZE", "REMEDY"], groups)?;
    output::print("\n")?;
    let name = |pod: &Value| format!("{}/{}", field(&pod["namespace"]), field(&pod["pod"]));
    let pods = each("largest_pods").map(|pod| [name(pod), bytes(pod), field(&pod["reason"])]);
    output::table(["LARGEST POD", "SIZE", "KEPT FOR"], pods)?;
    shortfall["last_resort"].as_str().map_or(Ok(()), |advice| output::print(&format!("\n{advice}")))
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
