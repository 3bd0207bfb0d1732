//! How many pods each namespace has lately lost, kept up from the journal's new lines.
//!
//! The journal outlasts a restart of the agent, and also has what a `sweep` or a rescue removed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use bilgepump_common::page::{HOURS, Removed};
use jiff::Timestamp;

use super::entry::Entry;
use super::files::Journal;
use super::reader::Reader;
use crate::gc::policy::Reason;
use crate::model::{Interned, PodUid};

#[derive(Default)]
pub struct NamespaceTally {
    reader: Option<Reader>,
    /// By the hour since 1970.
    hours: BTreeMap<i64, HashMap<Interned, Removed>>,
    /// Pods that have been counted, and have more lines to come.
    begun: HashSet<PodUid>,
}

fn hour_of(time: Timestamp) -> i64 {
    time.as_second() / 3600
}

impl NamespaceTally {
    /// Covers the last [`HOURS`] whole hours, and the one that has begun.
    pub fn read(&mut self, journal: &Journal, now: Timestamp) -> io::Result<HashMap<Interned, Removed>> {
        let mut reader = match self.reader.take().filter(|reader| !reader.is_outdated()) {
            Some(reader) => reader,
            None => {
                *self = Self::default();
                journal.open()?
            }
        };
        let first_hour = hour_of(now) - HOURS;
        reader.read_on(|entry| self.count(&entry, first_hour))?;
        self.reader = Some(reader);
        self.hours.retain(|&hour, _| hour >= first_hour);
        let mut all = HashMap::<Interned, Removed>::new();
        for (namespace, &removed) in self.hours.values().flatten() {
            all.entry(namespace.clone()).or_default().add(removed);
        }
        Ok(all)
    }

    /// A pod counts at its first line, which says why it went. A deleted pod has lost nothing to us.
    fn count(&mut self, entry: &Entry, first_hour: i64) {
        let is_first = match entry.ends_a_pod() {
            true => !self.begun.remove(&entry.pod.uid),
            false => !self.begun.contains(&entry.pod.uid),
        };
        let Some(reason) = entry.reason.known().filter(|&reason| reason == Reason::Retention || reason.is_early())
        else {
            return;
        };
        if !is_first || hour_of(entry.removed_at) < first_hour {
            return;
        }
        self.begun.extend((!entry.ends_a_pod()).then(|| entry.pod.uid.clone()));
        let hour = self.hours.entry(hour_of(entry.removed_at)).or_default();
        hour.entry(entry.pod.namespace.clone()).or_default().add(Removed {
            due: (!reason.is_early()).into(),
            early: reason.is_early().into(),
            dated: entry.age_seconds.is_some().into(),
            total_age_seconds: entry.age_seconds.unwrap_or(0),
            youngest_age_seconds: entry.age_seconds,
        });
    }
}
