//! What the policy on large pods costs the API server, for pods that are made to be costly.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::chart::pod_size_policy;
use crate::support::cluster::Cluster;
use crate::support::pods::{container, pod, task};
use crate::support::until;
use crate::{Target, quantile, row};

/// The machine's speed drifts, so requests without the policy and with it take turns.
const TURNS: usize = 7;
/// For how long each pod is sent in a turn.
const TURN: Duration = Duration::from_millis(1500);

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
    let measure = |samples: &mut Vec<Vec<f64>>| {
        let cpu = || cluster.service("apiserver").cpu_seconds();
        for ((_, pod), samples) in pods.iter().zip(samples) {
            let began = Instant::now();
            while began.elapsed() < TURN {
                let before = cpu();
                create(pod);
                samples.push(1000.0 * (cpu() - before));
            }
        }
    };
    let (policy, is_warned) = (pod_size_policy(""), || create(&pods[1].1).stderr.contains("Warning"));
    let [mut without, mut with] = [(); 2].map(|()| vec![Vec::new(); pods.len()]);
    for _ in 0..TURNS {
        measure(&mut without);
        cluster.create(&policy);
        until("the policy counts", is_warned);
        measure(&mut with);
        cluster.kubectl("delete validatingadmissionpolicybindings,validatingadmissionpolicies --all");
        until("it no longer counts", || !is_warned());
    }
    for ((name, _), (without, with)) in pods.iter().zip(without.into_iter().zip(with)) {
        let what = format!("The API server's CPU for a pod with {name}");
        let [without, with] = [without, with].map(|samples| quantile(samples, 0.5));
        row(
            &what,
            &format!("{without:.0} ms"),
            &format!("{with:.0} ms"),
            (with / without, " times"),
            Target::AtMost(2.0),
        );
    }
}
