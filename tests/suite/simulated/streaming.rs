//! Under a kubelet that streams, an emergency goes by the worst batch. `latest::streaming` has a real one.

use crate::support::process::row;
use crate::support::sim::fleet::{Fleet, page_of};
use crate::support::sim::*;
use crate::support::{CAP, until};

const HIGH_WATERMARKS: &str = "gc.high_watermark = '300%'\ngc.low_watermark = '200%'\n";

/// Its list of sandboxes is at 112% of the cap, and a batch of eight at 50%. Its pods have only just ended.
fn node(kubelet: Option<Kubelet>) -> Sim {
    let sim = Sim::new(Flavor { batch: Some(8), ..CONTAINERD_2_4 });
    sim.world().add_many("job", 18, Pod { sandbox_padding: 1 << 20, finished_at: now(), ..Pod::old() });
    sim.world().kubelet = kubelet;
    sim
}

fn percent(sim: &Sim) -> usize {
    sim.cri().sizes()[1] * 100 / CAP
}

#[test]
fn only_on_kubelet_s_recent_word_is_a_list_larger_than_the_cap_no_emergency() {
    let fails = ("fails", ": kubelet cannot list");
    for (kubelet, (listing, words)) in [
        (Some(Kubelet { has_gate: false, ..Kubelet::STREAMING }), fails),
        (Some(Kubelet { listed_ago: 150, ..Kubelet::STREAMING }), fails),
        (None, ("fails_unless_streaming", ": unless its feature gate CRIListStreaming is on")),
    ] {
        let sim = node(kubelet);
        sim.configure("gc.dry_run = true");
        sim.bilgepump("status").says(&format!("Over the cap{words}"));
        assert_eq!(sim.bilgepump("status -o json").json()["kubelet_listing"], listing);
        sim.bilgepump("doctor --resolver 127.0.0.1:0").says("list_over_cap").says(&words[2..]);
        sim.daemon("").process.await_log(&format!("over the cap{words}"));
    }
    let sim = node(Some(Kubelet::STREAMING));
    let status = sim.bilgepump("status -o json").json();
    assert_eq!((&status["kubelet_listing"], &status["over_cap"]), (&"streams".into(), &false.into()));
    sim.bilgepump("doctor --resolver 127.0.0.1:0").says("list_streamed").says("50% in the worst batch");
    // No kubelet can stream from a runtime that does not.
    sim.world().flavor = CRI_O;
    sim.bilgepump("status").says("Over the cap: kubelet cannot list");
}

#[test]
fn a_node_that_streams_loses_no_young_pod_and_nothing_says_that_it_is_over_the_cap() {
    let (sim, fleet) = (node(Some(Kubelet::STREAMING)), Fleet::new());
    sim.configure("gc.min_age = '1h'\nnode_condition = {enabled = true, delay = '0s'}");
    let swept = sim.bilgepump("sweep").ok();
    assert!(!format!("{swept:?}").contains("over the cap"), "{swept:?}");
    sim.configure("gc.dry_run = true\nnode_condition = {enabled = true, delay = '0s'}");
    let daemon = sim.daemon("");
    until("the condition is written", || !sim.world().conditions.is_empty());
    assert_eq!(sim.world().conditions[0]["status"], "False");
    assert!(!daemon.process.log().contains("over the cap"));
    fleet.add_agent("n1", Some(&page_of(&sim, "")));
    let shown = row(&fleet.plugin("nodes").ok(), "n1");
    assert!(shown.contains("112%") && shown.ends_with("kubelet streams"), "{shown}");

    sim.world().add("deleted", Pod::live());
    sim.world().begin_deleting("deleted");
    sim.bilgepump("sweep --no-dry-run --set gc.min_age=1h --give-up batch/deleted").ok();
    assert!(!sim.world().was_touched());
}

#[test]
fn the_watermarks_still_bound_the_whole_list_and_may_be_above_the_cap() {
    let sim = node(Some(Kubelet::STREAMING));
    sim.configure(HIGH_WATERMARKS);
    sim.bilgepump("sweep --set gc.min_age=0s").ok();
    assert!(!sim.world().was_touched());
    sim.configure("");
    sim.bilgepump("sweep --set gc.min_age=0s").ok();
    assert_eq!(percent(&sim), 37);
}

#[test]
fn a_worst_batch_past_90_percent_is_brought_down_whatever_the_watermarks_are_by_pods_that_shrink_it() {
    let sim = node(Some(Kubelet::STREAMING));
    // The other namespace holds more, but none of its pods would shrink the batch.
    sim.world().add("fat", Pod { namespace: "fat", sandbox_padding: 8 << 20, finished_at: now(), ..Pod::old() });
    sim.configure(HIGH_WATERMARKS);
    sim.bilgepump("sweep").ok().says("Removed 1 pod");
    assert!(!sim.world().names().contains(&"fat".into()));
}

#[test]
fn a_kubelet_that_turns_out_not_to_stream_is_brought_back_and_not_believed_again_until_it_restarts() {
    let sim = node(Some(Kubelet { listed_ago: 150, ..Kubelet::STREAMING }));
    sim.configure(HIGH_WATERMARKS);
    let daemon = sim.daemon("");
    until("the list is under 90%", || percent(&sim) == 87);
    sim.world().kubelet = Some(Kubelet::STREAMING);
    let asked = || sim.world().kubelet_requests;
    let before = asked();
    until("kubelet has said that it lists again", || asked() > before);
    sim.world().add("more", Pod { sandbox_padding: 1 << 20, finished_at: now(), ..Pod::old() });
    until("the list is under 90% again", || percent(&sim) == 87);

    sim.world().kubelet = Some(Kubelet { started_at: 2, ..Kubelet::STREAMING });
    daemon.http.await_metric(r#"message_bytes{list="sandboxes"}"#, |bytes| bytes < 0.6 * CAP as f64);
}
