//! `logs`.

use serde_json::json;

use super::history::{old_entry, old_entry_with_log, write_journal};
use crate::support::process::{feed, run_on_a_full_disk, run_unread};
use crate::support::sim::*;

#[test]
fn logs_reads_only_regular_files_under_the_pod_log_folder() {
    let sim = Sim::new(CRI_O);
    let (log, secret) = (sim.path("pods/0.log"), sim.path("secret"));
    sim.configure(format!("kubelet.pod_logs_dir = {:?}", sim.path("pods")));
    write_journal(&sim, &old_entry_with_log(&log).to_string());
    std::fs::create_dir(sim.path("pods")).unwrap();
    std::fs::write(&secret, "2026-01-02T03:04:05Z stdout F text\n").unwrap();

    std::os::unix::fs::symlink(&secret, &log).unwrap();
    assert_eq!(sim.bilgepump("logs ci/build").exits(1).says("not a regular file under").stdout, "");
    std::fs::remove_file(&log).unwrap();
    nix::unistd::mkfifo(&log, nix::sys::stat::Mode::S_IRWXU).unwrap();
    sim.bilgepump("logs ci/build").exits(1).says("not a regular file under");
    std::fs::rename(secret, log).unwrap();
    assert_eq!(sim.bilgepump("logs ci/build").ok().stdout, "text\n");
    sim.bilgepump("logs ci/build -c other").exits(1).says("with -c: main");
    sim.bilgepump("logs ci/other").exits(1).says("the journal has no pod ci/other");
    sim.bilgepump("logs build").exits(2).says("NAMESPACE/POD");
}

/// A simulated node whose journal has the pod ci/build, and the path of that pod's log.
fn with_a_collected_pod() -> (Sim, std::path::PathBuf) {
    let sim = Sim::new(CRI_O);
    let log = sim.path("pods/ci_build_uid/main/0.log");
    sim.configure(format!("kubelet.pod_logs_dir = {:?}", sim.path("pods")));
    write_journal(&sim, &old_entry_with_log(&log).to_string());
    std::fs::create_dir_all(log.parent().unwrap()).unwrap();
    (sim, log)
}

fn line(text: &str) -> String {
    format!("2026-01-02T03:04:05Z stdout F {text}\n")
}

#[test]
fn logs_picks_containers_and_attempts_by_kubectls_flags() {
    let sim = Sim::new(CRI_O);
    sim.configure(format!("kubelet.pod_logs_dir = {:?}", sim.path("pods")));
    std::fs::create_dir(sim.path("pods")).unwrap();
    let collect = |reason: &str, name: &str, attempt: u32, second: u32| {
        let (id, mut entry) = (format!("{name}-{attempt}"), old_entry());
        let log = sim.path("pods").join(&id);
        std::fs::write(&log, line(&id)).unwrap();
        let started_at = format!("2026-01-01T00:00:0{second}Z");
        entry["containers"] = json!([{"id": id, "name": name, "attempt": attempt, "exit_reason": "", "started_at": started_at, "log_path": log}]);
        (entry["reason"], entry["default_container"]) = (reason.into(), "main".into());
        write_journal(&sim, &format!("{entry}\n"));
    };
    let logs = |flags: &str| sim.bilgepump(&format!("logs {flags}"));
    collect("superseded", "main", 1, 2);
    assert_eq!(logs("ci/build --previous").ok().says("only superseded records").stdout, "main-1\n");

    collect("retention", "main", 2, 3);
    collect("retention", "setup", 0, 1);
    collect("retention", "wait", 4, 4);
    for name in ["ci/build", "-n ci build", "-n ci ci/build", "pod/build --namespace ci"] {
        assert_eq!(logs(name).ok().stdout, "main-2\n");
    }
    assert_eq!(logs("ci/build -p").ok().stdout, "main-1\n");
    assert_eq!(logs("ci/build --all-containers").ok().stdout, "setup-0\nmain-2\nwait-4\n");
    let some = logs("ci/build --all-containers -p").exits(1).says("setup had no previous attempt");
    assert_eq!(some.says("attempt 3 of container wait is not in the journal").stdout, "main-1\n");
    logs("ci/build --all-containers -c main").exits(2);
    logs("ci/build -n other").exits(2).says("two namespaces");
}

