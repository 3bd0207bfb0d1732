//! Whether a change of settings removes more, and what holds until it has settled. Pure.

use super::schema::{Config, Gc, Journal, Kubelet, ProofMode, Rule, Runtime};
use crate::model::{DefaultRetention, MemoryLimit, Percent, Retention};

/// Whether `new` could remove anything that `old` keeps. In doubt, it could.
pub fn removes_more(old: &Config, new: &Config) -> bool {
    cautious(old, new) != *new
}

/// `new`, but with `old`'s value wherever that keeps more.
///
/// Every field is named, so that a new key does not compile until it has been judged here.
pub fn cautious(old: &Config, new: &Config) -> Config {
    let Config { state_dir: _, runtime, gc, journal, pin, kubelet, metrics, node_condition, pause } = new.clone();
    let (Runtime { endpoint: _, limits }, Journal { max_size }) = (runtime, journal);
    let Kubelet { config, root_dir, pod_logs_dir: _ } = kubelet;
    let gc = cautious_gc(&old.gc, &gc);
    let still_paused = (gc.enabled, gc.dry_run) != (new.gc.enabled, new.gc.dry_run);
    Config {
        // These three say where the cluster's rules are, whose records go, and whose logs.
        state_dir: old.state_dir.clone(),
        runtime: Runtime { endpoint: old.runtime.endpoint.clone(), limits },
        kubelet: Kubelet { config, root_dir, pod_logs_dir: old.kubelet.pod_logs_dir.clone() },
        journal: Journal { max_size: max_size.max(old.journal.max_size) },
        pause: if still_paused { old.pause.clone() } else { pause.or(old.pause.clone()) },
        gc,
        pin,
        metrics,
        node_condition,
    }
}

fn cautious_gc(old: &Gc, new: &Gc) -> Gc {
    let Gc {
        enabled,
        dry_run,
        interval,
        settle_time,
        proof,
        retention,
        failed_retention,
        max_pod_retention,
        min_age,
        high_watermark,
        low_watermark,
        max_finished_pods,
        max_memory,
        allow_log_loss,
        log_min_free,
        mut rules,
        mut origins,
    } = new.clone();
    let (retention, failed_retention) = match shortens_retention(old, new) || drops_a_rule_that_puts_pods_last(old, new)
    {
        // A retention that is written down takes the newest pods too, however long it is. So at first it has no end.
        false if old.retention == DefaultRetention::Auto => {
            let endless = |retention: Option<Retention>| retention.and(Some(Retention::Never));
            for rule in rules.iter_mut().filter(|rule| !old.rules.iter().any(|was| covers(was, rule))) {
                (rule.retention, rule.failed_retention) = (endless(rule.retention), endless(rule.failed_retention));
            }
            (
                if retention == old.retention { retention } else { DefaultRetention::Exact(Retention::Never) },
                if old.failed_retention.is_some() { failed_retention } else { endless(failed_retention) },
            )
        }
        false => (retention, failed_retention),
        true => {
            rules.retain(|rule| rule.keep);
            rules.extend(old.rules.iter().filter(|rule| !rule.keep).cloned());
            origins.retention = old.origins.retention.clone();
            origins.failed_retention = old.origins.failed_retention.clone();
            (old.retention, old.failed_retention)
        }
    };
    rules.extend(old.rules.iter().filter(|rule| rule.keep && !is_kept(new, rule)).cloned());
    // Zero ignores annotations, of which some ask for less than the settings give, and some for more.
    let max_pod_retention = match [old.max_pod_retention, max_pod_retention].contains(&Retention::ZERO) {
        true => old.max_pod_retention,
        false => max_pod_retention.max(old.max_pod_retention),
    };
    if max_pod_retention != new.max_pod_retention {
        origins.max_pod_retention = old.origins.max_pod_retention.clone();
    }
    Gc {
        enabled: enabled && old.enabled,
        dry_run: dry_run || old.dry_run,
        interval,
        settle_time: settle_time.max(old.settle_time),
        proof: if old.proof == ProofMode::Api { old.proof } else { proof },
        retention,
        failed_retention,
        max_pod_retention,
        max_memory: match (old.max_memory, max_memory) {
            (MemoryLimit::Share(old), MemoryLimit::Share(new)) if new >= old => max_memory,
            (MemoryLimit::Size(old), MemoryLimit::Size(new)) if new >= old => max_memory,
            _ => old.max_memory,
        },
        min_age: min_age.max(old.min_age),
        high_watermark: Percent(high_watermark.0.max(old.high_watermark.0)),
        low_watermark: Percent(low_watermark.0.max(old.low_watermark.0)),
        max_finished_pods: max_finished_pods.zip(old.max_finished_pods).map(|(new, old)| new.max(old)),
        allow_log_loss: allow_log_loss && old.allow_log_loss,
        log_min_free: match (old.log_min_free, log_min_free) {
            (Some(old), Some(new)) if new <= old => log_min_free,
            (None, Some(Percent(0.0))) => log_min_free,
            _ => old.log_min_free,
        },
        rules,
        origins,
    }
}

