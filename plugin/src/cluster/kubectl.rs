//! Runs kubectl, which knows every way of logging in.

use std::ffi::OsString;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};

use crate::output::LogOutput;

/// More than the JSON of a node with the most records that an agent accepts.
const MOST_OUTPUT: u64 = 512 << 20;

pub struct Kubectl {
    pub flags: Vec<OsString>,
}

/// What becomes of a command's standard output.
#[derive(Clone, Copy, PartialEq)]
pub enum Sink {
    Kept,
    /// Byte for byte, as it comes.
    Printed,
}

pub struct Output {
    pub code: Option<i32>,
    /// Empty if it was printed.
    pub stdout: String,
    pub stdout_bytes: u64,
    pub stderr: String,
}

impl Kubectl {
    /// It is ended when the child is dropped. It keeps our standard input, on which a login may ask for a password.
    pub fn start(&self, arguments: &[&str]) -> Result<(Child, ChildStdout, ChildStderr)> {
        let mut command = Command::new("kubectl");
        command.args(&self.flags).args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().context("cannot run kubectl, which must be on PATH")?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).context("kubectl has no output")?;
        Ok((child, stdout, stderr))
    }

    pub async fn run(&self, arguments: &[&str], sink: Sink) -> Result<Output> {
        let (mut child, stdout, stderr) = self.start(arguments)?;
        let stdout = async { if sink == Sink::Kept { keep(stdout).await } else { print(stdout).await } };
        let ((stdout, stdout_bytes), (stderr, _)) = tokio::try_join!(stdout, keep(stderr))?;
        Ok(Output { code: child.wait().await?.code(), stdout, stdout_bytes, stderr })
    }

    /// With no context, as when `--server` stands in for one, it is `default`.
    pub async fn context_namespace(&self) -> Result<String> {
        let view = ["config", "view", "--minify", "--output=jsonpath={.contexts[0].context.namespace}"];
        let Output { code, stdout, .. } = self.run(&view, Sink::Kept).await?;
        Ok(if code == Some(0) && !stdout.is_empty() { stdout } else { "default".to_owned() })
    }
}

async fn keep(pipe: impl AsyncRead + Unpin) -> Result<(String, u64)> {
    let mut bytes = Vec::new();
    let read = pipe.take(MOST_OUTPUT).read_to_end(&mut bytes).await? as u64;
    ensure!(read < MOST_OUTPUT, "the answer is over {} MiB", MOST_OUTPUT >> 20);
    Ok((String::from_utf8_lossy(&bytes).into_owned(), read))
}

/// Kubectl could write to our output itself, but it exits 0 when it cannot, and the bytes would go uncounted.
async fn print(mut pipe: ChildStdout) -> Result<(String, u64)> {
    let (mut out, mut buffer, mut bytes) = (LogOutput::new(), vec![0; 64 << 10], 0);
    while let read @ 1.. = pipe.read(&mut buffer).await? {
        out.write(&buffer[..read]).await?;
        out.flush().await?;
        bytes += read as u64;
    }
    Ok((String::new(), bytes))
}