#[test]
fn the_journal_has_the_default_container_if_the_pod_has_one_of_that_name() {
    let sim = Sim::new(CRI_O);
    for (name, wanted) in [("right", "step-1"), ("wrong", "nobody")] {
        sim.world().add(name, Pod { containers: 2, ..Pod::old() });
        sim.world().modify(name, |pod| {
            pod["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/default-container": wanted});
            let statuses = ["step-0", "step-1"].map(|name| json!({"name": name, "state": {"terminated": {}}}));
            pod["status"]["containerStatuses"] = json!(statuses);
        });
    }
    sim.bilgepump("sweep").ok();
    let of =
        |name: &str| sim.journal().iter().find(|line| line["pod"] == name).unwrap().get("default_container").cloned();
    assert_eq!([of("right"), of("wrong")], [Some("step-1".into()), None]);
}

#[test]
fn logs_says_what_it_left_out_for_not_being_in_the_format() {
    let (sim, log) = with_a_collected_pod();
    let logs = |text: &str, flags: &str| {
        std::fs::write(&log, text).unwrap();
        sim.bilgepump(&format!("logs ci/build {flags}"))
    };
    for text in ["plain text\n", "no newline", "\0\0\0\0", "{\"log\":\"a\\n\",\"stream\":\"stdout\"}\n"] {
        assert_eq!(logs(text, "").exits(1).says("is not in CRI's log format").stdout, "");
    }
    logs("plain\ntext\n", "--tail 1").exits(1).says("is not in CRI's log format");
    assert_eq!(logs(&(line("a") + "torn\n" + &line("b")), "").ok().says("left out 1 line").stdout, "a\nb\n");
    assert_eq!(logs("", "").ok().stderr, "");
}

#[test]
fn logs_prints_the_rotated_files_when_no_other_output_is_left() {
    let (sim, log) = with_a_collected_pod();
    let write = |suffix: &str, bytes: &[u8]| std::fs::write(log.with_added_extension(suffix), bytes).unwrap();
    let gzip = |text: &str| feed(&mut std::process::Command::new("gzip"), text).ok().bytes;
    write("20260102-030401.gz", &gzip(&(line("1") + &line("2"))));
    assert_eq!(sim.bilgepump("logs ci/build").ok().says("from 1 rotated file").stdout, "1\n2\n");

    write("20260102-030402", line("3").as_bytes());
    write("20260102-030402.gz", &gzip(&line("3")));
    write("20260102-030402.tmp", b"half");
    std::fs::write(&log, "").unwrap();
    assert_eq!(sim.bilgepump("logs ci/build").ok().stdout, "1\n2\n3\n");
    assert_eq!(sim.bilgepump("logs ci/build --tail 2").ok().stdout, "2\n3\n");
    write("20260102-030401.gz", &gzip(&line("1"))[..15]);
    sim.bilgepump("logs ci/build").exits(1).says("cannot print");

    std::fs::write(&log, line("4")).unwrap();
    assert_eq!(sim.bilgepump("logs ci/build").ok().says("earlier output is in 2 rotated files").stdout, "4\n");

    std::fs::remove_file(&log).unwrap();
    std::os::unix::fs::symlink(sim.path("kubeconfig"), log.with_added_extension("20260102-030400")).unwrap();
    assert_eq!(sim.bilgepump("logs ci/build").exits(1).says("not a regular file under").stdout, "");
}

#[test]
fn logs_tells_by_what_is_left_why_a_log_is_gone() {
    let (sim, log) = with_a_collected_pod();
    let whys = ["does not say what deleted it", "does not say what deleted it", "when the pod is deleted"];
    for (why, folder) in whys.iter().zip(log.ancestors().skip(1)) {
        sim.bilgepump("logs ci/build").exits(1).says(why);
        std::fs::remove_dir(folder).unwrap();
    }
    sim.bilgepump("logs ci/build").exits(1).says("see kubelet.pod_logs_dir");
}

/// Writes a log that holds its own name, such as `ci_build_uid/main/0.log`, and dates it in this year.
fn write_log(sim: &Sim, name: &str, year: i16) {
    let path = sim.path("pods").join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, line(name)).unwrap();
    let time: jiff::Timestamp = format!("{year}-01-01T00:00:00Z").parse().unwrap();
    std::fs::File::open(path).unwrap().set_modified(time.into()).unwrap();
}

