//! The default retention: 24 hours, but each namespace's ten newest finished pods stay.

use serde_json::json;

use crate::support::process::row;
use crate::support::sim::fleet::Fleet;
use crate::support::sim::*;

fn ended(days_ago: i64) -> Pod {
    Pod { finished_at: now() - days_ago * 24 * HOUR, ..Pod::old() }
}

fn removed(sim: &Sim) -> Vec<String> {
    let mut pods = Vec::from_iter(sim.journal().iter().map(|it| it["pod"].as_str().unwrap().to_owned()));
    pods.sort();
    pods
}

#[test]
fn a_job_that_failed_on_friday_has_its_log_on_monday_and_every_command_says_why() {
    let (fleet, sim) = (Fleet::new(), Sim::with_defaults(CRI_O));
    sim.world().add("friday", Pod { namespace: "billing", phase: Some("Failed"), ..ended(3) });
    (2..=12).for_each(|days| drop(sim.world().add(&format!("nightly-{days}"), ended(days))));
    sim.world().add("today", Pod::young());
    // Neither takes a place.
    sim.world().add("deleted", Pod { phase: None, ..Pod::young() });
    sim.world().add("live", Pod::live());

    let dry_run = sim.bilgepump("sweep --dry-run").ok().says("It would spare 10 pods past retention");
    assert!(row(&dry_run, "billing/friday").starts_with("billing/friday keep newest 3d"));
    sim.bilgepump("sweep").ok();
    assert_eq!(removed(&sim), ["deleted", "nightly-11", "nightly-12"]);
    sim.bilgepump("why billing/friday").ok().says("keep (newest)").says("once ten newer pods of its namespace");
    sim.bilgepump("why batch/today").ok().says("unless it is then among its namespace's ten newest");
    let here = sim.bilgepump("why billing/friday -o json").ok().json()["pods"][0]["here"].take();
    assert_eq!(
        here["decided_by"],
        json!({"setting": "gc.retention", "retention": "24h", "newest": 10, "layer": "default"})
    );
    assert!(here["due_at"].is_null() && here["may_go_early"] == true);
    fleet.add_agent("n1", None);
    fleet.serve_page_of("n1", &sim, "");
    assert!(row(&fleet.plugin("top").ok().says("ten newest on a node"), "batch").starts_with("batch 11 9 "));

    let daemon = sim.daemon("");
    daemon.http.await_metric(r#"kept_pods{reason="newest"}"#, |pods| pods == 10.0);
    sim.world().add("tonight", Pod::young());
    daemon.http.await_metric(r#"removed_pods_total{reason="retention"}"#, |pods| pods == 1.0);
    assert!(removed(&sim).contains(&"nightly-10".into()));
}

#[test]
fn a_retention_that_is_written_down_is_exact_and_keep_shortens_nothing() {
    let sim = Sim::with_defaults(CRI_O);
    sim.configure("gc.failed_retention = '2d'\ngc.rules = [{namespace = 'ruled', retention = '3d'}]");
    sim.world().add("ruled", Pod { namespace: "ruled", ..ended(9) });
    sim.world().add("failed", Pod { phase: Some("Failed"), ..ended(9) });
    ["annotated", "kept", "plain"].iter().for_each(|pod| drop(sim.world().add(pod, ended(9))));
    ["annotated", "kept"].iter().for_each(|pod| sim.world().annotate(pod, "bilgepump/retention", "3d"));
    sim.world().annotate("kept", "bilgepump/retention-at-least", "3d");
    // It gets only seven days for certain, but no less than if it had not asked.
    sim.world().add("greedy", ended(9));
    sim.world().annotate("greedy", "bilgepump/retention", "30d");
    sim.bilgepump("sweep --set gc.max_pod_retention=2d").ok();
    assert_eq!(removed(&sim), ["annotated", "failed", "ruled"]);
    sim.bilgepump("sweep --retention 24h").ok().says("Removed 3 pods");
    sim.bilgepump("config check --set gc.retention=Auto").ok();
    sim.bilgepump("config check --set gc.retention=automatic").exits(2).says(r#""never" or "auto""#);
}

#[test]
fn a_budget_takes_the_newest_as_it_takes_any_pod_within_its_retention() {
    let sim = Sim::with_defaults(CRI_O);
    (2..=4).for_each(|days| drop(sim.world().add(&format!("nightly-{days}"), ended(days))));
    sim.bilgepump("sweep --set gc.max_finished_pods=2").ok();
    assert_eq!(removed(&sim), ["nightly-4"]);
    sim.bilgepump("why batch/nightly-4").ok().says("count: ").says("yes; it was among its namespace's newest");
}
