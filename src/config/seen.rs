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
        let layers = self.sources.read();
        let has_changed = layers != self.layers;
        if has_changed {
            (self.layers, self.since) = (layers, Instant::now());
        }
        has_changed
    }

    pub fn has_stood(&self, settle_time: Duration) -> bool {
        self.since.elapsed() >= settle_time
    }
}
