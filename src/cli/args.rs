//! The arguments, and their help.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use tracing::Level;

use super::pod_name::PodArgs;
use super::{config, doctor, history, list, logs};
use crate::config::{ProofMode, Sources};
use crate::logging::Format;
use crate::model::Cpus;
use crate::node::Access;
use crate::text::{assignment, is_name};

const EXAMPLES: &str = "\
Examples:
  bilgepump status                how close this node is to the cap
  bilgepump sweep --dry-run       what a sweep would remove, and why the rest stays
  bilgepump sweep --no-dry-run    rescue a node that is over the cap, even during a dry run
  bilgepump why NAMESPACE/POD     when a pod will go, or why it went
  bilgepump doctor                what is wrong with this node

Exit status: 0 done, 1 failed or fell short, 2 bad usage or config.";

/// Keeps finished containers from sinking a Kubernetes node, and etcd on the CPUs meant for it.
///
/// Kubelet lists every container in one gRPC message, and the node goes NotReady when that passes
/// 16 MiB. bilgepump lists the runtime at any size, and removes the records of pods that are
/// proven finished. On a node it finds the runtime's socket and kubelet's kubeconfig by itself.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// A settings file on top of /etc/bilgepump/config.toml; repeat it, and the later wins
    #[arg(long, global = true, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// The cluster's settings, which lie under the node's [default: the daemon's copy in state_dir]
    #[arg(long, global = true, value_name = "FILE", env = "BILGEPUMP_CLUSTER_CONFIG")]
    cluster_config: Option<PathBuf>,
    /// One setting on top of all files, such as gc.retention=1h; repeatable
    #[arg(long, global = true, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// The runtime's socket, as a path or a unix:// URL [default: detected]
    #[arg(long, global = true, value_name = "SOCKET", env = "CONTAINER_RUNTIME_ENDPOINT")]
    runtime_endpoint: Option<String>,
    /// Docker's socket, for an etcd that runs there [default: pin.docker_endpoint]
    #[arg(long, global = true, value_name = "SOCKET", env = "BILGEPUMP_DOCKER_ENDPOINT", hide_short_help = true)]
    docker_endpoint: Option<String>,
    /// Credentials that may list this node's pods [default: the pod's own, else kubelet's]
    #[arg(long, global = true, value_name = "FILE", env = "KUBECONFIG")]
    kubeconfig: Option<OsString>,
    /// This node's name in the cluster [default: kubelet's, else the host name]
    #[arg(long, global = true, value_name = "NAME", env = "NODE_NAME")]
    node_name: Option<String>,
    /// The form of the output
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    /// The form of the logs [default: text; for `run`, as --output]
    #[arg(long, global = true, value_name = "FORMAT")]
    pub log_format: Option<Format>,
    /// error, warn, info or debug [default: warn; for `run`, info]
    #[arg(long, global = true, value_name = "LEVEL")]
    pub log_level: Option<Level>,
    /// End standard error with the size of the output and the exit status, for the kubectl plugin to check
    #[arg(long, global = true, hide_short_help = true)]
    pub receipt: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the daemon: collect, pin, and serve /metrics, /healthz and /readyz
    Run(Collecting),
    /// Show both lists against the cap, who holds the bytes, what could be freed, and the pin
    ///
    /// In JSON, `memory` is what dead records are estimated to cost the runtime. It has `dead_bytes`,
    /// `after_sweep_bytes`, `limit_bytes`, `stays_over_limit`, and `measured`, which is false if their cost was
    /// not measured on this runtime.
    ///
    /// `estimate` is what finished pods cost kubelet and the runtime, scaled from a benchmark on containerd. Its
    /// `due` is what a sweep would give back, `retained` what a shorter retention would, and `pod_objects` what only
    /// deleting the pods does. Each has `millicores` and `memory_bytes`. It is null without whole lists and proof,
    /// and runtime proof sees no Pod objects.
    ///
    /// `planned_by_namespace` has the pods that a sweep would take of ten namespaces, and of the rest as _other. Each
    /// has `due`, `early` and `youngest_early_age_seconds`.
    Status,
    /// List every container or sandbox, at any size
    List {
        what: list::What,
        #[command(flatten)]
        filter: list::Filter,
    },
    /// Remove what is proven finished and due, once; this also rescues a node over the cap
    ///
    /// Pods go whole, and `kubectl logs` stops working for them. Under pressure they go before
    /// their retention has passed. A sweep that is cut short is resumed by the next.
    ///
    /// If the settings say gc.dry_run, it removes nothing without --no-dry-run. If a settings file says
    /// so and the node is over the cap, it exits 1, since the node was not rescued. --dry-run or
    /// --set gc.dry_run=true on the command line asks for a dry run, so that is no failure: it exits 1
    /// only if a real sweep would fall short too.
    ///
    /// After Ctrl-C or SIGTERM it finishes the pods that it has begun. A second signal stops it at once.
    ///
    /// In JSON, `next_steps` has what is left for you to do, and `given_up` the pods that went by --give-up. If a
    /// list stays over the cap, `shortfall.give_up` has the fewest pods that would have to be given up, whatever
    /// that would cost their owners.
    ///
    /// A dry run also lists the log files that the daemon would delete, as `logs` in JSON. Each pod has
    /// `due_at` and `decided_by`, which `bilgepump why --help` explains. `estimate` is as for `status`, so
    /// --retention shows what a shorter one would give back.
    Sweep {
        #[command(flatten)]
        flags: Collecting,
        /// If a list stays over the cap, stop and remove this pod, which you have deleted; repeatable
        ///
        /// Its containers get its grace period. A waking kubelet may start it again, so the sweep then stays
        /// until kubelet has finished deleting it, which can take minutes. Cordon the node first, or its
        /// owner may put another pod there.
        #[arg(long, value_name = "NAMESPACE/POD", value_parser = namespaced, conflicts_with = "dry_run")]
        give_up: Vec<String>,
    },
    /// Say when a pod will go and which setting decides that, or when and why it went
    ///
    /// It only reads, and answers from the journal alone if the runtime is down. It exits 1 if it
    /// finds nothing of the pod, which may be on another node or yet to start. If several pods have had
    /// the name, it shows each, the newest first. With -n it also takes a run, which is KIND/NAME of a job,
    /// cronjob, workflow, taskrun or pipelinerun, and shows its pods on this node.
    ///
    /// JSON has `node`, `namespace`, `pod` or `run`, `paused`, `problems`, `complete`, which is false if not
    /// everything could be read, and `pods`. Each of those has `pod`, `uid` and the next four fields, of which
    /// the first three can be null.
    ///
    /// `here` is for a pod that is on the node: `verdict`, `reason`, `meaning`, `age_seconds`, `due_at`,
    /// `decided_by`, `may_go_early`, `goes` in words, and how many records are due as `superseded`.
    ///
    /// `removed` is for one that was collected: `removed_at`, `reason`, `meaning`, `early`,
    /// `early_by_seconds`, `age_seconds`, `due_at`, `decided_by` and `owner`.
    ///
    /// `superseded` says how many `records` went while the pod stayed, and `last_removed_at`.
    ///
    /// `logs` gives each collected `container`, its last `attempt`, whether the log is `readable`, and if
    /// not, the `problem`.
    ///
    /// `decided_by` says what gave the pod its retention. Its `setting` is gc.retention,
    /// gc.failed_retention, gc.rules, bilgepump/retention, or gc.max_pod_retention if that cut down what
    /// the pod asked for. `match` has a rule's `namespace` and `selector`. `retention` is a duration, never
    /// or keep. Under gc.retention=auto, `newest` is 10: past its retention, the pod stays while it is among that
    /// many of its namespace's newest finished pods on this node. `layer` is default, cluster, node, file, flag or
    /// pod, and `source` is the file and line.
    ///
    /// An unfinished pod shows the retention that it will get if it succeeds. It has no `due_at`, nor has a
    /// pod whose retention has no end, or that stays as one of the newest. A deleted pod has neither field, since it
    /// goes at once.
    Why(PodArgs),
    /// Show what was removed, how it had ended, and why it went
    ///
    /// It prints a row for each container, oldest removal first, and needs neither the runtime nor the API
    /// server. If a pod went early, WAS DUE says when its retention would have ended. No owner is recorded
    /// for a deleted pod, or under runtime proof.
    ///
    /// JSON has `node` and `entries`. An entry has `removed_at`, `namespace`, `pod`, `uid`, `reason`,
    /// `failed`, `sandboxes` and `containers`, each with `id`, `name`, `attempt`, `exit_code`,
    /// `exit_reason`, `started_at`, `finished_at` and `log_path`. Where they are known, it also has `owner`
    /// with `kind` and `name`, `runs`, `node`, `default_container`, `age_seconds`, `due_at` and `decided_by`, which
    /// `bilgepump why --help` explains. An entry with the reason `log_disk` has no records, and gives
    /// `deleted_log_bytes`.
    ///
    /// With --summary, JSON has `runs` in place of `entries`. Each has `namespace`, `run`, `pods`, `failed`, `early`,
    /// `youngest_early_age_seconds`, `pods_by_reason`, `logs_deleted` and `last_removed_at`. A pod counts once, under
    /// the run that --owner names, else under its widest, else under its owner.
    History(history::Filter),
    /// Print a container's log as `kubectl logs` did, also once its record is gone
    ///
    /// It looks in the journal and in kubelet's pod log folder, so it also finds a log whose record
    /// something else removed. If either cannot be read, it prints what the other shows, and exits 1.
    ///
    /// Of a run it prints the pods that were collected on this node, in the order in which they started.
    ///
    /// Where kubectl would take the first of several containers, this lists them and exits 1. The default
    /// container is known only for a pod that was collected under API proof. Of a pod that has lost only
    /// superseded records, it prints the newest of those, unless you give --latest.
    ///
    /// Like kubelet, it reads the current file, and --tail counts each 16 KiB part of a long line as a line.
    /// If that file is missing or empty, it prints the rotated ones. Lines that are not in CRI's format are
    /// left out with a warning, and it exits 1 if there are no others.
    Logs(logs::Request),
    /// Check this node, and give the evidence and a remedy for each finding
    ///
    /// It covers headroom, what dead pods have left, the control plane, pod slots, the way that metrics-server
    /// takes to kubelet, and the agent itself. It only reads, and goes on without the API server. A failure makes it exit 1.
    ///
    /// Headroom: list_near_cap is past gc.high_watermark, and list_streamed is over the cap with a kubelet
    /// that streams its lists. finished_pods_pile_up is from a tenth of the cap. runtime_memory_high is from
    /// a fifth of the node's memory, and runtime_memory_growing is CRI-O over the cap. oom_kills is a kill
    /// within the hour, by the node's limit or a container's own. Its time comes from /dev/kmsg, which takes
    /// root on the host.
    ///
    /// Leftovers: an address or a shim counts once it is five minutes old, or sooner if there are more than starting
    /// pods account for. pod_stop_failing is a second failure in kubelet's log, and pod_stuck_terminating is two
    /// minutes past the grace period. writable_layers_fill_disk is 2% or more of a disk that is 85% full, in bytes or
    /// inodes. etcd_near_quota is from 90%. daemon_failing is a failure that has lasted for five seconds, and has
    /// come again if the daemon has tried again.
    ///
    /// Each control-plane component gets the first of these that holds, and k3s and MicroShift are each one.
    /// short_of_memory: it was OOM-killed within the hour, uses 95% of its limit, stalls on memory 10% of the
    /// time (cgroup v2 only), or the node has under 5% available. short_of_disk: it waits for I/O half of the
    /// time, and is not throttled. short_of_cpu: it is throttled in a quarter of its periods, or waits for a
    /// CPU a quarter of the time and longer than it runs. control_plane_restarting is an exit within the hour.
    ///
    /// pod_slots_low and pod_memory_full begin at 90%. Kubelet counts as reachable if it answers with any
    /// HTTP status. node_name_elsewhere means that the name resolves to another machine. api_unused
    /// means runtime proof, and api_limited that some events cannot be posted or the pod slots cannot be read.
    ///
    /// JSON has `node`, `failures` and `findings`, each with `code`, `severity`, `subject`, `evidence`,
    /// `remedy`, and any `items`.
    Doctor(doctor::Request),
    /// Pin etcd to a set of CPUs, once
    ///
    /// The pin outlives this command, but not a restart of etcd. To keep it, set pin.cpus for the daemon.
    /// It exits 1 if the pin is refused or the host's processes cannot be seen, and 2 if the list is malformed
    /// or names an offline CPU.
    Pin {
        /// A list such as 0-3,8, or "reserved", or "shared" [default: pin.cpus]
        #[arg(long, value_name = "SET", allow_hyphen_values = true)]
        cpus: Option<Cpus>,
        /// Give etcd its original CPUs back, less those that are now exclusive
        #[arg(long, conflicts_with = "cpus")]
        undo: bool,
    },
    /// Check or show the settings
    ///
    /// A duration needs a unit, as in 90s, 1h30m, 1.5h, 7d, "2 weeks" or PT1H; months and years are refused.
    /// A retention may also be never, and gc.retention auto. A share is "50%" or 50, and not 0.5. A size is 64MiB, 64Mi
    /// or 64MB, from 64 KiB to 4 GiB. gc.max_memory is a share above 0 with its % sign, or a size from 1 MiB. An
    /// address is 0.0.0.0:20260, :20260, 20260, localhost:20260 or `[::]:20260`. A socket is a path or a unix:// URL.
    /// An empty string unsets a key that has no fixed default.
    ///
    /// A file is TOML of up to 1 MiB, in UTF-8 or UTF-16. A pipe is read once, and an empty one is an error.
    ///
    /// The runtime's socket is kubelet's own. If kubelet names none, it is the one that answers among the usual
    /// paths of containerd, CRI-O, cri-dockerd, k3s, RKE2, k0s and MicroK8s. In the chart's pod, it is the one among
    /// those that runs that pod. The node's name is kubelet's
    /// --hostname-override, else the name in its certificate, else the host name. Kubelet's flags are trusted
    /// only if root runs it, in the host's PID namespace and outside every pod. The API server is reached
    /// directly, whatever HTTPS_PROXY says.
    #[command(subcommand)]
    Config(config::Command),
    /// Print shell completions or the man page
    Generate { what: Artifact },
    /// Print a page that a daemon serves, for a kubectl plugin that cannot reach its port
    #[command(hide = true)]
    Metrics {
        address: String,
        #[arg(default_value = "/metrics")]
        route: String,
    },
    /// Say for each node that its agent is ready or why not, for `helm test`
    #[command(hide = true)]
    Rollout {
        namespace: String,
        release: String,
        /// The release's ConfigMaps
        settings: Vec<PathBuf>,
    },
}

