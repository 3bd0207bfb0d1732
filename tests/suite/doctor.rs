//! `doctor`. Each fault is caused for real, and its code has to appear and then clear.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, RCODE, ResourceRecord, TYPE};

use crate::support::cluster::*;
use crate::support::cri::Shape;
use crate::support::node::{Node, in_guest};
use crate::support::process::{in_network, product, run};
use crate::support::sim::{CONTAINERD_2, CRI_O, Pod, Sim};
use crate::support::{TOKIO, etcd, eventually, until};

const PORT: u16 = 3379;

pub fn findings(node: &Node, flags: &str) -> Vec<Value> {
    let ran = node.bilgepump(&format!("doctor -o json {flags}"));
    let findings = ran.json()["findings"].as_array().unwrap().clone();
    assert_eq!(ran.code, Some(findings.iter().any(|finding| finding["severity"] == "failure").into()));
    findings
}

/// Whether a finding is `CODE`, or `CODE SUBJECT`.
fn is(finding: &Value, wanted: &str) -> bool {
    let (code, subject) = wanted.split_once(' ').unwrap_or((wanted, ""));
    finding["code"] == code && (subject.is_empty() || finding["subject"] == subject)
}

/// Waits until one run has all of these findings, and returns their text.
#[track_caller]
pub fn expect(node: &Node, flags: &str, wanted: &[&str]) -> String {
    eventually(&format!("doctor finds {wanted:?}"), || {
        let findings = findings(node, flags);
        let unwell = findings.iter().filter(|finding| finding["severity"] != "ok");
        unwell.for_each(|finding| println!("{} {}: {}", finding["code"], finding["subject"], finding["evidence"]));
        wanted.iter().map(|wanted| findings.iter().find(|finding| is(finding, wanted)).map(Value::to_string)).collect()
    })
}

#[test]
#[ignore = "real node"]
fn it_tells_slots_from_memory_and_sees_the_cni_and_the_api_server_go_and_come_back() {
    let cluster = Cluster::with_kubelet("2", "maxPods: 3");
    let daemon = cluster.daemon("--set gc.interval=200ms");
    cluster.create(&[task("done", "true")]);
    cluster.await_dead("done");
    cluster.create(&["a", "b", "c"].map(|name| task(name, &wait_for("go"))));
    let full =
        expect(&cluster, "", &["pod_slots_full", "api_ok", "runtime_ok", "runtime_memory_ok", "list_ok", "node_ready"]);
    assert!(full.contains("3 of 3 slots") && full.contains("Collecting frees no slot"), "{full}");
    daemon.http.await_metric("pod_slots_used", |used| used == 3.0);
    assert_eq!(daemon.http.metric("pod_slots"), 3.0);
    cluster.release("go");

    let mut greedy = task("greedy", &wait_for("never"));
    greedy["spec"]["containers"][0]["resources"] =
        json!({"requests": {"memory": cluster.get("node n1")["status"]["allocatable"]["memory"]}});
    let mut killed = task("killed", "tail /dev/zero");
    killed["spec"]["containers"][0]["resources"] = json!({"requests": {"memory": "0"}, "limits": {"memory": "32Mi"}});
    let kills = daemon.http.metric("node_oom_kills_total");
    cluster.create(&[greedy, killed]);
    daemon.http.await_metric("node_oom_kills_total", |now| now > kills);
    // The node has no kernel log at first, like the agent's pod. A clock of its own puts the kill weeks back.
    let weeks_later = || {
        let mut unshare = cluster.command("unshare");
        run(unshare.args(["--time", "--fork", "--monotonic=2000000"]).arg(product()).arg("doctor"))
    };
    weeks_later().says("oom_kills_unknown").says("/dev/kmsg is empty");
    cluster.sh("umount --lazy /dev/kmsg");
    until("the kill is named", || {
        expect(&cluster, "", &["pod_slots_ok", "pod_memory_full", "oom_kills"]).contains("Killed process")
    });
    weeks_later().says("oom_kills_old").says("the last was 23d ago");
    cluster.sh("mount --bind /dev/null /dev/kmsg");

    let set_conditions = |status: &str| {
        let condition = |kind| json!({"type": kind, "status": status, "reason": "Test", "message": "a\u{1b}[2J\nb"});
        let patch = json!({"status": {"conditions": (["ContainerListPressure", "NetworkUnavailable"].map(condition))}});
        cluster.kubectl(&format!("patch node n1 --subresource=status -p {patch}"));
    };
    set_conditions("True");
    expect(&cluster, "", &["container_list_pressure", "node_network_unavailable"]);
    cluster.bilgepump("doctor").says(r"True: Test: a\u{1b}[2J\nb");
    set_conditions("False");
    until("both have cleared", || !cluster.bilgepump("doctor").stdout.contains("Test: a"));

    cluster.sh("mv /etc/cni/net.d/10-pods.conflist /run");
    assert!(expect(&cluster, "", &["network_not_ready"]).contains("cni plugin not initialized"));
    assert!(expect(&cluster, "", &["node_not_ready"]).contains("KubeletNotReady: container runtime network not ready"));
    daemon.http.await_metric("network_ready", |ready| ready == 0.0);
    cluster.sh("mv /run/10-pods.conflist /etc/cni/net.d");
    expect(&cluster, "--kubeconfig /etc/kubernetes/nobody.conf", &["network_ready", "api_forbidden"]);
    expect(&cluster, "--kubeconfig /etc/kubernetes/admin.conf --node-name n2", &["node_not_in_cluster"]);

    cluster.stop("apiserver");
    let blind = ["api_unreachable", "node_conditions_unknown", "control_plane_down kube-apiserver", "pod_slots_ok"];
    until("the runtime gives the count of slots", || expect(&cluster, "", &blind).contains("1 of 3 slots"));
    cluster.start_apiserver();
    expect(&cluster, "", &["api_ok", "control_plane_ok kube-apiserver"]);

    cluster.configure_kubelet("evictionHard: {pid.available: '99.999%'}");
    cluster.start("kubelet", &[]);
    assert!(expect(&cluster, "", &["node_under_pressure PIDPressure"]).contains("KubeletHasInsufficientPID"));
}

