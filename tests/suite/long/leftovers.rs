//! `doctor` names what else dead pods leave behind. Each is caused for real, and its remedy is applied.

use k8s_cri::v1;
use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::doctor::*;
use crate::support::node::{Node, SOCKET, runtimes};
use crate::support::pods::*;
use crate::support::process::{Process, product};
use crate::support::{TOKIO, until};

const ADDRESSES: &str = "/var/lib/cni/networks/pods";

const WARNINGS: [&str; 10] = [
    "pod_addresses_stale",
    "pod_addresses_exhausted",
    "shims_orphaned",
    "pod_stop_failing",
    "pod_stuck_terminating",
    "name_reserved",
    "writable_layers_fill_disk",
    "etcd_near_quota",
    "etcd_over_quota",
    "daemon_failing",
];

fn warnings(node: &Node) -> Vec<Value> {
    findings(node, "").into_iter().filter(|finding| WARNINGS.iter().any(|code| finding["code"] == *code)).collect()
}

/// Runs the remedy's first command as it is printed.
fn apply(node: &Node, finding: &Value) {
    let command = finding["remedy"].as_str().unwrap().split('`').nth(1).unwrap();
    let command = command.replace("doctor", "doctor --timeout 2m");
    node.sh(&format!(
        "mkdir -p /run/bin; ln -sf {} /run/bin/bilgepump; PATH=/run/bin:$PATH; {command}",
        product().display()
    ));
}

/// A CNI whose DEL fails for the pod `stuck` while `/run/refuse` exists. While `/run/hold/ADD` or `DEL` exists, that
/// command does its work, makes a file in `/run/held`, and waits.
const BRIDGE: &str = r#"#!/bin/sh
case $CNI_COMMAND$CNI_ARGS\; in DEL*POD_NAME=stuck\;*)
  [ ! -e /run/refuse ] || { echo '{"code": 999, "msg": "the switch is on fire"}'; exit 1; } ;;
esac
/run/cni/real || exit
while [ -e /run/hold/$CNI_COMMAND ]; do : >/run/held/$CNI_COMMAND-$CNI_CONTAINERID; sleep 0.5; done
"#;

/// With that CNI, and a /24.
fn cluster() -> Cluster {
    let cluster = Cluster::up("2");
    cluster.sh("cp -a /usr/lib/cni /run/cni; mv /run/cni/bridge /run/cni/real; mount --bind /run/cni /usr/lib/cni");
    cluster.write("/run/cni/bridge", BRIDGE);
    cluster.sh("chmod +x /run/cni/bridge; sed -i s,/16,/24, /etc/cni/net.d/10-pods.conflist");
    cluster.start_runtime("2");
    cluster
}

/// Twelve pods are held where they look most like leftovers: with an address and no sandbox yet, and then half stopped.
fn a_busy_node_has_no_leftovers(cluster: &Cluster) {
    let _daemon = run_daemon(cluster, "--retention 0s");
    cluster.sh("mkdir /run/hold /run/held; touch /run/hold/{ADD,DEL}");
    cluster.create(&Vec::from_iter((0..12).map(|number| task(&format!("busy-{number}"), "true"))));
    for (command, held) in [("ADD", 12), ("DEL", 24)] {
        until("every pod is in the CNI", || std::fs::read_dir(cluster.path("/run/held")).unwrap().count() == held);
        assert_eq!(warnings(cluster), [Value::Null; 0], "during {command}");
        cluster.sh(&format!("rm /run/hold/{command}"));
    }
    until("the pods have come and gone", || cluster.count("Succeeded") == 12 && cluster.cri().sizes() == [0, 0]);
    cluster.kubectl("delete pods --all --wait=false");
    assert_eq!(warnings(cluster), [Value::Null; 0]);
    expect(cluster, "", &["pod_addresses_ok", "shims_ok", "writable_layers_ok", "etcd_quota_ok", "daemon_ok"]);
}

/// On the usual port, where `doctor` looks for it.
fn run_daemon(cluster: &Cluster, flags: &str) -> Process {
    let flags = format!("run --set gc.settle_time=0s --set gc.interval=1s {flags}");
    Process::spawn(cluster.command(product()).args(flags.split_whitespace()))
}

