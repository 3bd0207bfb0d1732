//! The arguments, and their help.

use std::ffi::OsString;
use std::time::Duration;

use bilgepump_common::retention::{Retention, retention};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};

use crate::text::{assignment, duration, is_name};

const EXAMPLES: &str = "\
Examples:
  kubectl bilgepump nodes                     every node, fullest first, and what a dry run would remove
  kubectl bilgepump top                       whose pods fill the nodes, and how long their logs last
  kubectl bilgepump keep job/load --for 3d    keep a run's logs; a tenant may do this
  kubectl bilgepump why -n etl load-7         why a pod stays or went
  kubectl bilgepump logs -n etl job/load      a run's logs, collected or not
  kubectl bilgepump rescue worker-3           bring back a node that is over the cap

A run is KIND/NAME, where the kind is job, cronjob, workflow, taskrun or pipelinerun.

Exit status: 0 done, 1 failed or fell short, 2 bad usage or config.";

/// Kubectl's flags that choose a cluster and a login, each with its value and its help. They are handed on unread.
const KUBECTL_FLAGS: [(&str, &str, &str); 19] = [
    ("kubeconfig", "FILE", "The kubeconfig to use"),
    ("context", "NAME", "The kubeconfig's context to use"),
    ("cluster", "NAME", "The kubeconfig's cluster to use"),
    ("user", "NAME", "The kubeconfig's user to use"),
    ("as", "USER", "The user or service account to impersonate"),
    ("as-group", "GROUP", "A group to impersonate; repeatable"),
    ("as-uid", "UID", "The UID to impersonate"),
    ("server", "URL", "The API server's address and port"),
    ("token", "TOKEN", "A bearer token for the API server"),
    ("username", "NAME", "The name for basic authentication"),
    ("password", "PASSWORD", "The password for basic authentication"),
    ("certificate-authority", "FILE", "The certificate of the authority that signed the API server's"),
    ("client-certificate", "FILE", "The client's certificate for TLS"),
    ("client-key", "FILE", "The client's key for TLS"),
    ("tls-server-name", "NAME", "The name to expect in the API server's certificate [default: its host name]"),
    ("request-timeout", "DURATION", "How long kubectl waits for one request, such as 30s [default: no limit]"),
    ("cache-dir", "FOLDER", "The folder of kubectl's cache"),
    ("insecure-skip-tls-verify", SWITCH, "Do not check the API server's certificate, which is insecure"),
    ("disable-compression", SWITCH, "Ask the API server not to compress its replies"),
];
/// The first few of them are in the short help too.
const USUAL_KUBECTL_FLAGS: usize = 6;
const SWITCH: &str = "BOOL";

