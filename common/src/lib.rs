//! What the agent and the kubectl plugin share, so that both print and end in the same way, and agree on an order.

pub mod exit;
pub mod order;
pub mod output;
pub mod text;
