//! The watch of this node's pods: changes, bookmarks, expiry, reconnects and a server that has gone back.

use serde_json::json;

use crate::support::process::Daemon;
use crate::support::sim::*;
use crate::support::until;

pub const KEEP_AUDITED: &str = "[[gc.rules]]\nselector = 'audit=yes'\nkeep = true";

pub fn await_kept(daemon: &Daemon, reason: &str, pods: u32) {
    daemon.http.await_metric(&format!(r#"kept_pods{{reason="{reason}"}}"#), |kept| kept == f64::from(pods));
}

/// The requests for pods so far, as `list` or `watch` and the version that each names.
fn requests(sim: &Sim) -> Vec<String> {
    let brief = |request: &String| {
        let version = request.split('&').find_map(|term| term.strip_prefix("resourceVersion=")).unwrap_or("latest");
        format!("{} {version}", if request.contains("watch=true") { "watch" } else { "list" })
    };
    sim.world().api_requests.iter().filter(|request| request.contains("/pods")).map(brief).collect()
}

#[track_caller]
fn await_requests(sim: &Sim, expected: &[&str]) {
    until(&format!("{expected:?} have been asked for"), || requests(sim).len() >= expected.len());
    assert_eq!(requests(sim)[..expected.len()], *expected);
}

fn audit(sim: &Sim, pod: &str) {
    sim.world().modify(pod, |pod| pod["metadata"]["labels"] = json!({"audit": "yes"}));
}

#[test]
fn a_change_of_phase_a_new_label_and_a_deletion_each_reach_the_plan() {
    let sim = Sim::new(CRI_O);
    sim.configure(KEEP_AUDITED);
    sim.world().add_many("job", 3, Pod { phase: Some("Running"), ..Pod::old() });
    let daemon = sim.daemon("");
    await_kept(&daemon, "not_finished", 3);
    audit(&sim, "job-0");
    sim.world().delete("job-1");
    ["job-0", "job-2"].iter().for_each(|job| sim.world().modify(job, |pod| pod["status"]["phase"] = "Failed".into()));
    until("the pod that ended has gone", || sim.world().names() == ["job-0", "job-1"]);
    await_kept(&daemon, "keep_rule", 1);
    await_kept(&daemon, "unconfirmed_deletion", 1);
    assert_eq!(requests(&sim), ["list 0", "watch 3"]);
}

#[test]
fn after_a_broken_watch_or_a_410_it_lists_again_and_never_asks_for_an_older_version() {
    let sim = Sim::new(CRI_O);
    sim.world().add("job", Pod::young());
    let daemon = sim.daemon("");
    await_requests(&sim, &["list 0", "watch 1"]);
    sim.world().add("second", Pod::young());
    await_kept(&daemon, "retention", 2);

    let mut world = sim.world();
    (world.watch_generation, world.compacted) = (1, usize::MAX);
    world.add("unheard", Pod::young());
    drop(world);
    await_requests(&sim, &["list 0", "watch 1", "list 2", "watch 3", "list 3"]);
    daemon.process.await_log("410 ");
    await_kept(&daemon, "retention", 3);
}

/// A daemon whose two clocks the test can put forward by seconds.
fn daemon_with_clock(sim: &Sim) -> (Daemon, impl Fn(u32)) {
    let set = |seconds: u32| {
        std::fs::write(sim.path("next-clock"), format!("+{seconds}")).unwrap();
        std::fs::rename(sim.path("next-clock"), sim.path("clock")).unwrap();
    };
    set(0);
    let mut command = sim.command("run --set gc.interval=200ms");
    command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1").env("FAKETIME_NO_CACHE", "1");
    command.env("FAKETIME_TIMESTAMP_FILE", sim.path("clock")).env("FAKETIME_DONT_FAKE_MONOTONIC", "0");
    (Daemon::start(&mut command, None), set)
}

#[test]
#[ignore = "needs libfaketime"]
fn the_cache_is_proof_for_five_minutes_after_the_last_word_and_no_longer() {
    let sim = Sim::new(CRI_O);
    sim.world().add("job", Pod::young());
    let (daemon, set_clock) = daemon_with_clock(&sim);
    await_kept(&daemon, "retention", 1);
    sim.world().api_refusal = Some(503);
    daemon.http.await_metric(r#"errors_total{cause="api"}"#, |errors| errors > 0.0);
    set_clock(180);
    daemon.http.await_pass();
    assert!(daemon.http.is_ready());
    set_clock(301);
    await_kept(&daemon, "no_proof", 1);
    until("it is not ready", || !daemon.http.is_ready());
}

#[test]
#[ignore = "needs libfaketime"]
fn a_watch_that_ran_its_time_is_resumed_from_its_bookmark_and_a_silent_one_is_not_trusted() {
    let sim = Sim::new(CRI_O);
    sim.world().add("job", Pod::young());
    let (daemon, set_clock) = daemon_with_clock(&sim);
    // Takes the daemon to the end of its watch's time, at which the server ends the watch.
    let mut elapsed = 0;
    let mut run_out = || {
        let watch = sim.world().api_requests.iter().rfind(|request| request.contains("watch=true")).cloned().unwrap();
        elapsed += watch.rsplit('=').next().unwrap().parse::<u32>().unwrap();
        set_clock(elapsed);
        sim.world().watch_generation += 1;
    };
    await_requests(&sim, &["list 0", "watch 1"]);
    sim.world().bookmark();
    until("the bookmark is sent", || sim.world().watched == 2);
    run_out();
    await_requests(&sim, &["list 0", "watch 1", "watch 2"]);
    run_out();
    await_requests(&sim, &["list 0", "watch 1", "watch 2", "list 2", "watch 2"]);
    assert_eq!(daemon.http.metric(r#"errors_total{cause="api"}"#), 0.0);
}

#[test]
fn a_consistent_list_corrects_a_cache_whose_watch_hears_nothing() {
    let sim = Sim::new(CRI_O);
    sim.configure(KEEP_AUDITED);
    sim.world().add("audited", Pod::young().fat());
    (0..1500).for_each(|_| sim.world().bookmark());
    let daemon = sim.daemon("");
    await_requests(&sim, &["list 0", "watch 1501"]);

    let mut world = sim.world();
    world.restore(1);
    world.modify("audited", |pod| pod["metadata"]["labels"] = json!({"audit": "yes"}));
    world.add_many("new", 10, Pod::young().fat());
    drop(world);
    daemon.http.await_metric(r#"removed_pods_total{reason="pressure"}"#, |pods| pods == 5.0);
    assert!(sim.world().names().contains(&"audited".to_owned()));
}
