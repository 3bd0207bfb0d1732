//! Who pays when pods must go early, and the room that is made ahead of a burst.

use serde_json::json;

use crate::support::cri::uid_of;
use crate::support::sim::*;
use crate::support::{filler, until};

fn sized(namespace: &'static str, sandbox_padding: usize, seconds_ago: i64) -> Pod {
    Pod { namespace, sandbox_padding, finished_at: now() - seconds_ago * SECOND, ..Pod::old() }
}

fn left(sim: &Sim, prefix: &str) -> usize {
    sim.world().names().iter().filter(|name| name.starts_with(prefix)).count()
}

/// Has the API server name fat pods that kubelet has yet to start.
fn schedule(sim: &Sim, count: usize, seconds_ago: i64) {
    let at = jiff::Timestamp::from_second(now() / SECOND - seconds_ago).unwrap();
    let status = json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "lastTransitionTime": at}]});
    let mut world = sim.world();
    for name in (0..count).map(|number| format!("next-{number}")) {
        let annotations = json!({"example.com/template": filler(250_000)});
        let metadata = json!({"name": name, "namespace": "ci", "uid": uid_of(&name), "annotations": annotations});
        world.announce("ADDED", json!({"metadata": metadata, "status": status}));
    }
}

#[test]
fn the_flood_pays_and_an_older_quiet_namespace_does_not() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("finance", 10, sized("finance", 60_000, 3600));
    sim.world().add_many("ci", 48, sized("ci", 250_000, 0));
    sim.bilgepump("sweep --set gc.min_age=0s").ok();
    assert_eq!((left(&sim, "finance"), left(&sim, "ci")), (10, 24));
}

#[test]
fn a_flood_that_is_too_young_is_waited_for() {
    let sim = Sim::new(CRI_O);
    sim.configure("gc.min_age = '1h'");
    sim.world().add_many("finance", 10, sized("finance", 60_000, 7200));
    sim.world().add_many("ci", 48, sized("ci", 250_000, 0));
    assert_eq!(sim.bilgepump("status -o json").ok().json()["kept_pods"], json!({"retention": 10, "min_age": 48}));
    sim.bilgepump("sweep").ok().says("Removed nothing");
}

#[test]
fn others_pay_for_pods_that_may_not_go_only_to_keep_the_list_off_the_cap() {
    for (live, finance_left) in [(50, 10), (59, 4)] {
        let sim = Sim::new(CRI_O);
        sim.world().add_many("finance", 10, sized("finance", 70_000, 3600));
        sim.world().add_many("ci", live, Pod { namespace: "ci", sandbox_padding: 250_000, ..Pod::live() });
        sim.bilgepump("sweep").ok();
        assert_eq!(left(&sim, "finance"), finance_left);
    }
}

#[test]
fn no_pod_goes_where_that_buys_nothing() {
    // Live pods hold the list at 92% of the cap, or over it. The last case is their own namespace's.
    for (live, namespace, code) in [(62, "finance", 0), (68, "finance", 1), (62, "ci", 0)] {
        let sim = Sim::new(CRI_O);
        sim.world().add_many("tiny", 5, sized(namespace, 0, 3600));
        sim.world().add_many("ci", live, Pod { namespace: "ci", sandbox_padding: 250_000, ..Pod::live() });
        sim.bilgepump("sweep").exits(code);
        assert_eq!(left(&sim, "tiny"), 5, "{live} live pods");
    }
}

#[test]
fn over_the_cap_bystanders_pay_only_if_kubelet_can_then_list() {
    for (live, finance_left, code) in [(66, 0, 0), (68, 10, 1)] {
        let sim = Sim::new(CRI_O);
        sim.world().add_many("finance", 10, sized("finance", 70_000, 3600));
        sim.world().add_many("ci", live, Pod { namespace: "ci", sandbox_padding: 250_000, ..Pod::live() });
        sim.bilgepump("sweep").exits(code);
        assert_eq!(left(&sim, "finance"), finance_left);
    }
}

