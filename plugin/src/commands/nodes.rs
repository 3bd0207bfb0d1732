//! `nodes`: every agent's page, as a row for each node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Add;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bilgepump_common::CAP;
use bilgepump_common::page::{Page, Planned};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::figures::{Figures, Status};
use super::scrape::{AT_ONCE, Scraper};
use crate::args::NodesRequest;
use crate::cluster::{Agent, AgentError, ApiError, COMMAND_TIMEOUT, Fleet, Member, NoAgent};
use crate::output::{self, Shortcomings, or_dash, progress, say};
use crate::text::{age, causes, count};

const NAMESPACES_SHOWN: usize = 20;

#[derive(Serialize)]
struct Row {
    node: String,
    ready: bool,
    agent: State,
    agent_pod: Option<String>,
    error: Option<String>,
    #[serde(flatten)]
    figures: Option<Figures>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Answered,
    Absent,
    NotRunning,
    Ambiguous,
    Forbidden,
    TooOld,
    Silent,
}

pub async fn run(fleet: &Fleet, NodesRequest { selection, set }: &NodesRequest) -> Result<Shortcomings> {
    let members = fleet.members(selection.selector.as_deref()).await?;
    let bar = progress("Asking the agents", Some(members.len()));
    let scraper = Scraper::new(fleet);
    let rows = stream::iter(members).map(|member| Row::read(fleet, &scraper, member, set)).buffer_unordered(AT_ONCE);
    let mut rows: Vec<Row> = rows.inspect(|_| bar.inc(1)).try_collect().await?;
    drop(bar);
    rows.sort_by_cached_key(|row| (Reverse(row.fullest()), row.ready, row.node.clone()));

    let (mut planned, mut by_namespace) = (Planned::default(), BTreeMap::<&str, Planned>::new());
    for figures in rows.iter().filter_map(|row| row.figures.as_ref()) {
        planned.add(figures.planned);
        figures.planned_by_namespace.iter().for_each(|(name, it)| by_namespace.entry(name).or_default().add(*it));
    }
    let estimate = rows.iter().filter_map(|row| row.figures.as_ref()?.estimate).reduce(Add::add);
    if fleet.wants_json() {
        output::json(
            &json!({"nodes": rows, "planned": planned, "planned_by_namespace": by_namespace, "estimate": estimate}),
        )?;
    } else {
        let header = [
            "NODE",
            "STATUS",
            "CONTAINERS",
            "SANDBOXES",
            "MODE",
            "WOULD GO",
            "YOUNGEST EARLY",
            "PIN",
            "EST. COST",
            "NOTE",
        ];
        output::table(header, rows.iter().map(Row::cells))?;
        if !set.is_empty() {
            output::print(&format!("\nThat is with {}. The agents' settings have not changed.", set.join(" and ")))?;
        }
        print_planned(planned, by_namespace)?;
        estimate.and_then(|it| it.describe()).map_or(Ok(()), |estimate| output::print(&format!("\n{estimate}")))?;
    }
    scraper.advice().iter().for_each(|advice| say(&format!("warning: {advice}")));
    Ok(shortcomings(&rows))
}

/// With `set`, the plan is that of `bilgepump status`, which has no way to remove anything.
async fn figures(fleet: &Fleet, scraper: &Scraper<'_>, agent: &Agent, set: &[String]) -> Result<Figures> {
    let page = scraper.page(agent).await?;
    if set.is_empty() {
        return Ok(page.into());
    }
    // Its refusal would be taken for one of `set`.
    ensure!(!page.has_bad_settings, "its own settings are bad");
    let flags = Vec::from_iter(set.iter().map(|setting| format!("--set={setting}")));
    let command = Vec::from_iter(["status", "--output=json"].into_iter().chain(flags.iter().map(String::as_str)));
    let status = scraper.exec(agent, &command, fleet.options.timeout.unwrap_or(COMMAND_TIMEOUT)).await?.json()?;
    let plan = Status::deserialize(status).context("the agent could make no plan")?.into();
    Ok(Page { plan, youngest_early_removal: None, ..page }.into())
}

