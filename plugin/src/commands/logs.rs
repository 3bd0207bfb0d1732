//! `logs`: from kubelet while it has the container, and from the agent once the record is gone.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Context, Result, ensure};
use bilgepump_common::run::Run;

use super::locate::{Located, locate, locate_run};
use super::subject::{Subject, What};
use super::{agent_log, kubelet_log, tenant};
use crate::args::LogRequest;
use crate::cluster::{Agent, Fleet, Pod, is_forbidden};
use crate::output::{Closed, Shortcomings, say};
use crate::text::causes;

struct Printer<'a> {
    fleet: &'a Fleet,
    /// By node. Each is looked up only when it is first needed, since a tenant may lack the right.
    agents: HashMap<String, Agent>,
    shortcomings: Shortcomings,
    was_refused: bool,
}

pub async fn run(fleet: &Fleet, request: &LogRequest) -> Result<Shortcomings> {
    let subject = Subject::of(fleet, &request.target.pod).await?;
    let mut printer = Printer { fleet, agents: HashMap::new(), shortcomings: Vec::new(), was_refused: false };
    let printed = match &subject.what {
        What::Pod(name) => printer.pod(&subject.namespace, name, request).await,
        What::Run(run) => printer.run(&subject.namespace, run, request).await,
    };
    if printer.was_refused || printed.as_ref().is_err_and(is_forbidden) {
        tenant::advise("logs", &subject);
    }
    match printed {
        Err(error) if printer.shortcomings.is_empty() => return Err(error),
        printed => printer.shortcomings.extend(printed.err().map(|error| causes(error.as_ref()))),
    }
    Ok(printer.shortcomings)
}

impl Printer<'_> {
    async fn pod(&mut self, namespace: &str, name: &str, request: &LogRequest) -> Result<()> {
        let located = locate(self.fleet, namespace, name, &request.target).await?;
        let containers = located.pod.as_ref().map(|pod| chosen(pod, request)).transpose()?;
        self.containers(&located, containers, request).await
    }

    /// One pod's failure does not cost the others.
    async fn run(&mut self, namespace: &str, run: &Run, request: &LogRequest) -> Result<()> {
        let request = &LogRequest { all_containers: request.container.is_none(), prefix: true, ..request.clone() };
        let is_wanted = |name: &&str| request.container.as_deref().is_none_or(|wanted| wanted == *name);
        let mut has_any = false;
        for located in &locate_run(self.fleet, namespace, run, &request.target).await?.0 {
            let containers = located.pod.as_ref().map(|pod| Vec::from_iter(pod.started_containers().filter(is_wanted)));
            has_any |= containers.as_ref().is_none_or(|containers| !containers.is_empty());
            if let Err(error) = self.containers(located, containers, request).await {
                self.was_refused |= is_forbidden(&error);
                self.shortcomings.push(format!("{}: {}", located.name, causes(error.as_ref())));
            }
        }
        let named = request.container.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
        ensure!(has_any, "no container{named} of {run} has started");
        Ok(())
    }

    /// With no `names`, the agent chooses as `request` says.
    async fn containers(&mut self, at: &Located, names: Option<Vec<&str>>, request: &LogRequest) -> Result<()> {
        let one = |name: &str| LogRequest { container: Some(name.into()), all_containers: false, ..request.clone() };
        for part in names.map_or(vec![request.clone()], |names| names.into_iter().map(one).collect()) {
            let mut printed = self.print(at, &part).await;
            // `| head` has all that it wanted, but that must not hide that a later container's log is gone.
            if part.all_containers && printed.as_ref().is_err_and(anyhow::Error::is::<Closed>) {
                printed = self.print(at, &LogRequest { tail: 0, ..part }).await;
            }
            match printed {
                Err(error) if error.is::<Closed>() => {}
                printed => self.shortcomings.extend(printed?),
            }
        }
        Ok(())
    }

    async fn print(&mut self, at: &Located, request: &LogRequest) -> Result<Shortcomings> {
        let (fleet, mut why_not) = (self.fleet, None);
        if let Some((pod, container)) = at.pod.as_ref().zip(request.container.as_deref()) {
            why_not = kubelet_log::print(&fleet.api, pod, container, request).await?;
            if why_not.is_none() {
                return Ok(Vec::new());
            }
        }
        let from_agent = async {
            let agent = match self.agents.entry(at.node.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(fleet.agent_on(&at.node).await?),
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
