//! The chart's agent frees the log disk.

use crate::support::chart::*;
use crate::support::cluster::Cluster;
use crate::support::node::ROOT;
use crate::support::pods::*;
use crate::support::until;

#[test]
#[ignore = "real node"]
fn the_daemon_set_s_pod_reads_kubelet_s_thresholds_by_configz_alone_and_may_delete_logs() {
    let guarded =
        "authentication: {anonymous: {enabled: false}, webhook: {enabled: true}}\nauthorization: {mode: Webhook}";
    let cluster = Cluster::with_kubelet("2", &format!("{guarded}\nevictionHard: {{imagefs.available: 30%}}"));
    load_image(&cluster);
    cluster.write("/etc/bilgepump/config.toml", "[gc]\nretention = '0s'\ninterval = '1s'\nsettle_time = '0s'");
    cluster.create(&[task("job", "head -c 8300000 /dev/zero | tr '\\0' x")]);
    cluster.kubectl(&format!("apply -f {ROOT}/deploy/bilgepump.yaml"));
    await_agent(&cluster, "agent");
    let may = |what: &str| {
        let question =
            format!("auth can-i get nodes --subresource={what} --as=system:serviceaccount:kube-system:bilgepump");
        cluster.try_kubectl(&question, "").code == Some(0)
    };
    assert!(may("configz") && !may("proxy"));
    let own_log = || cluster.sh("cat /var/log/pods/kube-system_bilgepump-*/bilgepump/0.log");
    // An older kubelet gives its settings only for `nodes/proxy`.
    if cluster.minor_version() < 33 {
        return until("it says that it assumes the defaults", || own_log().contains("which are assumed"));
    }
    until("it has asked kubelet", || {
        own_log().contains("below 32% free, or 2% of the inodes, by kubelet's eviction thresholds")
    });
    cluster.await_dead("job");
    until("the job is collected", || cluster.cri().records_of("job").is_empty());
    assert_eq!(cluster.bilgepump("logs default/job").ok().bytes.len(), 8_300_000);

    // Filesystems of one size count as one disk. Kubelet sees only the first, which has room.
    cluster.sh(
        "mount -o remount,size=1500M /var/lib; mount -o remount,size=1500M /var/log; fallocate -l 1100M /var/log/fill",
    );
    until("its log has gone", || cluster.bilgepump("logs default/job").stderr.contains("their disk was short"));
    assert!(own_log().contains("starting"));
}
