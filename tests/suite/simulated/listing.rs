//! Lists come back whole at any size, or say that they have not.

use std::sync::Arc;

use k8s_cri::v1::ContainerState;
use serde_json::json;

use crate::support::process::Ran;
use crate::support::sim::*;

/// Forbids the ways that take one large message.
pub const NO_LARGER: &str = "--set runtime.max_message_size=16MiB";
pub const STORE_LACKS: &str = "the store lacks sandboxes";

#[track_caller]
fn assert_whole(sim: &Sim, flags: &str, ways: [&str; 2]) {
    let ids = |listed: &Ran| {
        let listed = listed.json();
        let mut ids: Vec<String> =
            listed["items"].as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap().into()).collect();
        ids.sort();
        (ids, listed["way"].as_str().unwrap().to_owned())
    };
    let containers = ids(&sim.bilgepump(&format!("list containers -o json {flags}")).ok());
    let sandboxes = ids(&sim.bilgepump(&format!("list sandboxes -o json {flags}")).ok());
    let world = sim.world();
    assert!(containers.0.iter().eq(world.containers.keys()) && sandboxes.0.iter().eq(world.sandboxes.keys()));
    assert_eq!([containers.1, sandboxes.1], ways, "{:?}", world.flavor);
}

#[test]
fn every_simulated_runtime_gives_up_both_lists_whole_over_the_cap() {
    // The Stream calls send these fat items in one oversized batch, so they are of no help.
    for (flavor, way) in [
        (CONTAINERD_1_6, "store"),
        (CONTAINERD_2_4, "gzip"),
        (CRI_O, "larger"),
        (CRI_O_1_36, "larger"),
        (CRI_DOCKERD, "gzip"),
    ] {
        let sim = Sim::new(flavor);
        sim.world().add_many("dead", 17, Pod::old().fat());
        sim.world().add_many("live", 2, Pod::live());
        assert_whole(&sim, "", [way, way]);
    }
}

#[test]
fn the_stream_calls_are_taken_where_their_batches_fit() {
    let sim = Sim::new(Flavor { batch: Some(4), ..CRI_O });
    sim.world().add_many("dead", 17, Pod::old().fat());
    assert_whole(&sim, "", ["stream", "stream"]);
}

#[test]
fn a_stream_that_breaks_half_way_is_not_taken_for_a_list() {
    let sim = Sim::new(Flavor { batch: Some(4), ..CRI_O });
    sim.world().add_many("dead", 17, Pod::old().fat());
    sim.world().on_call(|_, call| call.name.starts_with("Stream").then_some(Fault::Break));
    assert_whole(&sim, "", ["larger", "larger"]);
}

#[test]
fn past_cri_o_s_own_limit_the_containers_are_found_sandbox_by_sandbox() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("dead", 9, Pod { containers: 10, container_padding: 1 << 20, phase: None, ..Pod::old() });
    assert!(sim.cri().sizes()[0] > 80 << 20);
    assert_whole(&sim, "", ["split", "plain"]);
}

#[test]
fn a_container_that_moves_on_between_two_pages_is_listed_once() {
    let sim = Sim::new(CRI_DOCKERD);
    sim.world().add_many("dead", 9, Pod { container_padding: 1 << 20, ..Pod::old() });
    sim.world().add_many("live", 9, Pod { container_padding: 1 << 20, ..Pod::live() });
    sim.world().on_call(|world, call| {
        let running = world.containers.iter().find(|(_, c)| c.listed.state() == ContainerState::ContainerRunning);
        if let Some(id) = running.map(|(id, _)| id.clone()).filter(|_| call.name == "ListContainers") {
            world.set_state(&id, ContainerState::ContainerExited);
        }
        None
    });
    assert_whole(&sim, NO_LARGER, ["split", "plain"]);
}

