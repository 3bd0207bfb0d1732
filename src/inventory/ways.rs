//! The ways to read one list, tried from the cheapest on. `docs/listing.md` says which works where.

use tracing::debug;

use super::Measure;
use crate::cri::{CAP, Envelope, Error, ErrorKind, Filter, Known, Limit, Record, Runtime};
use crate::text::named_enum;

named_enum! {
    #[derive(Default)]
    pub enum Way {
        /// Kubelet's own call.
        #[default]
        Plain = "plain",
        /// CRI's Stream calls.
        Stream = "stream",
        /// One message larger than kubelet would take.
        Larger = "larger",
        /// One compressed message.
        Gzip = "gzip",
        /// Ids from containerd's store, and a status call for each new one.
        Store = "store",
        /// A call per state, and for a state that overflows, calls per pod.
        Split = "split",
    }
}

impl Way {
    /// Whether it returns kubelet's very items at one moment, so that their sizes add up to the list's.
    fn measures(self) -> bool {
        !matches!(self, Self::Store | Self::Split)
    }
}

pub struct Listing<R> {
    /// Free of duplicates.
    pub records: Vec<R>,
    pub measure: Measure,
    /// Whether it has more records than we may hold, so that no effort can complete it.
    pub crowded: bool,
}

impl<R: Record> Listing<R> {
    fn new(way: Way, records: Vec<R>, refused: u64) -> Self {
        let measure = Measure { bytes: refused, way, incomplete: None };
        let mut listing = Self { records: Vec::new(), measure, crowded: false };
        listing.add(records);
        if way.measures() {
            listing.measure.bytes = listing.bytes_found();
        } else if way == Way::Store {
            listing.calibrate();
        }
        listing
    }

    /// Of two answers about one record, the later is the truer.
    pub fn add(&mut self, mut later: Vec<R>) {
        later.reverse();
        later.append(&mut self.records);
        later.sort_by_cached_key(|record| record.id().clone());
        later.dedup_by(|a, b| a.id() == b.id());
        self.records = later;
    }

    /// Like [`Self::add`], for a few records that are held already.
    pub fn replace(&mut self, later: Vec<R>) {
        for record in later {
            if let Ok(index) = self.records.binary_search_by(|held| held.id().cmp(record.id())) {
                self.records[index] = record;
            }
        }
    }

    pub fn bytes_found(&self) -> u64 {
        self.records.iter().map(R::bytes).sum()
    }

    pub fn is_complete(&self) -> bool {
        self.measure.incomplete.is_none()
    }

    pub fn overflow(&mut self, runtime: &Runtime) {
        self.crowded = true;
        self.measure.incomplete = Some(format!("it has more than runtime.max_records ({})", runtime.limits().records));
    }

    /// Scales estimated sizes so that they add up to the measured one.
    fn calibrate(&mut self) {
        let scale = self.measure.bytes as f64 / self.bytes_found().max(1) as f64;
        for record in &mut self.records {
            record.set_bytes((record.bytes() as f64 * scale).round() as u64);
        }
    }
}

/// Reads one list, beginning with the way that worked `last`. `store` reads it from containerd's store.
pub async fn read<R: Record>(
    runtime: &Runtime,
    last: Way,
    known: &Known<'_, R>,
    store: impl Future<Output = Result<Vec<R>, Error>>,
) -> Result<Listing<R>, Error> {
    let mut store = Some(store);
    let mut attempt = async |way: Way| {
        let records = match way {
            Way::Stream => runtime.stream(known).await,
            Way::Larger => runtime.list_in(Envelope::Larger, Filter::all(), known).await,
            Way::Gzip => runtime.list_in(Envelope::Gzip, Filter::all(), known).await,
            Way::Store => store.take()?.await,
            Way::Plain | Way::Split => return None,
        };
        Some(records.inspect_err(|error| debug!(%way, %error, "this way of listing does not work")))
    };

    // A refused call costs the runtime as much as a good one, so skip it if the size can be had without.
    let remembered = if last.measures() { attempt(last).await } else { None };
    let mut crowded = matches!(&remembered, Some(Err(error)) if error.is_too_many());
    if let Some(Ok(records)) = remembered {
        let mut listing = Listing::new(last, records, 0);
        if listing.measure.bytes <= CAP {
            listing.measure.way = Way::Plain;
        }
        return Ok(listing);
    }

    let (size, limit) = match runtime.list_in(Envelope::Capped, Filter::all(), known).await {
        Ok(records) => return Ok(Listing::new(Way::Plain, records, 0)),
        Err(Error { kind: ErrorKind::TooLarge { size, limit }, .. }) => (size.unwrap_or(CAP + 1), limit),
        Err(error) => return Err(error),
    };
    crowded |= limit == Limit::Records;
    let fits = size <= runtime.limits().message_size;
    let ladder = [
        (Way::Store, last == Way::Store),
        (Way::Stream, true),
        (Way::Larger, fits && limit == Limit::Receiving),
        (Way::Gzip, fits),
        (Way::Store, true),
    ];
    for (way, worth_trying) in ladder {
        if crowded || !worth_trying {
            continue;
        }
        match attempt(way).await {
            Some(Ok(records)) => return Ok(Listing::new(way, records, size)),
            Some(Err(error)) => crowded = error.is_too_many(),
            None => {}
        }
    }
    let mut listing = by_state(runtime, size).await?;
    if crowded && !listing.is_complete() {
        listing.overflow(runtime);
    }
    Ok(listing)
}

async fn by_state<R: Record>(runtime: &Runtime, size: u64) -> Result<Listing<R>, Error> {
    let mut listing = Listing::new(Way::Split, Vec::new(), size);
    for &state in R::LIFECYCLE {
        match runtime.list(Filter::state(state)).await {
            Ok(records) => listing.add(records),
            Err(error) if error.is_too_large() => listing.measure.incomplete = Some(error.to_string()),
            Err(error) => return Err(error),
        }
    }
    Ok(listing)
}
