//! `kubectl bilgepump`: the agents of a whole cluster, from a laptop.
//!
//! `src/README.md` is the map of these modules.

mod args;
mod cluster;
mod commands;
mod dispatch;
mod output;

use bilgepump_common::text;

fn main() -> std::process::ExitCode {
    dispatch::main()
}
