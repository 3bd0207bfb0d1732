//! `rescue`: an order to one node's agent, and the wait for its kubelet.

mod command;
mod give_up;
mod order;
mod summary;

pub use command::run;
