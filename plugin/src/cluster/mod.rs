//! The cluster, as kubectl reaches it.

mod agent;
mod api;
mod exec;
mod fleet;
mod kubectl;
mod refusal;

pub use agent::{Agent, NoAgent};
pub use api::{ApiError, ApiProxy, FIELD_MANAGER, is_forbidden};
pub use bilgepump_common::objects::{Event, Metadata, Node, Pod};
pub use exec::{AgentError, ExecResult, RECEIPT};
pub use fleet::{COMMAND_TIMEOUT, Fleet, Member};