fn stale_addresses(cluster: &Cluster) {
    // Podman's network is none of the runtime's business.
    cluster.sh(&format!(
        "mkdir {ADDRESSES}/../podman; for host in {{2..254}}; do for folder in pods podman; do \
         file={ADDRESSES}/../$folder/10.98.0.$host; [ -e $file ] || printf '%064d\\r\\neth0' $host >$file; done; done"
    ));
    cluster.create(&[task("waits", "true")]);
    until("no pod can start", || cluster.kubectl("describe pod waits").stdout.contains("no IP addresses available"));
    let found = finding(cluster, &format!("pod_addresses_exhausted {ADDRESSES}"));
    assert_says(&found, "251 of its 253 addresses are stale");
    assert_eq!(warnings(cluster).len(), 1);

    let orphan = |id| {
        format!(
            "mkdir /run/{id}; cd /run/{id}; echo {{}} >config.json; : >log; TTRPC_ADDRESS={SOCKET}.ttrpc \
         containerd-shim-runc-v2 -namespace k8s.io -id {id} -address {SOCKET} start >/dev/null 2>&1"
        )
    };
    (0..40).for_each(|number| drop(cluster.sh(&orphan(format!("orphan-{number}")))));
    let shims = finding(cluster, "shims_orphaned");
    assert_says(&shims, "40 shims without a sandbox hold ");
    assert_says(&shims, "MiB of memory");

    // Any of them might be a starting pod's.
    cluster.bilgepump("doctor --items pod_addresses_exhausted").exits(1).says("has no items now");
    cluster.sh(&format!("touch -d -6min {ADDRESSES}/10.98.0.254"));
    assert_eq!(
        cluster.bilgepump("doctor --items pod_addresses_exhausted").ok().stdout,
        format!("{ADDRESSES}/10.98.0.254\n")
    );
    cluster.stop("kubelet");
    [found, shims].iter().for_each(|finding| apply(cluster, finding));
    cluster.start("kubelet", &[]);
    cluster.await_phase("waits", "Succeeded");
    assert_eq!(cluster.sh(&format!("ls {ADDRESSES}/../podman | wc -l")).trim(), "253");
    assert_says(&finding(cluster, "shims_ok"), "none is left over");
    assert!(cluster.runs("stuck") && cluster.starts()["stuck.main"] == 1);
}

fn a_cni_that_cannot_delete(cluster: &Cluster) {
    cluster.write("/run/refuse", "");
    cluster.kubectl("delete pod stuck --wait=false");
    assert_says(&finding(cluster, "pod_stop_failing default/stuck"), "the switch is on fire");

    // As under systemd.
    cluster.stop("kubelet");
    cluster.sh("openssl rand -hex 16 >/etc/machine-id");
    cluster.start_service("journal", "/lib/systemd/systemd-journald");
    until("the journal listens", || cluster.path("/run/systemd/journal/stdout").exists());
    cluster.start_service("kubelet-in-the-journal", "systemd-cat service kubelet");
    assert_says(&finding(cluster, "pod_stop_failing default/stuck"), "the switch is on fire");
    cluster.sh("rm /run/refuse");
    until("the pod has gone", || cluster.pod("stuck").is_null());
    cluster.stop("kubelet-in-the-journal");
    cluster.start("kubelet", &[]);
}

fn a_step_of_the_clock(cluster: &Cluster) {
    let records = || {
        cluster.cri().containers().unwrap().into_iter().filter(|it| it.labels["io.kubernetes.pod.name"] == "stepped")
    };
    cluster.release("end");
    until("it has restarted", || cluster.starts()["stepped.main"] == 2 && records().count() == 2);
    let [first, second] =
        [0, 1].map(|attempt| records().find(|it| it.metadata.as_ref().unwrap().attempt == attempt).unwrap().id);
    cluster.stop("kubelet");
    cluster.stop_runtime();
    let path = format!("/var/lib/containerd/io.containerd.grpc.v1.cri/containers/{first}/status");
    let mut status: Value = serde_json::from_str(&cluster.read(&path)).unwrap();
    status["CreatedAt"] = json!(status["CreatedAt"].as_i64().unwrap() + 3_600_000_000_000);
    cluster.write(&path, &status.to_string());
    cluster.start_runtime("2");
    cluster.start("kubelet", &[]);
    until("kubelet is refused", || cluster.service("kubelet").log().contains("is reserved for"));

    let found = finding(cluster, "name_reserved default/stepped");
    assert_says(&found, &format!("a name that is reserved for {second}"));
    assert_eq!(cluster.bilgepump("doctor --items name_reserved").ok().stdout, format!("{first}\n"));
    // The call that `crictl rm` makes.
    TOKIO
        .block_on(cluster.cri().client().remove_container(v1::RemoveContainerRequest { container_id: first }))
        .unwrap();
    cluster.release("end");
    until("it restarts again", || cluster.starts()["stepped.main"] >= 3);
}

