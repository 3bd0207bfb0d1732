//! What the chart renders, and what it refuses.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::chart::*;
use crate::support::sim::{CRI_O, Pod, Sim};

/// By `KIND/NAME`.
fn named(objects: Vec<Value>) -> BTreeMap<String, Value> {
    let name = |it: &Value| format!("{}/{}", it["kind"].as_str().unwrap(), it["metadata"]["name"].as_str().unwrap());
    objects.into_iter().filter(|object| !object.is_null()).map(|object| (name(&object), object)).collect()
}

#[test]
#[ignore = "needs helm"]
fn the_manifest_is_what_the_chart_renders() {
    assert!(render("").ok().stdout == file("deploy/bilgepump.yaml"), "run make manifest");
    assert!(file("deploy/chart/Chart.yaml").contains(concat!("appVersion: ", env!("CARGO_PKG_VERSION"), "\n")));
}

#[test]
#[ignore = "needs helm"]
fn values_become_valid_settings_and_bad_ones_are_refused() {
    render("--set config.gc.retentoin=1h").exits(1).says("retentoin");
    render("--set config.gc.retention=24").exits(1).says("retention");
    render("--set config.pin.cpus=0").exits(1).says("set pin.enabled too");
    for (setting, cause) in [
        ("high_watermark=30%", "(40%) must be below config.gc.high_watermark (30%)"),
        ("low_watermark=50", "must be below"),
        ("high_watermark=1001%", "high_watermark"),
        ("low_watermark=0.4", "low_watermark"),
        ("log_min_free=much", "log_min_free"),
        ("retention=forever", "retention"),
        ("failed_retention=-1h", "failed_retention"),
        ("max_pod_retention=1M", "max_pod_retention"),
        ("max_pod_retention=1y", "max_pod_retention"),
        ("min_age=never", "min_age"),
        ("max_memory=0%", "max_memory"),
        ("max_memory=10", "max_memory"),
        ("max_memory=512KiB", "max_memory"),
        ("rules[0].namespace=team-.*,config.gc.rules[0].keep=true", "namespace"),
        ("rules[0].keep=true", "needs a namespace"),
        ("rules[0].namespace=a", "needs either"),
    ] {
        render(&format!("--set 'config.gc.{setting}'")).exits(1).says(cause);
    }
    render("--set 'config.gc.high_watermark=30.5 %,config.gc.low_watermark=9,config.gc.log_min_free=0%'").ok();
    render("--set config.gc.high_watermark=300%,config.gc.low_watermark=200").ok();
    for unset in ["config.pin=null", "config.pin.cpus=null"] {
        assert!(!render(&format!("--set {unset}")).ok().stdout.contains("cpus"));
    }
    let rules = json!([{"namespace": "a", "keep": true}, {"namespace": "team-*", "retention": "never"}]);
    let gc = json!({
        "retention": "never", "failed_retention": "2 Weeks", "max_pod_retention": "1d12h", "min_age": "PT1M",
        "max_memory": "1.5Gi", "max_finished_pods": 2000, "rules": rules,
    });
    let config = json!({"gc": gc, "pin": {"cpus": 3}});
    let objects = objects(&format!("--set pin.enabled=true --set-json 'config={config}'"));
    let sim = Sim::new(CRI_O);
    sim.configure(objects.iter().find_map(|object| object["data"]["config.toml"].as_str()).unwrap());
    let shown = sim.bilgepump("config show -o json").ok().says("2000").says("\"keep\": true").json();

    // The chart has values of its own for the rest.
    let schema: Value = serde_json::from_str(&file("deploy/chart/values.schema.json")).unwrap();
    let keys = shown["settings"].as_array().unwrap().iter().map(|setting| setting["key"].as_str().unwrap());
    let missing: Vec<&str> = keys
        .filter(|key| {
            key.split('.').fold(&schema["properties"]["config"], |at, part| &at["properties"][part]).is_null()
        })
        .collect();
    assert_eq!(missing, ["state_dir", "runtime.endpoint", "pin.docker_endpoint", "metrics.listen"]);
}