/// A DNS server inside the node, which knows at most the name `n1.example.com`.
fn serve_dns(node: &Node, answer: Arc<Mutex<Option<Ipv4Addr>>>) {
    let socket = in_network(Some(node.pid), || UdpSocket::bind("10.96.0.1:53").unwrap());
    std::thread::spawn(move || {
        let mut buffer = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut buffer) {
            let query = Packet::parse(&buffer[..length]).unwrap();
            let (question, mut reply) = (query.questions[0].clone(), query.into_reply());
            match answer.lock().unwrap().filter(|_| question.qname.to_string() == "n1.example.com") {
                Some(address) if question.qtype == TYPE::A.into() => {
                    reply.answers.push(ResourceRecord::new(question.qname, CLASS::IN, 5, RData::A(address.into())));
                }
                _ => *reply.rcode_mut() = RCODE::NameError,
            }
            socket.send_to(&reply.build_bytes_vec().unwrap(), client).unwrap();
        }
    });
}

#[test]
#[ignore = "real node"]
fn each_break_in_the_metrics_path_has_a_finding_of_its_own() {
    let cluster = Cluster::up("1.7");
    expect(&cluster, "", &["dns_unknown", "kubelet_certificate_lacks_address"]);
    cluster.write("/run/resolv.conf", "search example.com\n");
    cluster.configure_kubelet(
        "clusterDNS: [10.96.0.1]\nresolvConf: /run/resolv.conf\nauthentication: {anonymous: {enabled: false}}\n\
         tlsCertFile: /etc/kubernetes/pki/api.crt\ntlsPrivateKeyFile: /etc/kubernetes/pki/api.key",
    );
    cluster.start("kubelet", &[]);
    assert!(expect(&cluster, "", &["dns_failed", "kubelet_reachable"]).contains("answers 401"));

    let answer = Arc::new(Mutex::new(None));
    serve_dns(&cluster, answer.clone());
    let missing = expect(&cluster, "", &["node_name_not_found"]);
    assert!(missing.contains("10.96.0.1:53") && missing.contains("--kubelet-preferred-address-types=InternalIP"));
    *answer.lock().unwrap() = Some([192, 0, 2, 1].into());
    expect(&cluster, "", &["node_name_elsewhere"]);
    *answer.lock().unwrap() = Some([10, 99, 0, 1].into());

    cluster.service("kubelet", |kubelet| kubelet.signal(Signal::SIGSTOP));
    expect(&cluster, "", &["node_name_resolves", "kubelet_timed_out"]);
    cluster.service("kubelet", |kubelet| kubelet.signal(Signal::SIGCONT));
    cluster.stop("kubelet");
    expect(&cluster, "--resolver 10.96.0.1", &["kubelet_refused", "node_name_not_found"]);
    cluster.start("kubelet", &[]);
    expect(&cluster, "", &["kubelet_reachable"]);
}

