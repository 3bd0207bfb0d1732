//! Pinning Debian's real etcd. Every check reads each thread's `Cpus_allowed_list`.

use crate::support::cri::Shape;
use crate::support::etcd::{self, IMAGE};
use crate::support::node::Node;
use crate::support::process::{Daemon, Process, product, run};
use crate::support::until;

pub const PORT: u16 = 3379;
pub const OFTEN: &str = "--set pin.interval=200ms";
pub const CONFIG: &str = "/etc/bilgepump/config.toml";
const RECORD: &str = "/var/lib/bilgepump/pin.json";

/// The memory and CPU limits of etcd's cgroups, under v1 or v2.
pub fn limits(node: &Node) -> String {
    let files = "memory.limit_in_bytes cpu.cfs_quota_us cpu.shares memory.max cpu.max cpu.weight";
    let script = format!(
        "while IFS=: read -r _ kind path; do for file in {files}; do cat /sys/fs/cgroup/$kind$path/$file || true; done; \
         done </proc/{}/cgroup",
        node.pid_on(PORT)
    );
    let limits = node.sh(&script);
    assert!(limits.contains("536870912") && limits.contains("150000"), "{limits}");
    limits
}

pub fn docker_container_is_pinned(node: &Node) {
    node.start_docker();
    let create = |name: &str, port: u16, flags: &str| {
        node.sh(&format!(
            "docker run -d --name {name} --network host --memory 512m --cpus 1.5 {flags} {IMAGE} {}",
            etcd::command(port)
        ))
    };
    create("etcd", PORT, "--label io.kubernetes.pod.name=etcd");
    node.await_cpus(PORT, &node.all_cpus());
    node.bilgepump("pin --cpus 1").exits(1).says("will not be touched");
    node.sh("docker rm -f etcd");
    create("store", 4379, "");
    node.await_cpus(4379, &node.all_cpus());
    node.bilgepump("pin --cpus 1").exits(1).says(r#"set pin.target = "docker:store""#);
    node.sh("docker rename store etcd1");
    node.bilgepump("pin --cpus 1").ok().says("etcd (docker:etcd1) is pinned to CPU 1");
    node.bilgepump("pin --undo").ok();
    node.sh("docker rename etcd1 store");

    create("etcd", PORT, "");
    let before = limits(node);
    node.write(CONFIG, "pin.cpus = 1");
    let daemon = node.daemon(OFTEN);
    node.await_cpus(PORT, "1");
    node.sh("docker restart etcd");
    node.await_cpus(PORT, "1");
    assert_eq!(limits(node), before);
    daemon.http.await_pin_check();
    node.sh("docker rm -f etcd");
    create("etcd", PORT, "");
    node.await_cpus(PORT, "1");
    daemon.http.await_metric("etcd_pin_drift_total", |drift| drift == 1.0);
    assert_eq!(node.cpus_of(4379), node.all_cpus());

    node.write(CONFIG, "");
    node.await_cpus(PORT, &node.all_cpus());
}

#[test]
#[ignore = "real node"]
fn a_docker_container_stays_pinned_through_a_restart_and_a_re_creation_with_no_cri_socket() {
    docker_container_is_pinned(&Node::bare());
}

#[test]
#[ignore = "real node"]
fn a_host_service_is_pinned_thread_by_thread_and_can_be_unpinned() {
    let node = Node::bare();
    node.bilgepump("pin --cpus 0").ok().says("etcd does not run on this node");
    node.start_service("etcd", &etcd::command(PORT));
    let all = node.all_cpus();
    node.await_cpus(PORT, &all);
    for (cpus, cause) in [
        ("1-0", "reversed"),
        ("0-99999999999", "larger than"),
        ("0;1", "not a list"),
        ("0,1000", "CPU 1000 is not online"),
    ] {
        node.bilgepump(&format!("pin --cpus {cpus}")).exits(2).says(cause);
    }
    node.bilgepump("pin --cpus reserved").exits(1).says("kubelet");
    node.write("/var/lib/kubelet/cpu_manager_state", "{\"entr");
    node.bilgepump("pin --cpus 0").exits(1).says("cannot tell the exclusive CPUs");
    assert_eq!(node.cpus_of(PORT), all);

    node.grant("");
    run(node.command(product()).args(["pin", "--cpus", " 1 , 1 "]))
        .ok()
        .says(&format!("is pinned to CPU 1, from {all}"));
    assert_eq!(node.cpus_of(PORT), "1");
    // A daemon that is asked for no pin leaves one that was made by hand.
    let daemon = node.daemon(OFTEN);
    daemon.http.await_pin_check();
    assert_eq!(node.cpus_of(PORT), "1");

    node.write(CONFIG, "pin.cpus = '0'");
    node.await_cpus(PORT, "0");
    node.sh(&format!("taskset -cp 1 $(ls /proc/{}/task | tail -1)", node.pid_on(PORT)));
    node.await_cpus(PORT, "0");
    node.bilgepump("pin --undo").ok().says("will reverse this");
    node.await_cpus(PORT, "0");
    node.start_service("etcd", &etcd::command(PORT));
    node.await_cpus(PORT, "0");

    node.grant("0");
    daemon.http.await_metric(r#"etcd_pin_refusals_total{cause="all_exclusive"}"#, |refusals| refusals == 1.0);
    daemon.http.await_pin_check();
    assert!(node.cpus_of(PORT).starts_with('1'), "it falls back to the shared pool");
    assert_eq!((daemon.http.metric("etcd_pinned"), daemon.http.metric("etcd_exclusive_overlap_cpus")), (0.0, 0.0));
    node.grant("");
    node.await_cpus(PORT, "0");
    drop(daemon);
    node.bilgepump("pin --undo").ok().says("is back on");
    assert_eq!(node.cpus_of(PORT), all);
}

#[test]
#[ignore = "real node"]
fn what_only_looks_like_etcd_is_left_alone_and_two_real_ones_are_refused() {
    let node = Node::with_runtime("1.7");
    node.import(IMAGE, "etcd");
    let (cri, all) = (node.cri(), node.all_cpus());
    cri.run_pod("api", ["kube-system", "etcd", "etcd"], IMAGE, &etcd::command(4379));
    node.start_service(
        "etcd",
        "etcd grpc-proxy start --endpoints 127.0.0.1:1 --listen-addr 127.0.0.1:7379 --data-dir /run/proxy",
    );
    node.pid_on(4379);
    node.start_service("etcd-member", "etcdctl --endpoints 127.0.0.1:4379 --dial-timeout 9m watch :8379");
    [7379, 8379].iter().for_each(|&port| node.await_cpus(port, &all));
    node.bilgepump("pin --cpus 0").ok().says("etcd does not run on this node");
    cri.run_pod("file", ["tenant", "etcd-tenant", "etcd"], IMAGE, &etcd::command(5379));
    node.await_cpus(5379, &all);
    node.bilgepump("pin --cpus 0").exits(1).says(r#"set pin.target = "pod:tenant/etcd""#);
    node.start_service("tenant.scope/system.slice/etcd", &etcd::command(6379));
    let untouched =
        || [4379, 5379, 6379, 7379, 8379].iter().for_each(|&port| assert_eq!(node.cpus_of(port), all, "{port}"));
    untouched();
    node.bilgepump("pin --cpus 0").exits(1).says("will not be touched");

    node.sh("printf '#!/bin/sh\\nsleep 9999\\n' >/run/k3s-server; chmod +x /run/k3s-server");
    node.start_service("k3s", "/run/k3s-server server");
    until("k3s is named", || {
        node.bilgepump("pin --cpus 0").stderr.contains("k3s runs its datastore inside its own process")
    });

    // Under kops, etcd is a child of the container's first process.
    cri.run_pod(
        "file",
        ["kube-system", "etcd-manager-main-n1", "etcd-manager"],
        IMAGE,
        &format!("{}; true", etcd::command(PORT)),
    );
    node.start_service("etcd-member", &etcd::command(8379));
    [PORT, 8379].iter().for_each(|&port| node.await_cpus(port, &all));
    node.bilgepump("pin --cpus 0").exits(1).says("name one in pin.target");
    node.bilgepump("pin --cpus 0 --set pin.target=pod:kube-system/etcd-manager").ok();
    assert_eq!(node.cpus_of(PORT), "0");
    untouched();
}

#[test]
#[ignore = "real node"]
fn over_the_cap_a_new_container_is_pinned_and_a_correct_pin_costs_the_runtime_nothing() {
    let node = Node::with_runtime("1.6");
    node.import(IMAGE, "etcd");
    node.cri().fill(0..18, Shape { containers: 1, container_padding: 1 << 20, sandbox_padding: 1 << 20 });
    node.start("containerd", &["--log-level", "trace"]);
    until("containerd answers", || node.cri().version().is_some());
    let daemon = node.daemon(&format!("{OFTEN} --set pin.cpus=1 --set gc.interval=24h --set gc.enabled=false"));
    until("the lists are read", || daemon.http.is_ready());
    node.cri().run_pod("file", ["kube-system", "etcd-n1", "etcd"], IMAGE, &etcd::command(PORT));
    daemon.http.await_metric("etcd_pinned", |pinned| pinned == 1.0);
    assert_eq!(node.cpus_of(PORT), "1");

    let calls = || {
        let log = node.service("containerd").log();
        ["ListContainers", "UpdateContainerResources"].map(|call| log.matches(call).count())
    };
    let written = || std::fs::metadata(node.path("/var/lib/bilgepump/pin.json")).unwrap().modified().unwrap();
    let before = (calls(), written());
    assert!(before.0.iter().all(|&count| count > 0));
    (0..3).for_each(|_| daemon.http.await_pin_check());
    assert_eq!((calls(), written()), before);
}

/// A host whose etcd is a service that may run on every CPU.
fn host_with_etcd() -> Node {
    let node = Node::bare();
    node.start_service("etcd", &etcd::command(PORT));
    node.await_cpus(PORT, &node.all_cpus());
    node
}

fn pinning_daemon(node: &Node, cpus: &str) -> Daemon {
    let daemon = node.daemon(&format!("{OFTEN} --set pin.cpus={cpus}"));
    daemon.http.await_metric("etcd_pinned", |pinned| pinned == 1.0);
    daemon
}

#[test]
#[ignore = "real node"]
fn an_etcd_that_is_a_plain_process_is_named_and_not_touched() {
    let node = Node::bare();
    let _etcd = Process::spawn(node.command("env").args(etcd::command(PORT).split(' ')));
    let pid = node.pid_on(PORT);
    node.bilgepump("pin --cpus 0").exits(1).says(&format!("process {pid} is named etcd")).says("will not be touched");
    assert_eq!(node.cpus_of(PORT), node.all_cpus());
    node.sh(&format!("kill -KILL {pid}"));

    node.start_service(
        "store",
        "--listen-client-urls http://127.0.0.1:4379 --advertise-client-urls http://127.0.0.1:4379",
    );
    node.pid_on(4379);
    node.bilgepump("pin --cpus 0").exits(1).says(r#"pin.target = "service:store""#);
    node.bilgepump("pin --cpus 0 --set pin.target=service:store").ok();
    assert_eq!(node.cpus_of(4379), "0");
}

#[test]
#[ignore = "real node"]
fn an_etcd_that_is_hidden_from_a_pod_with_host_pid_is_not_taken_for_absent() {
    let node = Node::bare();
    // As on Talos, the processes that can be seen look like a host's, and etcd is outside them.
    let pin = || {
        let mut command = node.command("unshare");
        run(command
            .args(["--pid", "--kill-child", "--mount-proc", "timeout", "1h"])
            .arg(product())
            .args(["pin", "--cpus=0"]))
    };
    pin().ok().says("etcd does not run on this node");
    node.start_service("etcd", &etcd::command(2379));
    until("etcd serves", || node.etcd_on(2379).get("/health").is_some());
    pin().exits(1).says("no process named etcd can be seen from here");
}

#[test]
#[ignore = "real node"]
fn without_the_host_s_processes_pin_says_so_and_the_daemon_raises_no_alarm() {
    let node = host_with_etcd();
    // What a pod has: its own PID namespace and /proc, and kubelet's variable. `timeout` is its first process.
    let in_a_pod = |arguments: &str| {
        let mut command = node.command("unshare");
        command.env("KUBERNETES_SERVICE_HOST", "10.96.0.1");
        command.args(["--pid", "--kill-child", "--mount-proc", "timeout", "1h"]).arg(product());
        command.args(arguments.split(' '));
        command
    };
    for arguments in ["pin --cpus 0", "pin --undo"] {
        run(&mut in_a_pod(arguments)).exits(1).says("cannot look for etcd");
    }
    let daemon = Daemon::start(&mut in_a_pod(&format!("run {OFTEN} --set pin.cpus=0")), Some(node.pid));
    daemon.http.await_metric("etcd_pin_checks_total", |checks| checks >= 3.0);
    assert_eq!(["etcd_pin_wanted", "etcd_pin_refusals_total"].map(|name| daemon.http.metric(name)), [0.0, 0.0]);
    let log = daemon.process.await_log("cannot look for etcd");
    assert_eq!((log.matches("cannot look for etcd").count(), log.contains("EtcdPin")), (1, false), "{log}");
}

#[test]
#[ignore = "real node"]
fn undo_frees_etcd_however_its_record_is_lost() {
    let node = host_with_etcd();
    let mut failed = Vec::new();
    for damage in ["echo '{' >pin.json", "rm pin.json", "truncate -s 2M pin.json", "rm pin*", "echo | tee pin*json"] {
        for restarts in [false, true] {
            let daemon = pinning_daemon(&node, "0");
            let daemon = (!restarts).then_some(daemon);
            node.sh(&format!("cd /var/lib/bilgepump; {damage}"));
            let daemon = daemon.unwrap_or_else(|| pinning_daemon(&node, "0"));
            daemon.http.await_pin_check();
            drop(daemon);
            let undo = node.bilgepump("pin --undo");
            if undo.code != Some(0) || node.cpus_of(PORT) != node.all_cpus() {
                failed.push(format!("{damage}, restart {restarts}: {}{}", undo.stdout, undo.stderr));
                node.sh(&format!("rm /var/lib/bilgepump/pin*; taskset -acp {} {}", node.all_cpus(), node.pid_on(PORT)));
            }
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");

    // The backup has etcd's own CPUs, though they are not all.
    node.sh(&format!("taskset -acp 1 {}", node.pid_on(PORT)));
    node.bilgepump("pin --cpus 0").ok();
    node.write(RECORD, "{");
    node.bilgepump("pin --undo").ok().says("is back on CPU 1,");
    node.bilgepump("pin --cpus 0").ok();
    node.sh("rm /var/lib/bilgepump/pin*");
    node.bilgepump("pin --undo").exits(1).says("`pin --cpus shared` frees it");
    node.bilgepump("pin --cpus shared").ok();
    assert_eq!(node.cpus_of(PORT), node.all_cpus());
}

#[test]
#[ignore = "real node"]
fn a_newer_record_is_never_overwritten_and_does_not_stop_the_pin() {
    let (node, newer) = (host_with_etcd(), r#"{"version": 2, "pins": []}"#);
    let daemon = pinning_daemon(&node, "0");
    node.write(RECORD, newer);
    daemon.http.await_pin_check();
    drop(daemon);
    drop(pinning_daemon(&node, "1"));
    node.bilgepump("pin --cpus 0").ok();
    assert_eq!((&*node.read(RECORD), &*node.cpus_of(PORT)), (newer, "0"));
    node.bilgepump("pin --undo").exits(1).says("version 2");
    assert_eq!(node.read(RECORD), newer);
}

#[test]
#[ignore = "real node"]
fn a_second_daemon_undoes_a_pin_only_once_the_first_has_ended() {
    let node = host_with_etcd();
    let first = pinning_daemon(&node, "0");
    let second = node.daemon(OFTEN);
    for damage in ["true", "rm pin.lock", "rm pin*"] {
        node.sh(&format!("cd /var/lib/bilgepump; {damage}"));
        [&first, &second, &first].iter().for_each(|daemon| daemon.http.await_pin_check());
        assert_eq!((first.http.metric("etcd_pin_drift_total"), &*node.cpus_of(PORT)), (0.0, "0"), "{damage}");
    }
    drop(first);
    node.await_cpus(PORT, &node.all_cpus());
}

#[test]
#[ignore = "real node"]
fn a_drift_is_put_right_while_state_dir_is_stalled() {
    let node = host_with_etcd();
    let daemon = pinning_daemon(&node, "0");
    // Reading a FIFO whose writer says nothing hangs, as on a dead disk.
    node.sh("mkfifo /var/lib/bilgepump/fifo");
    let writer = std::fs::File::options().read(true).write(true).open(node.path("/var/lib/bilgepump/fifo")).unwrap();
    node.sh(&format!("mv /var/lib/bilgepump/fifo {RECORD}"));
    daemon.http.await_pin_check();
    node.sh(&format!("taskset -acp 1 {}", node.pid_on(PORT)));
    node.await_cpus(PORT, "0");
    daemon.process.await_log("does not answer");

    drop(writer);
    until("the record is written anew", || node.path(RECORD).is_file());
    drop(daemon);
    node.bilgepump("pin --undo").ok();
    assert_eq!(node.cpus_of(PORT), node.all_cpus());
}

/// The runtime acknowledges the first change, but etcd is where it was, as if whatever starts it had moved it back.
#[test]
#[ignore = "real node"]
fn a_pin_that_does_not_hold_at_the_first_try_is_made_a_second_time() {
    let node = Node::with_runtime("1.6");
    node.import(IMAGE, "etcd");
    node.cri().run_pod("file", ["kube-system", "etcd-n1", "etcd"], IMAGE, &etcd::command(PORT));
    node.await_cpus(PORT, &node.all_cpus());
    let loses_one = r#"case " $* " in *" update "*) mkdir /var/lib/lost && exit;; esac; exec /var/lib/real-runc "$@""#;
    node.write("/var/lib/lossy-runc", &format!("#!/bin/sh\n{loses_one}\n"));
    node.sh(
        "cd /var/lib; runc=$(command -v runc); cp $runc real-runc; chmod +x lossy-runc; mount --bind lossy-runc $runc",
    );
    node.bilgepump("pin --cpus 1").ok();
    assert!(node.path("/var/lib/lost").exists() && node.cpus_of(PORT) == "1");
}

#[test]
#[ignore = "real node"]
fn what_has_etcd_s_port_under_another_name_is_named_with_the_target_that_pins_it() {
    let node = Node::bare();
    node.sh("cp $(command -v etcd) /run/etcd-3.4");
    node.start_service("kv", &format!("/run/{}", etcd::command(2379).replacen("etcd", "etcd-3.4", 1)));
    until("it serves", || node.etcd_on(2379).get("/health").is_some());
    node.bilgepump("pin --cpus 1").exits(1).says("(etcd-3.4) listens on").says(r#"pin.target = "service:kv""#);
    node.bilgepump("doctor --set pin.cpus=1").says("pin_refused");
    node.bilgepump("pin --cpus 1 --set pin.target=service:kv").ok();
    assert_eq!(node.cpus_of(2379), "1");
}
