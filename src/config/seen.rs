//! What the settings' files hold, and since when. Settings that remove more count only once they have stood.

use std::time::{Duration, Instant};

use super::sources::{Layers, Sources};

pub struct Seen {
    sources: Sources,
    pub layers: Layers,
    since: Instant,
}

impl Seen {
    pub fn now(sources: &Sources) -> Self {
        Self { sources: sources.clone(), layers: sources.read(), since: Instant::now() }
    }

    /// Reads the files again, and returns whether they have changed.
    pub fn look_again(&mut self) -> bool {
        let now = Self::now(&self.sources);
        let has_changed = now.layers != self.layers;
        if has_changed {
            *self = now;
        }
        has_changed
    }

    pub fn has_stood(&self, settle_time: Duration) -> bool {
        self.since.elapsed() >= settle_time
    }
}