#[test]
fn logs_finds_by_its_folder_a_log_that_the_journal_lacks() {
    let sim = Sim::new(CRI_O);
    sim.configure(format!("kubelet.pod_logs_dir = {:?}", sim.path("pods")));
    let logs = |flags: &str| sim.bilgepump(&format!("logs ci/build {flags}"));
    for name in ["main/9.log.20260102-030405", "main/10.log", "main/11.log.tmp", "main/012.log"] {
        write_log(&sim, &format!("ci_build_u1/{name}"), 2002);
    }
    write_log(&sim, "ci_build-2_u2/main/0.log", 2003);
    std::os::unix::fs::symlink("ci_build-2_u2", sim.path("pods/ci_build_link")).unwrap();
    assert_eq!(logs("").ok().stdout, "ci_build_u1/main/10.log\n");
    assert_eq!(logs("-p").ok().stdout, "ci_build_u1/main/9.log.20260102-030405\n");
    sim.bilgepump("why ci/build").exits(1).says("`bilgepump logs ci/build` finds its log files");

    write_log(&sim, "ci_build_u1/setup/0.log", 2001);
    logs("").exits(1).says("with -c: main, setup");
    assert_eq!(logs("--all-containers").ok().stdout, "ci_build_u1/setup/0.log\nci_build_u1/main/10.log\n");
    logs("--uid u2").exits(1).says("no pod ci/build with the UID u2");

    std::fs::create_dir_all(sim.path("state/journal.jsonl")).unwrap();
    assert_eq!(logs("-c setup").exits(1).says("cannot read the journal").stdout, "ci_build_u1/setup/0.log\n");
}

#[test]
fn logs_finds_what_the_journal_has_only_a_part_of_or_only_an_earlier_pod_of() {
    let sim = Sim::new(CRI_O);
    sim.configure(format!("kubelet.pod_logs_dir = {:?}", sim.path("pods")));
    let logs = |flags: &str| sim.bilgepump(&format!("logs ci/build {flags}")).ok();
    let mut entry = old_entry_with_log(&sim.path("pods/ci_build_old/main/0.log"));
    (entry["uid"], entry["reason"]) = ("old".into(), "superseded".into());
    (entry["containers"][0]["attempt"], entry["containers"][0]["started_at"]) =
        (0.into(), "2001-01-01T00:00:00Z".into());
    write_journal(&sim, &entry.to_string());
    ["main/0", "main/1", "side/0"].iter().for_each(|name| write_log(&sim, &format!("ci_build_old/{name}.log"), 2002));
    assert_eq!(logs("-c side").stdout, "ci_build_old/side/0.log\n");
    assert_eq!(logs("-c main").says("--latest").stdout, "ci_build_old/main/0.log\n");
    assert_eq!(logs("-c main --latest").stdout, "ci_build_old/main/1.log\n");

    write_log(&sim, "ci_build_new/main/0.log", 2003);
    assert_eq!(logs("").says("--uid old is the one before").stdout, "ci_build_new/main/0.log\n");
    sim.bilgepump("why ci/build").ok().says("`bilgepump logs ci/build --uid old -c main` prints it");
    assert_eq!(logs("--uid old -c main").stdout, "ci_build_old/main/0.log\n");
}

#[test]
fn a_closed_pipe_ends_the_output_and_hides_no_failure() {
    let (sim, log) = with_a_collected_pod();
    sim.world().add_many("job", 200, Pod::young());
    // Reading a terabyte to its end would outlast the test.
    std::fs::write(&log, line("text").repeat(5000)).unwrap();
    std::fs::File::options().write(true).open(&log).unwrap().set_len(1 << 40).unwrap();

    let mut entry = old_entry_with_log(&sim.path("pods/gone.log"));
    (entry["containers"][0]["id"], entry["containers"][0]["name"]) = ("c2".into(), "side".into());
    write_journal(&sim, &format!("\n{entry}"));
    for (command, code, words) in [
        ("--kubeconfig /absent sweep", 1, "/absent"),
        ("--kubeconfig /absent sweep --dry-run -o json", 1, "/absent"),
        ("why ci/absent -o json", 1, "knows nothing"),
        ("logs ci/build --all-containers", 1, "gone.log is gone"),
        ("config check -o json --set gc.retention=soon", 2, "gc.retention"),
    ] {
        run_unread(&mut sim.command(command)).exits(code).says(words);
    }
    for command in
        ["status", "list containers -o json", "sweep --dry-run", "history", "generate man", "logs ci/build -c main"]
    {
        assert_eq!(run_unread(&mut sim.command(command)).ok().stderr, "", "{command}");
        let full = run_on_a_full_disk(&mut sim.command(command)).exits(1);
        assert_eq!(full.stderr.matches("the output was cut short").count(), 1, "{command}: {}", full.stderr);
    }
}
