//! `keep`: a tenant's way to have a run's pods stay for longer.

mod bound;
mod command;
mod deletion;
mod outlook;

pub use command::run;
