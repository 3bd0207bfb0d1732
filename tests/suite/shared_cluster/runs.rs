//! `keep`, `why`, `logs`, `history` and `top` for a run, with each user's own rights.

use serde_json::{Value, json};

use crate::support::chart::*;
use crate::support::pods::*;
use crate::support::process::row;
use crate::support::shared::Case;
use crate::support::{eventually, until};

#[test]
#[ignore = "real node"]
fn a_tenant_keeps_a_run_with_their_own_role_and_an_operator_reads_what_went() {
    let cluster = Case::begin("runs");
    load_image(&cluster);
    cluster.kubectl("create rolebinding ann --clusterrole edit --user ann");
    let operator = |arguments: &str| cluster.plugin(arguments);
    let tenant = |arguments: &str| operator(&format!("{arguments} --as ann"));
    let annotation = |pod: &str| cluster.pod(pod)["metadata"]["annotations"]["bilgepump/retention"].take();
    let in_the_run = |name: &str, steps: &[&str]| {
        let steps = Vec::from_iter(steps.iter().map(|step| container(step, &format!("printf '{name}\\n{step}'"))));
        let mut pod = pod(name, "Never", &steps);
        pod["metadata"]["labels"] = json!({"tekton.dev/pipelineRun": "ci"});
        cluster.create(&[pod]);
        cluster.await_dead(name);
    };
    in_the_run("z-first", &["a", "b"]);
    apply(&cluster, &manifest_at_once("--set config.gc.dry_run=true,config.gc.interval=1s"));
    let agent = await_agent(&cluster, "agent")["metadata"]["name"].as_str().unwrap().to_owned();
    let sweep = || {
        cluster.kubectl(&format!(
            "exec -n kube-system {agent} -- bilgepump sweep --no-dry-run --retention 0s --set gc.settle_time=0s"
        ))
    };
    sweep();
    in_the_run("second", &["a"]);
    in_the_run("third", &["a"]);
    cluster.kubectl("annotate pod third bilgepump/retention=6d");
    let other_settings =
        operator("nodes -o json --timeout 2m --set gc.retention=0s --set gc.dry_run=false").ok().json();
    assert_eq!(other_settings["planned_by_namespace"]["runs"]["due"], 1);
    cluster.await_right("patch pods --as ann");

    tenant("keep pipline/ci --for 3d").exits(2).says("is not a kind of run");
    tenant("keep pipelinerun/absent --for 3d").exits(1).says("has no pods in namespace runs");
    ["3", "1M", "0s", "-1h", "soon"]
        .iter()
        .for_each(|bad| drop(tenant(&format!("keep pr/ci --for {bad}")).exits(2).says(bad)));
    assert_eq!(annotation("second"), Value::Null);
    let kept = tenant("keep pipelinerun/ci --for 3d").ok().says("1 pod had been collected already");
    assert_eq!(row(&kept, "z-first"), "z-first already collected - -");
    assert!(
        row(&kept, "second").starts_with("second kept 3d 20")
            && row(&kept, "third").starts_with("third already kept 6d")
    );
    assert_eq!(["second", "third"].map(annotation), ["3d", "6d"]);
    tenant("keep second --for 30d").ok().says("By default a node allows at most 7d");
    operator("keep second --for 30d").ok().says("gc.max_pod_retention allows on n1. A pod there gets 7d");
    tenant("keep z-first").exits(1).says("no pod was left to keep");
    sweep().says("Removed nothing");
    cluster.stop("kubelet");
    assert_eq!(row(&tenant("keep z-first").exits(1), "z-first"), "z-first unconfirmed 7d -");
    cluster.restart_kubelet();

    let lines = |pod: &str, step: &str| format!("[pod/{pod}/{step}] {pod}\n[pod/{pod}/{step}] {step}\n");
    let uncollected = lines("second", "a") + &lines("third", "a");
    assert_eq!(
        operator("logs pipelinerun/ci").ok().stdout,
        lines("z-first", "a") + &lines("z-first", "b") + &uncollected
    );
    assert_eq!(operator("logs second --prefix").ok().stdout, cluster.kubectl("logs second --prefix").stdout + "\n");
    let advice = "kubectl bilgepump keep -n runs pipelinerun/ci --for 3d";
    assert_eq!(tenant("logs pipelinerun/ci").exits(1).says(advice).says("runs/z-first").stdout, uncollected);
    tenant("why pipelinerun/ci").exits(1).says(advice);
    tenant("why z-first").exits(1).says("ask an operator").says("kubectl bilgepump why -n runs z-first");
    let why = operator("why pipelinerun/ci -o json").ok().json();
    assert_eq!(
        Vec::from_iter(why["pods"].as_array().unwrap().iter().map(|it| &it["pod"])),
        ["z-first", "second", "third"]
    );
    assert!(why["pods"][0]["removed"].is_object() && why["pods"][1]["here"].is_object());

    // One Job is named as the controller names them, and one as a person would.
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("nightly", "true")["spec"]}});
    let mut long = job("long", &wait_for("never"));
    (long["spec"]["completions"], long["spec"]["ttlSecondsAfterFinished"]) = (json!(3), json!(3600));
    cluster.create(&[
        json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": spec}),
        long,
    ]);
    ["nightly-29481234", "by-hand"]
        .iter()
        .for_each(|name| drop(cluster.kubectl(&format!("create job {name} --from cronjob/nightly"))));
    ["nightly-29481234", "by-hand"].iter().for_each(|job| drop(cluster.await_job(job)));
    tenant("keep job/by-hand --for 1s").ok().says("kept unless deleted").says("keeps only its last 3 successful Jobs");
    until("both are collected", || {
        sweep();
        operator("history --owner cronjob/nightly -o json").ok().json()["entries"].as_array().unwrap().len() == 2
    });
    tenant("keep cronjob/nightly").exits(1).says("2 pods had been collected").says("the pods of its later Jobs");
    tenant("keep job/long")
        .ok()
        .says("job/long is yet to make 2 pods")
        .says("deletes the pods, with their logs, 60m after");

    cluster.kubectl("create clusterrolebinding viewers --clusterrole bilgepump-viewer --user vic");
    cluster.kubectl("create rolebinding viewers -n kube-system --role bilgepump-viewer --user vic");
    eventually("a viewer sees all three removals", || {
        let top = operator("top -n runs -o json --as vic");
        (top.code == Some(0) && top.json()["namespaces"][0]["removed_due"] == 3).then_some(())
    });
    // What only the host shows.
    let doctor = operator("doctor n1 --timeout 2m").stdout;
    let unknown = Vec::from_iter(doctor.lines().filter(|line| line.contains("on the host")));
    assert!(unknown.len() == 1 && doctor.contains("daemon_ok"), "{doctor}");
    for code in ["pod_addresses_unknown", "shims_unknown", "etcd_quota_unknown"] {
        assert!(unknown[0].contains(code), "{doctor}");
    }
}
