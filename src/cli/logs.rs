//! `logs`: what `kubectl logs` showed before the container's record went.

use std::io::{self, Write};
use std::slice;

use anyhow::{Context, Result, bail, ensure};
use bilgepump_common::output::log_prefix;
use tracing::warn;

use super::log_attempts::{Attempt, LoggedPod};
use super::log_files::LogFolder;
use super::output::{Out, Shortcomings};
use super::pod_name::{PodArgs, PodName};
use crate::config::Config;
use crate::gc::journal::{Journal, PodHistory};
use crate::host::pod_log::{Printed, View};
use crate::text::{causes, count, printable};

#[derive(clap::Args, Clone)]
pub struct Request {
    #[command(flatten)]
    pod: PodArgs,
    /// Which of the pods that have had this name [default: the one that started last]
    #[arg(long)]
    uid: Option<String>,
    /// Which container [default: the only one, or the pod's kubectl.kubernetes.io/default-container]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Every container, init containers too, in the order in which they started
    #[arg(long, conflicts_with = "container")]
    all_containers: bool,
    /// The attempt before the last
    #[arg(short, long)]
    previous: bool,
    /// Go by the last attempt on the disk, also if the pod has lost only superseded records
    #[arg(long)]
    latest: bool,
    /// Only the last N lines of each container; -1 means all
    #[arg(long, value_name = "N", default_value_t = -1, allow_negative_numbers = true, hide_default_value = true)]
    tail: i64,
    /// Begin each line with its time
    #[arg(long)]
    timestamps: bool,
    /// Begin each line with its pod and container; a run's log always has this
    #[arg(long)]
    prefix: bool,
}

pub fn run(config: &Config, request: &Request, out: &mut Out) -> Result<Shortcomings> {
    let (subject, folder) = (request.pod.subject()?, LogFolder::find(config));
    // Either source may be enough. Without the other, the command prints what it can, and falls short.
    let mut shortcomings = Vec::new();
    let journal = Journal::new(config).read(|entry| subject.has(entry)).map(|journal| journal.entries);
    let journal = journal.inspect_err(|error| shortcomings.push(format!("cannot read the journal: {}", causes(error))));
    let mut journal = PodHistory::group(journal.unwrap_or_default());
    if let Some(name) = subject.pod() {
        shortcomings.extend(print_pod(request, name, &journal, &folder, out));
        return Ok(shortcomings);
    }

    let is_wanted = |name: &str| request.container.as_ref().is_none_or(|wanted| wanted == name);
    journal.retain(|pod| pod.containers().any(|container| is_wanted(&container.name)));
    journal.retain(|pod| request.uid.as_ref().is_none_or(|uid| pod.uid.as_str() == uid));
    journal.sort_by_cached_key(|pod| pod.containers().filter_map(|container| container.started_at).min());
    shortcomings.extend(journal.is_empty().then(|| format!("the journal has no such container of {subject}")));
    for pod in &journal {
        let (uid, all_containers) = (Some(pod.uid.as_str().to_owned()), request.container.is_none());
        let request = Request { uid, all_containers, prefix: true, ..request.clone() };
        shortcomings.extend(print_pod(&request, subject.pod_named(pod.name()), slice::from_ref(pod), &folder, out));
    }
    Ok(shortcomings)
}

fn print_pod(
    request: &Request,
    name: PodName<'_>,
    journal: &[PodHistory],
    folder: &LogFolder,
    out: &mut Out,
) -> Shortcomings {
    let mut shortcomings = Vec::new();
    let folders = folder.pods_named(name).inspect_err(|error| shortcomings.push(causes(error.as_ref())));
    let pods = LoggedPod::gather(journal, folders.unwrap_or_default());

    let view = View { tail: request.tail.try_into().ok(), timestamps: request.timestamps };
    let mut print_one = |pod, last: &Attempt| {
        let prefix = request.prefix.then(|| log_prefix(name.pod, &last.container));
        print(folder, pod, request.attempt(pod, last)?, view, LogWriter { out, prefix, in_a_line: false })
    };
    let chosen = request.pod(&pods, name).and_then(|pod| Ok((pod, request.containers(pod, name)?)));
    let results = match chosen {
        // One log that is gone does not cost the others.
        Ok((pod, all)) => all.into_iter().map(|last| print_one(pod, last)).collect(),
        Err(error) => vec![Err(error)],
    };
    shortcomings.extend(results.into_iter().filter_map(Result::err).map(|error| causes(error.as_ref())));
    shortcomings
}

