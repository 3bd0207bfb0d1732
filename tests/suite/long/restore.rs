//! A restore of etcd from a backup.

use std::io::Write;

use serde_json::json;

use crate::simulated::watch::{KEEP_AUDITED, await_kept};
use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::until;

#[test]
#[ignore = "real node"]
fn after_etcd_is_restored_the_daemon_collects_new_pods_and_sees_new_labels() {
    let cluster = Cluster::up("1.6");
    cluster.write("/etc/bilgepump/config.toml", &format!("gc.retention = '0s'\n{KEEP_AUDITED}"));
    let labelled = |name: &str| {
        let mut pod = task(name, "true");
        pod["metadata"]["labels"] = json!({"audit": "yes"});
        pod
    };
    cluster.create(&[labelled("audited"), pod("again", "OnFailure", &[container("main", &wait_for("end"))])]);
    cluster.await_dead("audited");
    cluster.await_phase("again", "Running");
    cluster.sh("etcdctl snapshot save /run/backup");
    let daemon = cluster.daemon("--set gc.interval=200ms");
    cluster.release("end");
    until("it is collected", || cluster.cri().records_of("again").is_empty());
    cluster.sh("rm /run/shared/end");
    let put = "POST /v3/kv/put HTTP/1.0\r\nContent-Length: 14\r\n\r\n{\"key\":\"a2V5\"}";
    for _ in 0..1500 {
        let mut etcd = cluster.etcd_on(2379).connect().unwrap();
        etcd.write_all(put.as_bytes()).unwrap();
        assert!(std::io::read_to_string(etcd).unwrap().contains("revision"));
    }
    cluster.create(&[labelled("lost")]);
    await_kept(&daemon, "keep_rule", 2);

    ["apiserver", "store"].iter().for_each(|service| cluster.stop(service));
    cluster.sh("rm -r /var/lib/store; etcdctl snapshot restore /run/backup --data-dir /var/lib/store");
    cluster.start("store", &[]);
    cluster.start_apiserver();
    ["controllers", "scheduler", "kubelet"].iter().for_each(|service| cluster.start(service, &[]));
    cluster.create(&[task("new", "true")]);
    cluster.await_dead("new");
    until("the new pod is collected", || cluster.cri().records_of("new").is_empty());
    assert!(!cluster.cri().records_of("audited").is_empty());
    // This is beyond the contract, and all that the agent can do is to say so.
    until("the collected pod has run again", || cluster.starts()["again.main"] == 2);
    let log = daemon.process.await_log("a collected pod has come back");
    let named: Vec<&str> = log.lines().filter(|line| line.contains("a collected pod has come back")).collect();
    assert!(!named.is_empty() && named.iter().all(|line| line.contains("default/again")), "{log}");
    cluster.kubectl("label pod audited audit-");
    until("the change of its label is seen", || cluster.cri().records_of("audited").is_empty());
}
