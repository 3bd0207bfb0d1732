//! How long a pod stays, and how the verdict and the journal say why.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::history::{old_entry, write_journal};
use crate::support::sim::*;
use crate::support::{filler, until};

const DAY: i64 = 24 * HOUR;

fn aged(age: i64) -> Pod {
    Pod { finished_at: now() - age, ..Pod::old() }
}

fn annotate(sim: &Sim, name: &str, value: &str) {
    sim.world().modify(name, |pod| pod["metadata"]["annotations"] = json!({"bilgepump/retention": value}));
}

fn add_asking(sim: &Sim, name: &str, pod: Pod, value: &str) {
    sim.world().add(name, pod);
    annotate(sim, name, value);
}

/// An object of these rows, by their pods' names.
pub fn by_pod(rows: &Value) -> Value {
    rows.as_array().unwrap().iter().map(|row| (row["pod"].as_str().unwrap(), row.clone())).collect()
}

fn verdicts(sim: &Sim, flags: &str) -> Value {
    by_pod(&sim.bilgepump(&format!("sweep --dry-run -o json {flags}")).ok().json()["pods"])
}

/// "keep: 72h by bilgepump/retention"
fn summary(row: &Value) -> String {
    let (verdict, by) = (&row["verdict"], &row["decided_by"]);
    format!("{verdict}: {} by {}", by["retention"], by["setting"]).replace('"', "")
}

fn left_after(sim: &Sim, flags: &str) -> Vec<String> {
    sim.bilgepump(&format!("sweep {flags}")).ok();
    sim.world().names()
}

/// A time that is on the second.
fn days_ago(days: i64) -> Timestamp {
    Timestamp::from_second((now() - days * DAY) / SECOND).unwrap()
}

fn ended_at(time: Timestamp) -> Pod {
    Pod { finished_at: time.as_second() * SECOND, ..Pod::old() }
}

#[test]
fn never_keeps_a_pod_of_any_age_until_a_budget_needs_it() {
    for (settings, kept) in [
        ("gc.retention = 'never'", &["failed", "other", "succeeded"][..]),
        ("gc.failed_retention = 'never'", &["failed"]),
        ("gc.retention = 'never'\ngc.failed_retention = '1h'", &["other", "succeeded"]),
        ("gc.rules = [{namespace = 'batch', retention = 'never'}]", &["failed", "succeeded"]),
        ("gc.rules = [{namespace = 'batch', retention = '1h', failed_retention = 'never'}]", &["failed"]),
    ] {
        let (sim, pod) = (Sim::new(CRI_O), aged(900 * DAY));
        sim.configure(settings);
        sim.world().add("succeeded", pod.clone());
        sim.world().add("failed", Pod { phase: Some("Failed"), ..pod.clone() });
        sim.world().add("other", Pod { namespace: "ci", ..pod });
        assert_eq!(left_after(&sim, ""), kept, "{settings}");
        assert_eq!(left_after(&sim, "--set gc.max_finished_pods=0"), [""; 0], "{settings}");
        let last = sim.journal().pop().unwrap();
        assert_eq!([&last["reason"], &last["decided_by"]["retention"]], ["count", "never"]);
        assert!(sim.bilgepump("history").ok().stdout.ends_with(" never\n"));
    }
}

#[test]
fn a_pattern_picks_namespaces_by_their_whole_name() {
    let sim = Sim::new(CRI_O);
    sim.configure("gc.rules = [{namespace = 'team-*', retention = '7d'}, {namespace = '*-audit', keep = true}]");
    for namespace in ["team-a", "team-b-c", "team", "my-team-a", "eu-audit", "eu-audit-2"] {
        sim.world().add(namespace, Pod { namespace, ..Pod::old() });
    }
    assert_eq!(left_after(&sim, ""), ["eu-audit", "team-a", "team-b-c"]);
}

