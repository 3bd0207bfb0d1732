//! What the tarball holds beside the binary.

use std::process::Command;

use crate::support::chart::*;
use crate::support::process::{product, run};
use crate::support::sim::{CRI_O, Sim};

#[test]
fn the_commented_config_is_valid_and_has_every_key_and_so_has_the_manual() {
    let (sim, example) = (Sim::new(CRI_O), file("deploy/host/config.toml"));
    sim.configure(example.replace("\n#", "\n"));
    let shown = sim.bilgepump("config show -o json").ok().json();
    for setting in shown["settings"].as_array().unwrap() {
        assert_ne!(setting["source"], "default", "{setting}");
        assert!(file("docs/configuration.md").contains(setting["key"].as_str().unwrap()), "{setting}");
    }
}

#[test]
fn completions_and_the_man_page_know_the_commands_and_their_flags() {
    for what in ["bash", "zsh", "fish", "man"] {
        let text = run(Command::new(product()).args(["generate", what])).ok().stdout.replace("\\-", "-");
        assert!(text.contains("sweep") && text.contains("dry-run"), "{what}");
    }
}
