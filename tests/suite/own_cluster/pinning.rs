//! Pinning beside kubelet's static CPU policy.

use serde_json::json;

use crate::runtime::pinning::{CONFIG, OFTEN, PORT, limits};
use crate::support::cluster::Cluster;
use crate::support::etcd::{self, IMAGE};
use crate::support::pods::*;
use crate::support::until;

#[test]
#[ignore = "real node"]
fn a_static_pod_stays_pinned_as_a_guaranteed_pod_comes_and_goes_and_kubelet_and_etcd_restart() {
    let cluster =
        Cluster::with_kubelet("2", "cpuManagerPolicy: static\nreservedSystemCPUs: '0'\ncpuManagerReconcilePeriod: 1s");
    cluster.import(IMAGE, "etcd");
    cluster.write("/etc/kubernetes/manifests/etcd.json", &etcd::pod(PORT).to_string());
    cluster.create(&[etcd::pod(4379)]);
    let all = cluster.all_cpus();
    [PORT, 4379].iter().for_each(|&port| cluster.await_cpus(port, &all));
    let before = limits(&cluster);

    cluster.write(CONFIG, "pin.cpus = 'reserved'");
    let daemon = cluster.daemon(OFTEN);
    cluster.await_cpus(PORT, "0");
    assert_eq!(cluster.cpus_of(4379), all, "a pod from the API is not the cluster's etcd");
    let drift = || daemon.http.metric("etcd_pin_drift_total");
    let repaired = |since: f64| {
        until("the drift is noticed", || drift() > since);
        cluster.await_cpus(PORT, "0");
    };

    let mut guaranteed = task("guaranteed", &wait_for("never"));
    guaranteed["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "1", "memory": "64Mi"}});
    cluster.create(&[guaranteed]);
    cluster.await_phase("guaranteed", "Running");
    let granted = cluster.kubectl("exec guaranteed -- grep Cpus_allowed_list /proc/self/status").stdout;
    cluster
        .bilgepump(&format!("pin --cpus {}", granted.split_whitespace().last().unwrap()))
        .exits(1)
        .says("granted all of CPU");
    cluster.await_cpus(PORT, "0");

    until("kubelet has shrunk the shared pool", || cluster.cpus_of(4379) != all);
    daemon.http.await_pin_check();
    let since = drift();
    cluster.kubectl("delete pod guaranteed");
    // Kubelet 1.30 frees the CPUs of the last pod that it admitted only when it admits the next.
    cluster.run_probe();
    repaired(since);
    let since = drift();
    cluster.start("kubelet", &[]);
    repaired(since);
    assert_eq!(limits(&cluster), before);
    let (since, pid) = (drift(), cluster.pid_on(PORT));
    cluster.sh(&format!("kill -KILL {pid}"));
    until("etcd has restarted", || cluster.pid_on(PORT) != pid);
    repaired(since);
    // Kubelet's first reconcile of the new container may yet undo the repair, once.
    until("status shows the pin", || {
        cluster.bilgepump("status").ok().stdout.contains("etcd (pod:kube-system/etcd-n1/etcd) is pinned to CPU 0.")
    });

    // With exclusive CPUs of its own it needs no pin.
    let (mut own, pid) = (etcd::pod(PORT), cluster.pid_on(PORT));
    own["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "1", "memory": "512Mi"}});
    cluster.write("/etc/kubernetes/manifests/etcd.json", &own.to_string());
    until("etcd is left alone", || cluster.pid_on(PORT) != pid && daemon.process.log().contains("left alone"));
    assert_ne!(cluster.cpus_of(PORT), "0");
}
