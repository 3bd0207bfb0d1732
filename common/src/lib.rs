//! What the agent and the kubectl plugin share, so that both print and end in the same way, and read the API alike.

pub mod exit;
pub mod objects;
pub mod order;
pub mod output;
pub mod rollout;
pub mod text;
