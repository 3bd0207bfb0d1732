//! The arguments, and their help.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use tracing::Level;

use super::pod_name::PodArgs;
use super::{config, history, list, logs};
use crate::config::{ProofMode, Sources};
use crate::logging::Format;
use crate::model::Cpus;
use crate::node::Access;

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
    Sweep(Collecting),
    /// Say when a pod will go and which setting decides that, or when and why it went
    ///
    /// It only reads, and answers from the journal alone if the runtime is down. It exits 1 if it
    /// finds nothing of the pod.
    Why(PodArgs),
    /// Show what was removed, how it had ended, and why it went
    History(history::Filter),
    /// Print a container's log as `kubectl logs` did, also once its record is gone
    Logs(logs::Request),
    /// Check this node, and give the evidence and a remedy for each finding
    ///
    /// It covers headroom, the control plane, pod slots, the way that metrics-server takes to kubelet,
    /// and the agent itself. It only reads, and goes on without the API server. A failure makes it exit 1.
    Doctor {
        /// The cluster's DNS server [default: kubelet's clusterDNS]
        #[arg(long, value_name = "IP[:PORT]", value_parser = resolver)]
        resolver: Option<SocketAddr>,
    },
    /// Pin etcd to a set of CPUs, once
    ///
    /// The pin outlives this command, but not a restart of etcd. To keep it, set pin.cpus for the daemon.
    Pin {
        /// A list such as 0-3,8, or "reserved", or "shared" [default: pin.cpus]
        #[arg(long, value_name = "SET", allow_hyphen_values = true)]
        cpus: Option<Cpus>,
        /// Give etcd its original CPUs back, less those that are now exclusive
        #[arg(long, conflicts_with = "cpus")]
        undo: bool,
    },
    /// Check or show the settings
    #[command(subcommand)]
    Config(config::Command),
    /// Print shell completions or the man page
    Generate { what: Artifact },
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
    /// How long a finished pod stays, such as 1h, 0s or never [default: gc.retention]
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

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, such as gc.retention=1h")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

fn resolver(text: &str) -> Result<SocketAddr, std::net::AddrParseError> {
    text.parse().or_else(|_| text.parse().map(|ip: IpAddr| (ip, 53).into()))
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
        if let Command::Run(flags) | Command::Sweep(flags) = &self.command {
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
