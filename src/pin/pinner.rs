//! One check of the pin: find, observe, decide, apply. The commands and the daemon share it.

use std::time::Duration;

use tracing::warn;

use super::apply::Applier;
use super::decide::{CpuLayout, Role, decide, decide_without_etcd, may_have_pin};
use super::find::{Etcd, Finder, Owner};
use super::lock::LockHolder;
use super::machine::Machine;
use super::record::Stored;
use super::status::{Cause, PinStatus, Refusal, State};
use super::store::Store;
use crate::config::Config;
use crate::host::{Host, Kubelet};
use crate::model::Cpus;
use crate::node::refresh_kubelet;
use crate::text::causes;

/// Remembers what it has found, so that checking a correct pin reads a few files and calls nothing.
pub struct Pinner {
    role: Role,
    host: Host,
    finder: Finder,
    kubelet: Option<Kubelet>,
    applier: Applier,
    store: Store,
    holder: LockHolder,
}

impl Pinner {
    pub fn new(role: Role) -> Self {
        // The daemon saves at its next check what it could not at this one. A command has one chance.
        let state_timeout = match role {
            Role::Daemon => Duration::from_millis(500),
            Role::Observer => Duration::from_secs(2),
            Role::Command => Duration::from_secs(10),
        };
        Self {
            role,
            host: Host::real(),
            finder: Finder::default(),
            kubelet: None,
            applier: Applier::default(),
            store: Store::new(state_timeout),
            holder: LockHolder::Unknown,
        }
    }

    /// Forgets what depends on the settings.
    pub fn reconsider(&mut self) {
        (self.finder, self.kubelet, self.applier) = Default::default();
    }

    /// The `pin.cpus` of another running daemon, as of the last check.
    pub fn enforced_elsewhere(&self) -> Option<&Cpus> {
        match &self.holder {
            LockHolder::Daemon(cpus) => cpus.as_ref(),
            LockHolder::Nobody | LockHolder::Unknown => None,
        }
    }

    /// Brings etcd to `cpus` or, with `None`, back to what it had.
    pub async fn reconcile(&mut self, config: &Config, cpus: Option<&Cpus>) -> PinStatus {
        let mut report =
            PinStatus { state: if cpus.is_some() { State::Unpinned } else { State::Off }, ..PinStatus::default() };
        report.refusal = self.try_reconcile(config, cpus, &mut report).await.err().or(report.refusal.take());
        report
    }

    async fn try_reconcile(
        &mut self,
        config: &Config,
        cpus: Option<&Cpus>,
        report: &mut PinStatus,
    ) -> Result<(), Refusal> {
        let (stored, holder) =
            self.store.load(&config.state_dir, cpus.filter(|_| self.role == Role::Daemon).cloned()).await;
        self.holder = holder;
        if cpus.is_none() && !may_have_pin(self.role, &stored, &self.holder, self.store.has_own_record())? {
            return Ok(());
        }
        let etcd = match self.finder.find(&self.host, config).await {
            Ok(Some(etcd)) => etcd,
            not_found => {
                let sees_host = self.host.shows_all_processes();
                (report.state, report.refusal) = decide_without_etcd(cpus, &stored, not_found.err(), sees_host);
                return Ok(());
            }
        };
        let result = self.check(&etcd, config, cpus, &stored, report).await;
        if let Stored::Found(old) = &stored
            && old.target != etcd.target
            && self.role != Role::Observer
            && report.state == State::Pinned
        {
            warn!("{} is no longer looked after, and keeps any pin; it began on CPU {}", old.target, old.original);
        }
        // An owner that fails may have been replaced, so look for it afresh.
        if !result.as_ref().is_err_and(|refusal| refusal.cause == Cause::Failed) {
            self.finder.keep(etcd);
        }
        result
    }

    /// Fills in the report as it goes, so that a refusal comes with all that was known by then.
    async fn check(
        &mut self,
        etcd: &Etcd,
        config: &Config,
        cpus: Option<&Cpus>,
        stored: &Stored,
        report: &mut PinStatus,
    ) -> Result<(), Refusal> {
        let seen = self.observe(etcd, config, cpus, report).map_err(Cause::Unknown.by())?;
        let decision = decide(self.role, cpus, stored, &seen)?;
        report.wanted.clone_from(&decision.wanted);
        if let Some(now) =
            self.applier.apply(&decision, etcd, &seen, stored, &mut self.store, &config.state_dir).await?
        {
            report.overlap = now.shared_with(&seen.machine.exclusive);
            report.was = report.actual.replace(now);
        }
        (report.state, report.refusal) = (decision.state, decision.refusal);
        Ok(())
    }

    fn observe(
        &mut self,
        etcd: &Etcd,
        config: &Config,
        cpus: Option<&Cpus>,
        report: &mut PinStatus,
    ) -> anyhow::Result<CpuLayout> {
        let online = self.host.online_cpus()?;
        let (actual, uniform) = etcd.process.cpus(&online)?;
        (report.target, report.pid, report.actual) =
            (Some(etcd.target.clone()), Some(etcd.process.pid()), Some(actual.clone()));

        let kubelet = refresh_kubelet(self.kubelet.take(), &self.host, &config.kubelet);
        let kubelet = self.kubelet.insert(kubelet);
        let (own, others): (Vec<_>, Vec<_>) = kubelet.exclusive_cpus()?.into_iter().partition(|grant| {
            matches!(&etcd.owner, Owner::Runtime(_, container) if *container.name == *grant.container
                && container.pod.as_ref().is_some_and(|pod| pod.uid.as_str() == grant.pod))
        });
        let machine = Machine { online, exclusive: others.iter().flat_map(|grant| grant.cpus.iter()).collect() };
        report.overlap = actual.shared_with(&machine.exclusive);
        let reserved = match cpus {
            Some(Cpus::Reserved) => kubelet.reserved_cpus().map_err(|error| causes(error.as_ref())),
            _ => Err("reservedSystemCPUs was not read".to_owned()),
        };
        Ok(CpuLayout { target: etcd.target.clone(), actual, uniform, has_own_cpus: !own.is_empty(), machine, reserved })
    }
}