#[test]
fn a_verdict_names_the_setting_its_layer_and_its_line_and_when_the_pod_is_due() {
    let (sim, ended) = (Sim::with_defaults(CRI_O), days_ago(2));
    let cluster = "gc.failed_retention = '3d'\n[[gc.rules]]\nnamespace = 'team-*'\nretention = '7d'";
    std::fs::write(sim.path("cluster.toml"), cluster).unwrap();
    sim.configure("\n\n[[gc.rules]]\nselector = 'audit'\nkeep = true");
    let pod = ended_at(ended);
    sim.world().add_many("newer", 10, Pod::young());
    sim.world().add("plain", pod.clone());
    sim.world().add("failed", Pod { phase: Some("Failed"), ..pod.clone() });
    sim.world().add("team", Pod { namespace: "team-a", ..pod.clone() });
    sim.world().add("audited", Pod { labels: &[("audit", "yes")], ..pod.clone() });
    sim.world().add("deleted", Pod { phase: None, ..pod.clone() });
    sim.world().add("live", Pod::live());
    add_asking(&sim, "asks", pod.clone(), "4d");
    add_asking(&sim, "greedy", pod, "30d");

    let flags = "--cluster-config cluster.toml --set gc.max_pod_retention=5d";
    let rows = verdicts(&sim, flags);
    let default = json!({"setting": "gc.retention", "retention": "24h", "newest": 10, "layer": "default"});
    let failed =
        json!({"setting": "gc.failed_retention", "retention": "72h", "layer": "cluster", "source": "cluster.toml:1"});
    let rule = |picks: Value, retention: &str, layer: &str, source: &str| json!({"setting": "gc.rules", "match": picks, "retention": retention, "layer": layer, "source": source});
    let due = |days: i64| ended + SignedDuration::from_hours(24 * days);
    for (name, days, decided_by) in [
        ("plain", Some(1), default.clone()),
        ("failed", Some(3), failed),
        ("team", Some(7), rule(json!({"namespace": "team-*"}), "168h", "cluster", "cluster.toml:2")),
        ("audited", None, rule(json!({"selector": "audit"}), "keep", "file", "config.toml:3")),
        ("asks", Some(4), json!({"setting": "bilgepump/retention", "retention": "96h", "layer": "pod"})),
        (
            "greedy",
            Some(5),
            json!({"setting": "gc.max_pod_retention", "retention": "120h", "newest": 10, "layer": "flag"}),
        ),
        ("live", None, default),
        ("deleted", None, Value::Null),
    ] {
        assert_eq!(rows[name]["pod"], name);
        assert_eq!([&rows[name]["due_at"], &rows[name]["decided_by"]], [&json!(days.map(due)), &decided_by], "{name}");
    }
    let table = sim.bilgepump(&format!("sweep --dry-run {flags}")).ok();
    table.says(&format!("{}   168h by rule namespace=team-* (cluster, cluster.toml:2)", due(7)));
}

#[test]
fn a_pod_gets_what_it_asks_for_up_to_the_bound_and_what_cannot_be_read_asks_for_the_most() {
    let (sim, junk) = (Sim::new(CRI_O), filler(200_000));
    add_asking(&sim, "longer", aged(2 * DAY), " 3d\n");
    add_asking(&sim, "shorter", aged(2 * HOUR), "1h");
    let digits = format!("{}h", "9".repeat(200_000));
    let huge = ["1043497w", "175307616h", "9223372036854775807s", "P7304484D", &digits];
    let unreadable = ["forever", "7", "-1h", "", "1M", &junk, "\u{1b}[2J\u{0}1h\u{202e}"];
    let most: Vec<&str> = ["30d", "never"].into_iter().chain(huge).chain(unreadable).collect();
    for (number, value) in most.iter().enumerate() {
        add_asking(&sim, &format!("within-{number}"), aged(6 * DAY), value);
        add_asking(&sim, &format!("past-{number}"), aged(8 * DAY), value);
    }

    let rows = verdicts(&sim, "");
    assert_eq!(summary(&rows["longer"]), "keep: 72h by bilgepump/retention");
    assert_eq!(summary(&rows["shorter"]), "remove: 1h by bilgepump/retention");
    let unbounded = verdicts(&sim, "--set gc.max_pod_retention=never");
    for number in 0..most.len() {
        assert_eq!(summary(&rows[format!("within-{number}")]), "keep: 168h by gc.max_pod_retention", "{number}");
        assert_eq!(summary(&rows[format!("past-{number}")]), "remove: 168h by gc.max_pod_retention", "{number}");
        assert_eq!(unbounded[format!("past-{number}")]["verdict"], "keep", "{number}");
    }
    assert_eq!(left_after(&sim, "").len(), 1 + most.len());
}

