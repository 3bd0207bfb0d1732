//! For `benches/week.rs`, which builds a part of this source by its paths.

pub use bilgepump_common::text::*;
