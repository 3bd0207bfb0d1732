//! Each test describes a part of the interface in lines, and must find every line of that part's list.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use super::stored::install_state;
use super::{RELEASES, fixture, read, recording};
use crate::simulated::give_up::sunk_by_a_deployment;
use crate::simulated::orders::fleet_of;
use crate::support::cri::uid_of;
use crate::support::node::{ROOT, search_path};
use crate::support::process::{Endpoint, Ran, plugin, product, run};
use crate::support::sim::fleet::Fleet;
use crate::support::sim::*;
use crate::support::until;

/// JSON fields whose values are codes.
const CODES: [&str; 8] = ["cause", "list", "origin", "proof", "reason", "state", "verdict", "way"];
/// Labels whose values are not.
const FREE_LABELS: [&str; 2] = ["pod_namespace", "version"];

#[derive(Default)]
pub struct Interface(BTreeSet<String>);

impl Interface {
    fn add(&mut self, line: String) {
        self.0.insert(line);
    }

    /// `released` is how many lines the list has had, so that none can be dropped in passing.
    #[track_caller]
    pub fn assert_has_all_of(mut self, list: &str, released: usize) {
        let name = format!("interface/{list}.txt");
        if recording() {
            self.0.extend(std::fs::read_to_string(fixture(&name)).unwrap_or_default().lines().map(str::to_owned));
            return std::fs::write(fixture(&name), Vec::from_iter(self.0).join("\n") + "\n").unwrap();
        }
        let list = read(&name);
        let missing: Vec<&str> = list.lines().filter(|line| !self.0.contains(*line)).collect();
        assert!(missing.is_empty(), "{name} has what this build lacks:\n{}", missing.join("\n"));
        assert!(list.lines().count() >= released, "{name} may only grow");
    }

    /// A command's flags, with their letters, variables and choices. Then the same for its subcommands.
    fn add_help(&mut self, command: &str) {
        let program = if command.starts_with("kubectl") { plugin() } else { product() };
        let help = run(Command::new(program).env_clear().args(command.split(' ').skip(1)).arg("--help")).ok().stdout;
        let (mut section, mut subject) = ("", String::new());
        // What the help calls a switch's value is no part of the interface.
        let help = help.replace("[=<BOOL>]", "[=<VALUE>]");
        for line in help.lines().filter(|line| !line.is_empty()) {
            let (text, indent) = (line.trim(), line.len() - line.trim_start().len());
            let between = |start: &str, end: char| Some(text.split_once(start)?.1.split_once(end)?.0);
            if indent == 0 {
                section = text;
            } else if section == "Commands:" && indent == 2 && !text.starts_with("help") {
                self.add_help(&format!("{command} {}", text.split(' ').next().unwrap()));
            } else if section == "Global options:" && command.contains(' ') {
                // The bare command has them.
            } else if indent <= 6 && text.starts_with(['-', '<', '[']) {
                let words: Vec<&str> = text.split("  ").next().unwrap().split([' ', ',']).collect();
                let flag = words.iter().find(|word| word.starts_with("--")).unwrap_or(&"ARGUMENT");
                subject = format!("{command} {flag}");
                let takes_a_value = words.iter().any(|word| word.starts_with('<'));
                self.add(format!("{subject}{}", if takes_a_value && *flag != "ARGUMENT" { " VALUE" } else { "" }));
                if words[0].len() == 2 {
                    self.add(format!("{subject} is also {}", words[0]));
                }
            }
            if indent == 0 || (section == "Global options:" && command.contains(' ')) {
                continue;
            }
            self.0.extend(between("[env: ", '=').map(|variable| format!("{subject} is also ${variable}")));
            let choices = between("[possible values: ", ']').or(between("- ", ':').filter(|_| text.starts_with("- ")));
            for choice in choices.into_iter().flat_map(|choices| choices.split(", ")) {
                self.add(format!("{subject} takes {choice}"));
            }
        }
    }

    /// Every path in `value`, with its type.
    fn add_json(&mut self, path: &str, value: &Value) {
        if !recording() {
            // Where a release had nothing to say, a later one may.
            self.add(format!("{path} null"));
        }
        let kind = match value {
            Value::Null => "null".into(),
            Value::Bool(_) => "boolean".into(),
            Value::Number(number) => if number.is_f64() { "number" } else { "integer" }.into(),
            Value::String(_) if CODES.contains(&path.rsplit('.').next().unwrap()) => value.to_string(),
            Value::String(_) => "string".into(),
            Value::Array(items) => {
                items.iter().for_each(|item| self.add_json(&format!("{path}[]"), item));
                "array".into()
            }
            Value::Object(fields) => {
                return fields.iter().for_each(|(key, field)| self.add_json(&format!("{path}.{key}"), field));
            }
        };
        self.add(format!("{path} {kind}"));
    }

