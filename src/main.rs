//! bilgepump keeps finished containers from sinking a Kubernetes node.
//!
//! `docs/architecture.md` is the map of these modules.

mod backoff;
mod cli;
mod clock;
mod cluster;
mod config;
mod cri;
mod daemon;
mod doctor;
mod file;
mod gc;
mod host;
mod inventory;
mod logging;
mod metrics;
mod model;
mod node;
mod pin;

use bilgepump_common::text;

fn main() -> std::process::ExitCode {
    cli::main()
}