/// Inspects and rescues the nodes on which bilgepump runs, through kubectl and with no SSH.
///
/// `keep` needs only a tenant's `edit` role in the pods' namespace. Every other command needs the right to list pods,
/// in the whole cluster or in the `--agent-namespace`. `nodes` and `top` also need list nodes, and get pods/proxy in
/// the agents' namespace. They use create pods/exec there for `--set` or a closed port, and list daemonsets and events
/// to say why an agent is not running. `rescue` needs patch pods and get events there, get nodes, and get leases in
/// kube-node-lease. `--give-up` adds patch nodes and list pods in the whole cluster, and create pods/eviction, get jobs
/// and list poddisruptionbudgets where its pods are. The others need get pods and create pods/exec in the agents'
/// namespace, which is root on the node. `why` and `logs` need get pods in the pod's namespace, unless you give
/// `--node`, and list pods there for a run. `logs` needs get pods/log; for what was not collected, those are all that
/// it needs. `history`, and the search for a deleted pod, need list nodes unless you give `--node`. On a 403 the plugin
/// names the right that is missing.
#[derive(Parser)]
#[command(version, bin_name = "kubectl bilgepump", after_help = EXAMPLES, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The pod's namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = name)]
    pub namespace: Option<String>,
    /// The agents' namespace [default: whichever has them]
    #[arg(long, global = true, value_name = "NAMESPACE", env = "BILGEPUMP_NAMESPACE", value_parser = name)]
    pub agent_namespace: Option<String>,
    /// How long an agent has to answer [default: 5s for nodes, no limit for rescue and a log, else 2m]
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// The form of the output
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    #[arg(skip)]
    pub kubectl_flags: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show every node against the cap, fullest first, and what would go
    ///
    /// CONTAINERS and SANDBOXES are each list's share of the cap at the agent's last pass. MODE is collecting,
    /// dry run, or off if collection is disabled or waits for its settings to settle. WOULD GO counts the pods
    /// that the last plan would remove. YOUNGEST EARLY is the age and namespace of the youngest pod that went
    /// early in the last hour, or would now. PIN says whether etcd is pinned, where that is wanted. Each node
    /// names ten namespaces, and counts the rest as _other. EST. COST estimates the idle CPU and the
    /// memory that collecting every finished pod would give back; `bilgepump help status` has its JSON, `estimate`.
    ///
    /// It exits 1 if an agent cannot be read or no node has one, and not because a node is full.
    ///
    /// In JSON, each of `nodes` has `agent`, which is `answered`, `absent`, `not_running`, `ambiguous`,
    /// `forbidden`, `too_old` or `silent`. If all are silent, a firewall or the chart's metrics.address may keep
    /// the API server from their port. The other commands do not need that port.
    Nodes(NodesRequest),
    /// Show whose pods fill the nodes, and how long their logs really last
    ///
    /// It has a row for each namespace, or for the one that -n names. PODS and HELD are its pods and their bytes in
    /// both lists, running or not. NEWEST are those that are past their retention, and stay as its ten newest finished
    /// pods on a node. FULLEST NODE is where it takes the largest share of the cap. The other columns are
    /// of its pods that were collected in the last 24 hours: how many went when DUE and how many EARLY, and the mean
    /// and the SHORTEST time from a pod's end until `kubectl logs` stopped working. Each node names 1,000 namespaces,
    /// and counts the rest as _other. A node whose agent cannot be read is named, and makes it exit 1.
    ///
    /// JSON has `hours`, `failed_nodes` and `namespaces`, each with `namespace`, `pods`, `newest_pods`,
    /// `container_bytes`, `sandbox_bytes`, `nodes`, `fullest_node`, `fullest_node_bytes`, `removed_due`,
    /// `removed_early`, `mean_log_seconds` and `shortest_log_seconds`.
    Top(Selection),
    /// Keep the logs of a run's pods, or of one pod, for longer
    ///
    /// It sets the annotations bilgepump/retention and bilgepump/retention-at-least, and never shortens what a pod
    /// has. It says which pods were collected already, which are yet to be made, whether the node allows less than you
    /// ask, and whether their owner deletes them sooner, as far as your rights show it. It exits 1 if a pod could not
    /// be annotated, if kubelet does not confirm its log, if its node ignores the annotation, or if none was left to
    /// keep.
    ///
    /// JSON has `namespace`, `notes` and `pods`, each with `pod`, `retention`, `until`, `may_be_deleted`, `error` and
    /// a `state` of kept, already_kept, unconfirmed, ignored, collected, deleted or failed. `until` is what the
    /// annotation asks for, or less if the node's limit or the owner's time to live is less. `may_be_deleted` means
    /// that the owner may delete the pod before that, as a CronJob does when later Jobs end.
    Keep(KeepRequest),
    /// Say why a pod or a run stays and when it will go, or when and why it went
    ///
    /// If the API no longer has the pod, this searches the nodes' journals, and takes the latest pod of that
    /// name. `bilgepump help why` lists the JSON fields.
    ///
    /// A run gets a row for each pod. Only the nodes on which the API has one of them are asked, unless it has none;
    /// `history --owner` asks every node. JSON has `namespace`, `run` and `pods`, each with its `node`.
    Why(PodRequest),
    /// Print the log of a pod or a run, whether it was collected or not
    ///
    /// Of a run it prints every container that has started, pod by pod in the order in which those started.
    ///
    /// It asks kubelet first, and then the node's agent for the log's file. With `--node` it also finds the files
    /// of a pod that no journal has. A log that was cut short is printed, and makes it exit 1.
    Logs(LogRequest),
    /// Show what was removed on all nodes, oldest first
    ///
    /// A node that fails is named and makes it exit 1, and the others are still shown. `bilgepump help history`
    /// lists the JSON fields.
    History(HistoryFilter),
    /// Check a node, and give the evidence and a remedy for each finding
    Doctor {
        /// The node to check
        #[arg(value_parser = node_name)]
        node: String,
    },
    /// Sweep a node, also if its agent is in a dry run, and wait until it is Ready
    ///
    /// This removes the records of finished pods, and `kubectl logs` stops working for them. The agent's
    /// settings stay as they are. It does so on a healthy node too.
    ///
    /// The order goes through the API server, so it works even where kubelet refuses `kubectl exec`. If a list
    /// stays over the cap, it names the pods that hold it, and exits 1 at once. Ctrl-C ends the wait, but a sweep
    /// that has begun may go on.
    ///
    /// It succeeds only if kubelet has been heard from since the sweep, and the lists are still under the cap. If
    /// another rescue is at work on the node, it waits for that.
    ///
    /// Its JSON is that of `bilgepump sweep`, with `ready`, the pods that it has `evicted`, and whether it leaves the
    /// node `cordoned`. With --give-up it also has `plan`, which gives each pod's `cost`, and `in_the_way`, whose
    /// `cost` is why that pod may not be evicted.
    Rescue(RescueRequest),
}