    /// A command's exit code in some situation, and its JSON.
    pub fn add_run(&mut self, situation: &str, arguments: &str, ran: &Ran) {
        self.add(format!("{arguments}: exits {} {situation}", ran.code.unwrap()));
        if let Some(command) = arguments.strip_suffix(" -o json").filter(|_| !ran.stdout.is_empty()) {
            self.add_json(&format!("{command}: "), &ran.json());
        }
    }

    fn add_runs(&mut self, sim: &Sim, situation: &str, commands: &[&str]) {
        commands.iter().for_each(|arguments| self.add_run(situation, arguments, &sim.bilgepump(arguments)));
    }

    /// Each metric's type, and each series with its labels, if its name is `wanted`.
    pub fn add_metrics(&mut self, http: Endpoint, wanted: impl Fn(&str) -> bool) {
        for line in http.get("/metrics").unwrap().1.lines().filter(|line| wanted(line)) {
            if let Some(typed) = line.strip_prefix("# TYPE ") {
                self.add(format!("metric {typed}"));
            } else if !line.starts_with('#') {
                let series = line.rsplit_once(' ').unwrap().0.trim_end_matches('}');
                let (name, labels) = series.split_once('{').unwrap_or((series, ""));
                let free = |label: &str| FREE_LABELS.into_iter().find(|free| label.starts_with(&format!("{free}=")));
                let labels: BTreeSet<&str> = labels.split(',').map(|label| free(label).unwrap_or(label)).collect();
                self.add(format!("series {name}{{{}}}", Vec::from_iter(labels).join(",")));
            }
        }
    }

    fn add_routes(&mut self, situation: &str, http: Endpoint) {
        for route in ["/metrics", "/healthz", "/readyz"] {
            self.add(format!("route {route} answers {} {situation}", http.get(route).unwrap().0));
        }
    }
}

#[test]
fn every_released_command_flag_and_variable_is_still_there() {
    let mut interface = Interface::default();
    interface.add_help("bilgepump");
    interface.add_help("kubectl-bilgepump");
    interface.assert_has_all_of("flags", 358);
}

/// A node with pods that go and pods that stay, for several reasons.
fn ordinary_node() -> Sim {
    let sim = Sim::new(CRI_O);
    sim.configure("[[gc.rules]]\nnamespace = 'audit'\nkeep = true");
    let mut world = sim.world();
    world.add("old", Pod::old());
    world.add("failed", Pod { phase: Some("Failed"), ..Pod::old() });
    world.add("young", Pod::young());
    world.add("live", Pod::live());
    world.add("deleted", Pod { phase: None, ..Pod::young() });
    world.add("audited", Pod { namespace: "audit", ..Pod::old() });
    world.add("static", Pod { phase: None, source: "file", ..Pod::old() });
    drop(world);
    sim
}

/// Enough to keep the list of sandboxes over the cap.
fn add_fat_live_pods(sim: &Sim) {
    sim.world().add_many("fat", 17, Pod { sandbox_padding: 1 << 20, ..Pod::live() });
}

#[test]
fn every_released_exit_code_and_json_field_is_still_there() {
    const REPORTS: [&str; 4] = ["status -o json", "list sandboxes -o json", "sweep --dry-run -o json", "sweep -o json"];
    let (mut interface, sim) = (Interface::default(), ordinary_node());
    let others = [
        "--version",
        "list containers -o json",
        "list container -q -n batch --state EXITED",
        "list sandbox",
        "list pods",
        "history -o json",
        "history -n batch --pod old --since 2h --failed",
        "logs batch/absent -c main --tail -1 --timestamps",
        "logs absent",
        "why batch/old -o json",
        "why -n batch young -o json",
        "why batch/absent",
        "history --owner job/old",
        "history --summary -o json",
        "config check -o json",
        "config show -o json",
        "generate man",
        "status --log-level debug --log-format json",
        "sweep --set gc.dry_run=true",
        "sweep --set gc.enabled=false",
        "sweep --proof runtime --retention 0s --dry-run",
        "sweep --retention 5",
        "sweep --unknown",
        "pin",
    ];
    interface.add_runs(&sim, "on an ordinary node", &[&REPORTS[..], &others].concat());

    sim.world().add("busy", Pod::old());
    sim.world()
        .on_call(|_, call| (call.name == "RemoveContainer").then(|| Fault::Fail(tonic::Status::unknown("busy"))));
    interface.add_runs(&sim, "when a removal fails", &["sweep -o json"]);
    sim.world().hook = None;
    sim.world().add("unrecorded", Pod::old());
    std::fs::remove_dir_all(sim.path("state")).and_then(|()| std::fs::write(sim.path("state"), "")).unwrap();
    interface.add_runs(&sim, "when state_dir cannot be written", &["sweep -o json"]);
    std::fs::remove_file(sim.path("state")).unwrap();

    // Nothing is due, so no sweep can bring the lists within the limit.
    sim.configure("runtime.max_records = 2\ngc.retention = '7d'");
    interface.add_runs(&sim, "with incomplete lists", &REPORTS);
    sim.configure("gc.retension = '1h'");
    interface.add_runs(&sim, "with bad settings", &[&REPORTS[..], &["config check -o json", "run"]].concat());
    sim.configure("");
    sim.world().api_refusal = Some(403);
    interface.add_runs(&sim, "when the API server refuses", &REPORTS);
    sim.world().api_refusal = None;
    add_fat_live_pods(&sim);
    interface.add_runs(&sim, "on a node that stays over the cap", &[&REPORTS[..], &["doctor -o json"]].concat());
    sim.stop_runtime();
    interface.add_runs(&sim, "with no runtime", &REPORTS);

    let sim = Sim::new(CRI_O);
    sim.world().add_many("fat", 17, Pod { sandbox_padding: 1 << 20, ..Pod::young() });
    interface.add_runs(&sim, "on a node that can be rescued", &REPORTS);
    interface.assert_has_all_of("commands", 419);
}

