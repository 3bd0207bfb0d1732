//! No check may hang.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub struct Deadline(Instant);

impl Deadline {
    pub fn after(time: Duration) -> Self {
        Self(Instant::now() + time)
    }

    pub fn or_after(self, time: Duration) -> Self {
        Self(self.0.min(Instant::now() + time))
    }

    pub fn time_left(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    pub async fn bound<T>(self, probe: impl Future<Output = Result<T>>) -> Result<T> {
        let time = self.time_left().as_secs_f64();
        tokio::time::timeout_at(self.0, probe).await.unwrap_or_else(|_| Err(anyhow!("no answer in {time:.0}s")))
    }

    /// For what reads a disk, which can stall. Its thread is left behind.
    pub async fn bound_blocking<T: Send + 'static>(
        self,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.bound(async { tokio::task::spawn_blocking(read).await? }).await
    }
}
