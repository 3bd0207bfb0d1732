//! A simulated cluster for the kubectl plugin: an API server with many nodes, and a script in place of kubectl.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{CRI_O, Pod, Shared, Sim};
use crate::support::cri::uid_of;
use crate::support::node::{ROOT, search_path};
use crate::support::process::{Daemon, Ran, plugin, run};
use crate::support::{TOKIO, eventually, filler};

/// The real kubectl is given a server with a path, as it is behind Rancher.
const SERVER_PATH: &str = "/clusters/one";

#[derive(Default)]
pub struct Objects {
    pub nodes: Vec<Value>,
    pub pods: Vec<Value>,
    /// Each agent's page, by its pod's name. With `None` it hangs.
    pub pages: HashMap<String, Option<String>>,
    /// What kubelet has, by `POD/CONTAINER`.
    pub logs: HashMap<String, String>,
    /// How many lines of a log kubelet sends before it stops, and what it says then.
    pub logs_stop: Option<(usize, &'static str)>,
    /// Such as `list pods`, in the whole cluster, or `get pods/proxy`.
    pub denied: Vec<&'static str>,
    /// Also what else owns pods or Jobs.
    pub jobs: Vec<Value>,
    pub disruption_budgets: Vec<Value>,
    /// The pods that have been evicted, in order.
    pub evicted: Vec<String>,
    /// After this many, an eviction gets this status. With `None` it hangs.
    pub evictions_stop: Option<(usize, Option<u16>)>,
    /// Pods whose eviction a webhook refuses, even in a dry run.
    pub guarded: Vec<&'static str>,
    /// Then no Node's lease is renewed.
    pub kubelet_is_stopped: bool,
    /// How many pages have been sent.
    pub pages_sent: usize,
    /// Makes every request that hangs fail, as when the API server gives up on it.
    pub end_the_hanging: CancellationToken,
    /// The node whose agent is a daemon. It shares its pods' annotations and its events with this API server.
    live: Option<Shared>,
}

pub struct Fleet {
    dir: tempfile::TempDir,
    objects: Arc<Mutex<Objects>>,
    search_path: OsString,
    _servers: [AbortOnDropHandle<()>; 2],
}

pub fn agent_pod(namespace: &str, name: &str, node: &str) -> Value {
    let (labels, owners) = (json!({"app.kubernetes.io/name": "bilgepump"}), [json!({"kind": "DaemonSet"})]);
    let ports = [json!({"name": "metrics", "containerPort": 20261})];
    let env = [json!({"name": "BILGEPUMP_POD_UID"})];
    json!({
        "metadata": {"name": name, "namespace": namespace, "uid": uid_of(name), "labels": labels, "ownerReferences": owners},
        "spec": {
            "nodeName": node,
            "containers": [{"name": "bilgepump", "env": env, "ports": ports, "volumeMounts": [{"name": "runtime"}]}],
            "volumes": [{"name": "runtime", "hostPath": {"path": "/run/containerd"}}],
        },
        "status": {"phase": "Running"},
    })
}

/// What a real daemon serves once it has made a plan for this node.
pub fn page_of(sim: &Sim, flags: &str) -> String {
    let daemon = sim.daemon(flags);
    daemon.http.await_metric("last_success_timestamp_seconds", |time| time > 0.0);
    daemon.http.await_pass();
    eventually("the journal has been read", || {
        Some(daemon.http.get("/namespaces")?.1).filter(|it| !it.contains(r#""removed":null"#))
    })
}

impl Fleet {
    pub fn new() -> Self {
        let (dir, objects) = (tempfile::tempdir().unwrap(), Arc::<Mutex<Objects>>::default());
        ["bin", "agents"].iter().for_each(|name| std::fs::create_dir(dir.path().join(name)).unwrap());
        std::os::unix::fs::symlink(format!("{ROOT}/tests/support/sim/kubectl"), dir.path().join("bin/kubectl"))
            .unwrap();

        let _context = TOKIO.enter();
        let unix = tokio::net::UnixListener::bind(dir.path().join("api.sock")).unwrap();
        let tcp = TOKIO.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = format!("http://{}{SERVER_PATH}", tcp.local_addr().unwrap());
        let kubeconfig = json!({
            "current-context": "sim",
            "contexts": [{"name": "sim", "context": {"cluster": "sim", "namespace": "batch"}}],
            "clusters": [{"name": "sim", "cluster": {"server": server}}],
        });
        std::fs::write(dir.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        let (for_unix, for_tcp) = (objects.clone(), objects.clone());
        let servers = [
            TOKIO.spawn(async move {
                while let Ok((stream, _)) = unix.accept().await {
                    serve(stream, "", for_unix.clone());
                }
            }),
            TOKIO.spawn(async move {
                while let Ok((stream, _)) = tcp.accept().await {
                    serve(stream, SERVER_PATH, for_tcp.clone());
                }
            }),
        ];
        let search_path = format!("{}/bin:{}", dir.path().display(), std::env::var("PATH").unwrap()).into();
        Self { dir, objects, search_path, _servers: servers.map(AbortOnDropHandle::new) }
    }

    /// The nodes `n0000` and on, with objects of a real size. Those that hang are spread evenly, and the last is one.
    pub fn of_many(nodes: usize, hanging: usize) -> Self {
        let (fleet, sim, padding) = (Self::new(), Sim::new(CRI_O), filler(8000));
        sim.world().add_many("job", 20, Pod::young());
        let page = page_of(&sim, "");
        for number in 0..nodes {
            let hangs = hanging > 0 && (number + 1) % (nodes / hanging) == 0;
            fleet.add_agent(&format!("n{number:04}"), (!hangs).then_some(&page));
        }
        let mut objects = fleet.objects();
        let Objects { nodes, pods, .. } = &mut *objects;
        nodes.iter_mut().chain(pods).for_each(|object| object["status"]["padding"] = padding.clone().into());
        drop(objects);
        fleet
    }

    /// No command can then be run in an agent.
    pub fn with_real_kubectl(self) -> Self {
        Self { search_path: search_path("1.6").into(), ..self }
    }

    pub fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A Ready node with no agent. Its label `pool` is the first letter of its name.
    pub fn add_node(&self, name: &str) {
        let metadata = json!({"name": name, "labels": {"pool": name[..1]}});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        self.objects().nodes.push(json!({"metadata": metadata, "status": status}));
    }

    pub fn set_ready(&self, node: &str, ready: bool) {
        let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "message": "PLEG"});
        let mut objects = self.objects();
        let node = objects.nodes.iter_mut().find(|it| it["metadata"]["name"] == node).unwrap();
        node["status"]["conditions"] = json!([condition]);
    }

    /// A node whose agent is `ops/agent-NODE`.
    pub fn add_agent(&self, node: &str, page: Option<&str>) {
        self.add_node(node);
        let (mut objects, name) = (self.objects(), format!("agent-{node}"));
        objects.pods.push(agent_pod("ops", &name, node));
        objects.pages.insert(name, page.map(str::to_owned));
    }

    pub fn serve_page_of(&self, node: &str, sim: &Sim, flags: &str) {
        let page = page_of(sim, flags);
        self.objects().pages.insert(format!("agent-{node}"), Some(page));
    }

    /// A node on which this script answers for `bilgepump`.
    pub fn add_scripted(&self, node: &str, script: &str) {
        self.add_agent(node, None);
        std::fs::write(self.path(&format!("agents/ops.agent-{node}")), script).unwrap();
    }

    /// A node on which the product answers, about a simulated node.
    pub fn add_simulated(&self, node: &str, sim: &Sim) {
        self.add_wrapped(node, sim, r#"agent "$@""#);
    }

    /// The same through a script, in which `agent` is the product.
    pub fn add_wrapped(&self, node: &str, sim: &Sim, script: &str) {
        self.add_scripted(node, &format!("agent() {{ {} \"$@\"; }}\n{script}", shell_words(&sim.command(""))));
    }

    /// Starts the daemon of a node that has been added, so that it takes orders.
    pub fn start_daemon(&self, node: &str, sim: &Sim, flags: &str) -> Daemon {
        self.objects().live = Some(sim.world.clone());
        sim.daemon_in_pod(&format!("agent-{node}"), flags)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(plugin());
        command.env_clear().env("PATH", &self.search_path).env("FLEET", self.dir.path()).env("HOME", self.dir.path());
        command.env("KUBECONFIG", self.path("kubeconfig")).args(arguments.split_whitespace());
        command
    }

    pub fn plugin(&self, arguments: &str) -> Ran {
        run(&mut self.command(arguments))
    }

    /// The arguments of each run of the script that stands in for kubectl.
    pub fn calls(&self) -> Vec<String> {
        std::fs::read_to_string(self.path("calls")).unwrap_or_default().lines().map(str::to_owned).collect()
    }
}

/// The command as a line of shell.
fn shell_words(command: &Command) -> String {
    let variables = command.get_envs().map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display()));
    let program = command.get_program().display().to_string();
    let words = variables.chain([program]).chain(command.get_args().map(|word| word.display().to_string()));
    let words: Vec<String> = words.map(|word| format!("'{word}'")).collect();
    format!("env -i -C '{}' {}", command.get_current_dir().unwrap().display(), words.join(" "))
}

fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, base: &'static str, all: Arc<Mutex<Objects>>) {
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        let all = all.clone();
        async move {
            let (head, body) = request.into_parts();
            let patch = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).ok();
            let path = head.uri.path().strip_prefix(base).unwrap_or_default();
            let groups = [
                "/api/v1/",
                "/apis/batch/v1/",
                "/apis/policy/v1/",
                "/apis/argoproj.io/v1alpha1/",
                "/apis/coordination.k8s.io/v1/",
            ];
            let path = groups.iter().find_map(|group| path.strip_prefix(group)).unwrap_or(path);
            let reply = all.lock().unwrap().answer(path, head.uri.query().unwrap_or_default(), patch);
            let (code, body) = match reply {
                Some(reply) => {
                    all.lock().unwrap().pages_sent += usize::from(path.ends_with("/proxy/namespaces"));
                    reply
                }
                None => {
                    let end = all.lock().unwrap().end_the_hanging.clone();
                    end.cancelled().await;
                    (504, String::new())
                }
            };
            http::Response::builder().status(code).body(Full::<Bytes>::from(body))
        }
    });
    tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
}

