//! The journal, `history` and `logs`.

use std::io::Write;

use serde_json::json;

use crate::support::cluster::*;
use crate::support::sim::*;
use crate::support::until;

/// A line of format version 1, which every release must read.
const VERSION_1: &str = concat!(
    r#"{"version":1,"removed_at":"2026-01-02T03:04:05Z","namespace":"ci","pod":"build","uid":"u1","#,
    r#""reason":"pressure","failed":true,"containers":[{"id":"c1","name":"main","attempt":2,"exit_code":137,"#,
    r#""exit_reason":"OOMKilled","started_at":"2026-01-01T00:00:00Z","finished_at":null,"log_path":"/LOG"}],"#,
    r#""sandboxes":["s1"]}"#,
);

fn write_journal(sim: &Sim, text: &str) {
    std::fs::create_dir_all(sim.path("state")).unwrap();
    std::fs::File::options()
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
    write_journal(&sim, &format!("{VERSION_1}\n{VERSION_1}\n{}", &VERSION_1[..90]));
    let expected: serde_json::Value = serde_json::from_str(VERSION_1).unwrap();
    assert_eq!(sim.bilgepump("history -o json").ok().json(), json!({"entries": [expected], "skipped_lines": 1}));
    sim.bilgepump("history").ok().says("137 OOMKilled").says("2026-01-02T03:04:05Z").says("skipped 1 line");

    sim.world().add("job", Pod::old());
    sim.bilgepump("sweep").ok();
    assert_eq!(pods(&sim, ""), ["build", "job"]);
}

#[test]
fn history_filters_by_namespace_pod_age_and_failure() {
    let sim = Sim::new(CRI_O);
    write_journal(&sim, VERSION_1);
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
fn logs_reads_only_regular_files_under_the_pod_log_folder() {
    let sim = Sim::new(CRI_O);
    let (log, secret) = (sim.path("pods/0.log"), sim.path("secret"));
    sim.configure(format!("kubelet.pod_logs_dir = {:?}", sim.path("pods")));
    write_journal(&sim, &VERSION_1.replace("/LOG", log.to_str().unwrap()));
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

#[test]
#[ignore = "real node"]
fn logs_prints_the_very_bytes_that_kubectl_did_until_the_pod_is_deleted() {
    let cluster = Cluster::up("2");
    let scripts = [
        ("long", "echo first; head -c 40000 /dev/zero | tr '\\0' x; echo; echo last"),
        ("unended", "printf 'one\\r\\n\\n  two  \\nno newline'"),
        ("binary", "head -c 100000 /bin/busybox"),
        ("streams", "for n in 1 2 3; do echo out $n; printf 'err ' >&2; echo $n >&2; done; exit 3"),
        ("silent", "true"),
    ];
    cluster.create(&[pod("job", "Never", &scripts.map(|(name, script)| container(name, script)))]);
    cluster.await_dead("job");
    let flags = ["", "--timestamps", "--tail 0", "--tail 1", "--tail 3 --timestamps", "--tail -1"];
    let cases: Vec<String> =
        scripts.iter().flat_map(|(name, _)| flags.map(|flags| format!("-c {name} {flags}"))).collect();
    let before: Vec<Vec<u8>> = cases.iter().map(|case| cluster.kubectl(&format!("logs job {case}")).bytes).collect();
    assert_eq!(before[0].len(), 40_012);

    cluster.bilgepump("sweep --retention 0s").ok().says("Removed 1 pod");
    for (case, expected) in cases.iter().zip(before) {
        assert!(cluster.bilgepump(&format!("logs default/job {case}")).ok().bytes == expected, "{case}");
    }
    cluster.bilgepump("logs default/job").exits(1).says("binary, long, silent, streams, unended");
    let history = cluster.bilgepump("history --failed -o json").ok().json();
    let containers = history["entries"][0]["containers"].as_array().unwrap();
    assert!(containers.iter().any(|c| c["name"] == "streams" && c["exit_code"] == 3 && c["finished_at"].is_string()));

    cluster.kubectl("delete pod job");
    // Kubelet looks for such files at its start, and then once a minute.
    cluster.start("kubelet", &[]);
    until("the files have gone", || {
        cluster.bilgepump("logs default/job -c long").stderr.contains("is gone: kubelet deletes")
    });
}
