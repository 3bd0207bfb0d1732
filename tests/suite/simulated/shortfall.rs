//! What is said when safe removals are not enough.

use crate::support::sim::*;

/// Has a sandbox, made 100 seconds before `finished_at`, and no container yet.
fn pending(finished_at: i64) -> Pod {
    Pod { phase: Some("Pending"), containers: 0, finished_at, ..Pod::live().fat() }
}

fn shortfall(sim: &Sim) -> serde_json::Value {
    sim.bilgepump("sweep --dry-run -o json").json()["shortfall"].take()
}

#[test]
fn pods_that_are_only_starting_are_no_shortfall_and_are_not_blamed_for_one() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("starting", 4, pending(now()));
    sim.world().add_many("live", 6, Pod::live().fat());
    assert!(!sim.bilgepump("sweep").ok().stdout.contains("not enough"));

    sim.world().add_many("stuck", 3, pending(now() - HOUR));
    let shortfall = shortfall(&sim);
    assert_eq!([&shortfall["kept"][0]["pods"], &shortfall["kept"][1]["pods"]], [6, 3]);
    assert!(!shortfall["largest_pods"].to_string().contains("starting-") && shortfall["last_resort"].is_null());
}

#[test]
fn over_the_cap_no_pod_can_start_so_those_count_too() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("starting", 17, pending(now()));
    sim.bilgepump("sweep").exits(1).says("17 pods (not_finished)").says("over the cap of").says("NODE --give-up");
    (0..17).for_each(|number| sim.world().delete(&format!("starting-{number}")));
    sim.world().add("web", Pod::live());
    sim.bilgepump("sweep").exits(1).says("17 pods (sandbox_ready)").says("sweep --give-up NAMESPACE/POD");
}

#[test]
fn a_sweep_that_gets_under_the_cap_says_that_kubelet_can_list_again() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("live", 14, Pod::live().fat());
    sim.world().add_many("done", 4, Pod::old().fat());
    sim.bilgepump("sweep --dry-run").ok().says("kubelet could list again");
    sim.bilgepump("sweep").ok().says("kubelet can list again").says("not enough to get below gc.high_watermark");
    assert!(!sim.bilgepump("sweep").ok().says("which is under the cap").stdout.contains("list again"));
}

#[test]
fn an_agent_that_starts_on_a_full_node_blames_nothing_while_a_list_of_pods_is_on_its_way() {
    for phase in [Some("Succeeded"), None] {
        let sim = Sim::new(CRI_O);
        sim.world().add("live", Pod::live());
        sim.world().add_many("done", 17, Pod { phase, sandbox_padding: 1 << 20, ..Pod::old() });
        sim.world().holds_lists = true;
        let daemon = sim.daemon("");
        daemon.http.await_metric("pass_duration_seconds_count", |passes| passes > 0.0);
        sim.world().holds_lists = false;
        daemon.http.await_metric("removed_pods_total", |pods| pods == 17.0);
        let log = daemon.process.await_log("removed");
        assert!(!log.contains("not enough") && sim.world().posted_events.is_empty(), "{log}");
    }
}