#[test]
fn every_released_exit_code_and_json_field_of_the_plugin_is_still_there() {
    let (mut interface, fleet, sim) = (Interface::default(), Fleet::new(), ordinary_node());
    sim.world().add_many("fat", 17, Pod::young().fat());
    fleet.add_simulated("n1", &sim);
    fleet.serve_page_of("n1", &sim, "--dry-run");
    let _daemon = fleet.start_daemon("n1", &sim, "--dry-run");
    for arguments in
        ["nodes -o json", "rescue n1 -o json", "why old --node n1 -o json", "history --node n1 -o json", "rescue n2"]
    {
        interface.add_run("on a node that can be rescued", arguments, &fleet.plugin(arguments));
    }

    let labels = json!({"job-name": "etl"});
    let metadata = json!({"name": "young", "namespace": "batch", "uid": uid_of("young"), "labels": labels});
    fleet
        .objects()
        .pods
        .push(json!({"metadata": metadata, "spec": {"nodeName": "n1"}, "status": {"phase": "Running"}}));
    fleet.serve_page_of("n1", &sim, "");
    for arguments in [
        "top -o json",
        "history --summary --node n1 -o json",
        "keep job/etl --for 3d -o json",
        "keep job/absent",
        "keep job/etl --for soon",
        "why job/etl -o json",
    ] {
        interface.add_run("after a rescue", arguments, &fleet.plugin(arguments));
    }

    let sim = sunk_by_a_deployment();
    let (fleet, _daemon) = fleet_of(&sim);
    for arguments in ["rescue n1", "rescue n1 --give-up -o json", "rescue n1 --give-up --yes -o json"] {
        interface.add_run("on a node that live pods have sunk", arguments, &fleet.plugin(arguments));
    }
    interface.assert_has_all_of("plugin", 268);
}

