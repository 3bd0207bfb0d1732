//! The daemon's life, on the simulated node.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::process::Process;
use crate::support::sim::*;
use crate::support::until;

#[test]
fn it_starts_before_the_runtime_and_the_api_server_and_outlives_both() {
    let sim = Sim::new(CRI_O);
    sim.world().add("first", Pod::old());
    sim.stop_runtime();
    sim.world().api_refusal = Some(503);
    let daemon = sim.daemon("");
    let unready =
        |why: &str| daemon.http.get("/readyz").is_some_and(|(status, text)| status == 503 && text.contains(why));
    until("it misses the runtime", || unready("cri.sock"));
    assert_eq!(daemon.http.get("/healthz").unwrap().0, 200);

    sim.start_runtime();
    until("it misses the API server", || unready("503"));
    assert_eq!(daemon.http.metric(r#"kept_pods{reason="no_proof"}"#), 1.0);
    sim.world().api_refusal = None;
    until("the pod has gone", || sim.world().names().is_empty());
    assert!(daemon.http.is_ready());

    let failures = daemon.http.metric(r#"errors_total{cause="api"}"#);
    sim.stop_runtime();
    sim.world().api_refusal = Some(503);
    daemon.http.await_metric(r#"errors_total{cause="api"}"#, |now| now > failures);
    sim.world().add("second", Pod::old());
    sim.world().api_refusal = None;
    sim.start_runtime();
    daemon.http.await_metric(r#"removed_total{kind="container",reason="retention"}"#, |removed| removed == 2.0);
    assert!(daemon.http.metric(r#"errors_total{cause="runtime"}"#) >= 2.0);
}

#[test]
fn it_follows_an_edit_and_keeps_the_last_good_settings_when_the_file_breaks() {
    let sim = Sim::new(CRI_O);
    sim.world().add("young", Pod::young());
    let daemon = sim.daemon("");
    daemon.http.await_metric(r#"kept_pods{reason="retention"}"#, |kept| kept == 1.0);
    sim.configure("gc.retention = '30m'");
    until("the pod has gone", || sim.world().names().is_empty());

    sim.configure("gc.retention = 'oops'");
    daemon.http.await_metric("config_valid", |valid| valid == 0.0);
    daemon.process.await_log("config.toml:1");
    sim.world().add("another", Pod::young());
    until("the last good retention has taken it", || sim.world().names().is_empty());
    sim.configure("");
    daemon.http.await_metric("config_valid", |valid| valid == 1.0);
}

#[test]
fn a_new_keep_rule_stops_a_sweep_that_is_under_way() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 40, Pod::old());
    sim.world().on_call(|_, call| (call.name == "StopPodSandbox").then_some(Fault::Hang));
    let daemon = sim.daemon("--set runtime.timeout=2s");
    until("the sweep has begun", || sim.world().count_calls("Stop") > 0);
    sim.configure("[[gc.rules]]\nnamespace = 'batch'\nkeep = true");
    daemon.http.await_metric("config_reloads_total", |reloads| reloads == 1.0);
    sim.world().hook = None;
    daemon.http.await_metric("pending_pods", |pending| pending == 0.0);
    assert!(sim.world().containers.len() > 30);
}

#[test]
fn it_reloads_on_sighup_stops_cleanly_on_sigterm_and_logs_json() {
    let sim = Sim::new(CRI_O);
    sim.world().add("job", Pod::old());
    let mut daemon = sim.daemon("--log-format json");
    daemon.http.await_metric("removed_pods_total", |pods| pods == 1.0);
    daemon.process.signal(Signal::SIGHUP);
    daemon.http.await_metric("config_reloads_total", |reloads| reloads == 1.0);
    daemon.process.signal(Signal::SIGTERM);
    assert_eq!(daemon.process.wait(), Some(0));
    let lines: Vec<Value> = daemon.process.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "removed" && line["pod"] == "batch/job"));
    assert_eq!(lines.last().unwrap()["message"], "stopped");
}

#[test]
fn at_rest_it_keeps_one_watch_lists_no_more_and_asks_no_status_twice() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 5, Pod::young());
    let daemon = sim.daemon("");
    until("it is ready", || daemon.http.is_ready());
    sim.world().add("late", Pod::young());
    daemon.http.await_metric(r#"kept_pods{reason="retention"}"#, |kept| kept == 6.0);
    daemon.http.await_pass();
    let world = sim.world();
    assert_eq!(world.count_calls("ContainerStatus"), 6);
    let watches: Vec<bool> = world
        .api_requests
        .iter()
        .filter(|request| request.contains("/pods"))
        .map(|request| request.contains("watch=true"))
        .collect();
    assert_eq!(watches, [false, true]);
}

#[test]
fn under_pressure_it_confirms_deletions_with_a_consistent_list() {
    let sim = Sim::new(CRI_O);
    sim.world().add("live", Pod::live());
    sim.world().add_many("deleted", 9, Pod { phase: None, ..Pod::young().fat() });
    let daemon = sim.daemon("");
    daemon.http.await_metric(r#"removed_pods_total{reason="deleted"}"#, |pods| pods == 9.0);
    let consistent = |request: &&String| request.contains("/pods") && !request.contains("resourceVersion");
    assert_eq!(sim.world().api_requests.iter().filter(consistent).count(), 1);
}

#[test]
fn an_event_is_posted_once_however_often_its_cause_returns() {
    let sim = Sim::new(CRI_O);
    let daemon = sim.daemon("");
    for wave in 1..=2 {
        sim.world().add_many(&format!("wave-{wave}"), 9, Pod::young().fat());
        until("the list has shrunk", || sim.world().sandboxes.len() < 8);
    }
    daemon.http.await_pass();
    let events = |reason: &str| sim.world().posted_events.iter().filter(|(_, event)| event["reason"] == reason).count();
    let events = || ["EarlyRemovalBegan", "PodsCollectedEarly"].map(events);
    until("the Node's event and the tenant's have come", || !events().contains(&0));
    assert_eq!(events(), [1, 1]);
}

#[test]
fn a_dry_run_or_a_disabled_daemon_removes_nothing() {
    for flags in ["--dry-run", "--set gc.enabled=false"] {
        let sim = Sim::new(CRI_O);
        sim.world().add("job", Pod::old());
        let daemon = sim.daemon(flags);
        until("it is ready", || daemon.http.is_ready());
        daemon.http.await_pass();
        assert_eq!(daemon.http.metric("collecting"), 0.0);
        assert!(!sim.world().was_touched());
    }
}

#[test]
fn a_pod_that_always_answers_unavailable_holds_up_no_other() {
    let sim = Sim::new(CRI_O);
    let stuck = sim.world().add("stuck", Pod { finished_at: now() - 99 * HOUR, ..Pod::old() });
    sim.world().add_many("job", 3, Pod::old());
    sim.world().on_call(move |_, call| (call.id == stuck).then(|| Fault::Fail(tonic::Status::unavailable("no shim"))));
    let _daemon = sim.daemon("");
    until("the others have gone", || sim.world().names() == ["stuck"]);
}

#[test]
fn the_cluster_s_rules_reach_host_commands_as_soon_as_state_dir_can_be_written() {
    let sim = Sim::new(CRI_O);
    sim.world().add("audited", Pod::old());
    std::fs::write(sim.path("cluster.toml"), "state_dir = '/elsewhere'").unwrap();
    sim.bilgepump("config check --cluster-config cluster.toml").exits(2).says("only the node's file");

    std::fs::write(sim.path("cluster.toml"), "[[gc.rules]]\nnamespace = 'batch'\nkeep = true").unwrap();
    std::fs::write(sim.path("state"), "in the way").unwrap();
    let daemon = sim.daemon("--cluster-config cluster.toml");
    assert!(daemon.http.metric(r#"errors_total{cause="state_dir"}"#) > 0.0);
    std::fs::remove_file(sim.path("state")).unwrap();
    until("the copy is there", || sim.path("state/cluster.toml").exists());
    sim.bilgepump("sweep").ok().says("Removed nothing");
}

#[test]
fn an_interrupted_sweep_finishes_and_journals_the_pods_in_flight_and_says_what_it_did() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let sim = Sim::new(CRI_O);
        sim.world().add_many("job", 40, Pod::old());
        // The call then ends with its deadline, long after the signal.
        sim.world().on_call(|_, call| (call.name == "RemoveContainer").then_some(Fault::HangAfter));
        let mut sweep = Process::spawn(&mut sim.command("sweep --set runtime.timeout=2s"));
        until("a pod is in flight", || sim.world().containers.len() < 40);
        sweep.signal(signal);
        assert_eq!(sweep.wait(), Some(1));
        let gone = 40 - sim.world().containers.len();
        assert!(gone < 40 && sim.world().sandboxes.len() == 40 - gone && sim.journal().len() == gone);
        let said = sweep.log();
        assert!(said.contains(&format!("Removed {gone} pod")) && said.contains("it was interrupted"), "{said}");
    }
}

#[test]
fn a_second_interrupt_leaves_a_pod_that_is_stuck() {
    let sim = Sim::new(CRI_O);
    sim.world().add("stuck", Pod::old());
    sim.world().on_call(|_, call| (call.name == "StopPodSandbox").then_some(Fault::Hang));
    let mut sweep = Process::spawn(&mut sim.command("sweep --set runtime.timeout=1h"));
    until("the pod is in flight", || sim.world().was_touched());
    sweep.signal(Signal::SIGINT);
    until("it says what it waits for", || sweep.log().contains("interrupt again") || !sweep.is_running());
    sweep.signal(Signal::SIGINT);
    assert_eq!(sweep.wait(), Some(1));
}
