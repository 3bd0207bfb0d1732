//! Debian's etcd in each of its forms, and what the kernel says of its threads.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::node::Node;
use super::process::{Endpoint, run};
use super::{eventually, until};

pub const IMAGE: &str = "test.invalid/etcd:1";

/// An etcd that serves clients on `port`. The port also tells it from the node's other ones.
pub fn command(port: u16) -> String {
    let (client, peer) = (format!("http://127.0.0.1:{port}"), format!("http://127.0.0.1:{}", port + 1));
    format!(
        "etcd --data-dir /run/etcd-{port} --listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer}"
    )
}

/// kubeadm's pod, in the essentials.
pub fn pod(port: u16) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "etcd", "namespace": "kube-system"},
        "spec": {"hostNetwork": true, "automountServiceAccountToken": false, "containers": [{
            "name": "etcd",
            "image": IMAGE,
            "command": command(port).split(' ').collect::<Vec<_>>(),
            "resources": {"requests": {"cpu": "0"}, "limits": {"cpu": "1500m", "memory": "512Mi"}},
        }]},
    })
}

impl Node {
    pub fn etcd_on(&self, port: u16) -> Endpoint {
        Endpoint { address: ([127, 0, 0, 1], port).into(), network: Some(self.pid) }
    }

    /// Keeps the etcd on `port` busy with writes, as the service `writer`.
    pub fn start_writer(&self, port: u16) {
        until("etcd serves", || self.etcd_on(port).get("/health").is_some_and(|(status, _)| status == 200));
        let check = format!("etcdctl --endpoints 127.0.0.1:{port} check perf --load s --prefix /$RANDOM/");
        self.start(
            "writer",
            &["bash", "-c", &format!("trap 'kill $!; exit' TERM; while true; do {check} & wait; done")],
        );
    }

    /// Writes to a file of etcd's cgroup: under v1 the first file of that controller, and under v2 the second.
    pub fn set_cgroup(&self, port: u16, [controller, v1, v2]: [&str; 3], value: &str) {
        let groups = self.sh(&format!("cat /proc/{}/cgroup", self.pid_on(port)));
        let groups = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let files = groups.filter(|(kinds, _)| kinds.is_empty() || kinds.split(',').any(|kind| kind == controller));
        let mut files = files
            .map(|(kinds, path)| format!("/sys/fs/cgroup/{kinds}{path}/{}", if kinds.is_empty() { v2 } else { v1 }));
        self.sh(&format!("echo {value} >{}", files.find(|file| self.path(file).exists()).unwrap()));
    }

    pub fn start_docker(&self) {
        // Docker gives a containerd of its own only 15 seconds to start, which a busy emulated guest can exceed.
        let (folder, socket) = ("/run/docker-containerd", "/run/docker-containerd/socket");
        if !self.path(socket).exists() {
            self.write(
                &format!("{folder}/config.toml"),
                "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri']",
            );
            let places = format!("--root {folder}/root --state {folder}/state --address {socket}");
            self.start_service("docker-containerd", &format!("containerd --config {folder}/config.toml {places}"));
        }
        until("its containerd answers", || {
            run(self.command("ctr").args(["--address", socket, "version"])).code == Some(0)
        });
        self.start_service(
            "docker",
            &format!("dockerd --containerd={socket} --bridge=none --iptables=false --ip-masq=false"),
        );
        until("Docker answers", || run(self.command("docker").arg("info")).code == Some(0));
        self.sh(&format!("image {IMAGE} etcd | docker load"));
    }

    /// The id, inside the node, of the etcd or etcdctl that has `port` among its arguments.
    pub fn pid_on(&self, port: u16) -> i32 {
        eventually(&format!("a process has port {port}"), || {
            std::fs::read_dir(self.path("/proc")).unwrap().flatten().find_map(|entry| {
                let pid = entry.file_name().to_str()?.parse().ok()?;
                let arguments = self.read(&format!("/proc/{pid}/cmdline"));
                (self.read(&format!("/proc/{pid}/comm")).starts_with("etcd") && arguments.contains(&format!(":{port}")))
                    .then_some(pid)
            })
        })
    }

    /// Each thread's `Cpus_allowed_list`, without repeats: one set means that all agree.
    pub fn cpus_of(&self, port: u16) -> String {
        let tasks =
            std::fs::read_dir(self.path(&format!("/proc/{}/task", self.pid_on(port)))).into_iter().flatten().flatten();
        let lists = tasks.filter_map(|task| {
            let status = std::fs::read_to_string(task.path().join("status")).ok()?;
            status.lines().find_map(|line| Some(line.strip_prefix("Cpus_allowed_list:")?.trim().to_owned()))
        });
        lists.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(" and ")
    }

    #[track_caller]
    pub fn await_cpus(&self, port: u16, cpus: &str) {
        until(&format!("etcd is on CPU {cpus}"), || self.cpus_of(port) == cpus);
    }

    pub fn all_cpus(&self) -> String {
        self.read("/sys/devices/system/cpu/online").trim().to_owned()
    }

    /// Stands in for a kubelet that has granted these CPUs.
    pub fn grant(&self, cpus: &str) {
        let entries = if cpus.is_empty() { json!({}) } else { json!({"some-uid": {"main": cpus}}) };
        let checkpoint = json!({"policyName": "static", "entries": entries, "checksum": 1, "fromTheFuture": []});
        self.write("/var/lib/kubelet/cpu_manager_state", &checkpoint.to_string());
    }
}
