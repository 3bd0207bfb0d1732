//! Carries out a plan's removals: pacing, the second check, the calls, and their notes and locks.

mod notes;
mod pacing;
mod recheck;
mod removal;
mod sweeper;

pub use notes::Notes;
pub use removal::{End, Outcome, Target};
pub use sweeper::Sweeper;