#[test]
#[ignore = "real node"]
fn an_etcd_pod_that_is_starved_of_cpu_restarts_or_is_down_is_named() {
    let cluster = Cluster::up("1.6");
    cluster.import(etcd::IMAGE, "etcd");
    cluster.write("/etc/kubernetes/manifests/etcd.json", &etcd::pod(PORT).to_string());
    cluster.start_writer(PORT);
    let quota =
        |microseconds: u32| cluster.set_cgroup(PORT, ["cpu", "cpu.cfs_quota_us", "cpu.max"], &microseconds.to_string());
    quota(1000);
    assert!(expect(&cluster, "", &["short_of_cpu etcd"]).contains("0 restarts"));
    quota(150_000);
    cluster.stop("writer");
    expect(&cluster, "--set pin.cpus=0", &["control_plane_ok etcd", "pin_not_in_place"]);
    cluster.bilgepump("pin --cpus 0").ok();
    cluster.write("/etc/bilgepump/config.toml", "pin.cpus = 0\noops = 1");
    expect(&cluster, "", &["pin_ok", "config_invalid"]);

    cluster.write("/etc/bilgepump/config.toml", "");
    cluster.sh(&format!("kill -KILL {}", cluster.pid_on(PORT)));
    assert!(expect(&cluster, "", &["control_plane_restarting etcd", "config_ok"]).contains("1 restart, last exit 137"));
    cluster.stop("kubelet");
    cluster.sh(&format!("kill -KILL {}", cluster.pid_on(PORT)));
    expect(&cluster, "", &["control_plane_down etcd"]);
}

#[test]
#[ignore = "real node"]
fn on_cgroup_v2_an_etcd_that_is_short_of_disk_or_of_memory_is_told_so() {
    in_guest(|| {
        let node = Node::bare();
        node.sh(&format!("mkfs.ext4 -q /run/disk 300M; mount --mkdir -o loop /run/disk /run/etcd-{PORT}"));
        node.start_service("etcd", &etcd::command(PORT));
        node.start_writer(PORT);
        node.set_cgroup(PORT, ["", "", "io.max"], "7:0 wiops=2");
        assert!(expect(&node, "", &["short_of_disk etcd"]).contains("nor will pinning"));
        node.set_cgroup(PORT, ["", "", "io.max"], "7:0 wiops=max");
        node.set_cgroup(PORT, ["", "", "memory.high"], "4M");
        expect(&node, "", &["short_of_memory etcd"]);
        node.set_cgroup(PORT, ["", "", "memory.high"], "max");
        node.stop("writer");
        expect(&node, "", &["control_plane_ok etcd"]);
    });
}

#[test]
#[ignore = "real node"]
fn a_list_over_the_cap_is_a_failure_until_it_is_swept() {
    let node = Node::with_runtime("1.6");
    node.cri().fill(0..17, Shape { containers: 1, container_padding: 0, sandbox_padding: 1 << 20 });
    expect(
        &node,
        "",
        &["list_over_cap sandboxes", "list_ok containers", "finished_pods_pile_up batch", "control_plane_absent"],
    );
    node.bilgepump("sweep --proof runtime --retention 0s").ok();
    expect(&node, "", &["list_ok sandboxes"]);
    node.stop("containerd");
    expect(&node, "", &["runtime_unreachable", "list_unknown", "network_unknown", "control_plane_unknown"]);
}

