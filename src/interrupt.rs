//! Ctrl-C and SIGTERM, for a process that has work to finish first.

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

    /// Waits for a signal, unless one has come since the last call. Safe to cancel.
    pub async fn next(&mut self) {
        let Some([interrupt, terminate]) = &mut self.0 else { return std::future::pending().await };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    /// Gives `None` if a signal comes first.
    pub async fn unless<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.next() => None,
            done = work => Some(done),
        }
    }
}
