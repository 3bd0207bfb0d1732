//! One sweep from start to end, as `bilgepump sweep` makes it, and as the daemon does on an order.

mod cut_short;
mod give_up;
mod rounds;
mod run;
mod summary;

pub use give_up::obstacle;
pub use run::{Request, Swept, sweep_once};
pub use summary::Summary;
