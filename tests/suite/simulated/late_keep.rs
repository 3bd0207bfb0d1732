//! A mark that is made while a sweep is under way.

use serde_json::json;

use crate::support::sim::*;

const KEEP_AUDITED: &str = "[[gc.rules]]\nselector = 'audit=yes'\nkeep = true";

/// Six pods that are due. The first one's removal hangs until `runtime.timeout`, and marks the last two meanwhile.
fn marked_in_mid_sweep() -> Sim {
    let sim = Sim::new(CRI_O);
    sim.configure(format!("runtime.timeout = '500ms'\n{KEEP_AUDITED}"));
    for number in 0..6 {
        sim.world().add(&format!("job-{number}"), Pod { finished_at: now() - (40 - number) * HOUR, ..Pod::old() });
    }
    sim.world().on_call(|world, call| {
        (call.name == "RemoveContainer" && !world.was_touched()).then(|| {
            world.modify("job-4", |pod| pod["metadata"]["labels"] = json!({"audit": "yes"}));
            world.modify("job-5", |pod| pod["metadata"]["annotations"] = json!({"bilgepump/retention": "3d"}));
            Fault::HangAfter
        })
    });
    sim
}

#[test]
fn a_label_or_an_annotation_holds_under_a_sweep() {
    let sim = marked_in_mid_sweep();
    sim.bilgepump("sweep").ok().says("Removed 4 pods");
    assert_eq!(sim.world().names(), ["job-4", "job-5"]);
}

#[test]
fn a_label_or_an_annotation_holds_under_the_daemon() {
    let sim = marked_in_mid_sweep();
    let daemon = sim.daemon("--set gc.interval=24h");
    daemon.http.await_metric("removed_pods_total", |pods| pods >= 4.0);
    daemon.http.await_metric("pending_pods", |pods| pods == 0.0);
    assert_eq!(sim.world().names(), ["job-4", "job-5"]);
}

#[test]
fn while_a_mark_would_go_unheard_only_a_rescue_goes_on() {
    for (pod, is_sunk) in [(Pod::old(), false), (Pod::old().fat(), true)] {
        let sim = Sim::new(CRI_O);
        sim.world().add_many("job", 17, pod);
        sim.world().watch_refusal = Some(403);
        let swept = sim.bilgepump("sweep").exits(1).says("may have been marked to stay");
        assert_eq!(sim.world().was_touched(), is_sunk, "{swept:?}");
        assert!(sim.cri().sandboxes().is_ok());
    }
}

#[test]
fn a_new_rule_sees_labels_that_no_rule_asked_for_before() {
    let sim = Sim::new(CRI_O);
    sim.world().add("audited", Pod { labels: &[("audit", "yes")], ..Pod::young() });
    sim.world().add("other", Pod::young());
    let daemon = sim.daemon("");
    daemon.http.await_metric(r#"kept_pods{reason="retention"}"#, |pods| pods == 2.0);
    sim.configure(format!("gc.retention = '0s'\n{KEEP_AUDITED}"));
    daemon.http.await_metric("removed_pods_total", |pods| pods >= 1.0);
    daemon.http.await_pass();
    assert_eq!(sim.world().names(), ["audited"]);
}