impl Row {
    /// It fails only if the settings are refused.
    async fn read(
        fleet: &Fleet,
        scraper: &Scraper<'_>,
        Member { node, ready, agent }: Member,
        set: &[String],
    ) -> Result<Self> {
        let agent_pod = agent.as_ref().ok().map(|agent| format!("{}/{}", agent.namespace, agent.pod));
        let figures = match agent {
            Ok(agent) => figures(fleet, scraper, &agent, set).await,
            Err(why) => Err(why.into()),
        };
        let figures = match figures {
            Err(error) if matches!(error.downcast_ref(), Some(AgentError::BadInput(_))) => {
                return Err(error.context(format!("on {node}")));
            }
            figures => figures,
        };
        let agent = match figures.as_ref().err().map(|error| (error.downcast_ref(), error.downcast_ref())) {
            None => State::Answered,
            Some((Some(NoAgent::Absent(_)), _)) => State::Absent,
            Some((Some(NoAgent::NotRunning(_)), _)) => State::NotRunning,
            Some((Some(NoAgent::Ambiguous(_)), _)) => State::Ambiguous,
            Some((_, Some(ApiError::Forbidden(_)))) => State::Forbidden,
            Some(_) if figures.as_ref().is_err_and(anyhow::Error::is::<AgentError>) => State::TooOld,
            Some(_) => State::Silent,
        };
        let error = figures.as_ref().err().map(|error| causes(error.as_ref()));
        Ok(Self { node, ready, agent, agent_pod, error, figures: figures.ok() })
    }

    fn fullest(&self) -> Option<u64> {
        Some(self.figures.as_ref()?.message_bytes?.largest())
    }

    fn cells(&self) -> [String; 10] {
        let (node, status) = (self.node.clone(), if self.ready { "Ready" } else { "NotReady" }.to_owned());
        let Some(figures) = &self.figures else {
            let note = match (self.agent, or_dash(self.error.as_ref())) {
                (State::Silent, error) => format!("silent: {error}"),
                (State::Forbidden, _) => "forbidden".to_owned(),
                (_, error) => error,
            };
            let dash = || "-".to_owned();
            return [node, status, dash(), dash(), dash(), dash(), dash(), dash(), dash(), note];
        };
        let share = |bytes: u64| format!("{}%", bytes.saturating_mul(100) / CAP);
        let mode = match (figures.collecting, figures.dry_run) {
            (true, _) => "collecting",
            (false, true) => "dry run",
            (false, false) => "off",
        };
        let youngest = [&figures.youngest_early_removal, &figures.youngest_planned_early];
        let youngest = youngest.into_iter().flatten().min_by_key(|it| it.age_seconds);
        [
            node,
            status,
            or_dash(figures.list_bytes.map(|lists| share(lists.containers))),
            or_dash(figures.list_bytes.map(|lists| share(lists.sandboxes))),
            mode.to_owned(),
            or_dash(figures.list_bytes.map(|_| match figures.planned.early {
                0 => figures.planned.pods().to_string(),
                early => format!("{} ({early} early)", figures.planned.pods()),
            })),
            or_dash(youngest.map(|it| format!("{} ({})", age(Duration::from_secs(it.age_seconds)), it.namespace))),
            or_dash(figures.etcd_pinned.map(|pinned| if pinned { "pinned" } else { "not pinned" })),
            or_dash(figures.estimate.map(|it| it.due + it.retained).filter(|cost| cost.is_worth_acting_on())),
            figures.notes.join(", "),
        ]
    }
}

fn print_planned(all: Planned, by_namespace: BTreeMap<&str, Planned>) -> io::Result<()> {
    if all.pods() == 0 {
        return Ok(());
    }
    output::print(&format!("\n{} would go, {} of them early.", count(all.pods() as usize, "pod"), all.early))?;
    let mut namespaces: Vec<_> = by_namespace.into_iter().filter(|(_, planned)| planned.pods() > 0).collect();
    namespaces.sort_by_key(|(_, planned)| Reverse((planned.early, planned.due)));
    if namespaces.is_empty() {
        return Ok(());
    }
    let rows = namespaces.iter().take(NAMESPACES_SHOWN).map(|(name, planned)| {
        let youngest = planned.youngest_early_age_seconds.map(|seconds| age(Duration::from_secs(seconds)));
        [name.to_string(), planned.due.to_string(), planned.early.to_string(), or_dash(youngest)]
    });
    output::print("\n")?;
    output::table(["NAMESPACE", "DUE", "EARLY", "YOUNGEST EARLY"], rows)?;
    match namespaces.len().saturating_sub(NAMESPACES_SHOWN) {
        0 => Ok(()),
        more => output::print(&format!("-o json has {more} more.")),
    }
}

/// A node may be meant to have no agent, but an agent is meant to answer.
fn shortcomings(rows: &[Row]) -> Shortcomings {
    let forbidden = rows.iter().filter(|row| row.agent == State::Forbidden);
    let mut lines = Vec::from_iter(forbidden.filter_map(|row| row.error.clone()).collect::<BTreeSet<_>>());
    let unread = rows.iter().filter(|row| ![State::Answered, State::Absent].contains(&row.agent)).count();
    if unread > 0 {
        lines.push(format!("the agent could not be read on {unread} of {}", count(rows.len(), "node")));
    } else if rows.iter().all(|row| row.agent == State::Absent) {
        lines.push("no node has an agent".to_owned());
    }
    lines
}
