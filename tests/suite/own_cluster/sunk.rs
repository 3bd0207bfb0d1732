//! All that needs a kubelet which has sunk by itself. That takes three minutes, so it happens once, and starts first.

use crate::shared_cluster::plugin::Logs;
use crate::support::cluster::Cluster;
use crate::support::outage::{Case, Twins, add_locked_ballast, await_kubelet_sunk};
use crate::support::process::row;
use crate::support::until;

#[test]
#[ignore = "real node"]
fn a_sunk_node_answers_kubectl_and_a_sweep_and_a_rescue_there_change_no_start_and_no_status() {
    let cluster = Cluster::up("1.7");
    let logs = Logs::new(&cluster);
    logs.collect();
    let (twins, left_alone) = Twins::start(&cluster, 0, &Case::usual(&mut fastrand::Rng::with_seed(1)));
    let ballast = add_locked_ballast(&cluster, 0);
    each_missing_right_is_named(&cluster);
    await_kubelet_sunk(&cluster);
    until("the node is NotReady", || !cluster.is_ready());

    let sunk = row(&cluster.plugin("nodes").ok(), "n1");
    assert!(sunk.starts_with("n1 NotReady") && sunk.contains("dry run") && sunk.contains("over the cap"), "{sunk}");
    logs.assert_the_same();
    cluster.plugin("doctor n1").exits(1);
    assert!(twins.act_and_sweep(&cluster) >= 2);

    drop(ballast);
    // It fails only for the twins, which it has to leave.
    let rescue = cluster.plugin("rescue n1 --set gc.retention=0s").exits(1).says("held by another bilgepump");
    rescue.says("n1 is Ready").says("this is a dry run");
    assert!(cluster.is_ready() && cluster.cri().sandboxes().is_ok());
    cluster.run_probe();
    assert_eq!(twins.differences(&cluster), [""; 0]);

    drop(left_alone);
    a_kubelet_that_restarted_over_the_cap_is_rescued_with_the_least_rights(&cluster);
    cluster.run_probe();
    assert_eq!(twins.differences(&cluster), [""; 0], "after a restart");
    assert_eq!(["job.main", "job.mimic"].map(|container| cluster.starts()[container]), [1, 1]);
}

fn each_missing_right_is_named(cluster: &Cluster) {
    let ann = |arguments: &str| cluster.plugin(&format!("{arguments} --as ann"));
    ann("nodes").exits(1).says("ann lacks the right to `list nodes` in the whole cluster");
    cluster.kubectl("create clusterrolebinding viewers --clusterrole bilgepump-viewer --user ann");
    cluster.await_right("list nodes --as ann");
    ann("nodes").exits(1).says("`get pods/proxy` in namespace kube-system");
    cluster.kubectl("create rolebinding viewers -n kube-system --role bilgepump-viewer --user ann");
    cluster.await_right("get pods --subresource proxy -n kube-system --as ann");
    ann("nodes").ok().says("dry run");
    ann("rescue n1").exits(1).says("ann lacks the right to `get events` in namespace kube-system");
    ann("doctor n1").exits(1).says("ann lacks the right to `create pods/exec` in namespace kube-system");
    ann("logs job").exits(1).says("`get pods/log` in namespace default");
}

/// Such a kubelet never learns of its pods.
fn a_kubelet_that_restarted_over_the_cap_is_rescued_with_the_least_rights(cluster: &Cluster) {
    cluster.stop("kubelet");
    cluster.add_ballast(1000);
    cluster.start("kubelet", &[]);
    until("the node is NotReady", || !cluster.is_ready());
    cluster.plugin("nodes").ok().says("NotReady");
    cluster.plugin("doctor n1").exits(1).says("restarted over the cap");
    cluster.kubectl("create role rescuer -n kube-system --verb get,patch --resource pods,events");
    cluster.kubectl("create rolebinding rescuers -n kube-system --role rescuer --user ann");
    cluster.await_right("patch pods -n kube-system --as ann");
    cluster.plugin("rescue n1 --as ann --set gc.retentoin=0s").exits(2).says("gc.retentoin");
    assert!(cluster.cri().sandboxes().is_err());
    cluster.plugin("rescue n1 --as ann").ok().says("n1 is Ready").says("this is a dry run");
    assert!(row(&cluster.plugin("nodes").ok(), "n1").contains("dry run"));
}
