//! Annotations that keep a pod.

use serde_json::{Value, json};

use crate::simulated::retention::by_pod;
use crate::support::pods::*;
use crate::support::shared::Case;

#[test]
#[ignore = "real node"]
fn kubectl_annotate_and_a_job_s_template_keep_a_pod_and_the_journal_has_the_job_and_the_node() {
    let cluster = Case::begin("retention");
    let job = |name: &str, annotations: Value| {
        let template = json!({"metadata": {"annotations": annotations}, "spec": task(name, "echo it ran")["spec"]});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template}})
    };
    let (asks, plain) = (job("asks", json!({"bilgepump/retention": "3d"})), job("plain", json!({})));
    cluster.create(&[asks, plain, task("late", "echo it ran")]);
    let [asks, plain] = ["asks", "plain"].map(|job| cluster.await_job(job));
    [&asks, &plain, "late"].iter().for_each(|pod| cluster.await_dead(pod));
    cluster.kubectl("annotate pod late bilgepump/retention=3d");

    cluster.write("/etc/bilgepump/config.toml", "gc.retention = '0s'");
    cluster.bilgepump("sweep").ok().says("Removed 1 pod");
    [&asks, "late"].iter().for_each(|pod| drop(cluster.kubectl(&format!("logs {pod}")).says("it ran")));
    let entry =
        |owner: &str| cluster.bilgepump(&format!("history -o json --owner {owner}")).json()["entries"][0].take();
    let went = entry("job/plain");
    assert_eq!([&went["pod"], &went["node"], &went["owner"]["kind"]], [&plain, "n1", "Job"]);
    let source = "/etc/bilgepump/config.toml:1";
    assert_eq!(
        went["decided_by"],
        json!({"setting": "gc.retention", "retention": "0s", "layer": "node", "source": source})
    );

    cluster.bilgepump("sweep --proof runtime").ok().says("Removed 2 pods");
    let went = by_pod(&cluster.bilgepump("history -o json").ok().json()["entries"]);
    assert_eq!(went["late"]["node"], "n1");
}
