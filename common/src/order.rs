//! The order for a rescue, and its answers. Both go through the API server, which a sunk node's agent can still reach.
//!
//! The plugin writes an [`Order`] into an annotation of the agent's own pod. The agent answers with events about that
//! pod, whose names follow from the order's id, so that the plugin needs no list and no watch to find them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
/// On the agent's pod, it holds an [`Order`].
pub const ORDER_ANNOTATION: &str = "bilgepump/rescue";
/// On an event, it holds an [`Answer`].
pub const ANSWER_ANNOTATION: &str = "bilgepump/answer";
/// How an agent knows its own pod. One that lacks it takes no orders.
pub const POD_UID_VARIABLE: &str = "BILGEPUMP_POD_UID";
/// An order that the agent has not taken up by then is stale.
pub const LIFETIME: Duration = Duration::from_mins(2);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub version: u32,
    pub id: OrderId,
    /// By the API server's clock, which also dates the first answer. No other clock has to be right.
    pub given_at: Timestamp,
    /// Each is a `KEY=VALUE`, as for `bilgepump sweep --set`.
    pub set: Vec<String>,
    /// The UIDs of pods to give up, as for `bilgepump sweep --give-up`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub give_up: Vec<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OrderId(pub u32);

impl OrderId {
    /// The name of the event that holds an [`Answer::Progress`]. They count from 0.
    pub fn progress_event(self, number: u32) -> String {
        format!("bilgepump-rescue-{}.{number}", self.0)
    }

    /// The name of the event that holds the last answer.
    pub fn outcome_event(self) -> String {
        format!("bilgepump-rescue-{}.outcome", self.0)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Progress {
        removed: u64,
        planned: u64,
    },
    /// With the summary that `bilgepump sweep -o json` prints, and in its field `outlook` a [`crate::give_up::Outlook`].
    Swept(serde_json::Value),
    Failed(String),
    /// The order or the settings cannot be read.
    BadInput(String),
}
