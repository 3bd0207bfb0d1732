//! What the agent and the kubectl plugin share, so that both print and end in the same way.

pub mod exit;
pub mod output;
pub mod text;
