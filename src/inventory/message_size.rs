//! Whether a larger `runtime.max_message_size` would read an incomplete list, and how large it must be.

use super::listing::Listing;
use crate::cri::{Limit, Record, Runtime};

const STEP: u64 = 16 << 20;
/// The most that the setting takes.
const LARGEST: u64 = 4 << 30;

/// Remembers the runtime's answer for one list, since asking makes it build and compress all of it.
#[derive(Default)]
pub struct SizeAdvisor {
    /// The size that was needed at the time, and whether the runtime would send the list compressed.
    asked: Option<(u64, bool)>,
}

impl SizeAdvisor {
    /// A value for the setting, with room for the list to grow by a tenth. `None` if no value would help.
    pub async fn size_needed<R: Record>(&mut self, runtime: &Runtime, listing: &Listing<'_, R>) -> Option<u64> {
        let oversize = listing.oversize.filter(|_| !listing.is_complete() && !listing.over_max_records)?;
        let needed = (oversize.size.min(LARGEST) / 10 * 11).next_multiple_of(STEP);
        if oversize.size <= runtime.limits().message_size || needed > LARGEST {
            return None;
        }
        let sends = match self.asked {
            _ if oversize.limit == Limit::Receiving => true,
            Some((size, sends)) if size == needed => sends,
            _ => self.asked.insert((needed, runtime.sends_compressed::<R>().await.ok()?)).1,
        };
        sends.then_some(needed)
    }
}

pub fn advice(needed: u64) -> String {
    format!("runtime.max_message_size = \"{}MiB\" would read it whole, if there is memory for that", needed >> 20)
}
