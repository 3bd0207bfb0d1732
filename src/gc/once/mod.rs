//! One sweep from start to end, as `bilgepump sweep` makes it, and as the daemon does on an order.

mod rounds;
mod run;
mod summary;

pub use run::{Swept, sweep_once};
pub use summary::Summary;
