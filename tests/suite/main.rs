//! The product from outside, by feature.
//!
//! A test marked `#[ignore]` runs a real node, and needs root and `tests/rig/install`. `make test`
//! runs those too. The others run the simulated one.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod admission;
mod chart;
mod collection;
mod config;
mod daemon;
mod deploy;
mod disk;
mod doctor;
mod dry_run;
mod early_removal;
mod estimate;
mod fairness;
mod faults;
mod fleet;
mod give_up;
mod history;
mod hosts;
mod install;
mod kubelet;
mod late_keep;
mod layout;
mod leftovers;
mod listing;
mod logs;
mod memory;
mod monitoring;
mod orders;
mod outages;
mod pacing;
mod packaging;
mod pinning;
mod promises;
mod release;
mod reload;
mod rescue;
mod retention;
mod runs;
mod shortfall;
mod simulation;
mod stalls;
mod storms;
mod systemd;
mod watch;
mod why;
mod wrong_runtime;
