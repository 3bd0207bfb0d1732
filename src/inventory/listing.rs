//! One list, read by the first way that works.

use std::pin::pin;
use std::sync::Arc;

use tracing::debug;

use super::ways;
use super::ways::{Attempts, Oversize};
use crate::cri::{Error, ErrorKind, Filter, Known, Record, ReplyFormat, Runtime};
use crate::model::{CAP, Measure, Way};

pub struct Listing<'a, R> {
    /// In order of id, and free of duplicates.
    pub records: Vec<Arc<R>>,
    pub known: &'a Known<'a, R>,
    pub measure: Measure,
    pub oversize: Option<Oversize>,
    /// Whether it has more than `runtime.max_records`, in which case it can never be completed.
    pub over_max_records: bool,
}

/// Reads one list, beginning with the way that worked `last`. `store` reads it from containerd's store.
pub async fn read<'a, R: Record>(
    runtime: &Runtime,
    last: Way,
    known: &'a Known<'a, R>,
    store: impl Future<Output = Result<Vec<Arc<R>>, Error>>,
) -> Result<Listing<'a, R>, Error> {
    let (mut attempts, mut store) = (Attempts { last, ..Attempts::default() }, pin!(store));
    loop {
        let way = ways::next(&attempts, runtime.limits().message_size);
        let reply = match way {
            Way::Plain => runtime.list_as(ReplyFormat::Capped, Filter::all(), known).await,
            Way::Stream => match runtime.stream(known).await {
                Ok((records, batch)) => return Ok(Listing::new(way, records, known, None).in_batches_of(batch)),
                Err(error) => Err(error),
            },
            Way::Larger => runtime.list_as(ReplyFormat::Larger, Filter::all(), known).await,
            Way::Gzip => runtime.list_as(ReplyFormat::Gzip, Filter::all(), known).await,
            Way::Store => store.as_mut().await,
            Way::Split => return by_state(runtime, known, &attempts).await,
        };
        let error = match reply {
            Ok(records) => return Ok(Listing::new(way, records, known, attempts.oversize)),
            Err(error) => error,
        };
        if !attempts.note_failure(way, error.kind) {
            return Err(error);
        }
        if way != Way::Plain {
            debug!(%way, %error, "this way of listing does not work");
        }
    }
}

async fn by_state<'a, R: Record>(
    runtime: &Runtime,
    known: &'a Known<'a, R>,
    attempts: &Attempts,
) -> Result<Listing<'a, R>, Error> {
    let mut listing = Listing::new(Way::Split, Vec::new(), known, attempts.oversize);
    // The last state is the one that piles up, and it is known to be too much.
    for &state in &R::LIFECYCLE[..R::LIFECYCLE.len() - usize::from(attempts.over_max_records)] {
        match runtime.list_as(ReplyFormat::Capped, Filter::state(state), known).await {
            Ok(records) => listing.add(records),
            Err(error) if error.is_too_large() => listing.measure.incomplete = Some(error.to_string()),
            // cri-dockerd refuses to filter on UNKNOWN, though it can hold such containers.
            Err(error) if error.kind == ErrorKind::Other => {
                listing.measure.incomplete.get_or_insert(error.to_string());
            }
            Err(error) => return Err(error),
        }
    }
    if attempts.over_max_records {
        listing.mark_over_max_records(runtime);
    }
    listing.complete_if_adds_up();
    Ok(listing)
}

impl<'a, R: Record> Listing<'a, R> {
    fn new(way: Way, records: Vec<Arc<R>>, known: &'a Known<'a, R>, oversize: Option<Oversize>) -> Self {
        let measure =
            Measure { bytes: oversize.map_or(0, |oversize| oversize.size), way, incomplete: None, worst_batch: None };
        let mut listing = Self { records: Vec::new(), known, measure, oversize, over_max_records: false };
        listing.add(records);
        match way {
            Way::Split => {}
            Way::Store if R::ALWAYS_STORED => listing.scale_estimates(),
            Way::Store => {
                let why = "the sandboxes in containerd's store do not add up to the size of the list";
                listing.measure.incomplete = Some(why.into());
                listing.complete_if_adds_up();
            }
            Way::Plain | Way::Stream | Way::Larger | Way::Gzip => {
                listing.measure.bytes = listing.bytes_found();
                if oversize.is_none() && listing.measure.bytes <= CAP {
                    listing.measure.way = Way::Plain;
                }
            }
        }
        listing
    }

    /// The runtime sends its records in no fixed order, so the largest may all meet in one batch.
    fn in_batches_of(mut self, records: usize) -> Self {
        let mut sizes = Vec::from_iter(self.records.iter().map(|record| record.bytes()));
        sizes.sort_unstable();
        self.measure.worst_batch = Some(sizes.iter().rev().take(records).sum());
        self
    }

    /// Of two answers about one record, the later one is kept.
    pub fn add(&mut self, mut later: Vec<Arc<R>>) {
        later.reverse();
        later.append(&mut self.records);
        later.sort_by(|a, b| a.id().cmp(b.id()));
        later.dedup_by(|a, b| a.id() == b.id());
        self.records = later;
    }

    /// Like [`Self::add`], for a few records that are held already.
    pub fn replace(&mut self, later: Vec<Arc<R>>) {
        for record in later {
            if let Some(index) = self.position(record.id()) {
                self.records[index] = record;
            }
        }
    }

    pub fn holds(&self, id: &R::Id) -> bool {
        self.position(id).is_some()
    }

    fn position(&self, id: &R::Id) -> Option<usize> {
        self.records.binary_search_by(|held| held.id().cmp(id)).ok()
    }

    pub fn bytes_found(&self) -> u64 {
        self.records.iter().map(|record| record.bytes()).sum()
    }

    pub fn is_complete(&self) -> bool {
        self.measure.incomplete.is_none()
    }

    /// Only an exact match proves anything: a surplus of new records could hide a missing one.
    pub fn complete_if_adds_up(&mut self) {
        if !self.over_max_records && self.bytes_found() == self.measure.bytes {
            self.measure.incomplete = None;
        }
    }

    pub fn mark_over_max_records(&mut self, runtime: &Runtime) {
        self.over_max_records = true;
        self.measure.incomplete = Some(format!("it has more than runtime.max_records ({})", runtime.limits().records));
    }

    /// Scales estimated sizes so that they add up to the measured one.
    fn scale_estimates(&mut self) {
        let scale = self.measure.bytes as f64 / self.bytes_found().max(1) as f64;
        for record in &mut self.records {
            *record = record.with_bytes((record.bytes() as f64 * scale).round() as u64);
        }
    }
}
