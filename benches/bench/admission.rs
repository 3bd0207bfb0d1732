//! What the policy on large pods costs the API server, for pods that are made to be costly.

use serde_json::{Value, json};

use crate::support::chart::pod_size_policy;
use crate::support::cluster::Cluster;
use crate::support::pods::{container, pod, task};
use crate::support::until;
use crate::{Target, quantile, row};

pub fn run() {
    let cluster = Cluster::up("2");
    let annotated = |count: u32| {
        let mut pod = task("annotated", "true");
        pod["metadata"]["annotations"] = (0..count).map(|number| (format!("{number:x}"), "")).collect();
        (format!("{count} empty annotations"), pod)
    };
    // The policy does not look into more than these.
    let containers = Vec::from_iter((0..190).map(|number| container(&format!("c{number}"), "true")));
    let mut hooked = task("hooked", "true");
    hooked["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"exec": {"command": vec!["x"; 200_000]}}});
    let mut pods = Vec::from([100, 20_000, 60_000].map(annotated));
    pods.extend([
        ("190 containers".into(), pod("many", "Never", &containers)),
        ("a hook of 200000 words".into(), hooked),
    ]);

    let create = |pod: &Value| {
        cluster.try_kubectl("create --raw /api/v1/namespaces/default/pods?dryRun=All -f -", &pod.to_string()).ok()
    };
    let cost = |(_, pod): &(String, Value)| {
        let cpu = || cluster.service("apiserver").cpu_seconds();
        let once = |_| {
            let before = cpu();
            create(pod);
            1000.0 * (cpu() - before)
        };
        quantile((0..9).map(once).collect(), 0.5)
    };
    let without = Vec::from_iter(pods.iter().map(cost));
    cluster.create(&pod_size_policy(""));
    until("the policy counts", || create(&pods[1].1).stderr.contains("Warning"));
    for (pod, without) in pods.iter().zip(without) {
        let (what, with) = (format!("The API server's CPU for a pod with {}", pod.0), cost(pod));
        row(
            &what,
            &format!("{without:.0} ms"),
            &format!("{with:.0} ms"),
            (with / without, " times"),
            Target::AtMost(2.0),
        );
    }
}
