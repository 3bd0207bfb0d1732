//! The journal and `history`.

use std::fs::File;
use std::io::Write;

use serde_json::json;
use tonic::Status;

use crate::support::cri::uid_of;
use crate::support::process::{Process, run};
use crate::support::sim::*;
use crate::support::until;

/// The line that 0.1.0 wrote for ci/build, moved to a time that is long past on any clock.
pub fn old_entry() -> serde_json::Value {
    let mut entry = super::promises::journal_entry();
    entry["removed_at"] = json!("2026-01-02T03:04:05Z");
    // Every simulated node deals out the same ids, and `history` shows an id once.
    (entry["containers"][0]["id"], entry["sandboxes"][0]) = (json!("c1"), json!("s1"));
    entry
}

/// The same, with its container's log at `path`.
pub fn old_entry_with_log(path: &std::path::Path) -> serde_json::Value {
    let mut entry = old_entry();
    entry["containers"][0]["log_path"] = json!(path);
    entry
}

pub fn write_journal(sim: &Sim, text: &str) {
    std::fs::create_dir_all(sim.path("state")).unwrap();
    File::options()
        .create(true)
        .append(true)
        .open(sim.path("state/journal.jsonl"))
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

fn pods(sim: &Sim, filters: &str) -> Vec<String> {
    let history = sim.bilgepump(&format!("history -o json {filters}")).ok().json();
    history["entries"].as_array().unwrap().iter().map(|entry| entry["pod"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_journal_of_version_1_opens_whole_and_a_torn_or_repeated_line_costs_nothing() {
    let sim = Sim::new(CRI_O);
    sim.bilgepump("history").ok().says("no such removal");
    let mut expected = old_entry();
    // The simulated runtime gives no reason for an exit.
    expected["containers"][0]["exit_reason"] = json!("OOMKilled");
    write_journal(&sim, &format!("{expected}\n{expected}\n{}", &expected.to_string()[..90]));
    assert_eq!(
        sim.bilgepump("history -o json").ok().json(),
        json!({"node": "n1", "entries": [expected], "skipped_lines": 1})
    );
    sim.bilgepump("history").ok().says("137 OOMKilled").says("2026-01-02T03:04:05Z").says("skipped 1 line");

    sim.world().add("job", Pod::old());
    sim.bilgepump("sweep").ok();
    assert_eq!(pods(&sim, ""), ["build", "job"]);
}

#[test]
fn each_report_names_its_node_and_history_does_so_with_nothing_to_ask() {
    let sim = Sim::new(CRI_O);
    for command in ["history", "status", "doctor --resolver 127.0.0.1:0", "sweep --dry-run", "sweep"] {
        assert_eq!(sim.bilgepump(command).stdout.lines().last(), Some("Node: n1"), "{command}");
        assert_eq!(sim.bilgepump(&format!("{command} -o json")).json()["node"], "n1", "{command}");
    }

    write_journal(&sim, &old_entry().to_string());
    sim.stop_runtime();
    sim.world().api_requests.clear();
    assert_eq!(sim.bilgepump("history -o json").ok().json()["node"], "n1");
    let table = sim.bilgepump("history").ok().stdout;
    let [header, row] = table.lines().collect::<Vec<_>>()[..] else { panic!("{table}") };
    assert!(header.starts_with("REMOVED") && row[header.find("NODE").unwrap()..].starts_with("n1 "), "{table}");
    assert!(sim.world().api_requests.is_empty());
}

#[test]
fn history_filters_by_namespace_pod_age_and_failure() {
    let sim = Sim::new(CRI_O);
    write_journal(&sim, &old_entry().to_string());
    sim.world().add("etl-1", Pod::old());
    sim.world().add("etl-2", Pod { phase: Some("Failed"), ..Pod::old() });
    sim.bilgepump("sweep").ok();
    assert_eq!(pods(&sim, "-n ci"), ["build"]);
    assert_eq!(pods(&sim, "--pod etl"), ["etl-1", "etl-2"]);
    assert_eq!(pods(&sim, "--pod batch/etl-1"), ["etl-1"]);
    assert_eq!(pods(&sim, "--failed"), ["build", "etl-2"]);
    assert_eq!(pods(&sim, "--failed --since 1h"), ["etl-2"]);
    sim.bilgepump("history --since 5").exits(2).says("has no unit");
}

#[test]
fn the_journal_stays_within_its_bound_and_keeps_the_newest() {
    let sim = Sim::new(CRI_O);
    sim.configure("journal.max_size = '64KiB'");
    sim.world().add_many("job", 8, Pod { containers: 40, ..Pod::old() });
    sim.world().add("newest", Pod { finished_at: now() - 25 * HOUR, ..Pod::old() });
    sim.bilgepump("sweep").ok();
    let size = |name: &str| sim.path(name).metadata().unwrap().len();
    assert!((32 << 10..=64 << 10).contains(&(size("state/journal.jsonl") + size("state/journal.1.jsonl"))));
    assert_eq!(pods(&sim, "").last().unwrap(), "newest");
}

#[test]
fn a_line_of_a_gigabyte_is_skipped_in_little_memory() {
    let sim = Sim::new(CRI_O);
    write_journal(&sim, "");
    File::options().write(true).open(sim.path("state/journal.jsonl")).unwrap().set_len(1 << 30).unwrap();
    write_journal(&sim, &format!("\n{}\n", old_entry()));
    let history = sim.command("history");
    let mut limited = std::process::Command::new("prlimit");
    limited.arg("--data=200000000").arg(history.get_program()).args(history.get_args()).current_dir(&sim.dir);
    limited.env_clear().envs(history.get_envs().filter_map(|(key, value)| Some((key, value?))));
    run(&mut limited).ok().says("skipped 1 line").says("ci/build");
}

#[test]
fn a_file_that_cannot_be_a_journal_is_refused_by_name() {
    let sim = Sim::new(CRI_O);
    let path = sim.path("state/journal.jsonl");
    write_journal(&sim, &"\n".repeat(200_000));
    sim.bilgepump("history").exits(1).says("journal.jsonl: over 100000 lines cannot be read");
    File::create(&path).unwrap().set_len(3 << 30).unwrap();
    sim.bilgepump("history").exits(1).says("journal.jsonl: it is larger than 2 GiB");
    std::fs::remove_file(&path).unwrap();
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    sim.bilgepump("history").exits(1).says("journal.jsonl: it is not a regular file");
    sim.world().add("job", Pod::old());
    sim.bilgepump("sweep").ok().says("Removed 1 pod").says("it is not a regular file");
}

/// Adds `job`, with three containers. Returns its ids in the order of removal.
fn add_job(sim: &Sim, pod: Pod) -> Vec<String> {
    let mut world = sim.world();
    let sandbox = world.add("job", Pod { containers: 0, ..pod.clone() });
    let mut ids: Vec<String> = (0..3).map(|n| world.add_container(&sandbox, &format!("step-{n}"), n, &pod)).collect();
    ids.push(sandbox);
    ids
}

/// Has kubelet remove all that is left, sweeps, and returns the ids that the journal then has.
fn journalled_after_kubelet(sim: &Sim) -> Vec<String> {
    sim.world().hook = None;
    sim.world().containers.clear();
    sim.world().sandboxes.clear();
    sim.bilgepump("sweep").ok();
    assert_eq!(std::fs::read_dir(sim.path("state/sweeping")).unwrap().count(), 0);
    let ids = |entry: &serde_json::Value| {
        let containers = entry["containers"].as_array().unwrap().iter().map(|container| &container["id"]);
        let ids = containers.chain(entry["sandboxes"].as_array().unwrap());
        ids.map(|id| id.as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    sim.journal().iter().flat_map(ids).collect()
}

#[test]
fn after_a_kill_the_journal_gets_only_what_the_sweep_had_asked_to_remove() {
    for (name, nth, asked) in [("RemoveContainer", 2, 2), ("StopPodSandbox", 1, 3), ("RemovePodSandbox", 1, 4)] {
        let sim = Sim::new(CRI_O);
        let ids = add_job(&sim, Pod::old());
        sim.world().on_call(move |world, call| {
            (call.name == name && world.count_calls(name) + 1 == nth).then_some(Fault::HangAfter)
        });
        let sweep = Process::spawn(&mut sim.command("sweep"));
        until("the sweep has got that far", || sim.world().count_calls(name) == nth);
        drop(sweep);
        assert_eq!(journalled_after_kubelet(&sim), ids[..asked], "{name}");
    }
}

#[test]
fn a_record_that_the_runtime_refused_to_remove_is_never_journalled() {
    for (name, refused, removed) in [("RemoveContainer", 1, 1), ("StopPodSandbox", 3, 3), ("RemovePodSandbox", 3, 3)] {
        let sim = Sim::new(CRI_O);
        let ids = add_job(&sim, Pod::old());
        let id = ids[refused].clone();
        sim.world()
            .on_call(move |_, call| (call.name == name && call.id == id).then(|| Fault::Fail(Status::unknown("busy"))));
        sim.bilgepump("sweep").exits(1).says("busy");
        assert_eq!(journalled_after_kubelet(&sim), ids[..removed], "{name}");
    }
}

#[test]
fn a_record_that_kubelet_removes_first_is_not_journalled() {
    for (flavor, refusal) in
        [(CONTAINERD_2, Some(Status::not_found("gone"))), (CRI_DOCKERD, None), (CRI_O, Some(Status::unknown("in use")))]
    {
        let sim = Sim::new(flavor);
        let ids = add_job(&sim, Pod::old());
        let first = ids[0].clone();
        sim.world().on_call(move |world, call| {
            (call.name == "RemoveContainer" && call.id == first).then(|| world.containers.remove(&first))?;
            refusal.clone().map(Fault::Fail)
        });
        sim.bilgepump("sweep --set gc.allow_log_loss=true").ok().says("2 containers and 1 sandbox");
        assert_eq!(journalled_after_kubelet(&sim), ids[1..], "{flavor:?}");
    }
}

fn write_note(sim: &Sim, text: &str) -> std::path::PathBuf {
    let path = sim.path(&format!("state/sweeping/{}.json", uid_of("job")));
    std::fs::create_dir_all(sim.path("state/sweeping")).and_then(|()| std::fs::write(&path, text)).unwrap();
    path
}

/// The note that 0.1.0 left, which lists all that its sweep meant to remove, with these records in it.
fn note_of_version_1(ids: &[String]) -> serde_json::Value {
    let mut note = super::promises::note("0.1.0");
    let mut container = note["containers"][0].clone();
    let containers = ids[..3].iter().map(|id| {
        container["id"] = json!(id);
        container.clone()
    });
    (note["containers"], note["sandboxes"]) = (containers.collect(), json!(ids[3..]));
    (note["uid"], note["removed_at"]) = (json!(uid_of("job")), old_entry()["removed_at"].take());
    note
}

#[test]
fn a_note_of_version_1_resumes_its_pod_and_claims_no_more_than_its_sweep_removed() {
    let sim = Sim::new(CRI_O);
    let ids = add_job(&sim, Pod::young());
    write_note(&sim, &note_of_version_1(&ids).to_string());
    sim.world().containers.remove(&ids[0]);
    assert_eq!(sim.bilgepump("sweep -o json").ok().json()["removed"]["pods_by_reason"], json!({"resumed": 1}));
    assert_eq!(journalled_after_kubelet(&sim), ids);

    let sim = Sim::new(CRI_O);
    write_note(&sim, &note_of_version_1(&add_job(&sim, Pod::young())).to_string());
    assert_eq!(journalled_after_kubelet(&sim), [""; 0]);
}

#[test]
fn a_record_that_has_long_outlived_our_call_is_dropped_from_the_note() {
    let sim = Sim::new(CRI_O);
    let mut note = note_of_version_1(&add_job(&sim, Pod::young()));
    note["note_version"] = json!(2);
    write_note(&sim, &note.to_string());
    sim.bilgepump("sweep").ok().says("Removed nothing");
    assert_eq!(journalled_after_kubelet(&sim), [""; 0]);
}

#[test]
fn a_note_with_an_unknown_reason_resumes_nothing() {
    for (reason, said) in [("memory", "Removed 1 pod"), ("novel", "Removed nothing")] {
        let sim = Sim::new(CRI_O);
        let mut note = note_of_version_1(&add_job(&sim, Pod::young()));
        (note["begun"], note["reason"]) = (json!(true), json!(reason));
        write_note(&sim, &note.to_string());
        sim.bilgepump("sweep").ok().says(said);
    }
}

#[test]
fn a_note_past_its_limit_is_dropped_unread() {
    let sim = Sim::new(CRI_O);
    let mut note = note_of_version_1(&add_job(&sim, Pod::young()));
    (note["begun"], note["pod"]) = (json!(true), json!("x".repeat(17 << 20)));
    let path = write_note(&sim, &note.to_string());
    sim.bilgepump("sweep").ok().says("Removed nothing");
    assert!(!path.exists());
}