#[test]
fn the_annotation_is_ignored_with_a_bound_of_zero_and_under_runtime_proof() {
    for flags in ["--set gc.max_pod_retention=0s", "--proof runtime"] {
        let sim = Sim::new(CRI_O);
        add_asking(&sim, "longer", aged(2 * DAY), "3d");
        add_asking(&sim, "shorter", aged(2 * HOUR), "1h");
        assert_eq!(left_after(&sim, flags), ["shorter"], "{flags}");
        assert_eq!(sim.journal()[0]["node"], "n1");
    }
}

#[test]
fn asking_for_too_much_costs_nothing_and_a_keep_rule_wins_over_asking_for_less() {
    let sim = Sim::new(CRI_O);
    sim.configure("gc.rules = [{namespace = 'batch', retention = '30d'}, {namespace = 'audit', keep = true}]");
    for (name, value) in [("within", "20d"), ("beyond", "90d"), ("unreadable", "forever")] {
        add_asking(&sim, name, aged(10 * DAY), value);
    }
    add_asking(&sim, "audited", Pod { namespace: "audit", ..Pod::old() }, "0s");
    let rows = verdicts(&sim, "");
    assert_eq!(summary(&rows["within"]), "keep: 480h by bilgepump/retention");
    assert_eq!(summary(&rows["beyond"]), "keep: 720h by gc.rules");
    assert_eq!(summary(&rows["unreadable"]), "keep: 720h by gc.rules");
    assert_eq!(summary(&rows["audited"]), "keep: keep by gc.rules");
}

#[test]
fn under_pressure_a_pod_that_asks_to_stay_goes_last_but_goes() {
    for flags in ["", "--retention never"] {
        let sim = Sim::new(CRI_O);
        add_asking(&sim, "asks", aged(5 * HOUR).fat(), "7d");
        sim.world().add_many("plain", 9, Pod::young().fat());
        let left = left_after(&sim, flags);
        assert!(left.len() < 8 && left[0] == "asks", "{left:?}");
    }
    let sim = Sim::new(CRI_O);
    (0..10).for_each(|number| add_asking(&sim, &format!("asks-{number}"), Pod::young().fat(), "never"));
    assert!(left_after(&sim, "").len() < 8);
    assert_eq!(sim.journal()[0]["reason"], "pressure");
}

#[test]
fn a_daemon_sees_an_annotation_that_is_set_or_changed_after_the_pod_has_ended() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 2, Pod::young());
    let daemon = sim.daemon("");
    daemon.http.await_metric(r#"kept_pods{reason="retention"}"#, |kept| kept == 2.0);
    annotate(&sim, "job-0", "3d");
    // The watch is in order, so the removal of this pod shows that the annotation above has arrived.
    add_asking(&sim, "marker", Pod::young(), "0s");
    until("the marker goes", || sim.world().names() == ["job-0", "job-1"]);

    sim.configure("gc.retention = '1m'");
    until("the other pod goes", || sim.world().names() == ["job-0"]);
    daemon.http.await_pass();
    assert_eq!(sim.world().names(), ["job-0"]);
    annotate(&sim, "job-0", "30m");
    until("it is journalled", || sim.journal().len() == 3);
    assert_eq!(sim.journal()[2]["decided_by"]["retention"], "30m");
}

