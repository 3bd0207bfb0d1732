//! bilgepump keeps finished containers from sinking a Kubernetes node.
//!
//! `src/README.md` is the map of these modules. They are a library only so that `main.rs` and the benchmark
//! of who pays can share them, and nothing that it exports is promised to last.

mod backoff;
mod cli;
mod clock;
mod cluster;
mod config;
mod contract;
mod cri;
mod daemon;
mod doctor;
mod errors;
mod file;
mod gc;
mod host;
mod interrupt;
mod inventory;
mod logging;
mod metrics;
mod model;
mod node;
mod pin;

use bilgepump_common::text;

pub use cli::main;
#[cfg(feature = "replay")]
pub use {
    config::{Config, Gc, Rule},
    gc::policy::{SweepState, fixture, plan},
    model::{CAP, CRITICAL, DefaultRetention, ExpectedRecords, Now, Retention},
};
