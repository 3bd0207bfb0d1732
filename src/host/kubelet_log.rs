//! The end of kubelet's own log.

use std::io::SeekFrom;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::process::Command;

use super::kubelet::Kubelet;

const TAIL_BYTES: u64 = 4 << 20;

impl Kubelet {
    /// Its standard error is a file, or else leads to systemd's journal, whose files only `journalctl` can read.
    pub async fn recent_log(&self) -> Result<String> {
        let pid = self.pid().context("kubelet's process cannot be seen, and so neither can its log")?;
        let (path, mut bytes) = (format!("/proc/{pid}/fd/2"), Vec::new());
        let target = tokio::fs::metadata(&path).await.context("cannot find kubelet's log")?;
        if target.is_file() {
            let mut file = tokio::fs::File::open(&path).await?;
            file.seek(SeekFrom::Start(target.len().saturating_sub(TAIL_BYTES))).await?;
            file.take(TAIL_BYTES).read_to_end(&mut bytes).await?;
        } else {
            let mut command = Command::new("journalctl");
            command.args(["--quiet", "--output=cat", "--lines=10000", "--boot"]).arg(format!("_PID={pid}"));
            bytes =
                command.stdin(Stdio::null()).kill_on_drop(true).output().await.context("cannot run journalctl")?.stdout;
            ensure!(!bytes.is_empty(), "kubelet's log is neither a file nor in systemd's journal");
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