#[test]
#[ignore = "real node"]
fn addresses_shims_a_failing_cni_and_a_reserved_name_are_named_and_their_remedies_work() {
    let cluster = cluster();
    a_busy_node_has_no_leftovers(&cluster);
    let stepped = container("main", &format!("{}; rm /host/end", wait_for("end")));
    cluster.create(&[task("stuck", &wait_for("never")), pod("stepped", "Always", &[stepped])]);
    until("both run", || cluster.count("Running") == 2 && cluster.cri().sandboxes().unwrap().len() == 2);
    stale_addresses(&cluster);
    a_cni_that_cannot_delete(&cluster);
    a_step_of_the_clock(&cluster);
    assert_eq!(warnings(&cluster), [Value::Null; 0]);
}

fn writable_layers(cluster: &Cluster) {
    let mut writer = task("writer", "head -c 60000000 /dev/zero >/tmp/scratch");
    writer["metadata"]["labels"] = json!({"tekton.dev/pipelineRun": "build"});
    cluster.create(&[writer]);
    cluster.await_dead("writer");
    let fill_to = |percent: u32| {
        cluster.sh(&format!(
            "mount -o remount,size=$(($(df --output=used /var/lib | tail -1) * 100 / {percent}))k /var/lib"
        ))
    };
    fill_to(80);
    assert_says(&finding(cluster, "writable_layers_ok"), "% full");
    fill_to(87);
    for &version in runtimes() {
        cluster.start_runtime(version);
        let found = finding(cluster, "writable_layers_fill_disk");
        assert_says(&found, "the most is of pipelinerun/build in default (57.2 MiB)");
    }
    cluster.kubectl("annotate pod writer bilgepump/retention=3d");
    until("no sweep is advised", || {
        finding(cluster, "writable_layers_fill_disk").to_string().contains("or delete them")
    });
    cluster.kubectl("annotate pod writer bilgepump/retention-");
    // The sweep is for what has ended long enough ago, and no younger pod is needed.
    cluster.create(&[task("younger", "true")]);
    cluster.await_dead("younger");
    apply(cluster, &finding(cluster, "writable_layers_fill_disk"));
    assert!(cluster.cri().records_of("writer").is_empty() && !cluster.cri().records_of("younger").is_empty());
    finding(cluster, "writable_layers_ok");
    fill_to(10);
}

fn an_etcd_past_its_quota(cluster: &Cluster) {
    cluster.start("store", &["--quota-backend-bytes=8388608"]);
    let write = |name: &str| cluster.try_kubectl(&format!("create configmap {name}-{}", fastrand::u32(..)), "");
    until("etcd is back", || write("before").code == Some(0));
    cluster.sh("while head -c 1000000 /dev/zero | etcdctl put /filler; do :; done");
    write("refused").says("database space exceeded");
    let found = finding(cluster, "etcd_over_quota 127.0.0.1:2379");
    assert_says(&found, "of a quota of 8.0 MiB");
    assert_eq!(found["severity"], "failure");

    let commands = Vec::from_iter(found["remedy"].as_str().unwrap().split('`').skip(1).step_by(2));
    let [compact, status, defrag, disarm] = commands[..] else { panic!("{commands:?}") };
    let revision = cluster.sh(&format!(r#"{status} | awk '/"Revision"/ {{printf $3}}'"#));
    cluster.sh(&[&compact.replace("REVISION", &revision), defrag, disarm].join(";"));
    write("after").ok();
    finding(cluster, "etcd_quota_ok");
}

#[test]
#[ignore = "real node"]
fn a_disk_full_of_dead_layers_and_an_etcd_past_its_quota_are_named_and_their_remedies_work() {
    let cluster = Cluster::up("1.6");
    writable_layers(&cluster);
    an_etcd_past_its_quota(&cluster);
}
