//! `make test-tekton`: a real Tekton's runs, each beside a twin whose pods the agent leaves alone.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a panic is how a test fails")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use support::cluster::Cluster;
use support::node::BUSYBOX;
use support::process::{plugin, run};
use support::{eventually, until};

const ENTRYPOINT: &str = "test.invalid/entrypoint:1";
/// Tekton stops a sidecar by giving it this image, in which its command cannot start again.
const NOP: &str = "test.invalid/nop:1";
/// The controller waits for these. Empty, they give the defaults.
const SETTINGS: &str = "feature-flags config-defaults config-events config-leader-election config-logging \
                        config-observability config-spire config-tracing config-wait-exponential-backoff";

fn install_tekton(cluster: &Cluster) {
    let folder = std::env::var("TEKTON_CRDS").expect("TEKTON_CRDS names the folder of Tekton's CRDs");
    for file in std::fs::read_dir(folder).unwrap() {
        let mut crd: Value = serde_saphyr::from_str(&std::fs::read_to_string(file.unwrap().path()).unwrap()).unwrap();
        // There is no webhook.
        crd["spec"].as_object_mut().unwrap().remove("conversion");
        cluster.create(&[crd]);
    }
    cluster.kubectl("wait crd --all --for=condition=Established");
    for namespace in ["tekton-pipelines", "swept", "kept"] {
        cluster.create_namespace(namespace);
    }
    SETTINGS.split(' ').for_each(|name| drop(cluster.kubectl(&format!("create configmap {name} -n tekton-pipelines"))));
    cluster.import(ENTRYPOINT, "entrypoint");
    cluster.import(NOP, "--empty");
}

fn start_controller(cluster: &Cluster) {
    let unused =
        ["shell-image-win", "sidecarlogresults-image", "workingdirinit-image"].map(|it| format!("-{it}={NOP}"));
    let command = format!(
        "env SYSTEM_NAMESPACE=tekton-pipelines KUBECONFIG=/etc/kubernetes/admin.conf controller -disable-ha \
         -entrypoint-image={ENTRYPOINT} -nop-image={NOP} -shell-image={BUSYBOX} {}",
        unused.join(" ")
    );
    cluster.start_service("tekton", &command);
}

/// It notes each of its starts on the host.
fn step(name: &str, script: &str) -> Value {
    let script = format!("#!/bin/sh\necho >>/host/starts/$(context.taskRun.namespace).$HOSTNAME.{name}\n{script}");
    json!({"name": name, "image": BUSYBOX, "script": script, "volumeMounts": [{"name": "host", "mountPath": "/host"}]})
}

fn task(steps: &[Value]) -> Value {
    let volumes = [json!({"name": "host", "hostPath": {"path": "/run/shared"}})];
    json!({"steps": steps, "volumes": volumes, "results": [{"name": "answer", "type": "string"}]})
}

/// Each run's kind, name and spec, and the reason with which it must end.
fn runs() -> Vec<(&'static str, &'static str, Value, &'static str)> {
    let succeeds = task(&[step("first", "true"), step("second", "printf 42 >$(results.answer.path)")]);
    let fails = task(&[step("first", "true"), step("second", "exit 3")]);
    let flaky = task(&[step("only", "[ $(context.task.retry-count) = 2 ]")]);
    let hangs = task(&[step("only", "exec sleep 9999")]);
    let mut with_sidecar = succeeds.clone();
    with_sidecar["sidecars"] = json!([step("sidecar", "trap 'exit 0' TERM; sleep 9999 & wait")]);
    let stage = |name: &str, task: &Value, after: &[&str]| json!({"name": name, "taskSpec": task, "runAfter": after});
    let mut retried = stage("flaky", &flaky, &["a"]);
    retried["retries"] = 2.into();
    let passes = [stage("a", &succeeds, &[]), retried, stage("c", &with_sidecar, &["flaky"])];
    let breaks = [stage("a", &fails, &[]), stage("skipped", &succeeds, &["a"])];
    let finally = [stage("last", &succeeds, &[])];
    let slow = json!({"pipelineSpec": {"tasks": [stage("a", &hangs, &[])]}, "timeouts": {"pipeline": "60s"}});
    vec![
        ("TaskRun", "succeeds", json!({"taskSpec": succeeds}), "Succeeded"),
        ("TaskRun", "fails", json!({"taskSpec": fails}), "StepFailed"),
        ("TaskRun", "retries", json!({"taskSpec": flaky, "retries": 2}), "Succeeded"),
        ("TaskRun", "times-out", json!({"taskSpec": hangs, "timeout": "60s"}), "TaskRunTimeout"),
        ("TaskRun", "sidecar", json!({"taskSpec": with_sidecar}), "Succeeded"),
        ("PipelineRun", "passes", json!({"pipelineSpec": {"tasks": passes}}), "Succeeded"),
        ("PipelineRun", "breaks", json!({"pipelineSpec": {"tasks": breaks, "finally": finally}}), "Failed"),
        ("PipelineRun", "slow", slow, "PipelineRunTimeout"),
    ]
}

