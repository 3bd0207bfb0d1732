//! What the tests, the demo and the benchmarks stand on: a real node, and a simulated one.

#![allow(dead_code, reason = "each of the three uses a part")]
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a test fails")]

pub mod chart;
pub mod cluster;
pub mod cri;
pub mod doctor;
pub mod etcd;
pub mod flood;
pub mod node;
pub mod outage;
pub mod pods;
pub mod process;
pub mod services;
pub mod shared;
pub mod sim;
pub mod systemd;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub const CAP: usize = 16 << 20;

/// Runs the simulated servers and the tests' own clients.
pub static TOKIO: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// Waits for a condition. The deadline only turns a hang into a failure; `BILGEPUMP_PATIENCE` sets its seconds.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Like [`until`], for a moment that soon passes.
#[track_caller]
pub fn promptly(what: &str, mut holds: impl FnMut() -> bool) {
    poll(what, Duration::from_millis(2), || holds().then_some(()));
}

#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(what, Duration::from_millis(500), probe)
}

#[track_caller]
fn poll<T>(what: &str, longest_gap: Duration, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    let patience =
        Duration::from_secs(std::env::var("BILGEPUMP_PATIENCE").map_or(300, |seconds| seconds.parse().unwrap()));
    loop {
        let asked = Instant::now();
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < patience, "gave up waiting until {what}");
        let gap = (began.elapsed() / 10).max(Duration::from_millis(10)).min(longest_gap);
        // A costly probe leaves the cores to what it waits for.
        std::thread::sleep(gap.max(asked.elapsed().min(longest_gap * 4)));
    }
}

/// Text that compresses about as well as the JSON in a real annotation.
pub fn filler(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(7);
    let mut text = String::new();
    while text.len() < bytes {
        text += &format!("--input-parameter=artifact-{:06x} ", random.u32(..1 << 24));
    }
    text.truncate(bytes);
    text
}
