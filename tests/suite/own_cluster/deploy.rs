//! The chart on a real cluster.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::chart::*;
use crate::support::cluster::Cluster;
use crate::support::etcd;
use crate::support::node::ROOT;
use crate::support::pods::*;
use crate::support::{eventually, until};

#[test]
#[ignore = "real node"]
fn the_daemon_set_collects_follows_its_settings_outlives_the_runtime_and_pins() {
    let cluster = Cluster::up("2");
    load_image(&cluster);
    apply(&cluster, &file("deploy/bilgepump.yaml").replace("version = 1", "gc.settle_time = '0s'"));
    let (pod, agent) = (await_agent(&cluster, "agent"), agent(&cluster));
    let name = pod["metadata"]["name"].as_str().unwrap();
    // Runs a Job to its end, and returns its pod's name.
    let job = |name: &str| {
        cluster.create(&[job(name, "echo it ran")]);
        cluster.await_job(name)
    };
    let collected = |pod: &str| until("the pod is collected", || cluster.cri().records_of(pod).is_empty());

    let first = job("first");
    apply(&cluster, &manifest_at_once("--set config.gc.interval=1s"));
    agent.await_metric("config_reloads_total", |reloads| reloads == 1.0);
    agent.await_metric(r#"kept_pods{reason="retention"}"#, |kept| kept == 1.0);
    cluster.bilgepump("config show").ok().says("cluster.toml");
    cluster.write("/etc/bilgepump/config.toml", "gc.retention = '0s'");
    collected(&first);
    let exec = |command: &str| cluster.kubectl(&format!("exec -n kube-system {name} -- bilgepump {command}"));
    assert_eq!(exec(&format!("logs default/{first}")).stdout, "it ran\n");
    exec("doctor").says("api_ok").says("pod_slots_ok").says("control_plane_unknown");
    // The default share is of the node's memory, and not of the pod's own limit.
    assert!(
        pod["spec"]["hostPID"] != true && pod["spec"]["containers"][0]["resources"]["limits"]["memory"].is_string()
    );
    let kibibytes: u64 = cluster.sh("awk '/^MemTotal/ {printf $2}' /proc/meminfo").parse().unwrap();
    assert_eq!(agent.metric("dead_memory_limit_bytes"), (kibibytes * 1024 / 10) as f64);
    assert_eq!(agent.metric("node_memory_bytes"), (kibibytes * 1024) as f64);
    agent.await_metric("pod_memory_requested_bytes", |requested| requested == f64::from(64 << 20));
    assert_eq!(exec("status -o json").json()["memory"]["measured"], true);

    cluster.write("/etc/bilgepump/config.toml", "gc.retention = ");
    agent.await_metric("config_valid", |valid| valid == 0.0);
    cluster.start_runtime("2");
    collected(&job("second"));
    let after = await_agent(&cluster, "agent");
    assert_eq!(after["metadata"]["uid"], pod["metadata"]["uid"]);
    assert_eq!(after["status"]["containerStatuses"][0]["restartCount"], 0);
    assert!(cluster.starts().len() == 2 && cluster.starts().values().all(|&starts| starts == 1));

    cluster.write("/etc/bilgepump/config.toml", "");
    cluster.import(etcd::IMAGE, "etcd");
    cluster.write("/etc/kubernetes/manifests/etcd.json", &etcd::pod(3379).to_string());
    cluster.kubectl("label node n1 node-role.kubernetes.io/control-plane=");
    cluster.pid_on(3379);
    apply(&cluster, &manifest_at_once("--set pin.enabled=true,config.pin.cpus=1"));
    await_agent(&cluster, "pin");
    cluster.await_cpus(3379, "1");
    // Only a pin that the agent has read back can drift.
    agent.await_metric("etcd_pinned", |pinned| pinned == 1.0);
    cluster.sh(&format!("kill -KILL {}", cluster.pid_on(3379)));
    cluster.await_event("EtcdPinDrifted");

    // A service's threads take SYS_NICE to move.
    cluster.start_service("etcd", &etcd::command(4379));
    let unpinned =
        cluster.sh(&format!("awk '/^Cpus_allowed_list/ {{printf $2}}' /proc/{}/status", cluster.pid_on(4379)));
    cluster.write("/etc/bilgepump/config.toml", "pin.interval = '1s'");
    cluster.await_event("EtcdPinRefused");
    cluster.write("/etc/bilgepump/config.toml", "pin.target = 'service:etcd'");
    cluster.await_cpus(4379, "1");
    apply(&cluster, &manifest_at_once("--set pin.enabled=true,config.pin=null"));
    cluster.await_cpus(4379, &unpinned);

    for values in std::fs::read_dir(format!("{ROOT}/deploy/values")).unwrap() {
        let flags = format!("-f {} {EVERYTHING} {POOLS}", values.unwrap().path().display());
        tool(&format!("helm lint --strict deploy/chart {flags}")).ok();
        let mut known = objects(&flags);
        known.retain(|object| {
            !["coreos.com", "openshift.io"].iter().any(|group| object["apiVersion"].to_string().contains(group))
        });
        let list = json!({"apiVersion": "v1", "kind": "List", "items": known});
        cluster
            .try_kubectl("apply --dry-run=server --validate=strict -f -", &list.to_string())
            .ok()
            .says("bilgepump-pin");
    }
}

#[test]
#[ignore = "real node"]
fn helm_never_leaves_etcd_pinned_in_silence_and_every_node_gets_one_agent() {
    let cluster = Cluster::up("2");
    cluster.stop("kubelet");
    let upgrade =
        |flags: &str| cluster.helm(&format!("upgrade --install bilgepump {ROOT}/deploy/chart -n kube-system {flags}"));
    let settings =
        || cluster.get("/api/v1/namespaces/kube-system/configmaps/bilgepump")["data"]["config.toml"].to_string();
    upgrade("--set pin.enabled=true,config.pin.cpus=1").ok();
    // Helm drops this null before the chart sees it.
    upgrade("--reuse-values --set config.pin=null").ok().says("etcd is pinned to 1").says("--set config.pin.cpus=");
    upgrade("--reset-then-reuse-values --set config.pin=null,pin.enabled=false").exits(1).says("would stay pinned");
    assert!(settings().contains("cpus = 1"));
    assert!(!upgrade("--reuse-values --set config.pin.cpus=").ok().stdout.contains("is pinned"));
    assert!(!settings().contains("cpus = 1"));
    upgrade("--reuse-values --set pin.enabled=false").ok();

    let pool = "pools[0].name=big,pools[0].nodeSelector.size=big,pools[0].config.pin.cpus=1";
    upgrade(&format!("--set pin.enabled=true,{pool}")).ok().says("etcd is pinned to 1 in the pool big");
    upgrade("--reset-values").exits(1).says("would stay pinned");
    upgrade("--set pin.enabled=true").ok().says("kubectl bilgepump nodes");
    upgrade("--reset-values").ok();

    every_node_gets_one_agent(&cluster);
    the_chart_says_when_the_admission_api_is_not_served(&cluster);
}

/// The real controller and scheduler place the agents on Nodes that have no kubelet.
fn every_node_gets_one_agent(cluster: &Cluster) {
    let mut expected = BTreeMap::new();
    let mut nodes = Vec::new();
    for number in 0..32 {
        let [gpu, batch, spot, control, edge] = [0, 1, 2, 3, 4].map(|bit| number >> bit & 1 == 1);
        let labels = [
            (true, "kubernetes.io/os", "linux"),
            (gpu, "gpu", "true"),
            (true, "team", if batch { "batch" } else { "web" }),
            (spot, "spot", "true"),
            (control, "node-role.kubernetes.io/control-plane", ""),
            (edge, "edge", ""),
        ];
        let labels: Value = labels.iter().filter(|label| label.0).map(|&(_, key, value)| (key, value)).collect();
        let (name, room) = (format!("fake-{number}"), json!({"pods": "10", "cpu": "1", "memory": "4Gi"}));
        let pool = [(batch && spot, "spot"), (gpu, "gpu"), (batch, "batch")].into_iter().find(|pool| pool.0);
        let set = match (pool, control) {
            (None, false) => "bilgepump".to_owned(),
            (None, true) => "bilgepump-pin".to_owned(),
            (Some((_, pool)), false) => format!("bilgepump-pool-{pool}"),
            (Some((_, pool)), true) => format!("bilgepump-pin-{pool}"),
        };
        if !edge || gpu {
            expected.insert(name.clone(), vec![set]);
        }
        let (metadata, status) = (json!({"name": name, "labels": labels}), json!({"capacity": room}));
        nodes.push(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}));
    }
    let virtual_kinds =
        ["eks.amazonaws.com/compute-type=fargate", "type=virtual-kubelet", "node-role.kubernetes.io/virtual-node="];
    for (number, (key, value)) in virtual_kinds.iter().flat_map(|label| label.split_once('=')).enumerate() {
        let mut node = nodes[number].clone();
        node["metadata"]["name"] = format!("virtual-{number}").into();
        node["metadata"]["labels"][key] = value.into();
        nodes.push(node);
    }
    cluster.kubectl("delete node n1");
    let terms = json!([
        {"matchExpressions": [{"key": "edge", "operator": "DoesNotExist"}]},
        {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]},
    ]);
    let affinity = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    apply(cluster, &render(&format!("{POOLS} --set pin.enabled=true --set-json '{affinity}={terms}'")).ok().stdout);
    cluster.create(&nodes);

    // A second agent would stay unscheduled, for want of the host port. Only the controller's count shows it.
    until("the controller wants as many agents as there are nodes for them", || {
        let sets = cluster.get("/apis/apps/v1/daemonsets");
        let wanted = sets["items"].as_array().unwrap().iter().map(|set| &set["status"]["desiredNumberScheduled"]);
        wanted.filter_map(Value::as_u64).sum::<u64>() == expected.len() as u64
    });
    let placed = eventually("every agent is scheduled", || {
        let mut placed: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for pod in
            cluster.get("/api/v1/namespaces/kube-system/pods?labelSelector=app.kubernetes.io/name=bilgepump")["items"]
                .as_array()?
        {
            if pod["metadata"]["deletionTimestamp"].is_null() {
                let set = pod["metadata"]["ownerReferences"][0]["name"].as_str()?;
                placed.entry(pod["spec"]["nodeName"].as_str()?.to_owned()).or_default().push(set.to_owned());
            }
        }
        placed.remove("n1");
        (placed.len() >= expected.len()).then_some(placed)
    });
    assert_eq!(placed, expected);
}

fn the_chart_says_when_the_admission_api_is_not_served(cluster: &Cluster) {
    let has = || {
        let said = cluster
            .helm(&format!("upgrade --install --dry-run=server bilgepump {ROOT}/deploy/chart -n kube-system"))
            .ok();
        ["kind: ValidatingAdmissionPolicy", "has left out"].map(|words| said.stdout.contains(words))
    };
    assert_eq!(has(), [true, false]);
    cluster.helm("uninstall bilgepump -n kube-system").ok();
    cluster.start_apiserver_with(&[
        "--runtime-config=admissionregistration.k8s.io/v1/validatingadmissionpolicies=false",
        "--disable-admission-plugins=ValidatingAdmissionPolicy",
    ]);
    assert_eq!(has(), [false, true]);
}
