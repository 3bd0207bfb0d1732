//! What is printed. Whatever came from an agent or a pod goes through here, and stays text.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
pub use bilgepump_common::exit::Shortcomings;
pub use bilgepump_common::output::or_dash;
use bilgepump_common::output::{self as common, Stdout, cut_short};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, BufWriter};

use crate::text::printable;

pub fn print(text: &str) -> io::Result<()> {
    let mut out = Stdout::default();
    text.lines().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    out.flush()
}

/// JSON itself escapes only the controls of ASCII.
pub fn json(value: &impl Serialize) -> io::Result<()> {
    let mut out = Stdout::default();
    for c in serde_json::to_string_pretty(value)?.chars() {
        let mut buffer = [0; 4];
        let text = &*c.encode_utf8(&mut buffer);
        match c > '~' && printable(text) != text {
            true => write!(out, "\\u{:04x}", u32::from(c))?,
            false => out.write_all(text.as_bytes())?,
        }
    }
    writeln!(out)?;
    out.flush()
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]> + Clone) -> io::Result<()> {
    let mut out = Stdout::default();
    common::table(&mut out, header, rows)?;
    out.flush()
}

pub fn say(line: &str) {
    common::say(&printable(line));
}

/// Standard output for a log, which alone goes out byte for byte. A slow reader holds up no signal and no timeout.
pub struct LogOutput(BufWriter<tokio::io::Stdout>);

/// The reader has gone, so the rest of the log need not be fetched.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub struct Closed;

impl LogOutput {
    pub fn new() -> Self {
        Self(BufWriter::with_capacity(64 << 10, tokio::io::stdout()))
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).await.map_err(unwritten)
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.0.flush().await.map_err(unwritten)
    }
}

fn unwritten(error: io::Error) -> anyhow::Error {
    if error.kind() == io::ErrorKind::BrokenPipe { Closed.into() } else { cut_short(&error).into() }
}

/// Drawn only on a terminal, and wiped when it is dropped.
pub fn progress(what: &str, nodes: Option<usize>) -> ProgressBar {
    let (bar, template) = match nodes {
        Some(nodes) => (ProgressBar::new(nodes as u64), "{msg} {wide_bar} {pos}/{len} nodes"),
        None => (ProgressBar::new_spinner(), "{spinner} {msg} ({elapsed})"),
    };
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| bar.style()));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar.with_message(what.to_owned()).with_finish(ProgressFinish::AndClear)
}

/// A field of an agent's JSON, which an agent of another version may lack.
pub fn field(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => printable(text).into_owned(),
        other => other.to_string(),
    }
}
