//! `logs`, held to what kubectl printed.

use serde_json::json;

use crate::support::pods::*;
use crate::support::shared::Case;
use crate::support::until;

#[test]
#[ignore = "real node"]
fn logs_prints_the_very_bytes_that_kubectl_did_until_the_pod_is_deleted() {
    let cluster = Case::begin("logs");
    let scripts = [
        ("long", "echo first; head -c 40000 /dev/zero | tr '\\0' x; echo; echo last"),
        ("unended", "printf 'one\\r\\n\\n  two  \\nno newline'"),
        ("binary", "head -c 100000 /bin/busybox"),
        ("streams", "for n in 1 2 3; do echo out $n; printf 'err ' >&2; echo $n >&2; done; exit 3"),
        ("silent", "true"),
    ];
    // By default kubelet drops the attempt before the last as soon as the last has ended.
    cluster.start("kubelet", &["--maximum-dead-containers-per-container=2"]);
    let fails_once = container("main", "n=$(wc -l </host/starts/retried.main); echo try $n; echo of 2; [ $n = 2 ]");
    let mut retried = pod("retried", "OnFailure", &[container("wait", "echo waited"), fails_once]);
    retried["spec"]["initContainers"] = json!([container("init", "echo began")]);
    retried["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/default-container": "main"});
    cluster.create(&[pod("job", "Never", &scripts.map(|(name, script)| container(name, script))), retried]);
    cluster.await_dead("job");
    cluster.await_dead("retried");
    let flags = ["", "--timestamps", "--tail 0", "--tail 1", "--tail 3 --timestamps", "--tail -1"];
    let mut cases: Vec<String> =
        scripts.iter().flat_map(|(name, _)| flags.map(|flags| format!("job -c {name} {flags}"))).collect();
    cases.extend(["", "--previous", "-p --tail 1 --timestamps", "-c init"].map(|flags| format!("retried {flags}")));
    let before: Vec<Vec<u8>> =
        cases.iter().map(|case| cluster.kubectl(&format!("logs -n logs {case}")).bytes).collect();
    assert_eq!(before[0].len(), 40_012);
    assert!(before.contains(&b"try 1\nof 2\n".to_vec()));
    // Kubectl takes the containers in no fixed order.
    let of_all = ["", "--tail 1 --timestamps"].map(|flags| format!("logs -n logs retried --all-containers {flags}"));
    let all_before = of_all.each_ref().map(|case| cluster.kubectl(case).sorted_lines());
    let never_restarted = "logs -n logs retried -c wait --previous";
    cluster.try_kubectl(never_restarted, "").exits(1);
    cluster.bilgepump("why logs/job").ok().says("keep (retention)");

    cluster.bilgepump("sweep --retention 0s").ok().says("Removed 2 pods");
    for (case, expected) in cases.iter().zip(before) {
        assert!(cluster.bilgepump(&format!("logs -n logs {case}")).ok().bytes == expected, "{case}");
    }
    assert_eq!(of_all.map(|case| cluster.bilgepump(&case).ok().sorted_lines()), all_before);
    cluster.bilgepump(never_restarted).exits(1).says("no previous attempt");
    cluster.bilgepump("why logs/job").ok().says("`bilgepump logs logs/job -c long` prints it");
    cluster.bilgepump("logs logs/job").exits(1).says("binary, long, silent, streams, unended");
    let history = cluster.bilgepump("history --failed --pod job -o json").ok().json();
    let containers = history["entries"][0]["containers"].as_array().unwrap();
    assert!(containers.iter().any(|c| c["name"] == "streams" && c["exit_code"] == 3 && c["finished_at"].is_string()));

    cluster.kubectl("delete pod job");
    // Kubelet looks for such files at its start, and then once a minute.
    cluster.start("kubelet", &[]);
    until("the files have gone", || {
        cluster.bilgepump("logs logs/job -c long").stderr.contains("is gone: kubelet deletes")
    });
    cluster.bilgepump("why logs/job").ok().says("is gone: kubelet deletes");
}
