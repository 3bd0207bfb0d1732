//! `logs`: from kubelet while it has the container, and from the agent once the record is gone.

use anyhow::{Context, Result, ensure};

use super::locate::{Located, locate};
use super::{agent_log, kubelet_log};
use crate::args::LogRequest;
use crate::cluster::{Agent, Fleet, Pod};
use crate::output::{Closed, Shortcomings, say};
use crate::text::causes;

pub async fn run(fleet: &Fleet, request: &LogRequest) -> Result<Shortcomings> {
    let located = locate(fleet, &request.target).await?;
    let parts = match &located.pod {
        Some(pod) => {
            let one =
                |name: &str| LogRequest { container: Some(name.into()), all_containers: false, ..request.clone() };
            chosen(pod, request)?.into_iter().map(one).collect()
        }
        None => vec![request.clone()],
    };
    let (mut shortcomings, mut agent) = (Vec::new(), None);
    for part in parts {
        let mut printed = print(fleet, &located, &part, &mut agent).await;
        // `| head` has all that it wanted, but that must not hide that a later container's log is gone.
        if part.all_containers && printed.as_ref().is_err_and(anyhow::Error::is::<Closed>) {
            printed = print(fleet, &located, &LogRequest { tail: 0, ..part }, &mut agent).await;
        }
        match printed {
            Ok(more) => shortcomings.extend(more),
            Err(error) if error.is::<Closed>() => {}
            Err(error) if shortcomings.is_empty() => return Err(error),
            Err(error) => return Ok([shortcomings, vec![causes(error.as_ref())]].concat()),
        }
    }
    Ok(shortcomings)
}

/// `agent` is looked up only when it is first needed, since a tenant may lack the right.
async fn print(fleet: &Fleet, at: &Located, request: &LogRequest, agent: &mut Option<Agent>) -> Result<Shortcomings> {
    let mut why_not = None;
    if let Some((pod, container)) = at.pod.as_ref().zip(request.container.as_deref()) {
        why_not = kubelet_log::print(&fleet.api, pod, container, request).await?;
        if why_not.is_none() {
            return Ok(Vec::new());
        }
    }
    let from_agent = async {
        let agent = match agent {
            Some(agent) => agent,
            None => agent.insert(fleet.agent_on(&at.node).await?),
        };
        agent_log::print(fleet, agent, at, request).await
    };
    match (from_agent.await, why_not) {
        (Ok(shortcomings), Some(why_not)) if !shortcomings.is_empty() => {
            say(&format!("The agent was asked, since {why_not}."));
            Ok(shortcomings)
        }
        (Err(error), Some(why_not)) => Err(error.context(format!("{why_not}; asking the agent"))),
        (printed, _) => printed,
    }
}

fn chosen<'a>(pod: &'a Pod, request: &'a LogRequest) -> Result<Vec<&'a str>> {
    let names = pod.container_names();
    if request.all_containers {
        return Ok(names);
    }
    let name = request.container.as_deref().or(pod.default_container()).context("the pod has no container")?;
    ensure!(names.contains(&name), "the pod has no container {name}; it has {}", names.join(", "));
    if request.container.is_none() && names.len() > 1 {
        say(&format!("Showing the container {name}, of {}.", names.join(", ")));
    }
    Ok(vec![name])
}
