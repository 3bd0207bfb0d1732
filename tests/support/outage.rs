//! Plays an outage against a real kubelet. Each pod has a twin that the agent leaves alone, and the
//! two must start as often and end with the same status.

use std::fs::File;

use serde_json::{Value, json};

use super::cluster::{Cluster, container, pod, wait_for};
use super::cri::{Shape, uid_of};
use super::until;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    KubeletStopped,
    /// Over the cap for so long that kubelet has stopped reading the API. That takes three minutes.
    Sunk,
    /// Over the cap, with a kubelet that has never listed the runtime.
    SunkAndRestarted,
}

/// When a pod's container first exits, and with which code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Never,
    Before(u8),
    During(u8),
}

/// What someone does to the pod during the outage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Nothing,
    Delete,
    ForceDelete,
    Evict,
    /// Force-deletes it, and makes another of the same name.
    Replace,
    /// Stops its sandbox, and sets its phase to Failed as the pod GC controller does.
    MarkFailed,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub policy: &'static str,
    pub exit: Exit,
    pub action: Action,
}

impl Case {
    pub fn random(random: &mut fastrand::Rng) -> Self {
        use Action::*;
        let policy = random.choice(["Never", "OnFailure", "Always"]).unwrap();
        let code = random.choice([0, 0, 3]).unwrap();
        let ends = policy == "Never" || (policy == "OnFailure" && code == 0);
        let early = if ends { Exit::Before(code) } else { Exit::During(code) };
        let exit = random.choice([Exit::Never, early, early, Exit::During(code), Exit::During(code)]).unwrap();
        Self {
            policy,
            exit,
            action: random.choice([Nothing, Delete, ForceDelete, Evict, Replace, MarkFailed]).unwrap(),
        }
    }

    /// Kubelet wakes to find both a container to restart and a pod that is to end. Which it sees
    /// first is a race of its own, so twins differ, and what is required is that the agent keeps off.
    fn is_a_race(self) -> bool {
        let fails = match self.exit {
            Exit::Never => self.action == Action::MarkFailed,
            Exit::Before(code) | Exit::During(code) => code != 0,
        };
        self.action != Action::Nothing && (self.policy == "Always" || (self.policy == "OnFailure" && fails))
    }

    fn manifest(self, name: &str, cue: &str) -> Value {
        let again = if self.policy == "Always" { "exec sleep 9999" } else { "exit 0" };
        let first = match self.exit {
            Exit::Never => "exec sleep 9999".to_owned(),
            Exit::Before(code) => format!("exit {code}"),
            Exit::During(code) => format!("{}; exit {code}", wait_for(cue)),
        };
        let script = format!("[ $(wc -l </host/starts/$POD.main) = 1 ] || {again}; {first}");
        let mut pod = pod(name, self.policy, &[container("main", &script)]);
        // The scheduler gives nothing to a node that is NotReady.
        pod["spec"]["nodeName"] = "n1".into();
        pod
    }

    /// Whether kubelet has done all that it will do with the pod.
    fn has_settled(self, pod: &Value, sandbox_ready: bool) -> bool {
        let (status, main) = (&pod["status"], &pod["status"]["containerStatuses"][0]);
        match self.action {
            Action::Delete | Action::ForceDelete | Action::Evict => pod.is_null() && !sandbox_ready,
            Action::Nothing if self.policy == "Always" || self.exit == Exit::Never => {
                main["state"]["running"].is_object() && main["restartCount"] == u8::from(self.exit != Exit::Never)
            }
            _ => status["phase"] != "Running" && main["state"]["terminated"].is_object() && !sandbox_ready,
        }
    }
}

/// The pods of one outage.
pub struct Twins(Vec<(Case, [String; 2])>);

impl Twins {
    fn each(&self) -> impl Iterator<Item = (Case, &str)> {
        self.0.iter().flat_map(|(case, names)| names.iter().map(|name| (*case, name.as_str())))
    }

    /// Waits for kubelet, and then says where a pod differs from its twin.
    pub fn differences(&self, cluster: &Cluster) -> Vec<String> {
        let mut pods = Value::Null;
        until("kubelet has settled every pod", || {
            pods = cluster.pods();
            let mut certain = self.each().filter(|(case, _)| !case.is_a_race());
            certain.all(|(case, name)| case.has_settled(&pods[name], cluster.has_ready_sandbox(name)))
        });
        let starts = cluster.starts();
        let outcome = |case: Case, name: &String| {
            let (status, main) = (&pods[name]["status"], &pods[name]["status"]["containerStatuses"][0]);
            // Whether kubelet overwrites a phase that someone else has set depends on which update it reads first.
            let phase = (case.action != Action::MarkFailed).then_some(&status["phase"]);
            let ended = &main["state"]["terminated"];
            json!([starts[&format!("{name}.main")], phase, main["restartCount"], ended["exitCode"], ended["reason"]])
        };
        let certain = self.0.iter().filter(|(case, _)| !case.is_a_race());
        let outcomes = certain.map(|(case, names)| (case, names, names.each_ref().map(|name| outcome(*case, name))));
        let differing = outcomes.filter(|(.., [swept, twin])| swept != twin);
        differing
            .map(|(case, names, [swept, twin])| format!("{} {case:?}: {swept}, and its twin {twin}", names[0]))
            .collect()
    }
}

