//! A sweep outlives each service that it stands on.

use crate::support::cluster::Cluster;
use crate::support::pods::*;
use crate::support::until;

#[test]
#[ignore = "real node"]
fn a_sweep_outlives_a_restart_of_containerd_kubelet_and_the_api_server_and_a_broken_cni() {
    let cluster = Cluster::up("1.6");
    cluster.create(&[pod("half-done", "Never", &[container("done", "true"), container("main", &wait_for("never"))])]);
    let daemon = cluster.daemon("--set gc.interval=200ms");
    let http = daemon.http;
    let errors = |cause: &str| http.metric(&format!(r#"errors_total{{cause="{cause}"}}"#));
    let run_pods = |wave: &str| {
        cluster.write("/etc/bilgepump/config.toml", "gc.dry_run = true");
        http.await_metric("collecting", |collecting| collecting == 0.0);
        let names: Vec<String> = (0..6).map(|number| format!("{wave}-{number}")).collect();
        let steps = ["a", "b", "c"].map(|step| container(step, "true"));
        cluster.create(&names.iter().map(|name| pod(name, "Never", &steps)).collect::<Vec<_>>());
        names.iter().for_each(|name| cluster.await_dead(name));
        http.await_metric(r#"kept_pods{reason="retention"}"#, |kept| kept == 6.0);
    };
    let begin_sweep = || cluster.write("/etc/bilgepump/config.toml", "gc.retention = '0s'");
    let left = || {
        cluster
            .cri()
            .records_by_pod()
            .iter()
            .filter(|(pod, _)| *pod != "half-done")
            .map(|(_, left)| left)
            .sum::<usize>()
    };

    for service in ["containerd", "kubelet", "apiserver"] {
        run_pods(service);
        // The sweep cannot finish a pod, so the outage is sure to fall within it.
        let (cni, before) = (cluster.hold_the_cni(), left());
        begin_sweep();
        until("the sweep has begun", || left() < before);
        cluster.stop(service);
        drop(cni);
        match service {
            "containerd" => {
                until("the outage is counted", || errors("runtime") > 0.0);
                cluster.start_runtime("1.6");
            }
            "apiserver" => {
                until("the outage is counted", || errors("api") > 0.0);
                cluster.start_apiserver();
            }
            _ => cluster.start(service, &[]),
        }
        until("the sweep has ended", || left() == 0);
    }

    run_pods("cni");
    let failures = errors("removal");
    cluster.sh("mv /etc/cni/net.d/10-pods.conflist /run");
    http.await_metric("network_ready", |ready| ready == 0.0);
    begin_sweep();
    until("only the sandboxes are left", || left() == 6 && errors("removal") >= failures + 6.0);
    cluster.sh("mv /run/10-pods.conflist /etc/cni/net.d");
    until("they have gone too", || left() == 0);

    cluster.restart_kubelet();
    assert_eq!((cluster.count("Succeeded"), cluster.cri().records_by_pod()["half-done"]), (24, 3));
    assert!(cluster.starts().len() == 74 && cluster.starts().values().all(|&starts| starts == 1));
}