impl Request {
    fn pod<'a>(&self, pods: &'a [LoggedPod], name: PodName<'_>) -> Result<&'a LoggedPod> {
        let Some(pod) = pods.iter().rfind(|pod| self.uid.as_ref().is_none_or(|uid| pod.uid == *uid)) else {
            let uid = self.uid.as_ref().map(|uid| format!(" with the UID {uid}")).unwrap_or_default();
            bail!("the journal has no pod {name}{uid}, and neither has the pod log folder");
        };
        if let (None, [.., earlier, _]) = (&self.uid, pods) {
            let (all, earlier) = (count(pods.len(), "pod"), printable(&earlier.uid));
            warn!("this is the last of {all} that have had the name {name}; --uid {earlier} is the one before");
        }
        Ok(pod)
    }

    /// The last attempt of each container that is asked for.
    fn containers<'a>(&self, pod: &'a LoggedPod, name: PodName<'_>) -> Result<Vec<&'a Attempt>> {
        let all = pod.last_attempts();
        if let Some(when) = pod.logs_deleted_at.filter(|_| all.is_empty()) {
            bail!("the daemon deleted the logs of {name} at {when:.0}, because their disk was short");
        }
        ensure!(!all.is_empty(), "no container of {name} was collected, and none has a log file");
        let wanted = self.container.as_deref().or(pod.default_container.as_deref());
        if self.all_containers || (wanted.is_none() && all.len() == 1) {
            return Ok(all);
        }
        if let Some(&last) = all.iter().find(|last| Some(&*last.container) == wanted) {
            return Ok(vec![last]);
        }
        let mut names: Vec<&str> = all.iter().map(|last| &*last.container).collect();
        names.sort_unstable();
        bail!("name one of the known containers of {name} with -c: {}; or use --all-containers", names.join(", "))
    }

    fn attempt<'a>(&self, pod: &'a LoggedPod, last: &'a Attempt) -> Result<&'a Attempt> {
        let name = printable(&last.container);
        // Kubelet serves the later attempts of a pod that stays.
        if let Some(superseded) = pod.last_in_journal(&last.container).filter(|_| pod.lost_only_superseded)
            && !self.latest
        {
            warn!(
                "the pod has lost only superseded records, and this is the newest of {name}; `kubectl logs` and \
                 --latest have later ones"
            );
            return Ok(superseded);
        }
        if !self.previous {
            return Ok(last);
        }
        let number = last.number.checked_sub(1).with_context(|| format!("container {name} had no previous attempt"))?;
        pod.attempt(&last.container, number).with_context(|| {
            format!(
                "attempt {number} of container {name} is not in the journal, and has no file; kubelet drops an old \
                 attempt, with its log"
            )
        })
    }
}

/// Fails once the pipe is closed, so that the rest of a long log is not read for nobody.
struct LogWriter<'a> {
    out: &'a mut Out,
    prefix: Option<String>,
    in_a_line: bool,
}

impl Write for LogWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.out.stdout.is_closed() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let Some((prefix, line)) = self.prefix.as_ref().zip(bytes.split_inclusive(|&byte| byte == b'\n').next()) else {
            return self.out.write(bytes);
        };
        if !std::mem::replace(&mut self.in_a_line, !line.ends_with(b"\n")) {
            self.out.write_all(prefix.as_bytes())?;
        }
        self.out.write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn print(folder: &LogFolder, pod: &LoggedPod, attempt: &Attempt, view: View, mut writer: LogWriter<'_>) -> Result<()> {
    let log = folder.open(&attempt.path, pod.logs_deleted_at)?;
    let name = printable(&attempt.path.to_string_lossy()).into_owned();
    let rotated = count(log.rotated.len(), "rotated file");
    if log.is_all_rotated() {
        warn!("{name} is missing or empty, so this is from {rotated} beside it");
    } else if !log.rotated.is_empty() {
        warn!("earlier output is in {rotated} beside {name}");
    }

    let Printed { lines, skipped } = match log.print(view, &mut writer) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        printed => printed.with_context(|| format!("cannot print {name}"))?,
    };
    // The next log's prefix has to begin a line.
    if writer.in_a_line {
        writeln!(writer.out)?;
    }
    ensure!(lines > 0 || skipped == 0, "{name} is not in CRI's log format; read the file itself");
    if skipped > 0 {
        warn!("left out {} of {name}, for not being in CRI's log format", count(skipped, "line"));
    }
    Ok(())
}