/// What a user sees of each run, once all have ended.
fn results(cluster: &Cluster, namespace: &str) -> Option<BTreeMap<String, Value>> {
    let result = |run: &Value| {
        let (status, condition) = (&run["status"], &run["status"]["conditions"][0]);
        let steps = status["steps"].as_array().into_iter().flatten();
        let codes = Vec::from_iter(steps.map(|step| &step["terminated"]["exitCode"]));
        let retries = status["retriesStatus"].as_array().map_or(0, Vec::len);
        let result =
            json!({"reason": condition["reason"], "codes": codes, "retries": retries, "results": status["results"]});
        let has_ended = ["True", "False"].iter().any(|status| condition["status"] == *status);
        has_ended.then(|| (run["metadata"]["name"].as_str().unwrap().to_owned(), result))
    };
    let runs = cluster.kubectl(&format!("get taskruns,pipelineruns -n {namespace} -o json")).json();
    runs["items"].as_array()?.iter().map(result).collect()
}

/// In the namespace `swept`, whose pods have all been collected.
fn the_plugin_takes_a_pipeline_run(cluster: &Cluster) {
    let summary = cluster.bilgepump("history --summary --owner pipelinerun/passes -o json").ok().json();
    // Its flaky task ran three times.
    assert_eq!((&summary["runs"][0]["run"], &summary["runs"][0]["pods"]), (&json!("pipelinerun/passes"), &json!(5)));
    cluster.bilgepump("logs -n swept pipelinerun/passes").ok().says("[pod/passes-a-pod/prepare] ");
    let keep = |arguments: &str| {
        let flags = ["--kubeconfig=/etc/kubernetes/admin.conf", "keep"];
        run(cluster.command(plugin()).args(flags).args(arguments.split(' ')))
    };
    keep("-n swept pipelinerun/breaks").exits(1).says("2 pods had been collected already");
    let kept = keep("-n kept pipelinerun/breaks --for 3d -o json").ok().json();
    assert_eq!((&kept["pods"][0]["pod"], &kept["pods"][1]["state"]), (&json!("breaks-a-pod"), &json!("kept")));
    assert_eq!(kept["notes"], json!([]));

    let waits = task(&[json!({"name": "wait", "image": BUSYBOX, "command": ["sleep", "9999"]})]);
    let tasks = [json!({"name": "a", "taskSpec": waits}), json!({"name": "b", "taskSpec": waits, "runAfter": ["a"]})];
    let (metadata, spec) = (json!({"name": "going"}), json!({"pipelineSpec": {"tasks": tasks}}));
    cluster
        .create(&[json!({"apiVersion": "tekton.dev/v1", "kind": "PipelineRun", "metadata": metadata, "spec": spec})]);
    until("its later task is named", || keep("pipelinerun/going").stdout.contains("the pods of its tasks b,"));
}

#[test]
fn no_step_starts_twice_and_no_result_changes() {
    let cluster = Cluster::up("2");
    install_tekton(&cluster);
    start_controller(&cluster);
    cluster.write("/etc/bilgepump/config.toml", "gc.rules = [{namespace = 'kept', keep = true}]");
    let daemon = cluster.daemon("--retention 0s --set gc.interval=500ms");
    for (kind, name, spec, _) in runs() {
        let metadata = |namespace| json!({"name": name, "namespace": namespace});
        let run = |it| json!({"apiVersion": "tekton.dev/v1", "kind": kind, "metadata": metadata(it), "spec": spec});
        cluster.create(&["swept", "kept"].map(run));
    }
    let [swept, kept] = ["swept", "kept"].map(|it| eventually("every run has ended", || results(&cluster, it)));
    runs().iter().for_each(|(_, name, _, reason)| assert_eq!(swept[*name]["reason"], *reason, "{name}"));
    assert_eq!((&swept["succeeds"]["results"][0]["value"], &swept["retries"]["retries"]), (&json!("42"), &json!(2)));
    assert_eq!(swept, kept);
    until("every pod of the one namespace is collected", || {
        cluster.cri().sandboxes().unwrap().iter().all(|sandbox| sandbox.labels["io.kubernetes.pod.namespace"] == "kept")
    });
    assert!(daemon.http.metric("removed_pods_total") >= 13.0);

    the_plugin_takes_a_pipeline_run(&cluster);

    // Each looks at everything anew when it starts. A last run shows that both have.
    let starts = cluster.starts();
    cluster.restart_kubelet();
    start_controller(&cluster);
    let (spec, metadata) = (json!({"taskSpec": task(&[step("only", "true")])}), json!({"name": "last"}));
    cluster.create(&[json!({"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "metadata": metadata, "spec": spec})]);
    cluster.kubectl("wait taskrun/last --for=condition=Succeeded --timeout=5m");
    assert_eq!(results(&cluster, "swept"), Some(swept));
    let of = |namespace| Vec::from_iter(starts.keys().filter_map(|name| name.strip_prefix(namespace)));
    assert_eq!(of("swept."), of("kept."));
    assert!(cluster.starts().len() == starts.len() + 1 && cluster.starts().values().all(|&starts| starts == 1));
}
