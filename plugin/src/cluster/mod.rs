//! The cluster, as kubectl reaches it.

mod agent;
mod answer;
mod api;
mod fleet;
mod kubectl;
mod refusal;

pub use agent::{Agent, NoAgent};
pub use answer::{AgentError, Answer, RECEIPT};
pub use api::{Api, ApiError, FIELD_MANAGER, is_forbidden};
pub use bilgepump_common::objects::{Event, Metadata, Node, Pod};
pub use fleet::{COMMAND_TIMEOUT, Fleet, Member};
