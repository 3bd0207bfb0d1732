//! The product from outside, in folders by what a test costs. `tests/README.md` has the commands.
//!
//! A test marked `#[ignore]` needs `tests/rig/install`, and for a real node root too. A folder may use the helpers of a
//! cheaper one.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod files;
mod latest;
mod long;
mod openshift;
mod own_cluster;
mod runtime;
mod shared_cluster;
mod simulated;
mod upgrade;
