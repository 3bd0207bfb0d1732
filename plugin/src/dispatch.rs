//! Runs the command that was asked for, and gives the exit status.

use std::io;
use std::process::ExitCode;

use anyhow::{Result, bail};
use bilgepump_common::exit::{BAD_INPUT, DONE, FELL_SHORT};
use http::Method;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{Cli, Command};
use crate::cluster::{AgentError, Fleet};
use crate::commands::{doctor, history, keep, logs, nodes, rescue, top, why};
use crate::output::{Shortcomings, say};
use crate::text::causes;

pub fn main() -> ExitCode {
    let cli = Cli::from_command_line();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into);
    let result = runtime.and_then(|runtime| {
        let result = runtime.block_on(until_interrupted(cli));
        // A write to a reader that has stopped would be waited for.
        runtime.shutdown_background();
        result
    });
    let (status, lines) = match result {
        Ok(shortcomings) if shortcomings.is_empty() => (DONE, shortcomings),
        Ok(shortcomings) => (FELL_SHORT, shortcomings),
        Err(error) => {
            let bad_input = matches!(error.downcast_ref(), Some(AgentError::BadInput(_)));
            (if bad_input { BAD_INPUT } else { FELL_SHORT }, vec![causes(error.as_ref())])
        }
    };
    lines.iter().for_each(|line| say(&format!("error: {line}")));
    status.into()
}

/// Dropping the command ends every kubectl that it started, and removes the proxy's socket.
async fn until_interrupted(cli: Cli) -> Result<Shortcomings> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()];
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    let interrupted = futures_util::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())));
    let rest = if matches!(cli.command, Command::Rescue(_)) { "; a sweep that has begun may go on" } else { "" };
    tokio::select! {
        biased;
        _ = interrupted => bail!("interrupted{rest}"),
        result = dispatch(cli) => result,
    }
}

async fn dispatch(cli: Cli) -> Result<Shortcomings> {
    let writes: &[Method] = match &cli.command {
        Command::Rescue(request) if request.give_up => &[Method::PATCH, Method::POST],
        Command::Rescue(_) | Command::Keep(_) => &[Method::PATCH],
        _ => &[],
    };
    let fleet = &Fleet::connect(cli.options, writes).await?;
    match &cli.command {
        Command::Nodes(request) => nodes::run(fleet, request).await,
        Command::Top(selection) => top::run(fleet, selection).await,
        Command::Keep(request) => keep::run(fleet, request).await,
        Command::Why(request) => why::run(fleet, request).await,
        Command::Logs(request) => logs::run(fleet, request).await,
        Command::History(filter) => history::run(fleet, filter).await,
        Command::Doctor { node } => doctor::run(fleet, node).await,
        Command::Rescue(request) => rescue::run(fleet, request).await,
    }
}