/// Returns the pods, and how many of them the agent removed during the outage. `round` makes their names unique.
pub fn play(cluster: &Cluster, round: usize, outage: Outage, cases: &[Case]) -> (Twins, usize) {
    let names = |index: usize| ["swept", "twin"].map(|role| format!("{role}-{round}-{index}"));
    let twins = Twins(cases.iter().enumerate().map(|(index, case)| (*case, names(index))).collect());
    let cue = format!("outage-{round}");
    cluster.create(&twins.each().map(|(case, name)| case.manifest(name, &cue)).collect::<Vec<_>>());
    for (case, name) in twins.each() {
        if matches!(case.exit, Exit::Before(_)) {
            cluster.await_dead(name)
        } else {
            cluster.await_phase(name, "Running")
        }
    }
    until("every container has noted its start", || {
        twins.each().all(|(_, name)| cluster.starts().contains_key(&format!("{name}.main")))
    });
    let pods = cluster.pods();
    let uids = pods.as_object().unwrap().iter().filter(|(name, _)| name.starts_with("twin"));
    let _left_alone: Vec<File> = uids.map(|(_, pod)| lock(cluster, pod["metadata"]["uid"].as_str().unwrap())).collect();

    let ballast = begin(cluster, round, outage);
    cluster.release(&cue);
    for (_, name) in twins.each().filter(|(case, _)| matches!(case.exit, Exit::During(_))) {
        until(&format!("{name} has exited"), || !cluster.runs(name));
    }
    twins.each().for_each(|(case, name)| act(cluster, case, name, &cue));

    // The lists stay over the cap through this sweep, so that kubelet cannot get ahead of it.
    let records = || {
        twins.0.iter().map(|(_, names)| names.each_ref().map(|name| cluster.cri().records_of(name))).collect::<Vec<_>>()
    };
    let before = records();
    let sweep = || cluster.bilgepump("sweep --retention 0s").exits(1).says("held by another bilgepump");
    sweep();
    let mut removed = 0;
    for ((case, _), (before, after)) in twins.0.iter().zip(before.iter().zip(records())) {
        assert_eq!(before[1], after[1], "the twin of {case:?} was touched");
        assert!(!case.is_a_race() || before[0] == after[0], "kubelet had not finished with {case:?}");
        removed += usize::from(after[0].is_empty());
    }

    drop(ballast);
    match outage {
        Outage::KubeletStopped => cluster.start("kubelet", &[]),
        _ => drop(sweep()),
    }
    cluster.run_probe();
    (twins, removed)
}

/// Keeps the agent off a pod, as another sweep would. No rule can, since rules do not cover a deleted pod.
fn lock(cluster: &Cluster, uid: &str) -> File {
    let folder = cluster.path("/var/lib/bilgepump/sweeping");
    std::fs::create_dir_all(&folder).unwrap();
    let file = File::create(folder.join(format!("{uid}.json"))).unwrap();
    file.lock().unwrap();
    file
}

/// Returns the locks on the dead pods that hold the list over the cap.
fn begin(cluster: &Cluster, round: usize, outage: Outage) -> Vec<File> {
    if outage == Outage::KubeletStopped {
        cluster.stop("kubelet");
        return Vec::new();
    }
    let logged = || cluster.service("kubelet", |kubelet| kubelet.log());
    let (earlier, mut locks) = (logged().len(), Vec::new());
    // Kubelet knows none of these pods, and may remove some for as long as it can list.
    for number in 1000 * round.. {
        if cluster.cri().sizes()[1] > 18 << 20 {
            break;
        }
        cluster.cri().fill(number..number + 1, Shape { containers: 0, container_padding: 0, sandbox_padding: 2 << 20 });
        locks.push(lock(cluster, &uid_of(&format!("job-{number}"))));
    }
    if outage == Outage::SunkAndRestarted {
        cluster.start("kubelet", &[]);
        cluster.await_kubelet_over_cap();
    } else {
        until("kubelet has stopped syncing", || logged()[earlier..].contains("pleg was last seen active"));
    }
    locks
}

fn act(cluster: &Cluster, case: Case, name: &str, cue: &str) {
    match case.action {
        Action::Nothing => {}
        Action::Delete => drop(cluster.kubectl(&format!("delete pod {name} --wait=false"))),
        Action::ForceDelete | Action::Replace => {
            drop(cluster.kubectl(&format!("delete pod {name} --force --wait=false")))
        }
        Action::Evict => {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
            let create = format!("create --raw /api/v1/namespaces/default/pods/{name}/eviction -f -");
            cluster.try_kubectl(&create, &eviction.to_string()).ok();
        }
        Action::MarkFailed => {
            cluster.sandboxes_of(name).iter().for_each(|sandbox| cluster.cri().stop_sandbox(&sandbox.id));
            cluster.kubectl(&format!(r#"patch pod {name} --subresource=status -p {{"status":{{"phase":"Failed"}}}}"#));
        }
    }
    if case.action == Action::Replace {
        cluster.create(&[case.manifest(name, cue)]);
    }
}
