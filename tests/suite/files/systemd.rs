//! The unit in deploy/host, as systemd reads it.

use std::process::Command;

use crate::support::node::ROOT;
use crate::support::process::{product, run};

#[test]
#[ignore = "needs systemd"]
fn systemd_finds_no_fault_in_the_unit_and_rates_its_exposure_at_most_2_4() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("bilgepump.service");
    let unit = std::fs::read_to_string(format!("{ROOT}/deploy/host/bilgepump.service")).unwrap();
    std::fs::write(&copy, unit.replace("/usr/local/bin/bilgepump", product().to_str().unwrap())).unwrap();
    let analyze = |arguments: &str| run(Command::new("systemd-analyze").args(arguments.split(' ')).arg(&copy)).ok();

    // An unknown key or a bad value is only a warning, which names the file.
    let warnings = analyze("verify --man=no").stderr;
    assert!(!warnings.contains("bilgepump"), "{warnings}");
    analyze("security --offline=true --threshold=24");
}