#[test]
#[ignore = "needs helm"]
fn only_the_pinning_pod_gets_the_host_s_processes_sys_nice_and_docker() {
    let objects = objects(EVERYTHING);
    let pods =
        objects.iter().filter(|object| object["kind"] == "DaemonSet").map(|set| set["spec"]["template"].to_string());
    let powers: Vec<_> = pods.map(|pod| ["hostPID", "SYS_NICE", "docker"].map(|power| pod.contains(power))).collect();
    assert_eq!(powers, [[false; 3], [true; 3]]);
}

fn keep_off_virtual_nodes(pod: &mut Value) {
    let terms =
        &mut pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    if terms.is_null() {
        *terms = json!([{"matchExpressions": []}]);
    }
    for term in terms.as_array_mut().unwrap() {
        term["matchExpressions"].as_array_mut().unwrap().extend([
            json!({"key": "eks.amazonaws.com/compute-type", "operator": "NotIn", "values": ["fargate"]}),
            json!({"key": "type", "operator": "NotIn", "values": ["virtual-kubelet"]}),
            json!({"key": "node-role.kubernetes.io/virtual-node", "operator": "DoesNotExist"}),
        ]);
    }
}

/// `default.yaml` is what release 0.1.0 rendered. Each patch names its flags in its first line, and
/// leads from there to what they rendered, less the alerts and the dashboard.
#[test]
#[ignore = "needs helm"]
fn the_released_values_render_what_they_did_but_for_the_changes_that_are_meant() {
    let folder = "tests/released/chart";
    let mut cases = vec![(String::new(), file(&format!("{folder}/default.yaml")))];
    // Under --reuse-values, Helm gives the chart none of the defaults that are newer than the release.
    let newer =
        "tolerations affinity podLabels priorityClassName updateStrategy pools seLinuxType image.digest admission gke";
    cases.push((newer.split(' ').map(|key| format!("--set {key}=null ")).collect(), cases[0].1.clone()));
    for patch in tool(&format!("ls {folder}/*.patch")).ok().stdout.lines() {
        let released = tool(&format!("patch --silent --output=- {folder}/default.yaml {patch}")).ok().stdout;
        cases.push((file(patch).lines().next().unwrap().to_owned(), released));
    }
    for (flags, released) in cases {
        // The socket is no longer containerd's unless it is named.
        let flags = format!("-f <(echo 'host: {{runtimeSocket: /run/containerd/containerd.sock}}') {flags}");
        let released = released.replace("bilgepump:0.1.0", concat!("bilgepump:", env!("CARGO_PKG_VERSION")));
        let (mut then, mut now) = (named(serde_saphyr::from_multiple(&released).unwrap()), named(objects(&flags)));
        // Events go to tenants' namespaces too, so that right has moved to the ClusterRole.
        let events = then.remove("Role/bilgepump").unwrap()["rules"][0].take();
        then.remove("RoleBinding/bilgepump").unwrap();
        let [configz, metrics] = ["nodes/configz", "nodes/metrics"]
            .map(|it| json!({"apiGroups": [""], "resources": [it], "verbs": ["get"]}));
        then.get_mut("ClusterRole/bilgepump").unwrap()["rules"]
            .as_array_mut()
            .unwrap()
            .extend([configz, metrics, events]);
        // The viewers' roles are new.
        now.remove("ClusterRole/bilgepump-viewer").and(now.remove("Role/bilgepump-viewer")).unwrap();
        // So is admission, which has tests of its own.
        now.retain(|name, _| !name.starts_with("ValidatingAdmissionPolicy"));
        for set in then.values_mut().filter(|object| object["kind"] == "DaemonSet") {
            keep_off_virtual_nodes(&mut set["spec"]["template"]["spec"]);
            let container = &mut set["spec"]["template"]["spec"]["containers"][0];
            // The pods' logs are writable.
            container["volumeMounts"][2].as_object_mut().unwrap().remove("readOnly").unwrap();
            // The agent knows its own pod.
            let uid = json!({"name": "BILGEPUMP_POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}});
            container["env"].as_array_mut().unwrap().insert(1, uid);
            // The agent needs less memory.
            if let Some(limit) = container.pointer_mut("/resources/limits/memory") {
                *limit = "256Mi".into();
            }
            // k3s and RKE2 get the SELinux type.
            if flags.contains("k3s.yaml") || flags.contains("rke2.yaml") {
                container["securityContext"]["seLinuxOptions"] = json!({"type": "spc_t"});
            }
        }
        // The alerts and the dashboard have tests of their own.
        for objects in [&mut then, &mut now] {
            objects.entry("PrometheusRule/bilgepump".into()).and_modify(|rule| rule["spec"] = Value::Null);
            objects.entry("ConfigMap/bilgepump-dashboard".into()).and_modify(|map| map["data"] = Value::Null);
        }
        assert_eq!(now, then, "{flags}");
    }
}

#[test]
#[ignore = "needs helm"]
fn a_platform_s_values_reach_every_daemon_set() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let preferred = json!([{"weight": 1, "preference": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}}]);
    let values = json!({
        "global": {"anything": 1}, "image": {"digest": digest}, "tolerations": [], "podLabels": {"team": "platform"},
        "priorityClassName": "high", "updateStrategy": {"type": "OnDelete"}, "seLinuxType": "spc_t",
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
    });
    let mut sets = objects(&format!("{POOLS} --set pin.enabled=true -f <(echo '{values}')"));
    sets.retain(|object| object["kind"] == "DaemonSet");
    assert_eq!(sets.len(), 8);
    for set in &sets {
        let (labels, pod) = (&set["spec"]["template"]["metadata"]["labels"], &set["spec"]["template"]["spec"]);
        assert_eq!(set["spec"]["updateStrategy"], json!({"type": "OnDelete"}));
        assert_eq!([&labels["team"], &labels["app.kubernetes.io/name"]], ["platform", "bilgepump"]);
        assert_eq!([&pod["tolerations"], &pod["priorityClassName"]], [&json!([]), &json!("high")]);
        assert_eq!(pod["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"], preferred);
        let container = &pod["containers"][0];
        assert_eq!(container["image"], format!("localhost/bilgepump@{digest}"));
        assert_eq!(container["securityContext"]["seLinuxOptions"]["type"], "spc_t");
        assert_eq!(container["ports"][0]["name"], "metrics");
        let selects = |other: &&Value| {
            other["spec"]["selector"]["matchLabels"]
                .as_object()
                .unwrap()
                .iter()
                .all(|(key, value)| labels[key] == *value)
        };
        assert_eq!(sets.iter().filter(selects).collect::<Vec<_>>(), [set]);
    }
    assert!(!render("-f deploy/values/talos.yaml").ok().stdout.contains("node-config"));
}

