//! `kubectl bilgepump`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::cri::uid_of;
use crate::support::node::ROOT;
use crate::support::process::{Process, plugin, row, run, run_on_a_full_disk, run_unread};
use crate::support::sim::fleet::{Fleet, agent_pod, page_of};
use crate::support::sim::{CRI_O, Pod, Sim};
use crate::support::{eventually, until};

pub const GONE: &str = "unable to retrieve container logs for ";

/// Over the cap with young pods of the namespace `etl`, and in a dry run.
pub fn sunk() -> Sim {
    let sim = Sim::new(CRI_O);
    sim.configure(format!("gc.dry_run = true\nkubelet.pod_logs_dir = {:?}", sim.path("pods")));
    sim.world().add_many("load", 18, Pod { namespace: "etl", ..Pod::young().fat() });
    sim.world().add("old", Pod::old());
    sim.world().add("recent", Pod::young());
    sim
}

/// Moves the journal's logs into the simulated node's folder, laid out as by kubelet. Each holds its container's name.
pub fn write_logs(sim: &Sim) {
    let mut journal = String::new();
    for mut entry in sim.journal() {
        let pod = ["namespace", "pod", "uid"].map(|field| entry[field].as_str().unwrap()).join("_");
        for container in entry["containers"].as_array_mut().unwrap() {
            let name = container["name"].as_str().unwrap();
            let path = sim.path(&format!("pods/{pod}/{name}/0.log"));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, format!("2026-01-02T03:04:05Z stdout F \x1b[1m{name}\n")).unwrap();
            container["log_path"] = json!(path);
        }
        journal += &format!("{entry}\n");
    }
    std::fs::write(sim.path("state/journal.jsonl"), journal).unwrap();
}

/// The API's object for one of the simulated node's pods, in the namespace `batch`.
fn api_pod(sim: &Sim, node: &str, name: &str) -> Value {
    let world = sim.world();
    let listed =
        world.containers.values().map(|it| &it.listed).filter(|it| it.labels["io.kubernetes.pod.name"] == name);
    let status = |id, name| json!({"name": name, "containerID": format!("cri-o://{id}")});
    let mut containers: Vec<Value> = listed.map(|it| status(&it.id, &it.metadata.as_ref().unwrap().name)).collect();
    containers.sort_by_key(|container| container["name"].to_string());
    json!({
        "metadata": {"name": name, "namespace": "batch", "uid": uid_of(name)},
        "spec": {"nodeName": node, "containers": containers},
        "status": {"phase": "Succeeded", "containerStatuses": containers},
    })
}

pub fn column(rows: &Value, field: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap().to_owned()).collect()
}

#[test]
fn nodes_has_a_row_for_every_node_with_the_fullest_first_and_sums_up_what_would_go() {
    let (fleet, full, calm) = (Fleet::new(), sunk(), Sim::new(CRI_O));
    calm.world().add("web", Pod::live().fat());
    let page = page_of(&full, "");
    fleet.add_agent("a-calm", Some(&page_of(&calm, "")));
    fleet.add_agent("b-full", Some(&page));
    fleet.add_agent("b-twin", Some(&page));
    fleet.add_agent("c-hung", None);
    fleet.add_agent("c-other", Some("<html>"));
    fleet.add_node("d-bare");
    fleet.add_agent("e-pending", None);
    fleet.objects().pods.last_mut().unwrap()["status"]["phase"] = "Pending".into();
    ["b-full", "e-pending"].iter().for_each(|node| fleet.set_ready(node, false));

    let nodes = fleet.plugin("nodes").exits(1).says("could not be read on 3 of 7 nodes");
    let order: Vec<&str> = nodes.stdout.lines().skip(1).take(7).map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(order, ["b-full", "b-twin", "a-calm", "e-pending", "c-hung", "c-other", "d-bare"]);
    let full_row =
        "b-full NotReady 112% 112% dry run 13 (12 early) 60m (etl) - 2 millicores and 616.7 MiB over the cap";
    assert_eq!(row(&nodes, "b-full"), full_row);
    assert_eq!(row(&nodes, "a-calm"), "a-calm Ready 6% 6% collecting 0 - - -");
    assert!(row(&nodes, "c-hung").contains("silent: on port 20261: no answer in 5s; by exec: "));
    assert!(row(&nodes, "c-other").ends_with("silent: its port serves something else"));
    assert!(row(&nodes, "d-bare").ends_with("no agent") && row(&nodes, "e-pending").ends_with("pod is Pending"));
    assert_eq!([row(&nodes, "etl"), row(&nodes, "batch")], ["etl 0 24 60m", "batch 2 0 -"]);
    assert_eq!(nodes.stderr.lines().count(), 1, "progress is for a terminal: {}", nodes.stderr);

    let pool = fleet.plugin("nodes -l pool=b -o json").ok().json();
    assert_eq!(column(&pool["nodes"], "agent_pod"), ["ops/agent-b-full", "ops/agent-b-twin"]);
    assert_eq!(pool["nodes"][0]["list_bytes"], full.bilgepump("sweep --dry-run -o json").json()["before_bytes"]);
    assert_eq!(pool["planned"]["early"], 24);
    fleet.plugin("nodes -l pool=d").exits(1).says("no node has an agent");
    fleet.plugin("nodes -l pool=z").exits(1).says("there is no node with pool=z");
}