#[derive(Args, Clone)]
pub struct Selection {
    /// Only the nodes with these labels, such as pool=batch
    #[arg(short = 'l', long, value_name = "LABELS")]
    pub selector: Option<String>,
}

#[derive(Args)]
pub struct NodesRequest {
    #[command(flatten)]
    pub selection: Selection,
    /// Show what would go with this setting on top of each node's, such as gc.retention=6h; repeatable
    ///
    /// It changes no setting, and removes nothing. Each agent's pod lists its runtime once more, so this needs the
    /// right to create pods/exec there.
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub set: Vec<String>,
}

/// A pod or a run.
#[derive(Clone)]
pub struct Target {
    /// What stands before a `/`: a namespace or a kind.
    pub prefix: Option<String>,
    pub name: String,
}

#[derive(Args)]
pub struct KeepRequest {
    /// A run, such as pipelinerun/build-7, or a pod
    #[arg(value_name = "RUN|POD", value_parser = target)]
    pub target: Target,
    /// How long after its end each pod is to stay, such as 3d; never asks for the most that is allowed
    #[arg(long = "for", value_name = "DURATION", default_value = "7d", allow_hyphen_values = true, value_parser = length)]
    pub length: String,
}

#[derive(Args, Clone)]
pub struct PodRequest {
    /// A pod, as NAME or NAMESPACE/NAME, or a run, such as job/nightly
    #[arg(value_parser = target)]
    pub pod: Target,
    /// The pod's node [default: the API's word, else the node whose journal has the pod]
    #[arg(long, value_parser = node_name, conflicts_with = "selector")]
    pub node: Option<String>,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Args, Clone)]
pub struct LogRequest {
    #[command(flatten)]
    pub target: PodRequest,
    /// Which container [default: the pod's default container, else its first]
    #[arg(short, long, value_name = "NAME", value_parser = name)]
    pub container: Option<String>,
    /// Every container in turn
    #[arg(long, conflicts_with = "container")]
    pub all_containers: bool,
    /// The attempt before the last
    #[arg(short, long)]
    pub previous: bool,
    /// Only the last N lines; -1 means all
    #[arg(long, value_name = "N", default_value_t = -1, allow_negative_numbers = true, hide_default_value = true)]
    pub tail: i64,
    /// Begin each line with its time
    #[arg(long)]
    pub timestamps: bool,
    /// Begin each line with its pod and container; a run's log always has this
    #[arg(long)]
    pub prefix: bool,
}

