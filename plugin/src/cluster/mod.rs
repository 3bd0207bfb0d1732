//! The cluster, as kubectl reaches it.

mod agent;
mod answer;
mod api;
mod fleet;
mod kubectl;
mod objects;
mod refusal;

pub use agent::{Agent, NoAgent};
pub use answer::{AgentError, RECEIPT};
pub use api::{Api, ApiError};
pub use fleet::{Fleet, Member};
pub use objects::{Event, Metadata, Pod};
