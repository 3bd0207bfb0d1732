//! A container's log, from kubelet.
//!
//! Kubelet answers with the status 200 even when it fails, and puts its error in place of the log. If it restarts,
//! the API server ends the reply as though it were whole. So the log is always asked for with timestamps, which an
//! error lacks, and it must reach the line that was its last a moment before.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bilgepump_common::output::log_prefix;
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use jiff::Timestamp;
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;

use crate::args::LogRequest;
use crate::cluster::{ApiProxy, Pod, is_forbidden};
use crate::output::LogOutput;
use crate::text::causes;

/// For two lines of the file. A runtime can be set never to split its lines.
const LARGEST_END: usize = 256 << 20;
const PATIENCE: Duration = Duration::from_secs(15);
const CUT: &str = "the log was cut short";

struct Line<'a> {
    time: Timestamp,
    text: &'a [u8],
}

impl<'a> Line<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let (time, text) = line.split_at(memchr::memchr(b' ', line)?);
        Some(Self { time: str::from_utf8(time).ok()?.parse().ok()?, text: &text[1..] })
    }
}

/// The end of a log, which a running container may since have added to.
struct End<'a> {
    last: Line<'a>,
    /// A tail counts each part of a split line, so it may begin within one, with the time of that part.
    may_be_a_part: bool,
}

impl End<'_> {
    fn is(&self, line: &Line) -> bool {
        line.time == self.last.time && line.text.starts_with(self.last.text)
    }

    fn is_within_or_before(&self, line: &Line) -> bool {
        line.time > self.last.time || (self.may_be_a_part && memchr::memmem::find(line.text, self.last.text).is_some())
    }
}

/// Whether kubelet says that a finished pod's first container has no record. That one is removed first.
pub async fn was_collected(api: &ApiProxy, pod: &Pod) -> Result<bool> {
    let Some(container) = pod.started_containers().next().filter(|_| pod.has_finished()) else { return Ok(false) };
    let path = format!("{}/log", pod.metadata.pod_path());
    let query = [("container", container), ("timestamps", "true"), ("tailLines", "0")];
    let answer = tokio::time::timeout(PATIENCE, api.bytes(&path, &query, 4096)).await;
    let error = answer.ok().with_context(|| format!("no answer in {PATIENCE:?}"))??;
    let was_collected = error.starts_with(b"unable to retrieve container logs");
    ensure!(was_collected || error.is_empty(), "{}", String::from_utf8_lossy(&error).trim());
    Ok(was_collected)
}

/// Prints the log, or returns why kubelet has none.
pub async fn print(api: &ApiProxy, pod: &Pod, container: &str, request: &LogRequest) -> Result<Option<String>> {
    let path = format!("{}/log", pod.metadata.pod_path());
    let previous = if request.previous { "true" } else { "" };
    let query = |tail| [("container", container), ("previous", previous), ("timestamps", "true"), ("tailLines", tail)];
    let tail = if request.tail < 0 { String::new() } else { request.tail.to_string() };
    let none = |why: &str| Ok(Some(format!("kubelet gives no log of {container} ({})", why.trim())));

    let end = match api.bytes(&path, &query(if matches!(request.tail, 0 | 1) { &tail } else { "2" }), LARGEST_END).await
    {
        Ok(end) => end,
        Err(error) if is_forbidden(&error) => return Err(error),
        Err(error) => return none(&causes(error.as_ref())),
    };
    let lines: Option<Vec<Line>> = end.split_inclusive(|&byte| byte == b'\n').map(Line::parse).collect();
    let Some(mut lines) = lines else { return none(&String::from_utf8_lossy(&end)) };
    let end = lines.pop().map(|last| End { last, may_be_a_part: lines.is_empty() });

    let body = api.stream(&path, &query(&tail)).await.with_context(|| format!("cannot read the log of {container}"))?;
    let mut body = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let (mut out, mut bytes, mut met, mut passed) = (LogOutput::new(), Vec::new(), false, false);
    let prefix = if request.prefix { log_prefix(&pod.metadata.name, container) } else { String::new() };
    let copied = async {
        while body.read_until(b'\n', &mut bytes).await.context(CUT)? > 0 {
            let Some(line) = Line::parse(&bytes) else { bail!("{CUT}: {}", String::from_utf8_lossy(&bytes).trim()) };
            out.write(prefix.as_bytes()).await?;
            out.write(if request.timestamps { &bytes } else { line.text }).await?;
            // The next log's prefix has to begin a line.
            if request.prefix && !bytes.ends_with(b"\n") {
                out.write(b"\n").await?;
            }
            met |= end.as_ref().is_some_and(|end| end.is(&line));
            passed = end.as_ref().is_some_and(|end| end.is_within_or_before(&line));
            bytes.clear();
        }
        Ok(())
    };
    copied.await.and(out.flush().await)?;
    ensure!(end.is_none() || met || passed, "{CUT}, as when kubelet restarts; ask again");
    Ok(None)
}
