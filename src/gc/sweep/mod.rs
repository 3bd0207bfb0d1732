//! Carries out a plan's removals: pacing, the second check, the calls, and their notes and locks.

mod notes;
mod pacing;
mod removal;
mod sweeper;

pub use notes::Notes;
pub use removal::{End, Outcome, SweptNode};
pub use sweeper::Sweeper;
