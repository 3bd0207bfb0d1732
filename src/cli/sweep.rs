//! `sweep`: one sweep, and what came of it.

use std::io::{self, Write};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};

use super::dry_run;
use super::output::{Out, Shortcomings};
use super::sizes::print_sizes;
use crate::config::Sources;
use crate::gc::Collector;
use crate::gc::logs::LogPreview;
use crate::gc::once::{Request, Summary, Swept, sweep_once};
use crate::interrupt::Interrupt;
use crate::node::Access;
use crate::text::count;

pub async fn run(sources: Sources, give_up: Vec<String>, access: Access, out: &mut Out) -> Result<Shortcomings> {
    let interrupt = Interrupt::catch()?;
    let bar = ProgressBar::new_spinner().with_message("Listing the runtime").with_finish(ProgressFinish::AndClear);
    // The agent has the same files, but not this command's flags.
    let pause = sources.read().without_flags().salvage().pause;
    let (request, mut collector) = (Request { sources, pause, give_up }, Collector::new(access.clone()));
    let Swept { mut summary, config, pass } = sweep_once(&request, &mut collector, &access, interrupt, &bar).await?;
    if summary.dry_run {
        let logs = LogPreview::after(&pass, &access, &config).await;
        let logs = logs.inspect_err(|error| summary.problems.push(format!("cannot tell which logs would go: {error}")));
        dry_run::print(&pass, &logs.unwrap_or_default(), &summary, out)?;
    } else if out.wants_json() {
        out.json(&summary)?;
    } else {
        print(&summary, out)?;
    }
    Ok(summary.problems)
}

fn print(summary: &Summary, out: &mut Out) -> io::Result<()> {
    match summary.tally.as_ref().filter(|tally| tally.records() > 0) {
        None => writeln!(out, "Removed nothing. `bilgepump sweep --dry-run` gives each pod's reason.")?,
        Some(tally) => {
            let removed = &tally.removed;
            let (containers, sandboxes) = (count(removed.containers, "container"), count(removed.sandboxes, "sandbox"));
            writeln!(out, "Removed {}: {containers} and {sandboxes}.", count(removed.pods, "pod"))?;
            tally.given_up.iter().try_for_each(|pod| writeln!(out, "Gave up {pod}."))?;
        }
    }
    print_sizes(summary, out)?;
    if !summary.next_steps.is_empty() {
        writeln!(out, "\nNext steps:")?;
        summary.next_steps.iter().try_for_each(|step| writeln!(out, "- {step}"))?;
    }
    out.name_node(summary.node.as_deref())
}
