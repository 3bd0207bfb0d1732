//! Ctrl-C and SIGTERM, for a command that has work to finish first.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// By default it catches nothing.
#[derive(Default)]
pub struct Interrupt(Option<[Signal; 2]>);

impl Interrupt {
    /// From here on, neither signal ends the process.
    pub fn catch() -> io::Result<Self> {
        Ok(Self(Some([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?])))
    }

    /// Gives `None` if a signal comes first, or has come since the last call.
    pub async fn unless<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let Some([interrupt, terminate]) = &mut self.0 else { return Some(work.await) };
        tokio::select! {
            biased;
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
            done = work => Some(done),
        }
    }
}