#[test]
fn every_released_setting_and_spelling_still_means_the_same() {
    let (mut interface, sim) = (Interface::default(), Sim::new(CRI_O));
    let settings = |flags: &[&str]| {
        let shown = run(sim.command("config show -o json").args(flags));
        if shown.code == Some(0) { shown.json()["settings"].as_array().unwrap().clone() } else { Vec::new() }
    };
    settings(&[]).iter().for_each(|setting| interface.add(format!("key {}", setting["key"].as_str().unwrap())));

    for (key, spellings) in [
        ("gc.retention", "90s|1h30m|1.5h|7d|2 weeks|PT1H|0s|24H|1h 30m|500ms|3650d"),
        ("gc.failed_retention", "3d||never"),
        ("gc.max_memory", "10%|100%|512MiB|2Gi"),
        ("gc.log_min_free", "17%|20|0%"),
        ("gc.interval", "100ms|24h"),
        ("gc.high_watermark", "60%|60|60.5%|60 %|100%"),
        ("gc.low_watermark", "0%|0|0.5%"),
        ("gc.dry_run", "true|True|FALSE"),
        ("gc.proof", "api|Runtime"),
        ("gc.max_finished_pods", "0|2000|"),
        (
            "journal.max_size",
            "64MiB|64Mi|64MB|64M|64mb|64 MiB|0.5Gi|.5Gi|+64Mi|64.Mi| 64Mi |100k|64KiB|65536|65536B|4GiB",
        ),
        ("metrics.listen", "0.0.0.0:9|:9|9|*:9|localhost:9|[::]:9|http://127.0.0.1:9/metrics"),
        ("pin.docker_endpoint", "/run/a.sock|unix:///run/a.sock|unix:/run/a.sock|UNIX://run/a.sock"),
        ("pin.cpus", "0|0-3,8| 1 , 1 |reserved|shared|"),
        ("pin.target", "docker:etcd|service:etcd|service:etcd.service|pod:kube-system/etcd|"),
    ] {
        for spelling in spellings.split('|') {
            for setting in settings(&["--set", &format!("{key}={spelling}")]).iter().filter(|s| s["key"] == key) {
                interface.add(format!("spelling {key} = {spelling:?} means {}", setting["value"]));
            }
        }
    }

    // Each released file with every setting in force, in each encoding, over the daemon's copy of the cluster's layer.
    for release in RELEASES {
        install_state(&sim, release);
        let text = read(&format!("{release}/config.toml")).replace("\n##", "\n #").replace("\n#", "\n");
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf_16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let shown = [text.into_bytes(), windows.into_bytes(), utf_16].map(|bytes| {
            sim.configure(bytes);
            settings(&[])
        });
        assert!(shown.iter().all(|settings| *settings == shown[0]));
        sim.configure("");
        for setting in shown[0].iter().chain(&settings(&[])) {
            let (key, source) = (setting["key"].as_str().unwrap(), setting["source"].as_str().unwrap());
            if let Some(source) = source.rsplit('/').next().filter(|source| source.contains(".toml:")) {
                interface.add(format!("file of {release}: {source} sets {key} to {}", setting["value"]));
            }
        }
    }
    interface.assert_has_all_of("settings", 201);
}

#[test]
fn every_released_route_metric_reason_and_event_is_still_there() {
    let (mut interface, sim) = (Interface::default(), ordinary_node());
    let scheduler = Pod { namespace: "kube-system", phase: None, source: "file", containers: 0, ..Pod::live() };
    let sandbox = sim.world().add("kube-scheduler-n1", scheduler.clone());
    sim.world().add_container(&sandbox, "kube-scheduler", 0, &scheduler);
    sim.world().add("early", Pod::young().fat());
    add_fat_live_pods(&sim);
    let daemon = sim.daemon("--log-format json");
    until("both events have come", || {
        let reasons = sim.world().posted_events.iter().map(|(_, event)| event["reason"].clone()).collect::<Vec<_>>();
        ["EarlyRemovalBegan", "SafeRemovalsNotEnough"]
            .iter()
            .all(|reason| reasons.iter().any(|posted| posted == reason))
    });
    daemon.http.await_metric(r#"removed_pods_total{reason="retention"}"#, |pods| pods == 2.0);
    daemon.http.await_metric("pod_slots", |slots| slots == 110.0);
    daemon.http.await_pass();
    interface.add_metrics(daemon.http, |line| !needs_a_real_runtime(line));
    interface.add_routes("after a pass", daemon.http);
    until("a removal is logged", || daemon.process.log().contains(r#""message":"removed""#));
    for line in daemon.process.log().lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        if line["message"] == "removed" && line["reason"] == "retention" {
            interface.add_json("log of a removal: ", &line);
        }
    }
    sim.stop_runtime();
    until("it misses the runtime", || !daemon.http.is_ready());
    interface.add_routes("with no runtime", daemon.http);
    interface.assert_has_all_of("daemon", 215);
}

pub fn needs_a_real_runtime(metric: &str) -> bool {
    metric.contains("bilgepump_network_ready") || metric.contains("bilgepump_runtime_memory_bytes")
}

#[test]
#[ignore = "needs helm"]
fn the_chart_takes_the_released_values_and_still_has_each_of_their_keys() {
    for values in RELEASES.iter().flat_map(|release| fixture(release).join("values").read_dir().unwrap()) {
        let mut helm = Command::new("helm");
        helm.env("PATH", search_path("1.6")).current_dir(ROOT).args(["template", "deploy/chart", "--values"]);
        run(helm.arg(values.unwrap().path())).ok().says("kind: DaemonSet");
    }
    fn assert_has(today: &Value, released: &Value, path: &str) {
        for (key, value) in released.as_object().into_iter().flatten() {
            assert_has(
                today.get(key).unwrap_or_else(|| panic!("{path}.{key} is gone")),
                value,
                &format!("{path}.{key}"),
            );
        }
    }
    let today = std::fs::read_to_string(format!("{ROOT}/deploy/chart/values.yaml")).unwrap();
    for release in RELEASES {
        let released = read(&format!("{release}/values/values.yaml"));
        let [today, released] = [&today, &released].map(|text| serde_saphyr::from_str(text).unwrap());
        assert_has(&today, &released, "");
    }
}
