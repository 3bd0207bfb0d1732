//! Plays an outage against a real kubelet. Each pod has a twin that the agent leaves alone, and the
//! two must start as often and end with the same status.

use std::fs::File;

use serde_json::{Value, json};

use super::cluster::{Cluster, has_ended};
use super::cri::uid_of;
use super::pods::{container, pod, wait_for};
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

/// What once made kubelet run work again or report a wrong exit code, and what must still go.
const KNOWN: [Case; 4] = [
    Case { policy: "OnFailure", exit: Exit::During(0), action: Action::ForceDelete },
    Case { policy: "Never", exit: Exit::During(0), action: Action::MarkFailed },
    Case { policy: "OnFailure", exit: Exit::Before(0), action: Action::ForceDelete },
    Case { policy: "Never", exit: Exit::Before(3), action: Action::Nothing },
];

impl Case {
    /// The known ones, and six more.
    pub fn usual(random: &mut fastrand::Rng) -> Vec<Self> {
        KNOWN.into_iter().chain((0..6).map(|_| Self::random(random))).collect()
    }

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
        let main = &pod["status"]["containerStatuses"][0];
        match self.action {
            Action::Delete | Action::ForceDelete | Action::Evict => pod.is_null() && !sandbox_ready,
            Action::Nothing if self.policy == "Always" || self.exit == Exit::Never => {
                main["state"]["running"].is_object() && main["restartCount"] == u8::from(self.exit != Exit::Never)
            }
            _ => has_ended(pod) && main["state"]["terminated"].is_object() && !sandbox_ready,
        }
    }
}

/// The pods of one outage.
pub struct Twins {
    pairs: Vec<(Case, [String; 2])>,
    cue: String,
}

impl Twins {
    fn each(&self) -> impl Iterator<Item = (Case, &str)> {
        self.pairs.iter().flat_map(|(case, names)| names.iter().map(|name| (*case, name.as_str())))
    }

    /// Starts two pods for each case. The locks keep the agent off the twins. `round` makes their names unique.
    pub fn start(cluster: &Cluster, round: usize, cases: &[Case]) -> (Self, Vec<File>) {
        let names = |index: usize| ["swept", "twin"].map(|role| format!("{role}-{round}-{index}"));
        let pairs = cases.iter().enumerate().map(|(index, case)| (*case, names(index))).collect();
        let twins = Self { pairs, cue: format!("outage-{round}") };
        cluster.create(&twins.each().map(|(case, name)| case.manifest(name, &twins.cue)).collect::<Vec<_>>());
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
        let left_alone = pods.as_object().unwrap().iter().filter(|(name, _)| name.starts_with("twin"));
        (twins, left_alone.map(|(_, pod)| cluster.lock_pod(pod["metadata"]["uid"].as_str().unwrap())).collect())
    }

    /// Plays each case out while kubelet is away, and sweeps. Returns how many pods went. Locked ballast keeps the lists
    /// over the cap through this sweep, so that kubelet cannot get ahead of it.
    pub fn act_and_sweep(&self, cluster: &Cluster) -> usize {
        cluster.release(&self.cue);
        for (_, name) in self.each().filter(|(case, _)| matches!(case.exit, Exit::During(_))) {
            until(&format!("{name} has exited"), || !cluster.runs(name));
        }
        self.each().for_each(|(case, name)| act(cluster, case, name, &self.cue));

        let records = |(_, names): &(Case, [String; 2])| names.each_ref().map(|name| cluster.cri().records_of(name));
        let before = Vec::from_iter(self.pairs.iter().map(records));
        sweep(cluster);
        let mut removed = 0;
        for (pair @ (case, _), before) in self.pairs.iter().zip(before) {
            let after = records(pair);
            assert_eq!(before[1], after[1], "the twin of {case:?} was touched");
            assert!(!case.is_a_race() || before[0] == after[0], "kubelet had not finished with {case:?}");
            removed += usize::from(after[0].is_empty());
        }
        removed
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
        let certain = self.pairs.iter().filter(|(case, _)| !case.is_a_race());
        let outcomes = certain.map(|(case, names)| (case, names, names.each_ref().map(|name| outcome(*case, name))));
        let differing = outcomes.filter(|(.., [swept, twin])| swept != twin);
        differing
            .map(|(case, names, [swept, twin])| format!("{} {case:?}: {swept}, and its twin {twin}", names[0]))
            .collect()
    }
}

/// Returns the pods, and how many of them the agent removed during the outage.
pub fn play(cluster: &Cluster, round: usize, outage: Outage, cases: &[Case]) -> (Twins, usize) {
    let (twins, _left_alone) = Twins::start(cluster, round, cases);
    let ballast = (outage != Outage::KubeletStopped).then(|| add_locked_ballast(cluster, round));
    match outage {
        Outage::KubeletStopped => cluster.stop("kubelet"),
        Outage::Sunk => await_kubelet_sunk(cluster),
        Outage::SunkAndRestarted => {
            cluster.start("kubelet", &[]);
            cluster.await_kubelet_over_cap();
        }
    }
    let removed = twins.act_and_sweep(cluster);
    drop(ballast);
    match outage {
        Outage::KubeletStopped => cluster.start("kubelet", &[]),
        _ => sweep(cluster),
    }
    cluster.run_probe();
    (twins, removed)
}

fn sweep(cluster: &Cluster) {
    cluster.bilgepump("sweep --no-dry-run --retention 0s").exits(1).says("held by another bilgepump");
}

/// Returns the locks on the dead pods that hold the list over the cap.
pub fn add_locked_ballast(cluster: &Cluster, round: usize) -> Vec<File> {
    let numbers = cluster.add_ballast(1000 * round).into_iter();
    numbers.map(|number| cluster.lock_pod(&uid_of(&format!("job-{number}")))).collect()
}

/// This takes three minutes, for a kubelet that has not been sunk before.
pub fn await_kubelet_sunk(cluster: &Cluster) {
    until("kubelet has stopped syncing", || cluster.service("kubelet").log().contains("pleg was last seen active"));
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
