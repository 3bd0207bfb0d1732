//! The format and the level of the log, and the way that it takes to standard error.

use std::io;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

const MOST_QUEUED_LINES: usize = 1024;
const LONGEST_FLUSH: Duration = Duration::from_secs(2);

static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// The lines that are yet to be written.
#[must_use]
pub struct Backlog(Option<WorkerGuard>);

pub fn init(format: Format, level: Level, daemon: bool) -> Backlog {
    // A library's own logs may quote requests and replies, and those hold secrets.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    // Standard error ends on the node's disk. When that stalls, every loop that logs would stall with it.
    let (writer, guard) = if daemon {
        let builder = NonBlockingBuilder::default().buffered_lines_limit(MOST_QUEUED_LINES).thread_name("log");
        let (queue, guard) = builder.finish(io::stderr());
        DROPPED.get_or_init(|| queue.error_counter());
        (BoxMakeWriter::new(queue), Some(guard))
    } else {
        (BoxMakeWriter::new(io::stderr), None)
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let lines = match format {
        Format::Json => lines.json().flatten_event(true).boxed(),
        Format::Text if daemon => lines.boxed(),
        Format::Text => lines.without_time().boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
    Backlog(guard)
}

/// The lines for which the queue had no room.
pub fn dropped_lines() -> u64 {
    DROPPED.get().map_or(0, |counter| counter.dropped_lines() as u64)
}

impl Backlog {
    /// Waits until they are written, unless standard error is stalled.
    pub fn flush(self) {
        let Some(guard) = self.0 else { return };
        // A guard that finds the queue full says so on standard output, which may be stalled too.
        let (flushing, flushed) = mpsc::channel::<()>();
        std::thread::spawn(move || drop((guard, flushing)));
        flushed.recv_timeout(LONGEST_FLUSH).ok();
    }
}