#[test]
fn the_journal_says_whose_pod_went_from_which_node_and_when_it_was_due() {
    let (sim, ended) = (Sim::new(CRI_O), days_ago(2));
    sim.configure("gc.retention = '3d'\ngc.max_finished_pods = 0");
    // A line of the first format, and one with a reason that this release does not know.
    let mut later = old_entry();
    (later["reason"], later["pod"], later["containers"][0]["id"]) = (json!("novel"), json!("later"), json!("c2"));
    write_journal(&sim, &format!("{}\n{later}\n", old_entry()));
    let controller = json!({"kind": "Workflow", "name": "etl", "controller": true});
    for (name, containers, owners) in [
        ("step", 40, json!([{"kind": "ConfigMap", "name": "other"}, controller])),
        ("nightly", 1, json!([{"kind": "Job", "name": "etl"}])),
        ("odd", 1, json!([{"kind": "Job", "name": format!("\u{1b}[2J{}", filler(200_000))}])),
    ] {
        sim.world().add(name, Pod { containers, ..ended_at(ended) });
        sim.world().modify(name, |pod| pod["metadata"]["ownerReferences"] = owners);
    }
    sim.bilgepump("sweep").ok();

    let entries = |filter: &str| sim.bilgepump(&format!("history -o json {filter}")).ok().json()["entries"].take();
    let (lines, due) = (entries("--owner workflow/etl"), ended + SignedDuration::from_hours(72));
    assert_eq!(lines.as_array().unwrap().len(), 2);
    for line in lines.as_array().unwrap() {
        assert_eq!(line["owner"], json!({"kind": "Workflow", "name": "etl"}));
        assert_eq!([&line["version"], &line["node"], &line["due_at"]], [&json!(1), &json!("n1"), &json!(due)]);
        assert_eq!(line["age_seconds"].as_u64().unwrap() / 3600, 48);
        assert_eq!(line["decided_by"]["source"], "config.toml:1");
    }
    let names = |filter: &str| Vec::from_iter(by_pod(&entries(filter)).as_object().unwrap().keys().cloned());
    assert_eq!(names(""), ["build", "later", "nightly", "odd", "step"]);
    assert_eq!(names("--owner job.batch/etl"), ["nightly"]);
    assert_eq!(names("--owner etl"), ["nightly", "step"]);
    assert_eq!(names("--owner et"), [""; 0]);
    assert_eq!(entries("--pod odd")[0]["owner"]["name"].as_str().unwrap().len(), 253);
    sim.bilgepump("history --pod step").ok().says(&format!("Workflow/etl   {due}"));
    assert!(!sim.bilgepump("history").ok().says("novel").stdout.contains('\u{1b}'));
}

#[test]
fn a_bad_retention_bound_memory_limit_or_pattern_is_refused_with_its_file_and_line() {
    let sim = Sim::new(CRI_O);
    let retentions = &["'forever'", "7", "'-1h'", "'1M'", "true", "['1h']", "'99999999999999999999d'"][..];
    for (table, key, values) in [
        ("[gc]", "retention", retentions),
        ("[gc]", "failed_retention", retentions),
        ("[gc]", "max_pod_retention", retentions),
        ("[gc]", "max_pod_retention", &["''"]),
        ("[gc]", "min_age", &["'never'"]),
        ("[gc]", "max_memory", &["''", "0", "10", "'0%'", "'101%'", "'NaN%'", "'-1Gi'", "'512KiB'", "'never'"]),
        ("[[gc.rules]]", "retention", retentions),
        ("[[gc.rules]]", "failed_retention", retentions),
        ("[[gc.rules]]", "namespace", &["''", "'team-.*'", "'team-?'", "'Team-*'", "'a,b'", "['a']"]),
    ] {
        for value in values {
            sim.configure(format!("{table}\n\n{key} = {value}"));
            let name = format!("{}.{key}", table.trim_matches(['[', ']']));
            sim.bilgepump("config check").exits(2).says(&format!("config.toml:3: {name}: "));
        }
    }
}
