//! Carries out a decision: moves etcd, reads its CPUs back, and keeps the record in step.

use std::path::Path;
use std::time::{Duration, Instant};

use super::decide::{Action, CpuLayout, PinDecision};
use super::find::Etcd;
use super::record::{Record, Stored};
use super::status::{Cause, Refusal};
use super::store::Store;
use crate::model::CpuSet;

/// How long a set that the kernel ignored is not tried again.
const TRY_AGAIN: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Applier {
    ignored: Option<Ignored>,
}

struct Ignored {
    pid: i32,
    cpus: CpuSet,
    since: Instant,
    refusal: Refusal,
}

impl Applier {
    /// Returns etcd's new CPUs, if it was moved.
    pub async fn apply(
        &mut self,
        decision: &PinDecision,
        etcd: &Etcd,
        seen: &CpuLayout,
        stored: &Stored,
        store: &mut Store,
        state_dir: &Path,
    ) -> Result<Option<CpuSet>, Refusal> {
        let (wanted, record) = match &decision.action {
            Action::Leave => return Ok(None),
            Action::Pin(record) => (&record.wanted, Some(record.clone())),
            Action::Undo(cpus) => (cpus, None),
        };
        if !decision.moves {
            store.save(state_dir, record).await;
            return Ok(None);
        }
        if let Some(ignored) = &self.ignored
            && (ignored.pid, &ignored.cpus) == (etcd.process.pid(), wanted)
            && ignored.since.elapsed() < TRY_AGAIN
        {
            return Err(ignored.refusal.clone());
        }
        // etcd's original CPUs are saved before the first move, after which nothing else knows them.
        let first = record.is_some() && !matches!(stored, Stored::Found(stored) if stored.target == etcd.target);
        if first {
            store.save(state_dir, record.clone()).await;
        }
        let granted = self.set_cpus(etcd, wanted, seen).await;
        match &granted {
            Ok(granted) => store.save(state_dir, record.map(|r| Record { granted: granted.clone(), ..r })).await,
            Err(refusal) if refusal.cause == Cause::Ignored && *stored == Stored::Missing => {
                store.save(state_dir, None).await;
            }
            Err(_) => {}
        }
        granted.map(Some)
    }

    /// Returns what the kernel shows afterwards, which is all that can be trusted.
    async fn set_cpus(&mut self, etcd: &Etcd, wanted: &CpuSet, seen: &CpuLayout) -> Result<CpuSet, Refusal> {
        let mut after = CpuSet::default();
        // Whatever is starting etcd may undo the first try before it is read back.
        for _ in 0..2 {
            etcd.set_cpus(wanted).await.map_err(Cause::Failed.by())?;
            let uniform;
            (after, uniform) = etcd.process.cpus(&seen.machine.online).map_err(Cause::Unknown.by())?;
            if uniform && after.less(wanted).is_empty() {
                return Ok(after);
            }
        }
        // cgroup v2 replaces a set that lies outside the parent's with all of the parent's.
        etcd.set_cpus(&seen.actual).await.map_err(Cause::Failed.by())?;
        let refusal = Cause::Ignored.because(format!(
            "it was given CPU {wanted}, but the kernel shows {after}; a parent cgroup's cpuset must allow {wanted}"
        ));
        let (pid, since) = (etcd.process.pid(), Instant::now());
        self.ignored = Some(Ignored { pid, cpus: wanted.clone(), since, refusal: refusal.clone() });
        Err(refusal)
    }
}
