//! Settings that change under a running daemon.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::process::{Daemon, Process, product, run};
use crate::support::sim::*;
use crate::support::until;

pub const KEEP: &str = "[[gc.rules]]\nnamespace = 'batch'\nkeep = true\n";
/// Lets a daemon begin to collect just after its file was written.
pub const AT_ONCE: &str = "gc.settle_time = '0s'\n";
pub const FLAGS: &str = "run --set gc.interval=200ms";

/// A node with one pod, which is due unless `file`'s rule keeps it.
fn kept_by(file: &str) -> Sim {
    let sim = Sim::new(CRI_O);
    sim.world().add("kept", Pod::old());
    fs::write(sim.path(file), KEEP).unwrap();
    sim
}

/// With the default `gc.settle_time`, unless the files have another.
fn settling(sim: &Sim, flags: &str) -> Daemon {
    Daemon::start_settling(&mut sim.command(&format!("{FLAGS} {flags}")), None)
}

/// The passes take at least as long as three looks at the files.
#[track_caller]
fn assert_nothing_goes(sim: &Sim, daemon: &Daemon) {
    (0..8).for_each(|_| daemon.http.await_pass());
    assert!(!sim.world().was_touched());
}

/// `command`, with one more settings file, which is a pipe from `writer`.
fn piped(command: &Command, writer: &str) -> Command {
    let mut bash = Command::new("/bin/bash");
    bash.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    bash.current_dir(command.get_current_dir().unwrap());
    bash.arg("-c").arg(format!(r#"exec "$0" "$@" --config <({writer})"#));
    bash.arg(command.get_program()).args(command.get_args());
    bash
}

#[test]
fn a_rule_from_a_pipe_is_remembered_and_an_empty_pipe_is_refused() {
    let sim = kept_by("rule.toml");
    let mut daemon = Daemon::start(&mut piped(&sim.command(FLAGS), "/bin/cat rule.toml"), None);
    daemon.process.signal(Signal::SIGHUP);
    assert_nothing_goes(&sim, &daemon);
    run(&mut piped(&sim.command("sweep"), "/bin/cat rule.toml")).ok();
    run(&mut piped(&sim.command("sweep"), "/bin/cat misspelt.toml")).exits(2).says("nothing came through it");
    assert!(!sim.world().was_touched());
}

#[test]
fn a_file_that_is_being_saved_never_turns_into_fewer_rules_even_on_sighup() {
    let sim = kept_by("config.toml");
    let whole = format!("gc.settle_time = '1h'\n{KEEP}");
    sim.configure(format!("{AT_ONCE}{KEEP}"));
    let mut daemon = settling(&sim, "");
    sim.configure(&whole);
    daemon.http.await_metric("config_reloads_total", |reloads| reloads == 1.0);
    for half_saved in ["", "version = 1\n", AT_ONCE] {
        fs::write(sim.path("config.toml"), half_saved).unwrap();
        daemon.process.signal(Signal::SIGHUP);
        assert_nothing_goes(&sim, &daemon);
        sim.configure(&whole);
    }
}

#[test]
fn what_keeps_more_applies_at_once_and_what_removes_more_once_it_has_stood() {
    let sim = kept_by("config.toml");
    sim.configure(format!("{AT_ONCE}{KEEP}"));
    let daemon = settling(&sim, "");
    sim.configure(format!("gc.settle_time = '2s'\n{KEEP}"));
    daemon.http.await_metric("config_reloads_total", |reloads| reloads == 1.0);
    assert!(!daemon.process.log().contains("must first stand"));
    sim.configure("gc.settle_time = '2s'");
    until("the pod has gone", || sim.world().names().is_empty());
    daemon.process.await_log("must first stand for 2s");

    sim.world().add("young", Pod::young());
    sim.world().add("other", Pod { namespace: "ci", ..Pod::young() });
    sim.configure(format!("gc.settle_time = '1h'\ngc.retention = '0s'\n{KEEP}"));
    daemon.http.await_metric(r#"kept_pods{reason="keep_rule"}"#, |kept| kept == 1.0);
    daemon.http.await_pass();
    assert_eq!(sim.world().names(), ["other", "young"]);
}

#[test]
fn a_daemon_that_starts_in_the_middle_of_a_save_removes_nothing() {
    for half_saved in ["", "version = 1\n"] {
        let sim = kept_by("config.toml");
        fs::write(sim.path("config.toml"), half_saved).unwrap();
        let daemon = settling(&sim, "");
        assert_nothing_goes(&sim, &daemon);
        daemon.process.await_log("config.toml has changed within gc.settle_time");
        assert!(!daemon.process.log().contains("dry run") && daemon.http.metric("dry_run") == 0.0);
    }
}

#[test]
fn a_sweep_waits_for_a_file_that_has_just_changed_as_the_daemon_does() {
    for half_saved in ["", "version = 1\n"] {
        let sim = kept_by("config.toml");
        fs::write(sim.path("config.toml"), half_saved).unwrap();
        let mut sweep = Process::spawn(&mut sim.command_of(&product(), "sweep"));
        until("it waits", || sweep.log().contains("in the middle of a save") || !sweep.is_running());
        sim.configure(format!("gc.settle_time = '1s'\n{KEEP}"));
        assert_eq!(sweep.wait(), Some(0));
        assert!(!sim.world().was_touched());

        fs::write(sim.path("config.toml"), half_saved).unwrap();
        run(&mut sim.command_of(&product(), "sweep --set gc.settle_time=1s")).ok().says("Removed 1 pod");
    }
}

#[test]
fn a_keep_rule_that_comes_while_a_sweep_lists_stops_it() {
    let sim = kept_by("later.toml");
    let (later, config) = (sim.path("later.toml"), sim.path("config.toml"));
    sim.world().on_call(move |_, _| fs::rename(&later, &config).ok().and(None));
    sim.bilgepump("sweep").exits(1).says("the settings have changed");
    assert!(!sim.world().was_touched());
}

#[test]
fn the_copy_of_the_cluster_layer_stays_in_place_and_is_never_an_unsettled_one() {
    let sim = kept_by("cluster.toml");
    let copy = || fs::read_to_string(sim.path("state/cluster.toml")).unwrap_or_default();
    // A dry run removes no more whatever the rules say, but a command on the host would.
    let daemon = settling(&sim, "--cluster-config cluster.toml --dry-run");
    fs::write(sim.path("cluster.toml"), "version = 1").unwrap();
    assert_nothing_goes(&sim, &daemon);
    assert_eq!(copy(), KEEP);
    fs::remove_dir_all(sim.path("state")).unwrap();
    until("the copy is back", || copy() == KEEP);
    sim.bilgepump("sweep").ok().says("Removed nothing");

    // With no fresh file of the node's to wait for, only the copy holds a restarted daemon back.
    drop(daemon);
    ["config.toml", "exact.toml"].iter().for_each(|file| fs::remove_file(sim.path(file)).unwrap());
    std::os::unix::fs::symlink("/dev/null", sim.path("config.toml")).unwrap();
    let daemon = settling(&sim, "--cluster-config cluster.toml --retention 24h");
    assert_nothing_goes(&sim, &daemon);
    assert_eq!(daemon.http.metric("collecting"), 1.0);
    assert_eq!(copy(), KEEP);
}

#[test]
fn a_daemon_that_starts_on_a_bad_cluster_layer_runs_on_its_copy_or_else_removes_nothing() {
    let sim = kept_by("cluster.toml");
    let start = || sim.daemon("--cluster-config cluster.toml");
    drop(start());
    fs::write(sim.path("cluster.toml"), "gc.high_watermark = '30%'").unwrap();
    sim.world().add("other", Pod { namespace: "ci", ..Pod::old() });
    let daemon = start();
    daemon.http.await_metric("removed_pods_total", |pods| pods == 1.0);
    sim.world().add("young", Pod { namespace: "ci", ..Pod::young() });
    sim.configure("gc.retention = '0s'");
    until("the node's own file still counts", || sim.world().names() == ["kept"]);
    assert_eq!(daemon.http.metric("config_valid"), 0.0);
    drop(daemon);

    fs::remove_dir_all(sim.path("state")).unwrap();
    let daemon = start();
    daemon.http.await_metric("config_valid", |valid| valid == 0.0);
    until("it is ready", || daemon.http.is_ready());
    daemon.http.await_pass();
    assert_eq!(sim.world().names(), ["kept"]);
    assert!(!sim.path("state/cluster.toml").exists());
    fs::write(sim.path("cluster.toml"), "version = 1").unwrap();
    until("the mended layer counts", || sim.world().names().is_empty());
    assert_eq!(daemon.http.metric("config_valid"), 1.0);
}