#[derive(Args)]
pub struct Collecting {
    /// Give each pod's verdict and reason, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Remove, although the settings say gc.dry_run
    #[arg(long, conflicts_with = "dry_run")]
    no_dry_run: bool,
    /// What shows that a pod has finished [default: gc.proof]
    #[arg(long)]
    proof: Option<ProofMode>,
    /// How long a finished pod stays, such as 1h, 0s, never or auto [default: gc.retention]
    #[arg(long, value_name = "DURATION")]
    retention: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Artifact {
    Bash,
    Zsh,
    Fish,
    Man,
}

fn namespaced(text: &str) -> Result<String, &'static str> {
    let is_name = text.split_once('/').is_some_and(|(namespace, pod)| is_name(namespace) && is_name(pod));
    is_name.then(|| text.to_owned()).ok_or("write NAMESPACE/POD, such as default/job-x7k2p")
}

impl Cli {
    /// Of a global flag that is given on both sides of the command, clap keeps only one side's
    /// values. A file of keep rules must not be lost that way.
    pub fn gathered(mut self) -> Self {
        let words: Vec<OsString> = std::env::args_os().skip(1).take_while(|word| word != "--").collect();
        let values = |flag: &'static str| {
            words
                .iter()
                .enumerate()
                .filter_map(|(index, word)| match word.to_str()?.strip_prefix(flag)? {
                    "" => words.get(index + 1).cloned(),
                    rest => rest.strip_prefix('=').map(OsString::from),
                })
                .collect::<Vec<_>>()
        };
        self.options.config = values("--config").into_iter().map(PathBuf::from).collect();
        self.options.set = values("--set").iter().filter_map(|word| assignment(word.to_str()?).ok()).collect();
        self
    }

    pub fn sources(&self) -> Sources {
        let options = &self.options;
        let socket = |given: &Option<String>| given.clone().filter(|socket| !socket.is_empty());
        let mut named = vec![
            ("runtime.endpoint", socket(&options.runtime_endpoint)),
            ("pin.docker_endpoint", socket(&options.docker_endpoint)),
        ];
        if let Command::Run(flags) | Command::Sweep { flags, .. } = &self.command {
            named.push(("gc.dry_run", flags.dry_run.then(|| "true".to_owned())));
            named.push(("gc.dry_run", flags.no_dry_run.then(|| "false".to_owned())));
            named.push(("gc.proof", flags.proof.map(|proof| proof.to_string())));
            named.push(("gc.retention", flags.retention.clone()));
        }
        let named = named.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        let flags = options.set.iter().cloned().chain(named).collect();
        Sources::new(options.cluster_config.clone(), options.config.clone(), flags)
    }

    pub fn access(&self) -> Access {
        let kubeconfig = self.options.kubeconfig.clone().filter(|paths| !paths.is_empty());
        Access { kubeconfig: kubeconfig.map(PathBuf::from), node_name: self.options.node_name.clone() }
    }
}
