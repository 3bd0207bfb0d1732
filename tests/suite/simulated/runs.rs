//! Runs and teams: `keep`, `top`, and `why`, `logs` and `history` for a run.

use serde_json::{Value, json};

use super::fleet::write_logs;
use super::history::{old_entry, write_journal};
use crate::support::process::row;
use crate::support::sim::fleet::Fleet;
use crate::support::sim::{self, CRI_O, HOUR, Pod, Sim};
use crate::support::until;

const BUILD: &[(&str, &str)] = &[("tekton.dev/pipelineRun", "ci"), ("tekton.dev/taskRun", "ci-build")];
const TEST: &[(&str, &str)] = &[("tekton.dev/pipelineRun", "ci"), ("tekton.dev/taskRun", "ci-test")];
const ONE_LEFT: &str = "--set gc.max_finished_pods=1";

/// Of the PipelineRun `ci`, one pod is due, one is two hours old and one is younger. A CronJob's pod is due too.
fn with_runs() -> Sim {
    let sim = Sim::new(CRI_O);
    sim.configure(format!("kubelet.pod_logs_dir = {:?}", sim.path("pods")));
    let ended = |hours: i64| sim::now() - hours * HOUR;
    sim.world().add("z-build", Pod { labels: BUILD, containers: 40, ..Pod::old() });
    sim.world().add("a-test", Pod { labels: TEST, phase: Some("Failed"), finished_at: ended(2), ..Pod::old() });
    sim.world().add("last", Pod { labels: &BUILD[..1], phase: Some("Failed"), ..Pod::young() });
    sim.world().add("nightly", Pod::old());
    let owner = json!([{"kind": "Job", "name": "nightly-29481234"}]);
    sim.world().modify("nightly", |pod| pod["metadata"]["ownerReferences"] = owner);
    sim
}

fn pods(document: &Value, list: &str) -> Vec<String> {
    let mut names =
        Vec::from_iter(document[list].as_array().unwrap().iter().map(|it| it["pod"].as_str().unwrap().to_owned()));
    names.sort();
    names.dedup();
    names
}

#[test]
fn history_finds_a_pod_by_each_of_its_runs_also_in_a_line_that_has_only_an_owner() {
    let sim = with_runs();
    let mut old = old_entry();
    old["owner"] = json!({"kind": "Job", "name": "nightly-29480000"});
    write_journal(&sim, &format!("{old}\n"));
    sim.bilgepump(&format!("sweep {ONE_LEFT}")).ok();
    let of = |owner: &str| pods(&sim.bilgepump(&format!("history -o json --owner {owner}")).ok().json(), "entries");
    assert_eq!([of("pipelinerun/ci"), of("pr/ci"), of("ci")], [["a-test", "z-build"]; 3]);
    assert_eq!([of("taskrun/ci-test"), of("job.batch/nightly-29481234")], [["a-test"], ["nightly"]]);
    assert_eq!(of("cronjob/nightly"), ["build", "nightly"]);
    assert_eq!(of("job/ci"), [""; 0]);
}

#[test]
fn under_runtime_proof_a_pod_s_runs_come_from_its_sandbox() {
    let sim = with_runs();
    sim.bilgepump("sweep --proof runtime --retention 0s").ok();
    let entry = sim.journal().into_iter().find(|entry| entry["pod"] == "a-test").unwrap();
    assert_eq!(entry["runs"], json!(["pipelinerun/ci", "taskrun/ci-test"]));
}

#[test]
fn a_summary_has_a_row_for_each_run_and_counts_each_pod_once_on_one_node_and_on_many() {
    let (fleet, sim) = (Fleet::new(), with_runs());
    sim.bilgepump(&format!("sweep {ONE_LEFT}")).ok();
    fleet.add_simulated("n1", &sim);
    let cells = |text: String| {
        let mut rows = Vec::from_iter(
            text.lines()
                .filter(|line| line.contains("batch"))
                .map(|line| line.split_whitespace().skip(1).collect::<Vec<_>>().join(" ")),
        );
        rows.sort();
        rows
    };
    let expected = ["batch cronjob/nightly 1 0 0 - 1 retention", "batch pipelinerun/ci 2 1 1 2h 1 count, 1 retention"];
    assert_eq!(cells(sim.bilgepump("history --summary").ok().stdout), expected);
    assert_eq!(cells(fleet.plugin("history --summary").ok().stdout), expected);
    let task = fleet.plugin("history --summary --owner taskrun/ci-test -o json").ok().json()["runs"].take();
    assert_eq!(
        (&task[0]["run"], &task[0]["pods_by_reason"], &task[1]),
        (&json!("taskrun/ci-test"), &json!({"count": 1}), &Value::Null)
    );
    fleet.plugin("history --summary --owner pipline/ci").ok().says("No journal has").says("is not a kind of run");

    let message = sim.world().posted_events[0].1["message"].as_str().unwrap().to_owned();
    assert!(
        message.contains("Most were of pipelinerun/ci (1 pod). `kubectl bilgepump keep -n batch pipelinerun/ci "),
        "{message}"
    );
}

