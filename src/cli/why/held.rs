//! A pod that the runtime holds: its verdict, and when it will go.

use internment::ArcIntern;
use jiff::Timestamp;
use serde::Serialize;

use super::meaning;
use crate::config::Config;
use crate::gc::Pass;
use crate::gc::policy::{DecidedBy, Decision, Verdict};
use crate::model::Keep;
use crate::text::{age, count};

#[derive(Serialize)]
pub struct Held {
    #[serde(flatten)]
    decision: Decision,
    meaning: &'static str,
    age_seconds: Option<u64>,
    due_at: Option<Timestamp>,
    decided_by: Option<ArcIntern<DecidedBy>>,
    /// Whether a budget can take it, as it is now, before its retention ends.
    may_go_early: bool,
    /// When it will go, in words.
    goes: String,
    /// How many of its records a sweep would remove as superseded.
    superseded: usize,
}

impl Held {
    pub fn of(verdict: &Verdict, pass: &Pass, config: &Config) -> Self {
        let never_goes = verdict.decision == Decision::Keep(Keep::Static);
        Self {
            decision: verdict.decision,
            meaning: match verdict.decision {
                Decision::Keep(why) => meaning::of_keeping(why),
                Decision::Remove(why) => meaning::of_removal(why),
            },
            age_seconds: verdict.terms.age.map(|age| age.as_secs()),
            due_at: verdict.terms.due_at,
            decided_by: verdict.terms.decided_by.clone().filter(|_| !never_goes),
            may_go_early: match verdict.decision {
                Decision::Keep(why) => matches!(why, Keep::Retention | Keep::Newest | Keep::MinAge),
                Decision::Remove(why) => why.is_early(),
            },
            goes: goes(verdict, pass.evidence.now.wall, config),
            superseded: verdict.superseded,
        }
    }

    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let verdict = match self.decision {
            Decision::Keep(why) => format!("keep ({why}): {}", self.meaning),
            Decision::Remove(why) => format!("remove ({why}): {}", self.meaning),
        };
        let ended = self.age_seconds.map(|seconds| format!("{} ago", age(std::time::Duration::from_secs(seconds))));
        let condition = if ended.is_none() { ", if it succeeds" } else { "" };
        let superseded = format!("{} that a newer attempt has replaced", count(self.superseded, "record"));
        let facts = [
            ("Verdict", Some(verdict)),
            ("Ended", ended),
            ("Retention", self.decided_by.as_ref().map(|decided_by| format!("{decided_by}{condition}"))),
            ("Goes", Some(self.goes.clone())),
            ("Due now", (self.superseded > 0).then_some(superseded)),
        ];
        facts.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
    }
}

fn goes(verdict: &Verdict, now: Timestamp, config: &Config) -> String {
    let has_keep_rule = verdict.terms.has_keep_rule;
    let when = match (verdict.decision, verdict.terms.due_at) {
        (Decision::Keep(Keep::Static), _) => return "never, since only kubelet removes a static pod".into(),
        (Decision::Keep(Keep::LogLoss), _) => return "not until gc.allow_log_loss is set".into(),
        (Decision::Keep(_), _) if has_keep_rule => return "only when the pod is deleted; no budget can take it".into(),
        (Decision::Remove(_) | Decision::Keep(Keep::BackingOff), _) => "at the next sweep".into(),
        (Decision::Keep(Keep::MinAge), _) => {
            format!(
                "once it has been finished for {} (gc.min_age), if the room is still needed",
                age(config.gc.min_age)
            )
        }
        (Decision::Keep(Keep::Retention), Some(due_at)) => {
            let wait = age(due_at.duration_since(now).try_into().unwrap_or_default());
            let is_auto = verdict.terms.decided_by.as_ref().is_some_and(|by| by.newest.is_some());
            let unless = if is_auto { ", unless it is then among its namespace's ten newest here" } else { "" };
            format!("at {due_at}, in {wait}{unless}; a budget may take it sooner, if the node runs short of room")
        }
        (Decision::Keep(Keep::Newest), _) => {
            "once ten newer pods of its namespace have finished here, a budget needs its room, or it is deleted".into()
        }
        (Decision::Keep(Keep::Retention), None) => "only when a budget needs its room, or the pod is deleted".into(),
        (Decision::Keep(_), _) => {
            "not before it is proven finished; then when its retention ends, or sooner if a budget needs its room"
                .into()
        }
    };
    match &config.pause {
        Some(pause) => format!("not while {pause}; otherwise {when}"),
        None => when,
    }
}
