//! One look at the pin, and the change that it calls for. The commands and the daemon share it.

use std::time::{Duration, Instant};

use tracing::warn;

use super::cpuset::CpuSet;
use super::discover::{Etcd, Owner, discover, suspects};
use super::plan::{Cpus, Machine};
use super::record::{self, Record};
use super::report::{Cause, Refusal, Report, State};
use crate::backoff::Backoff;
use crate::config::Config;
use crate::cri::Locator;
use crate::host::{Host, Kubelet};
use crate::text::causes;

/// A container's process appears a moment before its owner reports it, so the first retries are quick.
const SEARCH_AGAIN: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_mins(1));
/// For a set that the kernel ignores, and for a search that could not ask everyone.
const TRY_AGAIN: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Changes nothing.
    Observer,
    Command,
    Daemon,
}

/// Remembers what it has found, so that checking a correct pin reads a few files and calls nothing.
pub struct Pinner {
    role: Role,
    host: Host,
    locator: Locator,
    etcd: Option<Etcd>,
    kubelet: Option<Kubelet>,
    miss: Option<Miss>,
    ignored: Option<(i32, CpuSet, Instant, Refusal)>,
    /// The record, if it could not be stored.
    unsaved: Option<Record>,
}

/// A search that found no etcd among these processes.
struct Miss {
    suspects: Vec<i32>,
    refusal: Option<Refusal>,
    backoff: Backoff,
    until: Instant,
}

impl Pinner {
    pub fn new(role: Role) -> Self {
        Self {
            role,
            host: Host::real(),
            locator: Locator::default(),
            etcd: None,
            kubelet: None,
            miss: None,
            ignored: None,
            unsaved: None,
        }
    }

    /// Forgets what depends on the settings.
    pub fn reconsider(&mut self) {
        *self = Self { unsaved: self.unsaved.take(), ..Self::new(self.role) };
    }

    /// Brings etcd to `cpus` or, with `None`, back to what it had.
    pub async fn reconcile(&mut self, config: &Config, cpus: Option<&Cpus>) -> Report {
        let mut report =
            Report { state: if cpus.is_some() { State::Unpinned } else { State::Off }, ..Report::default() };
        report.refusal = self.try_reconcile(config, cpus, &mut report).await.err().or(report.refusal.take());
        report
    }

    async fn try_reconcile(
        &mut self,
        config: &Config,
        cpus: Option<&Cpus>,
        report: &mut Report,
    ) -> Result<(), Refusal> {
        let record =
            match self.unsaved.clone().map_or_else(|| record::load(&config.state_dir), |record| Ok(Some(record))) {
                Err(error) if cpus.is_none() => return Err(Cause::Unknown.by()(error)),
                record => record.unwrap_or_default(),
            };
        if cpus.is_none() && !record.as_ref().is_some_and(|record| record.by_daemon || self.role != Role::Daemon) {
            return Ok(());
        }
        let Some(etcd) = self.find(config).await? else {
            report.state = State::NoEtcd;
            return Ok(());
        };
        let (record, other) = match record {
            Some(record) if record.target != etcd.target => (None, Some(record)),
            record => (record, None),
        };
        let result = self.bring(&etcd, config, cpus, record, report).await;
        if let Some(other) = other.filter(|_| self.role != Role::Observer && report.state == State::Pinned) {
            warn!("{} is no longer looked after, and keeps any pin; it began on CPU {}", other.target, other.original);
        }
        // An owner that fails may have been replaced, so look for it afresh.
        if !result.as_ref().is_err_and(|refusal| refusal.cause == Cause::Failed) {
            self.etcd = Some(etcd);
        }
        result
    }

    async fn find(&mut self, config: &Config) -> Result<Option<Etcd>, Refusal> {
        let holds =
            |etcd: &Etcd| etcd.process.is_alive() && etcd.doubted.is_none_or(|since| since.elapsed() < TRY_AGAIN);
        if let Some(etcd) = self.etcd.take().filter(holds) {
            return Ok(Some(etcd));
        }
        let suspects = suspects(&self.host);
        let pids: Vec<i32> = suspects.iter().map(|process| process.pid()).collect();
        self.miss.take_if(|miss| miss.suspects != pids);
        if let Some(miss) = self.miss.as_ref().filter(|miss| Instant::now() < miss.until) {
            return miss.refusal.clone().map_or(Ok(None), Err);
        }
        let miss = self.miss.take();
        let found = discover(&self.host, config, &mut self.locator, suspects).await;
        if !matches!(found, Ok(Some(_))) {
            let mut backoff = miss.map_or(SEARCH_AGAIN, |miss| miss.backoff);
            let until = Instant::now() + backoff.next_delay();
            self.miss = Some(Miss { suspects: pids, refusal: found.as_ref().err().cloned(), backoff, until });
        }
        found
    }

