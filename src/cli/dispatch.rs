//! Runs the command that was asked for, and gives the exit status.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use bilgepump_common::exit::{BAD_INPUT, DONE, FELL_SHORT, Receipt};
use bilgepump_common::output::say;
use clap::Parser;
use tracing::Level;

use super::args::{Cli, Command};
use super::output::{Out, Shortcomings};
use super::why::command as why;
use super::{config, doctor, generate, history, list, logs, pin, rollout, status, sweep};
use crate::cluster::http_get;
use crate::config::Problems;
use crate::logging::{self, Format};
use crate::text::causes;

pub fn main() -> ExitCode {
    let cli = Cli::parse().gathered();
    let daemon = matches!(cli.command, Command::Run(_));
    let format = cli.options.log_format.unwrap_or(if daemon { cli.options.output } else { Format::Text });
    let level = cli.options.log_level.unwrap_or(if daemon { Level::INFO } else { Level::WARN });
    let backlog = logging::init(format, level, daemon);
    let (mut out, wants_receipt) = (Out::new(cli.options.output), cli.options.receipt);

    let result = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into);
    let result = result.and_then(|runtime| {
        let result = runtime.block_on(dispatch(cli, &mut out));
        runtime.shutdown_background();
        result
    });
    let (failure, mut lines) = match result.map_err(anyhow::Error::downcast::<Problems>) {
        Ok(shortcomings) => (FELL_SHORT, shortcomings),
        Err(Ok(problems)) => (BAD_INPUT, problems.0),
        Err(Err(error)) => (FELL_SHORT, vec![causes(error.as_ref())]),
    };
    let unwritten = out.flush().err().map(|error| error.to_string());
    lines.extend(unwritten.filter(|error| !lines.iter().any(|line| line.contains(error))));
    let status = if lines.is_empty() { DONE } else { failure };

    if format == Format::Json {
        lines.drain(..).for_each(|line| tracing::error!("{line}"));
    }
    backlog.flush();
    lines.iter().for_each(|line| say(&format!("error: {line}")));
    if wants_receipt {
        say(&Receipt { bytes: out.stdout.bytes_written(), status }.to_string());
    }
    status.into()
}

async fn dispatch(cli: Cli, out: &mut Out) -> Result<Shortcomings> {
    let (sources, access) = (cli.sources(), cli.access());
    let load = || sources.read().load().map(|loaded| loaded.config);
    match cli.command {
        Command::Run(_) => crate::daemon::run(sources, access).await.map(|()| Vec::new()),
        Command::Status => status::run(&load()?, access, out).await,
        Command::List { what, filter } => list::run(&load()?, access, what, &filter, out).await,
        Command::Sweep { give_up, .. } => sweep::run(sources, give_up, access, out).await,
        Command::Why(pod) => why::run(&load()?, access, &pod, out).await,
        Command::History(filter) => history::run(&load()?, access, &filter, out).await,
        Command::Logs(request) => logs::run(&load()?, &request, out),
        Command::Doctor(request) => doctor::run(&sources, access, &request, out).await,
        Command::Pin { cpus, undo } => pin::run(&load()?, cpus, undo, out).await,
        Command::Config(command) => config::run(command, &sources, out),
        Command::Generate { what } => generate::run(what, out),
        Command::Metrics { address, route } => {
            out.write_all(http_get(&address, &route).await?.as_bytes())?;
            Ok(Vec::new())
        }
        Command::Rollout { namespace, release, settings } => {
            rollout::run(access, &namespace, &release, settings, out).await
        }
    }
}