#[test]
#[ignore = "needs helm"]
fn a_pool_s_settings_lie_on_top_of_the_cluster_s_and_lose_no_keep_rule() {
    let objects = named(objects(POOLS));
    let left_by = |set: &str| {
        let volumes = objects[&format!("DaemonSet/{set}")]["spec"]["template"]["spec"]["volumes"].as_array().unwrap();
        let map = volumes.iter().find_map(|volume| volume["configMap"]["name"].as_str()).unwrap();
        let sim = Sim::new(CRI_O);
        sim.configure(objects[&format!("ConfigMap/{map}")]["data"]["config.toml"].as_str().unwrap());
        for namespace in ["audit", "ci", "other"] {
            sim.world().add(namespace, Pod { namespace, ..Pod::old() });
        }
        sim.bilgepump("sweep");
        sim.world().names()
    };
    assert_eq!(left_by("bilgepump"), ["audit", "ci", "other"]);
    assert_eq!(left_by("bilgepump-pool-spot"), ["audit", "other"]);
    assert_eq!(left_by("bilgepump-pool-gpu"), ["audit", "ci"]);
    assert_eq!(left_by("bilgepump-pool-batch"), ["audit", "ci", "other"]);
    let moves_logs = |set: &str| objects[set].to_string().contains("/data/pods");
    assert!(moves_logs("DaemonSet/bilgepump-pool-batch") && !moves_logs("DaemonSet/bilgepump"));
}

