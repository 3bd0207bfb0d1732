//! Standard output and standard error.

use std::io::{self, BufWriter, Write};

use crate::text::printable;

/// Standard output, to which a closed pipe is no error. `| head` has all that it wanted, so the rest is dropped,
/// and the command goes on to find its own exit status. Whoever has much to write should ask `is_closed`.
pub struct Stdout {
    /// `None` once the pipe is closed.
    stream: Option<BufWriter<io::Stdout>>,
    bytes: u64,
}

impl Default for Stdout {
    fn default() -> Self {
        Self { stream: Some(BufWriter::new(io::stdout())), bytes: 0 }
    }
}

impl Stdout {
    pub fn is_closed(&self) -> bool {
        self.stream.is_none()
    }

    /// How many it was given, whether or not they were read.
    pub fn bytes_written(&self) -> u64 {
        self.bytes
    }

    fn attempt(&mut self, work: impl FnOnce(&mut BufWriter<io::Stdout>) -> io::Result<()>) -> io::Result<()> {
        match self.stream.as_mut().map(work) {
            Some(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => self.stream = None,
            Some(Err(error)) => return Err(cut_short(&error)),
            _ => {}
        }
        Ok(())
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes += bytes.len() as u64;
        self.attempt(|stream| stream.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(Write::flush)
    }
}

/// The error for output that could not be written, as on a full disk.
pub fn cut_short(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("the output was cut short: {error}"))
}

/// Goes through the rows twice, so that a long table is never held in memory.
pub fn table<const N: usize>(
    out: &mut impl Write,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]> + Clone,
) -> io::Result<()> {
    let rows = std::iter::once(header.map(str::to_owned)).chain(rows);
    let mut widths = [0; N];
    for row in rows.clone() {
        widths = std::array::from_fn(|column| widths[column].max(printable(&row[column]).chars().count()));
    }
    for row in rows {
        let line: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{:width$}   ", printable(cell))).collect();
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

/// A line on standard error. If that is closed, there is nobody to tell.
pub fn say(line: &str) {
    writeln!(io::stderr(), "{line}").unwrap_or_default();
}

/// What `kubectl logs --prefix` begins each line with.
pub fn log_prefix(pod: &str, container: &str) -> String {
    format!("[pod/{}/{}] ", printable(pod), printable(container))
}