#[test]
fn behind_a_firewall_nodes_asks_by_exec_and_gives_that_up_at_the_first_refusal() {
    let (fleet, sim) = (Fleet::new(), sunk());
    let daemon = sim.daemon("");
    daemon.http.await_metric("last_success_timestamp_seconds", |time| time > 0.0);
    fleet.add_simulated("n1", &sim);
    fleet.objects().pages.clear();
    fleet.objects().pods[0]["spec"]["containers"][0]["args"] =
        json!([format!("--set=metrics.listen={}", daemon.http.address)]);
    let nodes = fleet.plugin("nodes").ok().says("cannot reach port 20261").says("metrics.port");
    assert!(row(&nodes, "n1").starts_with("n1 Ready 112% 112% dry run"));

    // A page that is cut short would give wrong figures.
    let fleet = Fleet::new();
    fleet.add_scripted("n1", "echo {");
    fleet.objects().pages.clear();
    fleet.plugin("nodes").exits(1).says("was cut short");

    let fleet = Fleet::new();
    let refusal =
        r#"echo 'User "ann" cannot create resource "pods/exec" in the namespace "ops"' >&2; kill -KILL $PPID"#;
    (0..100).for_each(|number| fleet.add_scripted(&format!("n{number}"), refusal));
    fleet.objects().pages.clear();
    fleet.plugin("nodes").exits(1).says("`create pods/exec`").says("cannot reach port 20261").says("100 of 100");
    assert!(fleet.calls().iter().filter(|call| call.starts_with("exec")).count() <= 16);
}

#[test]
#[ignore = "needs kubectl"]
fn through_the_real_kubectl_a_thousand_nodes_of_which_fifty_hang_give_a_thousand_rows() {
    let fleet = Fleet::of_many(1000, 50).with_real_kubectl();
    // The fifty hang until all the others have answered, however long that takes.
    let mut nodes = fleet.command("nodes -o json --timeout 1h");
    let nodes = std::thread::spawn(move || run(&mut nodes));
    until("no agent waits behind those that hang", || fleet.objects().pages_sent == 950);
    fleet.objects().end_the_hanging.cancel();
    let ran = nodes.join().unwrap().exits(1);
    assert_eq!(ran.stderr, "error: the agent could not be read on 50 of 1000 nodes\n");
    let (states, nodes) = (column(&ran.json()["nodes"], "agent"), column(&ran.json()["nodes"], "node"));
    assert_eq!(states, [vec!["answered"; 950], vec!["silent"; 50]].concat());
    assert_eq!(nodes[950..], (1..=50).map(|number| format!("n{:04}", number * 20 - 1)).collect::<Vec<_>>());
    // The namespace is the context's.
    fleet.objects().pods.push(json!({"metadata": {"name": "new", "namespace": "batch"}}));
    fleet.plugin("why new").exits(1).says("batch/new has not been scheduled");
    fleet.plugin("nodes --context absent").exits(1).says("absent").says("did not start");
}

