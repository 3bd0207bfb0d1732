//! The chart's admission policies, on a real API server.

use serde_json::{Value, json};

use crate::support::chart::*;
use crate::support::pods::*;
use crate::support::shared::Case;
use crate::support::{filler, until};

const APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

fn annotated(annotations: Value) -> Value {
    let mut pod = task("large", "true");
    pod["metadata"]["annotations"] = annotations;
    // It waits for a node that does not exist.
    pod["spec"]["nodeName"] = "n2".into();
    pod
}

#[test]
#[ignore = "real node"]
fn a_large_pod_draws_a_warning_or_a_refusal_when_it_is_made() {
    let cluster = Case::begin("sizes");
    let create = |pod: &Value| cluster.try_kubectl("create --dry-run=server --validate=false -f -", &pod.to_string());
    let install = |flags: &str| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": pod_size_policy(flags)});
        cluster.try_kubectl("apply -f -", &list.to_string()).ok();
    };
    let large = annotated(json!({"small": "x", "example.com/script": filler(200_000)}));
    let mut earlier = large.clone();
    earlier["metadata"]["name"] = "earlier".into();
    cluster.create(&[earlier]);

    install("");
    until("the policy counts", || create(&large).stderr.contains("Warning"));
    create(&large).ok().says("example.com/script, with 195 KiB").says("ConfigMap").says("134 KiB each");
    // Plain `create` would rewrite this annotation.
    let applied = annotated(json!({APPLIED: filler(200_000)})).to_string();
    let raw = "create --raw /api/v1/namespaces/sizes/pods?dryRun=All -f -";
    cluster.try_kubectl(raw, &applied).ok().says("kubectl apply --server-side");
    create(&annotated(json!({"example.com/notes": "é".repeat(100_000)}))).ok().says("195 KiB");
    let mut labelled = annotated(Value::Null);
    labelled["metadata"]["labels"] = (0..2000).map(|number| (format!("key-{number}"), "x".repeat(63))).collect();
    create(&labelled).ok().says("labels and annotations");
    let containers = Vec::from_iter((0..100).map(|number| container(&format!("c{number}"), "true")));
    create(&pod("many", "Always", &containers)).ok().says("too many containers");
    let with = |field: &str, value: Value| {
        let mut pod = task("copied", "true");
        pod["spec"]["containers"][0][field] = value;
        pod
    };
    let hook = |bytes| json!({"preStop": {"exec": {"command": ["sh", "-c", filler(bytes)]}}});
    let ports = |count: u32| Value::from_iter((1..=count).map(|port| json!({"containerPort": port})));
    let path = format!("/{}", "x".repeat(200_000));
    for pod in [
        with("lifecycle", hook(1_000_000)),
        with("lifecycle", json!({"preStop": {"exec": {"command": ["&".repeat(130_000)]}}})),
        with("ports", ports(5000)),
        with("terminationMessagePath", path.into()),
    ] {
        create(&pod).ok().says("their ports or preStop hooks are too large");
    }
    let many = |count: u32| annotated((0..count).map(|number| (format!("{number:x}"), "")).collect());
    create(&many(60_000)).ok().says("fewer or smaller");
    for pod in [with("lifecycle", hook(2000)), with("ports", ports(20)), many(5000)] {
        assert_eq!(create(&pod).ok().stderr, "");
    }
    let mirror = annotated(json!({"kubernetes.io/config.mirror": "1", "example.com/script": filler(200_000)}));
    let modest = annotated(json!({"example.com/script": filler(20_000)}));
    for pod in [&task("bare", "true"), &modest, &mirror] {
        assert_eq!(create(pod).ok().stderr, "");
    }

    install("--set admission.action=Deny,admission.maxPods=1000");
    until("the new policy counts", || create(&modest).code == Some(1));
    create(&large).exits(1).says("denied").says("example.com/script");
    [&task("bare", "true"), &mirror].into_iter().for_each(|pod| drop(create(pod).ok()));
    assert_eq!(cluster.kubectl("label pod earlier team=a").stderr, "");
    let checked = cluster.get("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/bilgepump-pod-size");
    assert!(checked["status"]["typeChecking"]["expressionWarnings"].is_null(), "{checked}");

    let broken =
        r#"[{"op":"replace","path":"/spec/validations/0/expression","value":"variables.labels['absent']==''"}]"#;
    cluster.kubectl(&format!("patch validatingadmissionpolicy bilgepump-pod-size --type json -p {broken}"));
    until("an error of the policy's own lets the pod in", || create(&large).code == Some(0));
    // No kubelet would finish its deletion.
    cluster.kubectl("delete pod earlier --force");
}

