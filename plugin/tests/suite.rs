//! What the plugin does with no cluster. The rest is in the agent's `tests/suite/simulated/fleet.rs`.
//!
//! This has the name of that suite so that `cargo test --test suite` builds the plugin for it.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::process::Command;

const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-bilgepump");

#[test]
fn bad_usage_exits_2_before_kubectl_is_needed_and_a_missing_kubectl_is_named() {
    let empty = tempfile::tempdir().unwrap();
    for (arguments, code, words) in [
        ("why ../secrets", 2, "lower-case letters"),
        ("why a/b/c", 2, "lower-case letters"),
        ("doctor n1?watch", 2, "lower-case letters"),
        ("rescue", 2, "<NODE>"),
        ("history --since 5", 2, "write a duration"),
        ("history --node n1 -l a=b", 2, "cannot be used with"),
        ("logs a -o json", 2, "not as JSON"),
        ("nodes -o yaml", 2, "possible values"),
        ("nodes", 1, "cannot run kubectl, which must be on PATH"),
    ] {
        let ran =
            Command::new(PLUGIN).env_clear().env("PATH", empty.path()).args(arguments.split(' ')).output().unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        assert!(ran.status.code() == Some(code) && said.contains(words), "{arguments}: {said}");
    }
}

#[test]
fn every_flag_and_argument_has_its_text_in_the_help() {
    for command in ["", "nodes", "why", "logs", "history", "doctor", "rescue"] {
        let help = Command::new(PLUGIN).args(command.split_whitespace()).arg("--help").output().unwrap().stdout;
        let help = String::from_utf8(help).unwrap();
        assert!(help.contains("--disable-compression"));
        let lines: Vec<&str> = help.lines().collect();
        for pair in lines.windows(2).filter(|pair| pair[0].trim_start().starts_with(['-', '<'])) {
            let (beside, below) = (pair[0].trim().contains("  "), pair[1].strip_prefix("          "));
            assert!(beside || below.is_some_and(|text| !text.trim().is_empty()), "{command}: {}", pair[0]);
        }
    }
}