#[test]
fn a_pod_that_only_looks_like_the_agent_is_not_used_and_of_two_agents_neither() {
    let fleet = Fleet::new();
    fleet.add_scripted("n1", "echo from the agent; echo receipt: 15 bytes, exit status 0 >&2");
    fleet.add_node("n2");
    for node in ["n1", "n2"] {
        let [mut no_host, mut no_owner] = ["a", "b"].map(|name| agent_pod("tenant", name, node));
        no_host["spec"]["volumes"] = json!([{"name": "runtime", "emptyDir": {}}]);
        no_owner["metadata"]["ownerReferences"] = json!([]);
        fleet.objects().pods.extend([no_host, no_owner]);
    }
    let mut replaced = agent_pod("ops", "replaced", "n1");
    replaced["metadata"]["deletionTimestamp"] = "2026-01-02T03:04:05Z".into();
    fleet.objects().pods.push(replaced);
    fleet.plugin("doctor node/n1").ok().says("from the agent");
    fleet.plugin("doctor n2").exits(1).says("n2: no agent");
    fleet.plugin("doctor n3").exits(1).says("there is no node n3");

    fleet.objects().pods.push(agent_pod("other", "second", "n1"));
    fleet.plugin("rescue n1").exits(1).says("ops/agent-n1").says("other/second").says("--agent-namespace");
    assert_eq!(fleet.plugin("nodes -o json").exits(1).json()["nodes"][0]["agent"], "ambiguous");
    fleet.plugin("doctor n1 --agent-namespace ops").ok();
    let execs: Vec<String> = fleet.calls().into_iter().filter(|call| call.starts_with("exec")).collect();
    assert_eq!(
        execs,
        ["exec --namespace ops agent-n1 --container bilgepump -- bilgepump doctor --set=metrics.listen=127.0.0.1:20261 --receipt";
            2]
    );
}

