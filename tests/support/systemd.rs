//! The shipped unit's whole life on a node whose first process is systemd, which is also kubelet's cgroup driver.
//!
//! It also runs in an emulated guest, so it waits on files and on the runtime, and seldom starts kubectl.

use std::time::Instant;

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::node::{Node, ROOT};
use super::pods::{container, pod, task};
use super::process::{Endpoint, product, run};
use super::{etcd, eventually, until};

const STATIC_POD: u16 = 3379;
const SERVICE: u16 = 4379;
const LOG: &str = "/var/log/bilgepump.service.log";

/// A node with systemd and containerd. It has yet to get an API server and kubelet's files.
pub fn boot() -> Cluster {
    let node = Node::boot(&["systemd"]);
    until("systemd runs", || run(node.command("systemctl").arg("is-system-running")).code == Some(0));
    node.install_runtime("2");
    node.sh("mkdir -p /run/shared/starts");
    node.import(etcd::IMAGE, "etcd");
    Cluster::on(node)
}

/// Starts etcd and an API server that takes pods. They have to name their node, since nothing schedules them.
pub fn start_control_plane(cluster: &Cluster) {
    cluster.sh("provision cluster");
    cluster.start("store", &[]);
    cluster.start_apiserver();
    until("pods can be made", || cluster.try_kubectl("create serviceaccount default", "").code == Some(0));
}

pub fn exercise_the_unit(cluster: &Cluster) {
    type Step = fn(&Unit);
    let steps: [(&str, Step); 8] = [
        ("starts in its sandbox", starts_in_its_sandbox),
        ("collects only the finished pod", collects_only_the_finished_pod),
        ("keeps a static pod pinned", keeps_a_static_pod_pinned_through_a_kubelet_restart),
        ("reads the node right", reads_the_node_right),
        ("deletes a log", deletes_a_log_when_the_disk_is_short),
        ("moves the pin to a service", undoes_the_pin_and_pins_another_user_s_service),
        ("ran nothing twice", ran_nothing_twice),
        ("reloads and stops", reloads_and_stops),
    ];
    let http = Endpoint { address: ([127, 0, 0, 1], 20260).into(), network: Some(cluster.pid) };
    let (unit, began) = (Unit { cluster, http }, Instant::now());
    for (name, step) in steps {
        step(&unit);
        println!("{:>5} s: {name}", began.elapsed().as_secs());
    }
}

struct Unit<'a> {
    cluster: &'a Cluster,
    http: Endpoint,
}

impl Unit<'_> {
    fn configure(&self, pin: &str) {
        let gc = "retention = '0s'\ninterval = '3s'\nsettle_time = '0s'";
        self.cluster.write("/etc/bilgepump/config.toml", &format!("[gc]\nlog_min_free = '17%'\n{gc}\n[pin]\n{pin}\n"));
    }

    fn property(&self, name: &str) -> String {
        self.cluster.sh(&format!("systemctl show bilgepump --value --property {name}")).trim().to_owned()
    }
}

impl Drop for Unit<'_> {
    fn drop(&mut self) {
        let status = run(self.cluster.command("systemctl").args(["status", "bilgepump"])).stdout;
        println!("{status}\n{}", self.cluster.read(LOG));
    }
}

/// As on a first boot: before kubelet has run, or made its folder for logs.
fn starts_in_its_sandbox(unit @ Unit { cluster, http }: &Unit) {
    unit.configure("");
    cluster.sh(&format!(
        "/usr/bin/install -D {} /usr/local/bin/bilgepump
         /usr/bin/install -D -m 644 -t /usr/local/lib/systemd/system {ROOT}/deploy/host/bilgepump.service
         systemctl enable --now bilgepump",
        product().display()
    ));
    until("the daemon answers", || http.get("/metrics").is_some());
    let pid = unit.property("MainPID");
    let status = cluster.read(&format!("/proc/{pid}/status"));
    for line in ["CapEff:\t0000000000800000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "no {line} in {status}");
    }
    assert_eq!(cluster.sh("stat -c %a /var/log/pods"), "750\n", "kubelet makes it so");
    for folder in ["/etc", "/var/lib/kubelet", "/var/log"] {
        run(cluster.command("touch").arg(format!("/proc/{pid}/root{folder}/new"))).exits(1).says("Read-only");
    }
}

fn on_the_node(mut pod: Value) -> Value {
    pod["spec"]["nodeName"] = "n1".into();
    pod["spec"]["hostNetwork"] = true.into();
    pod
}

fn collects_only_the_finished_pod(Unit { cluster, http }: &Unit) {
    let mut live = pod("live", "Always", &[container("main", "echo alive; exec sleep 999999")]);
    live["spec"]["initContainers"] = json!([container("init", "true")]);
    cluster.create(&[live, task("done", "echo it ran")].map(on_the_node));
    cluster.configure_kubelet("cpuManagerPolicy: static\nreservedSystemCPUs: '0'\nsyncFrequency: 1m");
    cluster.start("kubelet", &[]);
    until("both pods have run", || {
        cluster.assert_services_run();
        cluster.starts().len() == 3
    });
    until("the finished pod is collected", || cluster.cri().records_of("done").is_empty());
    http.await_pass();
    assert_eq!(cluster.cri().records_of("live").len(), 3, "its sandbox, its container and its init container");
    assert_eq!(cluster.bilgepump("logs default/done").ok().stdout, "it ran\n");
}