    async fn bring(
        &mut self,
        etcd: &Etcd,
        config: &Config,
        cpus: Option<&Cpus>,
        record: Option<Record>,
        report: &mut Report,
    ) -> Result<(), Refusal> {
        let unknown = Cause::Unknown.by();
        let online = self.host.online_cpus().map_err(&unknown)?;
        let (before, uniform) = etcd.process.cpus(&online).map_err(&unknown)?;
        (report.target, report.pid, report.actual) =
            (Some(etcd.target.clone()), Some(etcd.process.pid()), Some(before.clone()));

        let kubelet = Kubelet::refresh(self.kubelet.take(), &self.host, &config.kubelet);
        let kubelet = self.kubelet.insert(kubelet);
        let grants = kubelet.exclusive_cpus().map_err(&unknown)?;
        if let Owner::Runtime(_, own) = &etcd.owner
            && grants.iter().any(|grant| {
                own.pod.as_ref().is_some_and(|pod| pod.uid.as_str() == grant.pod) && *own.name == *grant.container
            })
        {
            report.state = State::OwnCpus;
            return Ok(());
        }
        let exclusive = grants.iter().flat_map(|grant| grant.cpus.iter()).collect();
        let machine = Machine { online, exclusive };
        report.overlap = before.shared_with(&machine.exclusive);

        let wanted = match (cpus, &record) {
            (Some(cpus), _) => {
                match machine.wanted(cpus, || kubelet.reserved_cpus().map_err(|error| causes(error.as_ref()))) {
                    // Nobody is there to choose again, and the aim is to be off the exclusive CPUs.
                    Err(refusal)
                        if refusal.cause == Cause::AllExclusive
                            && self.role == Role::Daemon
                            && !machine.shared().is_empty() =>
                    {
                        report.refusal = Some(refusal);
                        machine.shared()
                    }
                    wanted => wanted?,
                }
            }
            (None, Some(record)) if self.role == Role::Observer => record.wanted.clone(),
            (None, Some(record)) => machine.restored(&record.original),
            (None, None) => return Ok(()),
        };
        report.wanted = Some(wanted.clone());
        let granted =
            record.as_ref().filter(|record| record.wanted == wanted).map_or(&wanted, |record| &record.granted);
        let correct = uniform && (before == wanted || before == *granted);
        if self.role == Role::Observer {
            report.state = if correct { State::Pinned } else { State::Unpinned };
            return Ok(());
        }

        let mut next = Record {
            version: record::VERSION,
            target: etcd.target.clone(),
            original: record.as_ref().map_or(&before, |record| &record.original).clone(),
            wanted: wanted.clone(),
            granted: if correct { before.clone() } else { wanted.clone() },
            by_daemon: self.role == Role::Daemon,
        };
        if !correct {
            // The original is on disk before it is lost.
            let first = record.is_none() && !self.is_ignored(etcd, &wanted);
            if first {
                self.store(config, Some(&next));
            }
            let applied = self.apply(etcd, &wanted, &before, &machine).await;
            if first && applied.as_ref().is_err_and(|refusal| refusal.cause == Cause::Ignored) {
                self.store(config, None);
            }
            next.granted = applied?;
            (report.was, report.actual) = (Some(before), Some(next.granted.clone()));
            report.overlap = next.granted.shared_with(&machine.exclusive);
        }
        if cpus.is_none() {
            report.state = State::Restored;
            self.store(config, None);
        } else {
            report.state = if report.refusal.is_none() { State::Pinned } else { State::Unpinned };
            // A command that finds the daemon's pin in place leaves it the daemon's.
            next.by_daemon |= correct && record.as_ref().is_some_and(|record| record.by_daemon);
            if record.as_ref() != Some(&next) || self.unsaved.is_some() {
                self.store(config, Some(&next));
            }
        }
        Ok(())
    }

    fn is_ignored(&self, etcd: &Etcd, wanted: &CpuSet) -> bool {
        self.ignored.as_ref().is_some_and(|(pid, cpus, when, _)| {
            (*pid, cpus) == (etcd.process.pid(), wanted) && when.elapsed() < TRY_AGAIN
        })
    }

    /// Returns what the kernel shows afterwards, which is all that can be trusted.
    async fn apply(
        &mut self,
        etcd: &Etcd,
        wanted: &CpuSet,
        before: &CpuSet,
        machine: &Machine,
    ) -> Result<CpuSet, Refusal> {
        if let Some((.., refusal)) = self.ignored.as_ref().filter(|_| self.is_ignored(etcd, wanted)) {
            return Err(refusal.clone());
        }
        etcd.set_cpus(wanted).await.map_err(Cause::Failed.by())?;
        let (after, uniform) = etcd.process.cpus(&machine.online).map_err(Cause::Unknown.by())?;
        if uniform && after.less(wanted).is_empty() {
            return Ok(after);
        }
        // cgroup v2 replaces a set that lies outside the parent's with all of the parent's.
        etcd.set_cpus(before).await.map_err(Cause::Failed.by())?;
        let refusal = Cause::Ignored.because(format!(
            "it was given CPU {wanted}, but the kernel shows {after}; a parent cgroup's cpuset must allow {wanted}"
        ));
        self.ignored = Some((etcd.process.pid(), wanted.clone(), Instant::now(), refusal.clone()));
        Err(refusal)
    }

    /// A full disk does not stop the pin.
    fn store(&mut self, config: &Config, record: Option<&Record>) {
        let stored = record::store(&config.state_dir, record);
        let retried = std::mem::replace(&mut self.unsaved, record.filter(|_| stored.is_err()).cloned()).is_some();
        if let (Err(error), false) = (stored, retried) {
            warn!(%error, "cannot record the pin, so `pin --undo` may not know of it");
        }
    }
}