#[test]
#[ignore = "real node"]
fn an_agent_s_token_speaks_for_its_own_node_alone_and_the_agent_s_own_writes_pass() {
    let cluster = Case::begin("tokens");
    load_image(&cluster);
    cluster.create(&[json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n2"}})]);
    let early = "config.gc.max_finished_pods=0,config.gc.min_age=0s,config.gc.interval=1s";
    // The manifest is made for one namespace, and put into another.
    let flags = format!("--namespace elsewhere --set config.node_condition.enabled=true,{early}");
    cluster.write("/run/kustomize/manifest.yaml", &manifest_at_once(&flags));
    cluster.write("/run/kustomize/kustomization.yaml", "namespace: kube-system\nresources: [manifest.yaml]");
    apply(&cluster, &cluster.kubectl("kustomize /run/kustomize").stdout);
    let pod = await_agent(&cluster, "agent")["metadata"]["name"].take();
    let bound = format!("--bound-object-kind Pod --bound-object-name {}", pod.as_str().unwrap());
    let token = cluster.kubectl(&format!("create token bilgepump -n kube-system {bound}")).stdout;
    let post = |[kind, name, host]: [&str; 3]| {
        let (object, source) = (json!({"kind": kind, "name": name}), json!({"component": "bilgepump", "host": host}));
        let event = json!({"metadata": {"generateName": "forged-"}, "involvedObject": object, "source": source});
        let create = format!("create --token {token} --raw /api/v1/namespaces/default/events -f -");
        cluster.try_kubectl(&create, &event.to_string())
    };
    let patch = |node: &str, patch: Value| {
        let line = format!("patch node {node} --token {token} --subresource=status --dry-run=server -p {patch}");
        cluster.try_kubectl(&line, "")
    };
    let condition = |kind: &str| json!({"status": {"conditions": [{"type": kind, "status": "Unknown"}]}});

    until("the policy counts", || post(["Node", "n2", "n1"]).code == Some(1));
    post(["Node", "n2", "n1"]).says("the agent's own Node");
    post(["Node", "n1", "n2"]).exits(1).says("as its source");
    post(["Deployment", "web", "n1"]).exits(1).says("must be about");
    post(["Node", "n1", "n1"]).ok();
    // Kubectl reads the status before it patches it, which the agent does not.
    cluster.kubectl("create clusterrole status-reader --verb get --resource nodes/status");
    cluster
        .kubectl("create clusterrolebinding status --clusterrole status-reader --serviceaccount kube-system:bilgepump");
    until("its own condition passes", || patch("n1", condition("ContainerListPressure")).code == Some(0));
    patch("n2", condition("ContainerListPressure")).exits(1).says("only its own Node");
    for forged in [
        condition("Ready"),
        condition("Invented"),
        json!({"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}}),
        json!({"status": {"allocatable": {"pods": "1"}}}),
        json!({"status": {"addresses": null}}),
        json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}),
    ] {
        patch("n1", forged).exits(1).says("only the condition ContainerListPressure");
    }
    let checked = cluster.get("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/bilgepump-own-node");
    assert!(checked["status"]["typeChecking"]["expressionWarnings"].is_null(), "{checked}");

    // With the policy in force, a new agent writes its condition and both kinds of event.
    let forget = json!({"status": {"conditions": [{"type": "ContainerListPressure", "$patch": "delete"}]}});
    patch("n1", forget.clone()).ok();
    cluster.kubectl(&format!("patch node n1 --subresource=status -p {forget}"));
    cluster.kubectl("rollout restart daemonset bilgepump -n kube-system");
    cluster.create(&[task("job", "true")]);
    cluster.await_event("EarlyRemovalBegan");
    until("it has written its condition", || {
        cluster.node()["status"]["conditions"].to_string().contains("ListsHaveRoom")
    });
    until("the tenant is told", || cluster.kubectl("get events").stdout.contains("PodsCollectedEarly"));
    cluster.kubectl("delete node n2");
}