#[test]
fn cri_dockerd_gives_up_an_unknown_container_though_it_refuses_to_filter_on_that_state() {
    let sim = Sim::new(CRI_DOCKERD);
    sim.world().add_many("dead", 9, Pod { container_padding: 1 << 20, ..Pod::old() });
    sim.world().add_many("live", 9, Pod { container_padding: 1 << 20, ..Pod::live() });
    let sandbox = sim.world().add("paused", Pod { containers: 2, ..Pod::old() });
    let paused = sim.world().members[&sandbox][0].clone();
    sim.world().set_state(&paused, ContainerState::ContainerUnknown);
    assert_whole(&sim, NO_LARGER, ["split", "plain"]);
    sim.bilgepump(&format!("sweep --set gc.allow_log_loss=true {NO_LARGER}")).ok().says("Removed 9 pods");
    assert!(sim.world().containers.contains_key(&paused));
}

fn take_pause_container(world: &mut World, sandbox: &str) {
    Arc::make_mut(world.sandboxes.get_mut(sandbox).unwrap()).runtime_handler = NO_PAUSE.into();
}

/// A containerd whose sandboxes can be read only from its store, and are `job-0` and on.
fn containerd_with_many_sandboxes(pod: Pod) -> Sim {
    let sim = Sim::new(Flavor { send_limit: 4000, ..CONTAINERD_1_6 });
    sim.world().add_many("job", 30, Pod { containers: 0, ..pod });
    sim
}

#[test]
fn sandboxes_with_no_pause_container_are_found_whatever_names_them() {
    let sim = containerd_with_many_sandboxes(Pod::old());
    assert_whole(&sim, "", ["plain", "store"]);
    assert_eq!(sim.world().count_calls("ListPodSandbox"), 4, "a sum that matches needs no further call");

    let mut world = sim.world();
    let by_container = world.add("one", Pod::old());
    let by_sibling = world.add_sandbox("job-0", 1, &Pod::old());
    let by_nothing = world.add_sandbox("deleted", 0, &Pod::old());
    [by_container, by_sibling, by_nothing].iter().for_each(|id| take_pause_container(&mut world, id));
    drop(world);
    assert_whole(&sim, "", ["plain", "store"]);
}

#[test]
fn a_pod_that_may_have_an_unseen_sandbox_is_not_judged() {
    let sim = containerd_with_many_sandboxes(Pod::old());
    // Too large for any reply, so that nothing can show it.
    let unseen = sim.world().add_sandbox("job-0", 1, &Pod { sandbox_padding: 5000, ..Pod::old() });
    take_pause_container(&mut sim.world(), &unseen);
    assert_eq!(sim.bilgepump("list sandboxes -o json").exits(1).says("do not add up").json()["complete"], false);
    sim.bilgepump("sweep").exits(1).says("Removed 29 pods");
    let world = sim.world();
    assert_eq!((world.names(), world.sandboxes.len()), (vec!["job-0".to_owned()], 2));
}