#[test]
fn the_owners_of_the_bytes_are_named_with_the_setting_that_stops_them() {
    let sim = Sim::new(CRI_O);
    let owners: [&'static [_]; 3] =
        [&[("workflows.argoproj.io/workflow", "etl")], &[("job-name", "report-29481234")], &[("job-name", "once")]];
    for labels in owners {
        sim.world().add_many(labels[0].1, 3, Pod { labels, ..Pod::young().fat() });
    }
    sim.world().add("live", Pod::live().fat());
    // The simulated node's address is nobody's, so nothing of this machine's is probed.
    let text = sim
        .bilgepump("doctor --resolver 127.0.0.1:0")
        .says("list_near_cap")
        .says("is not an address of this machine")
        .stdout;
    for (owner, setting) in
        [("Workflow etl", "podGC"), ("CronJob report", "HistoryLimit"), ("Job once", "ttlSecondsAfterFinished")]
    {
        let mut lines = text.lines().skip_while(|line| !line.contains(&format!("the largest is {owner},")));
        assert!(lines.next().unwrap().contains("3 finished pods") && lines.next().unwrap().contains(setting), "{text}");
    }
    assert!(!sim.world().was_touched() && !sim.path("state").exists());
}

#[test]
fn a_pod_that_is_starting_or_crash_looping_is_not_called_finished() {
    let sim = Sim::new(CRI_O);
    let live = Pod { namespace: "web", ..Pod::live() };
    sim.world().add("done", Pod::young());
    sim.world().add("starting", Pod { phase: Some("Pending"), containers: 0, ..live.clone() });
    let sandbox = sim.world().add("looping", Pod { containers: 0, ..live.clone() });
    sim.world().add_container(&sandbox, "main", 7, &Pod::young());
    let blamed = || {
        let findings = sim.bilgepump("doctor --resolver 127.0.0.1:0 -o json").json()["findings"].take();
        let findings = findings.as_array().unwrap().iter().filter(|finding| is(finding, "finished_pods_few"));
        findings.map(|finding| finding["subject"].clone()).collect::<Vec<_>>()
    };
    sim.world().api_refusal = Some(503);
    assert_eq!(blamed(), ["batch"]);
    sim.world().api_refusal = None;
    sim.world().add("rebooted", Pod { running: false, ..live });
    assert_eq!(blamed(), ["batch"]);
}

#[test]
fn the_rescue_that_doctor_and_the_help_give_removes_during_a_dry_run() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 17, Pod { sandbox_padding: 1 << 20, ..Pod::young() });
    for settings in ["", "gc.dry_run = true"] {
        sim.configure(settings);
        sim.bilgepump("doctor --resolver 127.0.0.1:0").says("Run `bilgepump sweep --no-dry-run` now");
    }
    let help = sim.bilgepump("--help").ok().stdout;
    let rescue = help.lines().find(|line| line.contains("rescue a node")).unwrap().split("  ").nth(1).unwrap();
    sim.bilgepump("sweep").exits(1);
    sim.bilgepump("sweep --dry-run").ok();
    sim.bilgepump("sweep --set gc.dry_run=true").ok();
    assert!(!sim.world().was_touched());
    sim.bilgepump(rescue.strip_prefix("bilgepump ").unwrap()).ok();
    assert!(sim.world().was_touched());
}

#[test]
fn a_sunk_cri_o_is_to_be_swept_soon_and_then_restarted() {
    for (flavor, advised) in [(CRI_O, true), (CONTAINERD_2, false)] {
        let sim = Sim::new(flavor);
        sim.world().add_many("job", 17, Pod { sandbox_padding: 1 << 20, ..Pod::young() });
        let text = sim.bilgepump("doctor --resolver 127.0.0.1:0").says("list_over_cap").stdout;
        assert_eq!(text.contains("Sweep soon, and then restart CRI-O"), advised, "{text}");
    }
}

#[test]
fn nobody_is_blamed_and_nothing_is_promised_from_an_incomplete_inventory() {
    let sim = Sim::new(CRI_O);
    sim.world().add_many("job", 30, Pod::young());
    sim.world().add("ended", Pod { phase: Some("Running"), ..Pod::old() });
    sim.configure("runtime.max_records = 20");
    let doctor = sim.bilgepump("doctor --resolver 127.0.0.1:0").says("is incomplete").stdout;
    let status = sim.bilgepump("status").exits(1).stdout;
    for advice in ["finished_pods", "would remove", "could safely go", "Kept:", "NAMESPACE"] {
        assert!(!doctor.contains(advice) && !status.contains(advice), "{advice} in\n{doctor}\n{status}");
    }
}

#[test]
#[ignore = "real node"]
fn a_container_that_containerd_holds_as_unknown_is_named_and_the_remedy_frees_it() {
    let node = Cluster::up("1.7");
    node.create(&[task("done", "true")]);
    node.await_dead("done");
    node.stop("kubelet");
    let id = node.cri().containers().unwrap().remove(0).id;
    node.stop("containerd");
    node.sh(&format!("truncate -c -s0 /var/lib/containerd/io.containerd.grpc.v1.cri/containers/{id}/status"));
    node.start_runtime("1.7");
    let finding = expect(&node, "", &["container_state_unknown"]);
    assert!(finding.contains(&id) && finding.contains("crictl stop"), "{finding}");
    node.bilgepump("sweep --retention 0s").ok().says("Removed nothing");

    // The call that `crictl stop` makes.
    let (cri, stop) = (node.cri(), k8s_cri::v1::StopContainerRequest { container_id: id, timeout: 0 });
    TOKIO.block_on(async { cri.client().stop_container(stop).await }).unwrap();
    node.bilgepump("sweep --retention 0s").ok().says("Removed 1 pod");
}
