//! The two promises: what was written against a release keeps working, and what a release stored opens whole.
//!
//! `tests/released/README.md` says how these same tests made their fixtures.

pub mod interface;
pub mod stored;

use std::path::{Path, PathBuf};

pub use self::stored::{journal_entry, note};

pub const RELEASES: [&str; 3] = ["0.1.0", "0.2.0", "0.2.0-4868819"];

fn fixture(name: &str) -> PathBuf {
    Path::new(crate::support::node::ROOT).join("tests/released").join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(fixture(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// Whether the binary under test is the last release, whose fixtures are to be made.
fn recording() -> bool {
    std::env::var_os("BILGEPUMP_RECORD").is_some()
}
