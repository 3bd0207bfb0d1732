//! Standard output: tables for people, JSON for programs.

use std::borrow::Cow;
use std::io::{self, Write};

pub use bilgepump_common::exit::Shortcomings;
pub use bilgepump_common::output::or_dash;
use bilgepump_common::output::{Stdout, table};
use serde::Serialize;

use crate::logging::Format;
use crate::model::CAP;
use crate::text::{printable, size};

pub struct Out {
    pub stdout: Stdout,
    format: Format,
}

impl Out {
    pub fn new(format: Format) -> Self {
        Self { stdout: Stdout::default(), format }
    }

    pub fn wants_json(&self) -> bool {
        self.format == Format::Json
    }

    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut self.stdout, value)?;
        writeln!(self)
    }

    /// Ends a text with the node that it is about. Scripts may count the lines before it.
    pub fn name_node(&mut self, node: Option<&str>) -> io::Result<()> {
        writeln!(self, "Node: {}", node_label(node))
    }

    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl Iterator<Item = [String; N]> + Clone,
    ) -> io::Result<()> {
        table(self, header, rows)
    }
}

impl Write for Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stdout.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}

/// A sequence that is serialized as it is made.
pub struct Lazily<I>(pub I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Lazily<I> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

/// "8.0 MiB (50%)"
pub fn share_of_cap(bytes: u64) -> String {
    format!("{} ({}%)", size(bytes), bytes * 100 / CAP)
}

pub fn node_label(node: Option<&str>) -> Cow<'_, str> {
    printable(node.unwrap_or("(unknown)"))
}