fn keeps_a_static_pod_pinned_through_a_kubelet_restart(unit @ Unit { cluster, http }: &Unit) {
    cluster.write("/etc/kubernetes/manifests/etcd.json", &etcd::pod(STATIC_POD).to_string());
    cluster.await_cpus(STATIC_POD, &cluster.all_cpus());
    let cgroup = cluster.read(&format!("/proc/{}/cgroup", cluster.pid_on(STATIC_POD)));
    assert!(cgroup.contains("/kubepods.slice/"), "{cgroup}");
    unit.configure("cpus = 'reserved'");
    cluster.await_cpus(STATIC_POD, "0");
    http.await_metric("etcd_pinned", |pinned| pinned == 1.0);

    // Kubelet's static policy overwrites the pin when it starts.
    cluster.stop("kubelet");
    http.await_pin_check();
    let drift = http.metric("etcd_pin_drift_total");
    cluster.start("kubelet", &[]);
    http.await_metric("etcd_pin_drift_total", |now| now > drift);
    cluster.await_cpus(STATIC_POD, "0");
}

fn reads_the_node_right(Unit { cluster, http }: &Unit) {
    let capacity = cluster.node()["status"]["capacity"]["memory"].take();
    let capacity = capacity.as_str().unwrap().strip_suffix("Ki").unwrap().parse::<f64>().unwrap() * 1024.0;
    let limit = http.metric("dead_memory_limit_bytes");
    assert!((limit - capacity / 10.0).abs() <= 1.0, "{limit} is not a tenth of the node's {capacity}");

    let wanted = "runtime_ok runtime_memory_ok list_ok network_ready api_ok node_ready pod_slots_ok pin_ok";
    let findings = eventually("doctor finds the node well", || {
        let findings = cluster.bilgepump("doctor -o json").json()["findings"].as_array().unwrap().clone();
        findings
            .iter()
            .for_each(|finding| println!("{} {}: {}", finding["code"], finding["subject"], finding["evidence"]));
        let found = |code| findings.iter().any(|finding| finding["code"] == code);
        wanted.split(' ').all(found).then_some(findings)
    });
    let says = |key: &str, value: &str, text: &str| {
        findings.iter().any(|finding| finding[key] == value && finding["evidence"].as_str().unwrap().contains(text))
    };
    assert!(says("code", "pod_slots_ok", "2 of 250 slots"));
    assert!(says("code", "runtime_memory_ok", &format!("the node's {:.1} GiB", capacity / f64::from(1 << 30))));
    assert!(says("subject", "etcd", "of 512.0 MiB"), "its cgroup's limit");
}

fn deletes_a_log_when_the_disk_is_short(Unit { cluster, .. }: &Unit) {
    cluster.sh("log=$(echo /var/log/pods/default_done_*/main/0.log); fallocate -l 1M $log; touch -d yesterday $log");
    cluster.sh("mount -o remount,size=20M /var/log; fallocate -l 17M /var/log/fill");
    until("it has acted", || cluster.read(LOG).contains("deleted its logs"));
    assert_eq!(cluster.sh("find /var/log/pods/default_done_* -type f"), "");
    cluster.bilgepump("logs default/done").exits(1).says("their disk was short");
    assert!(cluster.sh("cat /var/log/pods/default_live_*/main/0.log").contains("alive"));
    cluster.sh("rm /var/log/fill");
}

/// It takes `CAP_SYS_NICE` to move another user's threads.
fn undoes_the_pin_and_pins_another_user_s_service(unit @ Unit { cluster, .. }: &Unit) {
    let all = cluster.all_cpus();
    unit.configure("");
    cluster.await_cpus(STATIC_POD, &all);

    let service =
        format!("[Service]\nUser=nobody\nRuntimeDirectory=etcd-{SERVICE}\nExecStart={}\n", etcd::command(SERVICE));
    cluster.write("/etc/systemd/system/etcd.service", &service);
    cluster.sh("cp $(command -v etcd) /usr/local/bin; systemctl daemon-reload; systemctl start etcd");
    cluster.await_cpus(SERVICE, &all);
    unit.configure("cpus = 1\ntarget = 'service:etcd'");
    cluster.await_cpus(SERVICE, "1");
    cluster.sh("systemctl restart etcd");
    cluster.await_cpus(SERVICE, "1");
    assert_eq!(cluster.cpus_of(STATIC_POD), all);
}

fn ran_nothing_twice(Unit { cluster, .. }: &Unit) {
    // Once this has gone, the restarted kubelet has worked through its pods.
    cluster.create(&[on_the_node(task("later", "true"))]);
    until("a later pod has run", || cluster.starts().contains_key("later.main"));
    until("it is collected", || cluster.cri().records_of("later").is_empty());
    let once = ["done.main", "later.main", "live.init", "live.main"].map(|name| (name.to_owned(), 1));
    assert_eq!(cluster.starts(), once.into());
    assert_eq!(cluster.cri().records_of("live").len(), 3);
    let pods = cluster.pods();
    assert_eq!(["done", "live"].map(|name| &pods[name]["status"]["phase"]), ["Succeeded", "Running"]);
}

fn reloads_and_stops(unit @ Unit { cluster, http }: &Unit) {
    // No file has changed, so only the signal can make it read them again.
    let reloads = http.metric("config_reloads_total");
    cluster.sh("systemctl reload bilgepump");
    http.await_metric("config_reloads_total", |now| now > reloads);
    assert_eq!(unit.property("NRestarts"), "0");

    cluster.sh("systemctl stop bilgepump");
    let state = ["ActiveState", "Result", "ExecMainStatus"].map(|name| unit.property(name));
    assert_eq!(state, ["inactive", "success", "0"]);
    assert_eq!(cluster.cpus_of(SERVICE), "1", "the pin outlives the daemon");
    let log = cluster.read(LOG);
    assert!(["not permitted", "Permission denied", "ead-only"].iter().all(|refusal| !log.contains(refusal)));
}
