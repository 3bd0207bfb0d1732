//! Who is told when retention is cut short: Prometheus, the Node, and the tenant.

use nix::sys::signal::Signal;

use crate::support::sim::{CRI_O, Pod, Sim};
use crate::support::until;

pub const NO_ROOM: &str = "--set gc.max_finished_pods=1";

/// Four pods of `ci` that ended an hour ago, and two of `etl` that are due.
fn crowded() -> Sim {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("build", 4, Pod { namespace: "ci", ..Pod::young() });
    sim.world().add_many("load", 2, Pod { namespace: "etl", ..Pod::old() });
    sim
}

fn messages(sim: &Sim, namespace: &str) -> Vec<String> {
    let world = sim.world();
    let events = world.posted_events.iter().filter(|(posted_in, _)| posted_in == namespace);
    events.map(|(_, event)| event["message"].as_str().unwrap().to_owned()).collect()
}

fn pods_told_of(sim: &Sim, namespace: &str) -> usize {
    let pods = |message: &String| message.split(' ').find_map(|word| word.parse::<usize>().ok()).unwrap();
    messages(sim, namespace).iter().map(pods).sum()
}

#[test]
fn a_dry_run_shows_what_would_go_by_namespace_and_tells_no_one() {
    let sim = crowded();
    let mut daemon = sim.daemon(&format!("{NO_ROOM} --set gc.dry_run=true"));
    let planned = |namespace: &str, when: &str| {
        daemon.http.metric(&format!(r#"namespace_planned_pods{{pod_namespace="{namespace}",when="{when}"}}"#))
    };
    until("there is a plan", || planned("ci", "early") == 3.0);
    daemon.http.await_pass();
    assert_eq!([planned("ci", "due"), planned("etl", "due"), planned("etl", "early")], [0.0, 2.0, 0.0]);
    let youngest = daemon.http.metric(r#"namespace_planned_youngest_age_seconds{pod_namespace="ci"}"#);
    assert!((3600.0..7200.0).contains(&youngest), "{youngest}");
    daemon.process.signal(Signal::SIGTERM);
    daemon.process.wait();
    sim.bilgepump(&format!("sweep --dry-run {NO_ROOM}")).ok();
    assert_eq!(sim.world().posted_events, []);
}

#[test]
fn planned_series_are_bounded_and_a_namespace_s_name_stays_text() {
    let sim = Sim::new(CRI_O);
    for team in 0..14 {
        sim.world().add(&format!("job-{team}"), Pod { namespace: format!("team-{team}").leak(), ..Pod::old() });
    }
    sim.world().add_many("odd", 2, Pod { namespace: "a\"} 1\nb", ..Pod::old() });
    let daemon = sim.daemon("--set gc.dry_run=true");
    daemon.http.await_metric(r#"namespace_planned_pods{pod_namespace="_other",when="due"}"#, |pods| pods == 5.0);
    let (_, text) = daemon.http.get("/metrics").unwrap();
    assert_eq!(text.lines().filter(|line| line.starts_with("bilgepump_namespace_planned_pods")).count(), 22);
    assert!(text.contains(r#"planned_pods{pod_namespace="a\"} 1\\nb",when="due"} 2"#), "{text}");
}

#[test]
fn the_daemon_tells_a_namespace_once_and_the_rest_as_it_stops() {
    let sim = crowded();
    let mut daemon = sim.daemon(NO_ROOM);
    until("ci and the Node are told", || messages(&sim, "ci").len() == 1 && messages(&sim, "default").len() == 1);
    assert!(messages(&sim, "default")[0].contains("3 for the count of finished pods"));
    daemon.http.await_pass();
    let youngest = daemon.http.metric(r#"early_removed_youngest_age_seconds{pod_namespace="ci"}"#);
    assert!((3600.0..7200.0).contains(&youngest), "{youngest}");

    sim.world().add_many("again", 5, Pod { namespace: "ci", ..Pod::young() });
    daemon.http.await_metric(r#"removed_pods_total{reason="count"}"#, |pods| pods == 8.0);
    daemon.http.await_pass();
    assert_eq!(messages(&sim, "ci").len(), 1);
    daemon.process.signal(Signal::SIGTERM);
    assert_eq!(daemon.process.wait(), Some(0));
    assert_eq!((messages(&sim, "ci").len(), pods_told_of(&sim, "ci")), (2, 8));
    assert_eq!(pods_told_of(&sim, "etl"), 0);
}

#[test]
fn a_sweep_tells_tenants_and_a_namespace_that_refuses_does_no_harm() {
    let sim = crowded();
    for (namespace, code) in [("terminating", 403), ("missing", 404)] {
        sim.world().add_many(namespace, 3, Pod { namespace, ..Pod::young() });
        sim.world().event_refusals.insert(namespace, code);
    }
    sim.world().add_many("odd", 3, Pod { namespace: "Not/a name", ..Pod::young() });
    sim.bilgepump(&format!("sweep {NO_ROOM}")).ok().says("403").says("404").says("no namespace has such a name");
    let gone = sim.journal().iter().filter(|entry| entry["namespace"] == "ci").count();
    assert_eq!(pods_told_of(&sim, "ci"), gone);
    assert_eq!(sim.world().posted_events.len(), 1);
    for part in ["Node n1", "for the count of finished pods", "ended 60m before", "`kubectl logs`"] {
        assert!(messages(&sim, "ci")[0].contains(part), "{part}");
    }
}

fn keep(sim: &Sim, pod: &str) {
    ["bilgepump/retention", "bilgepump/retention-at-least"].iter().for_each(|key| sim.world().annotate(pod, key, "3d"));
}

#[test]
fn on_a_node_that_a_rule_keeps_full_no_pod_goes_on_the_strength_of_larger_ones_that_pass_through() {
    // Beside pods that are being deleted, it need not even be thin.
    for (namespace, are_being_deleted, sandbox_padding) in
        [("ci", false, 0), ("tenant", false, 0), ("ci", true, 50_000)]
    {
        let sim = Sim::with_defaults(CRI_O);
        sim.configure("gc.rules = [{namespace = 'audit', keep = true}]");
        sim.world().add_many("audited", 15, Pod { namespace: "audit", sandbox_padding: 1 << 20, ..Pod::old() });
        sim.world().add("kept", Pod { namespace: "tenant", sandbox_padding, ..Pod::young() });
        keep(&sim, "kept");
        for name in ["fat-0", "fat-1", "fat-2"] {
            sim.world().add(name, Pod { namespace, sandbox_padding: 250_000, ..Pod::young() });
            are_being_deleted.then(|| sim.world().begin_deleting(name));
        }
        sim.bilgepump("sweep").ok().says("Removed 3 pods");
        assert!(sim.world().names().contains(&"kept".into()));
    }
}

#[test]
fn a_tenant_whose_kept_pod_had_to_go_is_not_told_to_keep_it() {
    let sim = Sim::new(CRI_O);
    sim.world().add("kept", Pod::young());
    keep(&sim, "kept");
    sim.bilgepump("sweep --set gc.max_finished_pods=0").ok();
    let told = messages(&sim, "batch").remove(0);
    assert!(told.contains("1 pod had been kept") && !told.contains("bilgepump keep"), "{told}");
}