/// Whether some pod might get its retention from one rule of `old`, and a shorter one from a rule of `new`.
fn shortens_retention(old: &Gc, new: &Gc) -> bool {
    let (before, after) = (retention_rules(old), retention_rules(new));
    if before == after {
        return false;
    }
    // The first match decides, so a rule's pods never get past the first rule that covers it.
    let reach = |rules: &[Rule], rule: &Rule| rules.iter().take_while(|other| !covers(other, rule)).count();
    let reach_before: Vec<usize> = after.iter().map(|rule| reach(&before, rule)).collect();
    before.iter().enumerate().filter(|(_, was)| !is_kept(new, was)).any(|(position, was)| {
        std::iter::zip(&after, &reach_before).take(reach(&after, was) + 1).any(|(is, &reached)| {
            let apart = was.namespace.as_ref().zip(is.namespace.as_ref()).is_some_and(|(a, b)| !a.may_overlap(b));
            let shorter = std::iter::zip(retentions(is), retentions(was)).any(|(is, was)| is < was);
            shorter && !apart && position <= reached
        })
    })
}

/// Pods that a rule keeps for longer than the default go last under pressure. A file that is caught
/// empty may lose such a rule and yet shorten nothing, if the built-in default is longer still.
fn drops_a_rule_that_puts_pods_last(old: &Gc, new: &Gc) -> bool {
    let has_successor = |was: &Rule| new.rules.iter().any(|is| covers(is, was));
    old.rules.iter().any(|was| was.retention > Some(old.retention.length()) && !has_successor(was))
}

/// In order, and with the default last, as a rule that matches every pod.
fn retention_rules(gc: &Gc) -> Vec<Rule> {
    let default =
        Rule { retention: Some(gc.retention.length()), failed_retention: gc.failed_retention, ..Rule::default() };
    gc.rules.iter().filter(|rule| !rule.keep).cloned().chain([default]).collect()
}

/// Of a pod that succeeded, and of one that failed.
fn retentions(rule: &Rule) -> [Option<Retention>; 2] {
    [rule.retention, rule.failed_retention.or(rule.retention)]
}

fn is_kept(gc: &Gc, pods: &Rule) -> bool {
    gc.rules.iter().any(|rule| rule.keep && covers(rule, pods))
}

