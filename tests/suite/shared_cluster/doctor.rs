//! `doctor`. Each fault is caused for real, and its code has to appear and then clear.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex};

use nix::sys::signal::Signal;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, RCODE, ResourceRecord, TYPE};

use crate::support::doctor::*;
use crate::support::node::Node;
use crate::support::pods::*;
use crate::support::process::{in_network, product, run};
use crate::support::shared::Case;
use crate::support::{TOKIO, etcd, until};

const PORT: u16 = 3379;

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
    let cluster = Case::begin("metrics-path");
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

    cluster.signal("kubelet", Signal::SIGSTOP);
    expect(&cluster, "", &["node_name_resolves", "kubelet_timed_out"]);
    cluster.signal("kubelet", Signal::SIGCONT);
    cluster.stop("kubelet");
    expect(&cluster, "--resolver 10.96.0.1", &["kubelet_refused", "node_name_not_found"]);
    cluster.start("kubelet", &[]);
    expect(&cluster, "", &["kubelet_reachable"]);
}

#[test]
#[ignore = "real node"]
fn an_etcd_pod_that_is_starved_of_cpu_restarts_or_is_down_is_named() {
    let cluster = Case::begin("etcd");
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
fn a_container_that_containerd_holds_as_unknown_is_named_and_the_remedy_frees_it() {
    let node = Case::begin("unknown");
    node.create(&[task("done", "true")]);
    node.await_dead("done");
    node.stop("kubelet");
    let id = node.cri().containers().unwrap().remove(0).id;
    node.stop("containerd");
    node.sh(&format!("truncate -c -s0 /var/lib/containerd/io.containerd.grpc.v1.cri/containers/{id}/status"));
    node.start_runtime("2");
    let finding = expect(&node, "", &["container_state_unknown"]);
    assert!(finding.contains(&id) && finding.contains("crictl stop"), "{finding}");
    node.bilgepump("sweep --retention 0s").ok().says("Removed nothing");

    // The call that `crictl stop` makes.
    let (cri, stop) = (node.cri(), k8s_cri::v1::StopContainerRequest { container_id: id, timeout: 0 });
    TOKIO.block_on(async { cri.client().stop_container(stop).await }).unwrap();
    node.bilgepump("sweep --retention 0s").ok().says("Removed 1 pod");
}

#[test]
#[ignore = "real node"]
fn a_pod_that_stays_terminating_with_no_error_is_named_once_it_is_overdue() {
    let cluster = Case::begin("terminating");
    cluster.create(&[task("stuck", "exec sleep 9999")]);
    cluster.await_phase("stuck", "Running");
    let cni = cluster.hold_the_cni();
    cluster.kubectl("delete pod stuck --wait=false");
    let doctor_in = |minutes: i32| {
        let mut doctor = cluster.command("env");
        doctor.arg("LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1").arg(format!("FAKETIME={minutes:+}m"));
        run(doctor.arg("FAKETIME_DONT_FAKE_MONOTONIC=1").arg(product()).args(["doctor", "--timeout=2m"]))
    };
    assert!(!doctor_in(0).says("api_ok").stdout.contains("terminating/stuck"));
    doctor_in(10).says("pod_stuck_terminating").says("terminating/stuck: it is Terminating, ");
    drop(cni);
    until("the pod has gone", || cluster.pod("stuck").is_null());
    assert!(!doctor_in(10).says("api_ok").stdout.contains("pod_stuck_terminating"));
}