#[test]
#[ignore = "needs helm"]
fn the_agent_may_patch_a_node_s_status_only_if_some_settings_ask_for_the_condition() {
    let grants = |object: &Value| object["kind"] == "ClusterRole" && object.to_string().contains("nodes/status");
    let may = |flags: &str| objects(&format!("{POOLS} {flags}")).iter().any(grants);
    assert!(!may("") && !may("--set config.node_condition.enabled=false"));
    assert!(may("--set config.node_condition.enabled=true"));
    assert!(may("--set config.node_condition.enabled=false,pools[1].config.node_condition.enabled=true"));
}

#[test]
#[ignore = "needs helm"]
fn a_misspelt_or_harmful_value_is_refused_at_every_level() {
    let terms = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    for (setting, cause) in [
        ("toleration[0].operator=Exists", "toleration"),
        ("tolerations[0].efect=NoSchedule", "efect"),
        ("tolerations[0].operator=exists", "operator"),
        ("affinity.nodeAfinity.a=b", "nodeAfinity"),
        (&format!("{terms}[0].matchExpression[0].key=a"), "matchExpression"),
        ("resources.limit.memory=1Gi", "limit"),
        ("resources.limits.memroy=1Gi", "memroy"),
        ("env[0].name=A,env[0].vaule=b", "vaule"),
        ("image.digest=latest", "digest"),
        ("updateStrategy.type=Rolling", "type"),
        ("updateStrategy.rollingUpdate.maxSurge=1", "maxSurge"),
        (r"podLabels.app\.kubernetes\.io/component=mine", "selects its pods by"),
        ("monitoring.runbookUrl=runbook.md", "runbookUrl"),
        ("config.journal.max_size=large", "max_size"),
        ("config.gc.max_finished_pods=many", "max_finished_pods"),
        ("pin.enabled=true,config.pin.cpus=reserverd", "cpus"),
        ("config.pin.target=dokcer:etcd", "target"),
        ("pools[0].nodeSelecter.a=b", "nodeSelecter"),
        ("pools[3].name=all", "nodeSelector"),
        ("pools[0].name=Spot", "name"),
        ("pools[0].name=gpu", "two pools are named gpu"),
        ("pools[2].nodeSelector.gpu=yes,pools[1].nodeSelector.gpu=yes", "the pool batch would get no node"),
        ("pools[0].config.gc.retentoin=1h", "retentoin"),
        ("pools[0].config.gc.retention=forever", "retention"),
        ("pools[1].config.gc.high_watermark=30%", "pools[1].config.gc.high_watermark (30%)"),
        ("pools[1].config.gc.rules[0].namespace=a", "pools[1].config.gc.rules: a rule needs either"),
        ("pools[1].config.pin.cpus=0", "set pin.enabled too"),
    ] {
        render(&format!("{POOLS} --set '{setting}'")).exits(1).says(cause);
    }
}

#[test]
#[ignore = "needs helm"]
fn values_override_what_the_cluster_s_apis_say() {
    let (openshift, gke) = ("--api-versions security.openshift.io/v1", "--api-versions cloud.google.com/v1");
    for (flags, expected) in [
        (String::new(), [false, false]),
        (format!("{openshift} {gke}"), [true, true]),
        (format!("{openshift} {gke} --set openshift=null,gke=null"), [true, true]),
        (format!("{openshift} {gke} --set openshift=false,gke=false"), [false, false]),
        ("--set openshift=true,gke=true".into(), [true, true]),
        ("--set gke=true,priorityClassName=high".into(), [false, false]),
        ("--set gke=true --namespace kube-system".into(), [false, false]),
    ] {
        let objects = objects(&format!("--namespace ops {flags}"));
        let has = |kind: &str| objects.iter().any(|object| object["kind"] == kind);
        assert_eq!(["SecurityContextConstraints", "ResourceQuota"].map(has), expected, "{flags}");
        assert_eq!(json!(objects).to_string().contains("spc_t"), expected[0], "{flags}");
    }
    tool("helm template deploy/chart --set gke=yes").exits(1).says("gke");
}
