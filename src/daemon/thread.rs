//! Runs each loop on a thread of its own, where a blocking call holds up no other, and notices one that stands still.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

/// As much as the main thread has. Only the part in use takes memory.
const STACK: usize = 8 << 20;
const BEAT: Duration = Duration::from_secs(7);
/// No pass computes for so many beats. Counting them, and not the time, passes over a pause of the whole process.
const STALLED: u32 = 4;

/// Each thread's name, and how many beats it has missed.
#[derive(Clone, Default)]
pub struct Threads(Vec<(&'static str, Arc<AtomicU32>)>);

impl Threads {
    /// Starts `work` at once. The future gives its result, or an error if it panicked.
    pub fn spawn<T, W>(&mut self, name: &'static str, work: W) -> Result<impl Future<Output = Result<T>> + use<T, W>>
    where
        T: Send + 'static,
        W: AsyncFnOnce() -> T + Send + 'static,
    {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let ((done, result), missed) = (oneshot::channel(), Arc::<AtomicU32>::default());
        self.0.push((name, missed.clone()));
        runtime.spawn(at_each_beat(move || missed.store(0, Relaxed)));
        let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK).spawn(move || {
            done.send(runtime.block_on(work())).ok();
        });
        thread.with_context(|| format!("cannot start the {name} thread"))?;
        Ok(async move { result.await.ok().with_context(|| format!("the {name} thread has failed")) })
    }

    /// For the main thread, which touches no disk.
    pub async fn count_beats(&self) -> Infallible {
        at_each_beat(|| self.0.iter().for_each(|(_, missed)| _ = missed.fetch_add(1, Relaxed))).await
    }

    pub fn stalled(&self) -> Option<&'static str> {
        self.0.iter().find(|(_, missed)| missed.load(Relaxed) >= STALLED).map(|&(name, _)| name)
    }
}

async fn at_each_beat(act: impl Fn()) -> Infallible {
    loop {
        tokio::time::sleep(BEAT).await;
        act();
    }
}