#[test]
fn the_largest_namespace_pays_for_the_count_of_finished_pods_too() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("finance", 3, sized("finance", 0, 7200));
    sim.world().add_many("ci", 20, sized("ci", 0, 3600));
    sim.bilgepump("sweep --set gc.max_finished_pods=10").ok();
    assert_eq!((left(&sim, "finance"), left(&sim, "ci")), (3, 7));
}

#[test]
fn room_is_made_as_soon_as_the_api_server_names_a_burst_and_again_when_a_pod_ends() {
    let sim = Sim::new(CRI_O);
    sim.configure("gc.min_age = '1h'");
    sim.world().add_many("finance", 10, sized("finance", 60_000, 7200));
    sim.world().add_many("done", 8, sized("ci", 250_000, 0));
    sim.world().add_many("live", 22, Pod { namespace: "ci", sandbox_padding: 250_000, ..Pod::live() });
    // No look that the clock calls for can come within the test.
    let daemon = sim.daemon("--set gc.interval=24h");
    daemon.http.await_metric(r#"kept_pods{reason="retention"}"#, |pods| pods == 18.0);

    schedule(&sim, 20, 0);
    until("the young pods have made room", || left(&sim, "done") == 0);
    daemon.http.await_metric(r#"kept_pods{reason="retention"}"#, |pods| pods == 10.0);

    let mut world = sim.world();
    world.containers.retain(|_, container| container.listed.labels["io.kubernetes.pod.name"] != "live-0");
    world.sandboxes.retain(|_, sandbox| sandbox.labels["io.kubernetes.pod.name"] != "live-0");
    world.add("live-0", sized("ci", 250_000, 0));
    drop(world);
    until("the pod that ended has gone", || left(&sim, "live") == 21);
    assert_eq!(left(&sim, "finance"), 10);
}

#[test]
fn pods_that_never_start_cannot_take_a_quiet_namespace_s_logs() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("finance", 10, sized("finance", 60_000, 7200));
    schedule(&sim, 100, 0);
    sim.bilgepump("sweep").ok().says("Removed nothing");

    // Once they have waited for minutes, they cost a large namespace nothing either.
    sim.world().add_many("etl", 28, sized("etl", 250_000, 3600));
    schedule(&sim, 100, 600);
    sim.bilgepump("sweep").ok().says("Removed nothing");
}

#[test]
fn a_pod_that_asks_to_be_kept_does_not_pay_for_others_that_are_only_too_young() {
    let sim = Sim::new(CRI_O);
    sim.configure("gc.min_age = '1h'\ngc.rules = [{selector = 'release', retention = '7d'}]");
    sim.world().add_many("release", 4, Pod { labels: &[("release", "1")], ..sized("ci", 250_000, 7200) });
    sim.world().add_many("young", 32, sized("ci", 250_000, 0));
    sim.bilgepump("sweep").ok().says("Removed nothing");
}

#[test]
fn removals_that_keep_a_list_off_the_cap_do_not_wait_behind_a_backlog() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("due", 100, Pod::old());
    sim.world().add_many("ci", 62, sized("ci", 250_000, 0));
    sim.bilgepump("sweep").ok();
    assert_eq!((&sim.journal()[0]["namespace"], left(&sim, "due")), (&json!("ci"), 0));
}

#[test]
fn one_pod_s_impossible_status_costs_no_other_pod_its_proof() {
    let sim = Sim::new(CRI_O);
    sim.world().add("odd", Pod::young());
    sim.world().add("due", Pod::old());
    let status = json!({"restartCount": -1, "state": {"terminated": {"finishedAt": "9999-12-31T23:59:59Z"}}});
    sim.world().modify("odd", |pod| pod["status"]["containerStatuses"] = json!([status]));
    sim.bilgepump("sweep").ok();
    assert_eq!(sim.world().names(), ["odd"]);
}