impl Objects {
    fn evict(&mut self, name: &str, eviction: &Value, is_dry_run: bool) -> Option<(u16, String)> {
        let refusal = |code: u16| (code, json!({"kind": "Status", "message": "not now"}).to_string());
        assert_eq!(eviction["deleteOptions"]["preconditions"]["uid"], uid_of(name));
        if self.guarded.contains(&name) {
            return Some(refusal(429));
        }
        if !is_dry_run {
            if let Some((_, code)) = self.evictions_stop.filter(|(after, _)| self.evicted.len() >= *after) {
                return code.map(refusal);
            }
            self.live.as_ref()?.lock().unwrap().begin_deleting(name);
            self.evicted.push(name.into());
        }
        Some((201, "{}".into()))
    }

    /// With `None` the request hangs.
    fn answer(&mut self, path: &str, query: &str, patch: Option<Value>) -> Option<(u16, String)> {
        let term = |key: &str| {
            let value = query.split('&').find_map(|term| term.strip_prefix(key)?.strip_prefix('='));
            percent_decode_str(value.unwrap_or_default()).decode_utf8_lossy().into_owned()
        };
        let failure =
            |code: u16, message: &str| Some((code, json!({"kind": "Status", "message": message}).to_string()));
        let parts: Vec<&str> = path.split('/').collect();
        let (namespace, parts) = match &parts[..] {
            ["namespaces", namespace, rest @ ..] => (Some(*namespace), rest),
            parts => (None, parts),
        };
        let verb = match parts.len() {
            3 if patch.is_some() => "create",
            _ if patch.is_some() => "patch",
            1 => "list",
            _ => "get",
        };
        let resource = [parts.first(), parts.get(2)].into_iter().flatten().copied().collect::<Vec<_>>().join("/");
        if self.denied.contains(&&*format!("{verb} {resource}")) && (verb != "list" || namespace.is_none()) {
            let scope = namespace.map_or("at the cluster scope".into(), |it| format!("in the namespace {it:?}"));
            let rest = format!(r#"cannot {verb} resource "{resource}" in API group "" {scope}"#);
            return failure(403, &format!(r#"{path} is forbidden: User "ann" {rest}"#));
        }
        match (verb, parts) {
            ("create", ["pods", name, "eviction"]) => {
                return self.evict(name, &patch.unwrap(), term("dryRun") == "All");
            }
            ("patch", ["nodes", name]) => {
                let node = self.nodes.iter_mut().find(|it| it["metadata"]["name"] == *name).unwrap();
                let fields = json!({"f:spec": {"f:unschedulable": {}}});
                node["metadata"]["managedFields"] = json!([{"manager": term("fieldManager"), "fieldsV1": fields}]);
                node["spec"] = patch.unwrap()["spec"].take();
                return Some((200, "{}".into()));
            }
            _ => {}
        }
        let all = match &*resource {
            "nodes" => &self.nodes,
            "jobs" | "cronjobs" | "workflows" => &self.jobs,
            "poddisruptionbudgets" => &self.disruption_budgets,
            _ => &self.pods,
        };
        let mut live = self.live.as_ref().map(|world| world.lock().unwrap());
        let mut objects = all.iter().filter(|it| namespace.is_none_or(|name| it["metadata"]["namespace"] == name));
        match parts {
            ["", "version"] => Some((200, "{}".into())),
            ["leases", _] => {
                let renewed = if self.kubelet_is_stopped { Timestamp::UNIX_EPOCH } else { Timestamp::now() };
                Some((200, json!({"spec": {"renewTime": renewed}}).to_string()))
            }
            ["pods"]
                if live.is_some()
                    && term("labelSelector").is_empty()
                    && term("fieldSelector") == "spec.nodeName=n1" =>
            {
                Some((200, json!({"items": Vec::from_iter(live?.pods.values())}).to_string()))
            }
            ["events", name] => match live.and_then(|world| world.posted_event(name)) {
                Some(event) => Some((200, event.to_string())),
                None => failure(404, "not found"),
            },
            ["pods", name] if verb == "patch" => {
                for (key, value) in patch.unwrap()["metadata"]["annotations"].as_object().unwrap() {
                    live.iter_mut().for_each(|world| world.annotate(name, key, value.clone()));
                }
                Some((200, "{}".into()))
            }
            ["nodes" | "pods" | "poddisruptionbudgets"] => {
                let (labels, fields) = (term("labelSelector"), term("fieldSelector"));
                let chosen = objects.filter(|it| {
                    labels.split_once('=').is_none_or(|(key, value)| it["metadata"]["labels"][key] == value)
                        && fields.strip_prefix("spec.nodeName=").is_none_or(|node| it["spec"]["nodeName"] == node)
                });
                let (from, limit) = (term("continue").parse().unwrap_or(0), term("limit").parse().unwrap());
                let items: Vec<&Value> = chosen.skip(from).take(limit).collect();
                let next = if items.len() == limit { (from + limit).to_string() } else { String::new() };
                Some((200, json!({"metadata": {"continue": next}, "items": items}).to_string()))
            }
            [_, name] => match objects.find(|it| it["metadata"]["name"] == *name) {
                Some(object) => Some((200, object.to_string())),
                None => failure(404, "not found"),
            },
            ["pods", name, "proxy", "namespaces"] => {
                match name.strip_suffix(":20261").and_then(|it| self.pages.get(it)) {
                    // As an agent that has no such page.
                    Some(Some(page)) if page.is_empty() => Some((404, "try /metrics".into())),
                    Some(page) => Some((200, page.clone()?)),
                    None => failure(503, "connection refused"),
                }
            }
            ["pods", name, "log"] => {
                let Some(log) = self.logs.get(&format!("{name}/{}", term("container"))) else {
                    return Some((200, "unable to retrieve container logs for cri-o://0".into()));
                };
                let stamp = |(number, line)| match &*term("timestamps") {
                    "true" => format!("2026-01-02T03:04:05.{number:09}Z {line}"),
                    _ => String::from(line),
                };
                let lines: Vec<String> = log.split_inclusive('\n').enumerate().map(stamp).collect();
                let tail = &lines[lines.len().saturating_sub(term("tailLines").parse().unwrap_or(usize::MAX))..];
                let stop = self.logs_stop.filter(|(sent, _)| *sent < tail.len());
                Some((200, stop.map_or(tail.concat(), |(sent, words)| tail[..sent].concat() + words)))
            }
            _ => failure(404, "no such path"),
        }
    }
}