#[test]
fn while_the_store_shrinks_under_the_daemon_its_pods_stay_judged_with_no_call_for_each() {
    let sim = containerd_with_many_sandboxes(Pod::young());
    sim.world().add_many("more", 200, Pod { containers: 0, ..Pod::young() });
    let daemon = sim.daemon("");
    daemon.http.await_metric(r#"kept_pods{reason="retention"}"#, |kept| kept == 230.0);
    sim.world().on_call(|world, call| {
        if call.name == "ListStream" {
            world.sandboxes.pop_first();
        }
        None
    });
    daemon.http.await_metric(r#"list_complete{list="sandboxes"}"#, |complete| complete == 0.0);
    daemon.http.await_pass();
    assert!(daemon.http.metric(r#"kept_pods{reason="retention"}"#) > 0.0);
    assert_eq!(daemon.http.metric(r#"kept_pods{reason="incomplete"}"#), 0.0);
    let world = sim.world();
    assert!(world.count_calls("ListPodSandbox") <= 3 * (world.count_calls("ListStream") + 1));
}

#[test]
fn cri_o_with_both_lists_past_its_own_limit_is_rescued_though_nothing_names_its_pods() {
    // The true sizes take long, so the second case has a runtime with a smaller limit.
    let smaller = Flavor { send_limit: 4000, gzip: false, ..CRI_O };
    for (proof, flavor, pod) in [("api", CRI_O, Pod::old().fat()), ("runtime", smaller, Pod::old())] {
        let sim = Sim::new(flavor);
        sim.world().add_many("deleted", 84, Pod { phase: None, ..pod });
        sim.world().add("live", Pod::live());
        sim.bilgepump(&format!("sweep --proof {proof}")).ok().says("Removed 84 pods");
        let world = sim.world();
        assert_eq!((world.names(), world.count_calls("StopContainer")), (vec!["live".to_owned()], 0));
    }
}

#[test]
fn an_incomplete_list_names_the_message_size_that_reads_it_only_if_one_does() {
    let too_large_for_one_call = Pod { containers: 17, container_padding: 1 << 20, ..Pod::old() };
    for (flavor, helps) in [
        (CRI_O, true),
        (CRI_DOCKERD, true),
        (Flavor { gzip: false, ..CRI_DOCKERD }, false),
        (Flavor { send_limit: 1 << 20, ..CRI_DOCKERD }, false),
    ] {
        let sim = Sim::new(flavor);
        sim.world().add("wide", too_large_for_one_call.clone());
        let listed = sim.bilgepump(&format!("list containers {NO_LARGER}")).exits(1).says("incomplete");
        assert_eq!(listed.stderr.contains("runtime.max_message_size"), helps, "{flavor:?}");
        if helps {
            let advice = r#"runtime.max_message_size = "32MiB""#;
            sim.bilgepump(&format!("sweep {NO_LARGER}")).exits(1).says(advice);
            sim.configure(advice);
            assert_eq!(sim.bilgepump("list containers -q").ok().sorted_lines().len(), 17);
        }
    }
}

#[test]
fn the_label_that_cri_o_gives_a_sandbox_is_not_taken_for_the_pod_s() {
    let sim = Sim::new(CRI_O);
    sim.world().add("job", Pod::old());
    sim.configure("[[gc.rules]]\nselector = '!io.kubernetes.container.name'\nkeep = true");
    sim.bilgepump("sweep --proof runtime").ok().says("Removed nothing");
}

#[test]
fn a_list_that_cannot_be_read_whole_says_so_and_what_is_known_is_still_freed() {
    let sim = Sim::new(CRI_DOCKERD);
    sim.configure("runtime.max_message_size = '16MiB'");
    sim.world().add_many("known", 17, Pod::old().fat());
    sim.world().add("live", Pod::live());
    sim.world().add("named-by-nothing", Pod { phase: None, ..Pod::young().fat() });
    let listed = sim.bilgepump("list sandboxes -o json").exits(1).says("incomplete").json();
    assert_eq!((&listed["complete"], listed["items"].as_array().unwrap().len()), (&json!(false), 18));

    sim.bilgepump("sweep --set gc.allow_log_loss=true").ok();
    assert_eq!(sim.world().names(), ["live"]);
}

#[test]
fn the_daemon_returns_to_the_plain_call_when_the_list_fits_again() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("dead", 17, Pod::old().fat());
    let daemon = sim.daemon("--dry-run");
    daemon.http.await_metric(r#"list_way{list="containers",way="larger"}"#, |on| on == 1.0);
    daemon.http.await_pass();
    assert_eq!(daemon.http.metric(r#"list_bytes{list="containers"}"#), sim.cri().sizes()[0] as f64);
    sim.world().containers.clear();
    daemon.http.await_metric(r#"list_way{list="containers",way="plain"}"#, |on| on == 1.0);
}

#[test]
fn an_idle_daemon_over_the_cap_reads_the_lists_again_only_for_a_change_or_a_removal() {
    let sim = Sim::new(CONTAINERD_1_6);
    sim.configure("gc.dry_run = true");
    sim.world().add_many("dead", 17, Pod { container_padding: 1 << 20, ..Pod::old() });
    let daemon = sim.daemon("");
    daemon.http.await_metric("containers", |containers| containers == 17.0);
    daemon.http.await_pass();
    assert_eq!(sim.world().count_calls("ListStream"), 1);
    // What changes in the API alone makes a new plan, from the same inventory.
    sim.world().modify("dead-0", |pod| pod["status"]["phase"] = "Running".into());
    daemon.http.await_metric(r#"kept_pods{reason="not_finished"}"#, |kept| kept == 1.0);
    daemon.http.await_pass();
    sim.world().delete("dead-0");
    daemon.http.await_metric(r#"kept_pods{reason="not_finished"}"#, |kept| kept == 0.0);
    assert_eq!(sim.world().count_calls("ListStream"), 1);
    sim.world().add("live", Pod::live());
    daemon.http.await_metric("containers", |containers| containers == 18.0);
    let all: Vec<String> = sim.world().containers.keys().cloned().collect();
    all.iter().for_each(|id| sim.world().set_state(id, ContainerState::ContainerExited));
    daemon.http.await_metric(r#"containers{state="exited"}"#, |exited| exited == 18.0);

    sim.world().calls.clear();
    sim.configure("");
    daemon.http.await_metric("removed_pods_total", |pods| pods > 0.0);
    let first = |name: &str| sim.world().calls.iter().position(|call| call.name == name).unwrap();
    assert!(first("ListStream") < first("StopPodSandbox"));
}

#[test]
fn whichever_way_a_list_is_read_a_dead_container_is_asked_about_once() {
    let only_split = Flavor { gzip: false, ..CRI_DOCKERD };
    // Only a stream can read the third, which is called plain because it is under the cap.
    for (flavor, way) in
        [(CONTAINERD_1_6, "store"), (CONTAINERD_2, "gzip"), (CRI_O_1_36, "plain"), (only_split, "split")]
    {
        let sim = Sim::new(Flavor { send_limit: 4000, batch: flavor.batch.map(|_| 3), ..flavor });
        sim.world().add_many("dead", 4, Pod { containers: 3, ..Pod::young() });
        let daemon = sim.daemon("");
        daemon.http.await_metric(&format!(r#"list_way{{list="containers",way="{way}"}}"#), |on| on == 1.0);
        sim.world().add("late", Pod::young());
        daemon.http.await_metric("containers", |containers| containers == 13.0);
        daemon.http.await_pass();
        assert_eq!(sim.world().count_calls("ContainerStatus"), 13, "{way}");
    }
}

#[test]
fn a_pod_s_name_cannot_reach_the_terminal_the_log_or_the_metrics_as_anything_but_text() {
    let sim = Sim::new(CRI_O);
    sim.world().add("a\x1b[2J\nERROR forged", Pod { namespace: "n\"} 1\n\x07", ..Pod::old() });
    let tame = |text: &str| !text.contains(['\x1b', '\x07']) && !text.contains("\nERROR forged");
    for command in ["list containers", "list sandboxes", "status", "sweep --dry-run"] {
        assert!(tame(&sim.bilgepump(command).ok().says("\\u{7}").stdout), "{command}");
    }
    let metrics = sim.daemon("--dry-run");
    metrics.http.await_metric("namespace_bytes", |bytes| bytes > 0.0);
    assert!(metrics.http.get("/metrics").unwrap().1.contains(r#"pod_namespace="n\"} 1\\n\\u{7}""#));
    let daemon = sim.daemon("");
    daemon.http.await_metric("removed_pods_total", |pods| pods == 1.0);
    assert!(tame(&daemon.process.await_log("forged")));
}
