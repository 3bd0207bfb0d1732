//! The records of the last inventory, by id.

use std::sync::Arc;

use prost::DecodeError;

use super::decode::wire_size;
use super::record::Record;
use crate::model::LabelKeys;

/// A record that is listed again as it was is not decoded again, and both inventories share it.
pub struct Known<'a, R>(Vec<&'a Arc<R>>);

impl<'a, R: Record> Known<'a, R> {
    pub const NONE: Self = Self(Vec::new());

    pub fn new(records: impl Iterator<Item = &'a Arc<R>>) -> Self {
        let mut records = Vec::from_iter(records);
        records.sort_unstable_by_key(|record| record.id());
        Self(records)
    }

    pub fn get(&self, id: &R::Id) -> Option<&'a Arc<R>> {
        self.0.binary_search_by(|record| record.id().cmp(id)).ok().map(|position| self.0[position])
    }

    /// The record that an item of a list stands for: the known one if its state is the same, or else a new one.
    pub(super) fn record(&self, item: &[u8], keys: &LabelKeys) -> Result<Arc<R>, DecodeError> {
        if !self.0.is_empty() {
            let (id, state) = R::decode_head(item)?;
            if let Some(same) = self.get(&id).filter(|known| known.state() == state) {
                return Ok(same.with_bytes(wire_size(item.len())));
            }
        }
        R::decode(item, keys).map(Arc::new)
    }
}