/// Whether `wide` is sure to match every pod that `narrow` does.
fn covers(wide: &Rule, narrow: &Rule) -> bool {
    wide.namespace.as_ref().is_none_or(|wide| narrow.namespace.as_ref().is_some_and(|narrow| wide.covers(narrow)))
        && (wide.selector.is_none() || wide.selector == narrow.selector)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::document::Loaded;

    /// On top of an exact retention.
    fn config(text: &str) -> Config {
        let mut loaded = Loaded::default();
        loaded.add_file("base.toml".as_ref(), "gc.retention = '24h'");
        loaded.add_file("test.toml".as_ref(), text);
        loaded.finish().unwrap().config
    }

    fn rules(rules: &str) -> String {
        format!("gc.rules = [{rules}]")
    }

    const KEEP_A: &str = "{namespace='a', keep=true}";
    const WEEK_A: &str = "{namespace='a', retention='7d'}";
    const HOUR_B: &str = "{namespace='b', retention='1h'}";
    const HOUR_X: &str = "{selector='x', retention='1h'}";

    #[test]
    fn a_change_that_keeps_more_removes_more_when_it_is_undone() {
        let keys = [
            ("gc.enabled = false", ""),
            ("gc.dry_run = true", ""),
            ("", "gc.settle_time = '1s'"),
            ("", "gc.proof = 'runtime'"),
            ("", "gc.retention = '1h'"),
            ("gc.retention = 'auto'", ""),
            ("gc.retention = 'never'", "gc.retention = 'auto'"),
            ("gc.failed_retention = '3d'", ""),
            ("", "gc.failed_retention = '1h'"),
            ("gc.retention = 'never'", "gc.retention = '9999d'"),
            ("", "gc.max_pod_retention = '1d'"),
            ("", "gc.max_memory = '5%'"),
            ("gc.max_memory = '2GiB'", "gc.max_memory = '1GiB'"),
            ("", "gc.min_age = '0s'"),
            ("", "gc.high_watermark = '45%'"),
            ("", "gc.low_watermark = '10%'"),
            ("", "gc.max_finished_pods = 9"),
            ("gc.max_finished_pods = 9", "gc.max_finished_pods = 8"),
            ("", "gc.allow_log_loss = true"),
            ("gc.log_min_free = '0%'", ""),
            ("gc.log_min_free = '5%'", "gc.log_min_free = '6%'"),
            ("", "journal.max_size = '1MiB'"),
        ];
        let by_rule = [
            (KEEP_A, ""),
            (KEEP_A, "{namespace='a', selector='x', keep=true}"),
            (KEEP_A, WEEK_A),
            ("{namespace='a*', keep=true}", KEEP_A),
            ("{namespace='a*', retention='never'}", "{namespace='ab*', retention='never'}"),
            (WEEK_A, ""),
            (WEEK_A, "{namespace='a', retention='7d', failed_retention='1d'}"),
            ("", HOUR_B),
            (&format!("{WEEK_A}, {HOUR_B}"), HOUR_B),
            (&format!("{WEEK_A}, {HOUR_X}"), &format!("{HOUR_X}, {WEEK_A}")),
        ];
        let keys = keys.map(|(more, less)| (more.to_owned(), less.to_owned()));
        for (more, less) in keys.into_iter().chain(by_rule.map(|(more, less)| (rules(more), rules(less)))) {
            let case = format!("{more:?} against {less:?}");
            let (more, less) = (config(&more), config(&less));
            assert!(removes_more(&more, &less) && !removes_more(&less, &more), "{case}");
            assert!(!removes_more(&more, &cautious(&more, &less)), "{case}");
        }
    }

    #[test]
    fn a_change_that_has_nothing_to_do_with_removal_removes_no_more_either_way() {
        let keys = ["pin.cpus = 0", "metrics.listen = ':1'", "gc.interval = '1s'", "runtime.timeout = '1s'"];
        let reordered = (rules(&format!("{WEEK_A}, {HOUR_B}")), rules(&format!("{HOUR_B}, {WEEK_A}")));
        for (a, b) in keys.map(|key| (key.to_owned(), String::new())).into_iter().chain([reordered]) {
            assert!(!removes_more(&config(&a), &config(&b)) && !removes_more(&config(&b), &config(&a)), "{a}");
        }
    }

    #[test]
    fn a_setting_that_moves_has_not_changed_and_one_that_is_held_keeps_its_origin() {
        let text = format!("gc.retention = '2h'\ngc.max_pod_retention = '2h'\n{}", rules(WEEK_A));
        let (old, moved) = (config(&text), config(&format!("\n\n\n{text}")));
        assert!(!removes_more(&old, &moved) && !removes_more(&moved, &old));
        let sources = |Config { gc, .. }| {
            let origins = [&gc.origins.retention, &gc.origins.max_pod_retention, &gc.rules[0].origin];
            origins.map(|origin| origin.source.as_deref().unwrap().replace("test.toml:", ""))
        };
        assert_eq!(sources(cautious(&old, &moved)), ["4", "5", "6"]);
        let shorter = config(&format!("\n\n\n{}", text.replace("2h", "1h")));
        assert_eq!(sources(cautious(&old, &shorter)), ["1", "2", "3"]);
    }

    #[test]
    fn an_empty_file_cannot_drop_a_rule_at_once_though_the_default_keeps_longer() {
        let old = config(&format!("gc.retention = '1m'\n{}", rules(HOUR_X)));
        assert_eq!(cautious(&old, &config("")).gc.rules, old.gc.rules);
    }

    #[test]
    fn a_longer_retention_keeps_more_at_once_and_takes_the_newest_pods_only_once_it_has_settled() {
        let auto = |text: &str| config(&format!("gc.retention = 'auto'\n{text}"));
        let failed = "gc.failed_retention = '7d'";
        for (new, meanwhile) in [
            (config("gc.retention = '7d'"), config("gc.retention = 'never'")),
            (auto(failed), auto(&failed.replace("7d", "never"))),
            (auto(&rules(WEEK_A)), auto(&rules(&WEEK_A.replace("7d", "never")))),
        ] {
            assert!(cautious(&auto(""), &new) == meanwhile && !removes_more(&new, &new));
        }
    }

    #[test]
    fn a_change_of_place_could_remove_more_either_way() {
        for key in ["state_dir", "runtime.endpoint", "kubelet.pod_logs_dir"] {
            let (a, b) = (config(&format!("{key} = '/a'")), config(""));
            assert!(removes_more(&a, &b) && removes_more(&b, &a), "{key}");
        }
    }

    #[test]
    fn of_a_mixed_change_the_part_that_keeps_more_does_not_wait() {
        let keep_b = "{namespace='b', keep=true}";
        let new = format!("pin.cpus = 0\ngc.retention = '0s'\ngc.min_age = '1h'\n{}", rules(keep_b));
        let meanwhile = format!("pin.cpus = 0\ngc.min_age = '1h'\n{}", rules(&format!("{keep_b}, {KEEP_A}")));
        assert_eq!(cautious(&config(&rules(KEEP_A)), &config(&new)), config(&meanwhile));
    }
}
