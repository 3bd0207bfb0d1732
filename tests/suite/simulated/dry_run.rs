//! A dry run never passes for success while the node is over the cap.

use crate::support::process::row;
use crate::support::sim::fleet::{Fleet, page_of};
use crate::support::sim::*;
use crate::support::until;

const DOCTOR: &str = "doctor --resolver 127.0.0.1:0";

fn sunk(flavor: Flavor) -> Sim {
    let sim = Sim::new(flavor);
    sim.world().add_many("job", 17, Pod { sandbox_padding: 1 << 20, ..Pod::young() });
    sim
}

#[test]
fn over_the_cap_every_command_names_the_dry_run_and_its_file_and_no_dry_run_rescues() {
    let sim = sunk(CRI_O);
    std::fs::write(sim.path("cluster.toml"), "version = 1\ngc.dry_run = true").unwrap();
    let daemon = sim.daemon("--cluster-config cluster.toml");
    until("it is ready", || daemon.http.is_ready());
    daemon.http.await_pass();
    let log = daemon.process.await_log("over the cap");
    drop(daemon);

    // The daemon has gone, as after an uninstall, and its copy has not.
    for (command, code) in [("sweep", 1), ("status", 0), (DOCTOR, 1)] {
        let ran = sim.bilgepump(command).exits(code).says("this is a dry run").says("state/cluster.toml:2");
        ran.says("outlives an uninstall").says("`bilgepump sweep --no-dry-run`");
    }
    let line = log.lines().find(|line| line.contains("over the cap")).unwrap();
    assert!(["dry run", "cluster.toml:2", "--no-dry-run"].iter().all(|text| line.contains(text)), "{line}");
    assert_eq!(sim.bilgepump("status -o json").json()["paused"]["cause"], "dry_run");
    sim.bilgepump("sweep --dry-run").ok();
    sim.bilgepump("sweep --dry-run --no-dry-run").exits(2);
    assert!(!sim.world().was_touched());

    sim.bilgepump("sweep --no-dry-run").ok();
    assert!(sim.world().sandboxes.len() < 8);
    sim.bilgepump("sweep").ok().says("nothing was removed, because this is a dry run");
}

#[test]
fn collection_that_is_turned_off_is_named_likewise() {
    let sim = sunk(CRI_O);
    let why = "collection is off (gc.enabled, from config.toml:1)";
    sim.configure("gc.enabled = false");
    sim.bilgepump("sweep --no-dry-run").exits(1).says(why).says("--set gc.enabled=true");
    sim.configure("gc.enabled = false\ngc.dry_run = true");
    let rescue = "sweep --no-dry-run --set gc.enabled=true";
    for (command, code) in [("sweep", 1), ("status", 0), (DOCTOR, 1)] {
        sim.bilgepump(command).exits(code).says(why).says(rescue);
    }
    let daemon = sim.daemon("");
    until("the log says so", || ["over the cap", why, rescue].iter().all(|text| daemon.process.log().contains(text)));
    sim.bilgepump(rescue).ok().says("Removed");
}

#[test]
fn nodes_shows_what_other_settings_would_take_and_removes_nothing_whatever_they_are() {
    let (fleet, sim) = (Fleet::new(), Sim::new(CRI_O));
    sim.configure("gc.dry_run = true");
    sim.world().add_many("build", 4, Pod { namespace: "ci", ..Pod::young() });
    sim.world().add_many("load", 2, Pod { namespace: "etl", ..Pod::old() });
    for node in ["n1", "n2"] {
        fleet.add_simulated(node, &sim);
        fleet.serve_page_of(node, &sim, "");
    }
    let nodes = |flags: &str| fleet.plugin(&format!("nodes {flags}"));
    let [today, the_same] = ["-o json", "-o json --set gc.min_age=1m"].map(|flags| nodes(flags).ok().json());
    assert_eq!(today, the_same);
    nodes("--set gc.retention=30m").ok().says("12 pods would go, 0 of them early").says("with gc.retention=30m");
    let early = nodes("--set gc.retention=never --set gc.max_finished_pods=3").ok();
    assert!(row(&early, "n1").starts_with("n1 Ready 0% 0% dry run 3 (3 early) 60m (ci)"), "{early:?}");
    nodes("--set gc.dry_run=false --set gc.retention=0s --set gc.proof=runtime --set gc.settle_time=0s").ok();
    assert!(!sim.world().was_touched() && sim.journal().is_empty() && sim.world().posted_events.is_empty());

    nodes("--set gc.retentoin=1h").exits(2).says("did you mean gc.retention?");
    nodes("--set gc.retention").exits(2).says("KEY=VALUE");
    fleet.add_agent("old", Some(r#"{"held": {}, "removed": {}}"#));
    assert!(row(&nodes("--set gc.retention=1h").exits(1), "old").contains("too old"));
}

#[test]
fn nodes_does_not_count_a_pod_that_went_early_and_only_awaits_its_sandbox_as_due() {
    let (fleet, sim) = (Fleet::new(), Sim::new(CRI_O));
    let sandbox = sim.world().add("long", Pod::young());
    // It ran for two days.
    std::sync::Arc::make_mut(sim.world().sandboxes.get_mut(&sandbox).unwrap()).created_at -= 48 * HOUR;
    sim.world().add("short", Pod::young());
    sim.world().on_call(|_, call| (call.name == "StopPodSandbox").then(|| Fault::Fail(tonic::Status::unknown("no"))));
    sim.bilgepump("sweep --set gc.max_finished_pods=0").exits(1).says("2 containers");
    fleet.add_agent("n1", Some(&page_of(&sim, "--dry-run")));
    let nodes = fleet.plugin("nodes -o json").ok().json();
    assert!(nodes["planned"]["due"] == 0 && nodes["planned_by_namespace"]["batch"].is_null(), "{nodes}");
}