#[derive(Args)]
pub struct HistoryFilter {
    /// Every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only this node
    #[arg(long, value_parser = node_name, conflicts_with = "selector")]
    pub node: Option<String>,
    #[command(flatten)]
    pub selection: Selection,
    /// Only pods whose name begins with this
    #[arg(long, value_name = "NAME")]
    pub pod: Option<String>,
    /// Only pods of the run or owner with this KIND/NAME or NAME, such as cronjob/nightly
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,
    /// Only what was removed within this time, such as 2h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub since: Option<Duration>,
    /// Only pods that failed, or in which a container did
    #[arg(long)]
    pub failed: bool,
    /// A row for each run, with how many of its pods went early, and why
    #[arg(long)]
    pub summary: bool,
}

#[derive(Args)]
pub struct RescueRequest {
    /// The node to sweep
    #[arg(value_parser = node_name)]
    pub node: String,
    /// A setting for this sweep alone, such as gc.min_age=0s; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub set: Vec<String>,
    /// If finished pods are not enough, cordon the node and evict others; it shows what each costs, and asks
    #[arg(long)]
    pub give_up: bool,
    /// Do not ask; without this and without a terminal, --give-up only shows its plan
    #[arg(short, long, requires = "give_up")]
    pub yes: bool,
    /// How long to wait for Ready after the sweep
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    pub wait: Duration,
}

impl Cli {
    /// Kubectl's flags are not `global`, or clap would keep the `--as-group`s of only one side of the command.
    pub fn from_command_line() -> Self {
        let mut command = Self::command().args(kubectl_flags()).mut_subcommands(|sub| sub.args(kubectl_flags()));
        let matches = command.get_matches_mut();
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let sides = [Some(&matches), matches.subcommand().map(|(_, matches)| matches)];
        cli.options.kubectl_flags = sides.into_iter().flatten().flat_map(given_kubectl_flags).collect();
        if matches!(cli.command, Command::Logs(_)) && cli.options.output == Format::Json {
            command.error(ErrorKind::ArgumentConflict, "a log is printed as it was written, and not as JSON").exit();
        }
        cli
    }
}

fn kubectl_flags() -> impl Iterator<Item = Arg> {
    KUBECTL_FLAGS.into_iter().enumerate().map(|(position, (name, value, help))| {
        let flag = Arg::new(name).long(name).short((name == "server").then_some('s')).action(ArgAction::Append);
        let flag = flag.value_parser(clap::value_parser!(OsString)).value_name(value).help(help);
        let flag = flag.help_heading("As in kubectl").hide_short_help(position >= USUAL_KUBECTL_FLAGS);
        if value == SWITCH { flag.num_args(0..=1).require_equals(true).default_missing_value("true") } else { flag }
    })
}

fn given_kubectl_flags(matches: &ArgMatches) -> impl Iterator<Item = OsString> {
    KUBECTL_FLAGS.into_iter().flat_map(|(name, ..)| {
        matches.get_many::<OsString>(name).into_iter().flatten().map(move |value| {
            let mut flag = OsString::from(format!("--{name}="));
            flag.push(value);
            flag
        })
    })
}

fn setting(text: &str) -> Result<String, &'static str> {
    assignment(text).map(|_| text.to_owned())
}

/// A name becomes part of a URL and of a command line.
fn name(text: &str) -> Result<String, &'static str> {
    is_name(text)
        .then(|| text.to_owned())
        .ok_or("a name in Kubernetes has only lower-case letters, digits, '-' and '.'")
}

/// Also as `kubectl get -o name` prints it.
fn node_name(text: &str) -> Result<String, &'static str> {
    name(text.strip_prefix("node/").unwrap_or(text))
}

fn target(text: &str) -> Result<Target, &'static str> {
    let text = text.strip_prefix("pod/").unwrap_or(text);
    let (prefix, rest) = text.split_once('/').map_or((None, text), |(prefix, rest)| (Some(prefix), rest));
    // A kind may have capitals.
    prefix.map(|prefix| name(&prefix.to_lowercase())).transpose()?;
    Ok(Target { prefix: prefix.map(str::to_owned), name: name(rest)? })
}

/// The annotation gets the text as it was typed.
fn length(text: &str) -> Result<String, String> {
    match retention(text.trim())? {
        Retention::ZERO => Err(format!("{text:?} keeps nothing; write a duration such as 3d")),
        _ => Ok(text.trim().to_owned()),
    }
}