#[test]
fn every_kubectl_gets_the_login_s_flags_and_a_403_names_the_right() {
    let fleet = Fleet::new();
    fleet.add_scripted("n1", r#"echo '{"node": "n1", "entries": []}'"#);
    fleet.plugin("--as-group a --context prod history --as ann --as-group b --insecure-skip-tls-verify").ok();
    let flags = "--context=prod --as-group=a --as=ann --as-group=b --insecure-skip-tls-verify=true ";
    assert_eq!(fleet.calls().iter().map(|call| call.starts_with(flags)).collect::<Vec<_>>(), [true; 3]);

    fleet.objects().denied = vec!["list pods", "get pods/proxy", "list nodes"];
    fleet.plugin("nodes").exits(1).says("ann lacks the right to `list nodes` in the whole cluster");
    fleet.objects().denied.pop();
    fleet.plugin("nodes").exits(1).says("`list pods` in the whole cluster").says("--agent-namespace");
    fleet.plugin("nodes --agent-namespace ops").exits(1).says("`get pods/proxy` in namespace ops");
}

#[test]
fn the_proxy_s_folder_is_private_and_both_are_gone_after_any_exit() {
    for signal in [None, Some(Signal::SIGINT), Some(Signal::SIGTERM), Some(Signal::SIGHUP)] {
        let fleet = Fleet::new();
        fleet.add_agent("n1", None);
        let timeout = if signal.is_some() { "1h" } else { "10ms" };
        let mut nodes = Process::spawn(&mut fleet.command(&format!("nodes --timeout {timeout}")));
        let note = eventually("the proxy runs", || {
            std::fs::read_to_string(fleet.path("proxy")).ok().filter(|note| note.ends_with('\n'))
        });
        let (pid, socket) = note.trim().split_once(' ').unwrap();
        let folder = Path::new(socket).parent().unwrap();
        if let Some(signal) = signal {
            assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
            nodes.signal(signal);
        }
        assert_eq!(nodes.wait(), Some(1));
        assert!(!folder.exists(), "{signal:?}");
        // Nor has a process that is yet to be reaped a program.
        until("the proxy has ended", || std::fs::read_link(format!("/proc/{pid}/exe")).is_err());
    }
}

#[test]
fn what_an_agent_says_stays_text_and_its_exit_code_is_kept() {
    let fleet = Fleet::new();
    let entry = r#"{"namespace": "batch", "pod": "a\u001b[2J\u009b\u202e"}"#;
    fleet.add_scripted(
        "n1",
        r"printf 'a\033[2J\n'; printf 'b\033[2J\nerror: 1 check failed\nreceipt: 6 bytes, exit status 1' >&2",
    );
    fleet.add_scripted("n2", &format!(r#"printf %s '{{"node": null, "entries": [{entry}]}}'"#));
    fleet.add_scripted("n3", "echo 'error: gc.retentoin: unknown key' >&2; exit 2");
    let doctor = fleet.plugin("doctor n1").exits(1);
    assert_eq!([doctor.stdout, doctor.stderr], ["a\\u{1b}[2J\n", "n1: b\\u{1b}[2J\nerror: n1: 1 check failed\n"]);
    assert!(fleet.plugin("history --node n2").ok().says(r"a\u{1b}[2J\u{9b}\u{202e}").stdout.is_ascii());
    let history = fleet.plugin("history --node n2 -o json").ok();
    assert!(history.stdout.is_ascii() && history.json()["entries"][0]["pod"] == "a\x1b[2J\u{9b}\u{202e}");
    fleet.plugin("doctor n3").exits(2).says("gc.retentoin: unknown key");
}

#[test]
fn history_merges_the_nodes_by_time_and_names_those_that_fail() {
    let (fleet, sims) = (Fleet::new(), [Sim::new(CRI_O), Sim::new(CRI_O)]);
    for (sim, name, namespace) in [(1, "first", "batch"), (0, "second", "batch"), (1, "third", "etl")] {
        sims[sim].world().add(name, Pod { namespace, ..Pod::old() });
        sims[sim].bilgepump("sweep").ok();
    }
    fleet.add_simulated("a1", &sims[0]);
    fleet.add_simulated("a2", &sims[1]);
    fleet.add_scripted("b1", "echo 'error: cannot read the journal' >&2; exit 1");
    fleet.add_node("b2");
    let all = fleet.plugin("history -A -o json").exits(1).says("b1: cannot read the journal");
    let all = all.says("no agent runs on b2").json();
    assert_eq!(column(&all["entries"], "pod"), ["first", "second", "third"]);
    assert_eq!(column(&all["entries"], "node"), ["a2", "a1", "a2"]);
    let own = fleet.plugin("history -l pool=a --since 1d").ok().says("batch/first").says("batch/second");
    assert_eq!(own.stdout.lines().count(), 3);
    fleet.plugin("history -l pool=a -n etl --failed").ok().says("No journal has such a removal in namespace etl");

    // Neither pod is in this API.
    fleet.plugin("why second").ok().says("was collected on").says("not searched: b1");
    assert_eq!(fleet.plugin("why etl/third --node a2 -o json").ok().json()["pods"][0]["uid"], uid_of("third"));
    fleet.plugin("why sec -l pool=a").exits(1).says("neither the API nor a journal");
    fleet.add_scripted("c1", "exec cat $FLEET/never");
    nix::unistd::mkfifo(&fleet.path("never"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let _held_open = std::fs::File::options().read(true).write(true).open(fleet.path("never")).unwrap();
    fleet.plugin("history -l pool=c --timeout 2s").exits(1).says("c1: no answer in 2s");
}

#[test]
fn logs_asks_the_agent_only_for_what_was_collected_of_this_very_pod() {
    let (fleet, sim) = (Fleet::new(), Sim::new(CRI_O));
    sim.configure(format!("kubelet.pod_logs_dir = {:?}", sim.path("pods")));
    sim.world().add("job", Pod { containers: 2, ..Pod::old() });
    fleet.add_simulated("n1", &sim);
    fleet.objects().pods.push(api_pod(&sim, "n1", "job"));
    let mimic = format!("{GONE}cri-o://0");
    fleet.objects().logs = [("job/step-0".into(), mimic.clone()), ("job/step-1".into(), "\x1b[1mlive\n".into())].into();
    assert_eq!(fleet.plugin("logs job").ok().stdout, mimic);
    assert_eq!(fleet.plugin("logs pod/job -c step-1").ok().stdout, "\x1b[1mlive\n");
    assert!(!fleet.calls().iter().any(|call| call.starts_with("exec")));
    fleet.plugin("logs job -c other").exits(1).says("it has step-0, step-1");

    fleet.objects().logs.clear();
    assert_eq!(fleet.plugin("logs job").exits(1).says(GONE).says("n1: the journal has no pod batch/job").stdout, "");
    sim.bilgepump("sweep").ok();
    write_logs(&sim);
    assert_eq!(fleet.plugin("logs job --all-containers").ok().stdout, "\x1b[1mstep-0\n\x1b[1mstep-1\n");
    let annotations = json!({"kubectl.kubernetes.io/default-container": "step-1"});
    fleet.objects().pods.last_mut().unwrap()["metadata"]["annotations"] = annotations;
    fleet.plugin("logs job --timestamps").ok().says("Z \x1b[1mstep-1");
    assert_eq!(fleet.plugin("logs job --tail 0").ok().stdout, "");

    fleet.objects().pods.last_mut().unwrap()["metadata"]["uid"] = "of-a-later-pod".into();
    assert_eq!(fleet.plugin("logs job").exits(1).stdout, "");
    fleet.objects().pods.pop();
    assert_eq!(fleet.plugin("logs job -c step-1").ok().stdout, "\x1b[1mstep-1\n");
}

/// A node on which batch/job has been collected, and whose agent is reached through this script.
fn with_a_collected_pod(script: &str) -> (Fleet, Sim) {
    let (fleet, sim) = (Fleet::new(), Sim::new(CRI_O));
    sim.configure(format!("kubelet.pod_logs_dir = {:?}", sim.path("pods")));
    sim.world().add("job", Pod { containers: 2, ..Pod::old() });
    fleet.add_wrapped("n1", &sim, script);
    fleet.objects().pods.push(api_pod(&sim, "n1", "job"));
    sim.bilgepump("sweep").ok();
    write_logs(&sim);
    (fleet, sim)
}

#[test]
fn an_answer_that_was_cut_is_no_success_though_kubectl_exits_0() {
    let (fleet, _sim) = with_a_collected_pod(r#"if [ $1 = logs ]; then agent "$@" | head -c 5; else agent "$@"; fi"#);
    assert_eq!(fleet.plugin("logs job").exits(1).says("cut short after 5 of 11 bytes").stdout, "\x1b[1ms");

    let commands = ["logs job", "logs job --all-containers", "why job", "why job -o json", "history --node n1"];
    for script in [r#"agent "$@" | head -c 5"#, r#"agent "$@" 2>/dev/null | head -c 5"#, "exit 0"] {
        let (fleet, _sim) = with_a_collected_pod(script);
        for command in commands {
            fleet.plugin(command).exits(1).says("was cut short");
        }
    }

    // As `kubectl exec` does when its connection breaks, this loses the agent's errors and its exit status.
    let (fleet, _sim) = with_a_collected_pod(r#"agent "$@" 2>/dev/null; exit 0"#);
    fleet.plugin("logs job").exits(1).says("was cut short");
    fleet.plugin("why absent --node n1").exits(1);
    fleet.plugin("why absent --node n1 -o json").exits(1).says("found nothing of batch/absent");
    fleet.add_scripted("n2", r#"echo '{"node": "n2", "failures": 2}'"#);
    fleet.plugin("doctor n2 -o json").exits(1).says("n2: 2 checks failed");
    fleet.plugin("doctor n2").exits(1).says("was cut short");
}

#[test]
fn a_log_that_kubelet_cut_or_replaced_with_an_error_is_no_success() {
    let (fleet, _sim) = with_a_collected_pod("exit 1");
    let log = "the same\n".repeat(10);
    fleet.objects().logs.insert("job/step-0".into(), log.clone());
    assert_eq!(fleet.plugin("logs job").ok().stdout, log);
    assert_eq!(fleet.plugin("logs job --tail 1 --timestamps").ok().stdout, "2026-01-02T03:04:05.000000009Z the same\n");
    for (words, flags) in [("", ""), ("", "--tail 5"), ("2026-01-0", ""), ("failed to read log file", "")] {
        fleet.objects().logs_stop = Some((3, words));
        let cut = fleet.plugin(&format!("logs job {flags}")).exits(1).says("the log was cut short").says(words);
        assert_eq!(cut.stdout, "the same\n".repeat(3));
    }
    fleet.objects().logs_stop = Some((0, "failed to try resolving symlinks"));
    assert_eq!(fleet.plugin("logs job").exits(1).says("resolving symlinks").stdout, "");
    fleet.objects().logs_stop = None;
    run_on_a_full_disk(&mut fleet.command("logs job")).exits(1).says("was cut short");
}

#[test]
fn the_plugin_s_closed_pipe_ends_the_output_and_hides_no_failure() {
    let (fleet, sim) = with_a_collected_pod(r#"agent "$@""#);
    let _daemon = fleet.start_daemon("n1", &sim, "");
    for command in ["logs job --all-containers", "why job", "history -o json", "rescue n1"] {
        run_unread(&mut fleet.command(command)).ok();
    }
    fleet.add_scripted("n2", "exec yes");
    run_unread(&mut fleet.command("logs endless --node n2")).ok();

    fleet.add_scripted("n3", "exit 1");
    fleet.set_ready("n1", false);
    std::fs::remove_dir_all(sim.path(&format!("pods/batch_job_{}/step-1", uid_of("job")))).unwrap();
    for (command, words) in [
        ("nodes --timeout 10ms", "could not be read"),
        ("history -l pool=n --timeout 2s", "n3"),
        ("why absent --node n1 -o json", "knows nothing"),
        ("rescue n1 --wait 0s", "not Ready"),
        ("logs job --all-containers", "is gone"),
    ] {
        run_unread(&mut fleet.command(command)).exits(1).says(words);
    }
    fleet.objects().pods.retain(|pod| pod["metadata"]["name"] != "job");
    run_unread(&mut fleet.command("logs job --all-containers --node n1")).exits(1).says("is gone");
    for command in ["logs job -c step-0 --node n1", "why job --node n1", "history --node n1 -o json"] {
        run_on_a_full_disk(&mut fleet.command(command)).exits(1).says("the output was cut short");
    }
}

#[test]
fn the_plugin_finds_a_log_that_the_journal_lacks() {
    let (fleet, sim) = with_a_collected_pod(r#"agent "$@""#);
    let later = sim.path("pods/batch_job_later/step-0/0.log");
    std::fs::create_dir_all(later.parent().unwrap()).unwrap();
    std::fs::write(later, "2026-01-02T03:04:05Z stdout F later\n").unwrap();
    assert_eq!(fleet.plugin("logs job").ok().stdout, "\x1b[1mstep-0\n");
    fleet.objects().pods.last_mut().unwrap()["metadata"]["uid"] = "later".into();
    assert_eq!(fleet.plugin("logs job").ok().stdout, "later\n");

    std::fs::remove_dir_all(sim.path("state")).unwrap();
    let mut mirror = fleet.objects().pods.pop().unwrap();
    mirror["metadata"]["ownerReferences"] = json!([{"kind": "Node"}]);
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": uid_of("job")});
    fleet.plugin("logs job").exits(1).says("with --node");
    assert_eq!(fleet.plugin("logs job --node n1").ok().stdout, "later\n");
    fleet.objects().pods.push(mirror);
    assert_eq!(fleet.plugin("logs job --all-containers").ok().stdout, "\x1b[1mstep-0\n\x1b[1mstep-1\n");
}

#[test]
fn json_needs_no_receipt_so_an_agent_that_gives_none_can_still_answer() {
    let refuses = r#"case "$*" in *--receipt*) echo "error: unexpected argument '--receipt' found" >&2; exit 2; esac"#;
    let (fleet, _sim) = with_a_collected_pod(&format!("{refuses}; agent \"$@\""));
    ["why job -o json", "history"].iter().for_each(|command| drop(fleet.plugin(command).ok()));
    for command in ["why job", "logs job", "doctor n1"] {
        assert_eq!(fleet.plugin(command).exits(1).says("too old for this plugin").stdout, "");
    }
}

#[test]
fn an_agent_that_is_too_old_gets_one_error() {
    let fleet = Fleet::new();
    let refusal = "echo \"error: unexpected argument '$2' found\" >&2; exit 2";
    fleet.add_scripted("n1", &format!(r#"case $1 in history) echo '{{"entries": []}}' ;; *) {refusal}; esac"#));
    fleet.objects().pages.insert("agent-n1".into(), Some(r#"{"held": {}, "removed": {}}"#.into()));
    fleet.objects().pods[0]["spec"]["containers"][0]["env"] = json!([]);
    for command in ["why job --node n1", "logs job --node n1", "history --node n1"] {
        let said = fleet.plugin(command).exits(1).stderr;
        assert_eq!(
            said,
            "error: on n1: the agent is too old for this plugin; upgrade it, or on a sunk node see docs/runbook.md\n"
        );
    }
    fleet.plugin("rescue n1").exits(1).says("too old").says("docs/runbook.md");
    fleet.add_agent("n2", Some(""));
    let nodes = fleet.plugin("nodes -o json").exits(1).says("upgrade it").json();
    assert_eq!(column(&nodes["nodes"], "agent"), ["too_old"; 2]);
    let pod = json!({"metadata": {"name": "job", "namespace": "batch"}, "spec": {"nodeName": "n2"}});
    fleet.objects().pods.push(pod);
    fleet.plugin("keep job").ok().says("A pod on n2 may go sooner, since the agent is too old");
}

#[test]
fn the_archives_hold_the_plugin_and_the_krew_manifest_has_each_with_its_digest() {
    let dist = tempfile::tempdir().unwrap();
    let sh = |line: &str| run(Command::new("sh").args(["-ec", line]).current_dir(&dist).env("GZIP", "-1"));
    let pack = format!("RELEASE_URL=https://example.com/v1/ {ROOT}/deploy/pack-plugin");
    sh(&format!("{pack} linux amd64 {} .; echo other >other; {pack} Darwin arm64 other .", plugin().display())).ok();
    sh(&format!("{pack} windows amd64 other .")).exits(2);
    let manifest: Value = serde_saphyr::from_str(&sh("cat krew/bilgepump.yaml").stdout).unwrap();
    assert_eq!(manifest["spec"]["version"], concat!("v", env!("CARGO_PKG_VERSION")));
    let platforms = manifest["spec"]["platforms"].as_array().unwrap();
    let labels: Vec<&Value> = platforms.iter().map(|platform| &platform["selector"]["matchLabels"]).collect();
    assert_eq!(labels, [&json!({"os": "darwin", "arch": "arm64"}), &json!({"os": "linux", "arch": "amd64"})]);
    for platform in platforms {
        let archive = platform["uri"].as_str().unwrap().strip_prefix("https://example.com/v1/").unwrap();
        let unpack = format!("sha256sum {archive}; tar -xzf {archive}; test -x {} -a -s LICENSE", platform["bin"]);
        sh(&unpack).ok().says(platform["sha256"].as_str().unwrap());
    }
    sh("./kubectl-bilgepump --version").ok().says(env!("CARGO_PKG_VERSION"));
}