#[test]
fn why_and_logs_take_a_run_on_the_node_and_from_the_journals_of_deleted_pods() {
    let (fleet, sim) = (Fleet::new(), with_runs());
    sim.bilgepump(&format!("sweep {ONE_LEFT}")).ok();
    write_logs(&sim);
    fleet.add_simulated("n1", &sim);
    assert_eq!(
        pods(&sim.bilgepump("why -n batch pipelinerun/ci -o json").ok().json(), "pods"),
        ["a-test", "last", "z-build"]
    );
    sim.bilgepump("why -n batch pr/ci").ok().says("batch/last is on node n1").says("batch/a-test was collected");
    let why = fleet.plugin("why pipelinerun/ci").ok();
    assert!(row(&why, "a-test").starts_with("a-test n1 collected early count went at 20"), "{why:?}");
    assert!(row(&why, "last").starts_with("last n1 on its node retention goes at 20"), "{why:?}");

    let expected = "[pod/z-build/step-0] \x1b[1mstep-0\n[pod/a-test/step-0] \x1b[1mstep-0\n";
    assert_eq!(sim.bilgepump("logs -n batch pipelinerun/ci -c step-0").ok().stdout, expected);
    assert_eq!(fleet.plugin("logs pipelinerun/ci -c step-0").ok().stdout, expected);
    assert_eq!(fleet.plugin("logs pipelinerun/ci").ok().stdout.lines().count(), 41);

    for command in ["why", "logs"] {
        sim.bilgepump(&format!("{command} -n batch deployment/web")).exits(2).says("unknown kind");
        sim.bilgepump(&format!("{command} -n batch job/absent")).exits(1).says("job/absent in namespace batch");
        fleet.plugin(&format!("{command} -n batch deployment/web")).exits(2).says("is not a kind of run");
        fleet.plugin(&format!("{command} deployment/web")).exits(1).says("is not a kind of run");
        fleet.plugin(&format!("{command} job/absent")).exits(1).says("has no pod of job/absent in namespace batch");
    }
}

#[test]
fn a_pod_of_a_namespace_that_is_named_like_a_kind_is_still_found() {
    let (fleet, sim) = (Fleet::new(), Sim::new(CRI_O));
    sim.world().add("step", Pod { namespace: "workflow", ..Pod::young() });
    fleet.add_simulated("n1", &sim);
    fleet
        .objects()
        .pods
        .push(json!({"metadata": {"name": "step", "namespace": "workflow"}, "spec": {"nodeName": "n1"}}));
    fleet.plugin("why workflow/step").ok().says("workflow/step is on node n1");
    sim.bilgepump("why workflow/step").ok().says("workflow/step is on node n1");
}

#[test]
fn the_annotations_of_keep_lengthen_a_retention_and_never_shorten_it() {
    let sim = Sim::new(CRI_O);
    sim.configure("gc.retention = '72h'");
    // What bilgepump/retention asks for, and what the other annotation says.
    for (name, asked, at_least) in [("shorter", "1h", "1h"), ("longer", "5d", "5d"), ("edited", "1h", "5d")] {
        sim.world().add(name, Pod::old());
        sim.world().annotate(name, "bilgepump/retention", asked);
        sim.world().annotate(name, "bilgepump/retention-at-least", at_least);
    }
    let retention = |name: &str| {
        sim.bilgepump(&format!("why batch/{name} -o json")).ok().json()["pods"][0]["here"]["decided_by"]["retention"]
            .take()
    };
    assert_eq!(["shorter", "longer", "edited"].map(retention), ["72h", "120h", "1h"]);
}

#[test]
fn top_sums_every_namespace_over_the_nodes_and_outlasts_a_restart_of_the_agents() {
    let (fleet, sim, small) = (Fleet::new(), with_runs(), Sim::new(CRI_O));
    sim.bilgepump(&format!("sweep {ONE_LEFT}")).ok();
    sim.world().add("big", Pod { namespace: "web", ..Pod::live().fat() });
    // More than the metrics name.
    for number in 0..30 {
        small.world().add(&format!("pod-{number}"), Pod { namespace: format!("team-{number}").leak(), ..Pod::young() });
    }
    small.world().add("small", Pod { namespace: "web", ..Pod::live() });
    for (node, sim) in [("n1", &sim), ("n2", &sim), ("n0", &small)] {
        fleet.add_agent(node, None);
        fleet.serve_page_of(node, sim, "");
    }
    let top = fleet.plugin("top").ok();
    assert!(top.stdout.lines().nth(1).unwrap().starts_with("web "), "{top:?}");
    assert_eq!(row(&top, "web"), "web 3 0 4.0 MiB n1 (6%) 0 0 - -");
    // On each node two pods went at 48 hours, and one at two.
    assert!(row(&top, "batch").ends_with(" n1 (0%) 4 2 32h 2h"), "{top:?}");
    assert_eq!(fleet.plugin("top -o json").ok().json()["namespaces"].as_array().unwrap().len(), 32);
    assert_eq!(fleet.plugin("top -n team-29 -o json").ok().json()["namespaces"][0]["fullest_node"], "n0");

    fleet.add_node("bare");
    fleet.add_wrapped("silent", &small, "exit 1");
    fleet.objects().end_the_hanging.cancel();
    fleet.plugin("top").exits(1).says("error: silent: ").says("team-29");
}

#[test]
fn the_daemon_s_own_removals_reach_its_page_of_namespaces() {
    let sim = with_runs();
    let daemon = sim.daemon("");
    let removed = || {
        serde_json::from_str::<Value>(&daemon.http.get("/namespaces").unwrap().1).unwrap()["removed"]["batch"]["due"]
            .take()
    };
    until("both due pods are counted", || removed() == 2);
    sim.world().add("later", Pod::old());
    until("the next is added", || removed() == 3);
    daemon.http.await_pass();
    assert_eq!(removed(), 3);
}
