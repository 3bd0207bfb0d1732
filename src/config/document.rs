//! Lays one layer after another over the defaults, and gathers every problem on the way.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::keys;
use super::keys::{RULE, SETTINGS};
use super::pause::Pause;
use super::schema::{Config, Rule};
use super::set_in::{LayerKind, SetIn};
use super::values::Parsed;
use crate::text::printable;

/// The format's version. A file need not state it.
const VERSION: &str = "1";
/// Reading stops at this many problems.
const MOST_PROBLEMS: usize = 20;
/// The parser takes about a kilobyte for each error that it recovers from, so a longer file gets only its first.
const LONGEST_RECOVERED: usize = 16 << 10;

/// Where a value was set.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    File(PathBuf),
    Line(PathBuf, usize),
    Flag,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Line(path, line) => write!(f, "{}:{line}", path.display()),
            Self::Flag => f.write_str("command line"),
        }
    }
}

/// Everything that is wrong with the settings, one problem a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct Problems(pub Vec<String>);

#[derive(Debug, Default)]
pub struct Loaded {
    pub config: Config,
    places: HashMap<&'static str, Place>,
    /// The layer that is being added.
    pub(super) layer: LayerKind,
    problems: Vec<String>,
    /// The daemon's copy of the cluster's layer, if that was read.
    pub(super) copy: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Setting {
    pub key: &'static str,
    pub value: Value,
    pub source: String,
}

impl Loaded {
    pub fn settings(&self) -> Vec<Setting> {
        let source = |key: &str| self.places.get(key).map_or("default".to_owned(), Place::to_string);
        let settings = SETTINGS.iter().map(|key| (key.name, (key.show)(&self.config), source(key.name)));
        let rules = self.config.gc.rules.iter().map(|rule| {
            let fields = RULE.iter().map(|key| (key.name, (key.show)(rule)));
            let set = fields.filter(|(_, value)| !value.is_null() && *value != false);
            ("gc.rules", set.collect(), rule.origin.source.as_deref().unwrap_or_default().to_owned())
        });
        settings.chain(rules).map(|(key, value, source)| Setting { key, value, source }).collect()
    }

    pub(super) fn set(&mut self, name: &str, text: Parsed<String>, place: Place) {
        let key = keys::find(SETTINGS, name);
        match key.and_then(|key| (key.set)(&mut self.config, text?.trim()).map(|()| key)) {
            Ok(key) => {
                let origin = self.origin(&place);
                if let Some(noted) = self.config.gc.origins.of_key(key.name) {
                    *noted = origin;
                }
                self.places.insert(key.name, place);
            }
            Err(cause) => self.complain(&place, &format!("{name}: {cause}")),
        }
    }

    fn origin(&self, place: &Place) -> SetIn {
        SetIn { layer: self.layer, source: (*place != Place::Flag).then(|| place.to_string().into()) }
    }

    pub(super) fn complain(&mut self, place: &Place, cause: &str) {
        if !self.has_given_up() {
            self.problems.push(printable(&format!("{place}: {cause}")).into_owned());
            if self.has_given_up() {
                self.problems.push(printable(&format!("{place}: too many problems to go on")).into_owned());
            }
        }
    }

    fn has_given_up(&self) -> bool {
        self.problems.len() >= MOST_PROBLEMS
    }

    pub(super) fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    /// Notes which layer keeps the settings from removing, if one does.
    pub(super) fn note_pause(&mut self) {
        let source = |key: &str| match self.places.get(key) {
            Some(place @ Place::Line(path, _)) if Some(path) == self.copy.as_ref() => {
                format!("{place}, the agent's copy of the cluster's settings, which outlives an uninstall")
            }
            Some(place @ (Place::Line(..) | Place::File(_))) => place.to_string(),
            Some(Place::Flag) | None => "the command line".to_owned(),
        };
        self.config.pause = match (self.config.gc.enabled, self.config.gc.dry_run) {
            (false, _) => Some(Pause::Disabled { source: source("gc.enabled") }),
            (true, true) => Some(Pause::DryRun { source: source("gc.dry_run") }),
            (true, false) => None,
        };
    }

    pub fn is_from_a_flag(&self, key: &str) -> bool {
        self.places.get(key) == Some(&Place::Flag)
    }

    pub(super) fn add_file(&mut self, path: &Path, text: &str) {
        // TOML takes no line that ends in a bare CR.
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        let file = File { path, line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() };
        let (table, errors) = match DeTable::parse(text) {
            Ok(table) => (table, Vec::new()),
            Err(_) if text.len() <= LONGEST_RECOVERED => DeTable::parse_recoverable(text),
            Err(first) => (Spanned::new(0..0, DeTable::new()), vec![first]),
        };
        let mut broken: Vec<(usize, &str)> = errors
            .iter()
            .map(|error| (file.line(error.span().map_or(0, |span| span.start)), error.message()))
            .collect();
        broken.sort_by_key(|&(line, _)| line);
        broken.dedup_by_key(|&mut (line, _)| line);
        let whole = |line: usize| text.lines().nth(line - 1).unwrap_or_default();
        if let Some(&(line, _)) = broken.first().filter(|_| is_yaml(text)) {
            let cause = "this looks like YAML or JSON, but the file must be TOML: [gc], then retention = \"24h\"";
            return self.complain(&Place::Line(path.into(), line), cause);
        }
        for &(line, message) in broken.iter().take(MOST_PROBLEMS) {
            // Text that is pasted from a web page has these, and the parser's own message misleads.
            let odd_space = whole(line).chars().find(|c| c.is_whitespace() && !c.is_ascii());
            let hint = odd_space.map(|c| format!("; replace its U+{:04X} with a plain space", u32::from(c)));
            let cause = format!("{message}, in `{}`{}", whole(line).trim(), hint.unwrap_or_default());
            self.complain(&Place::Line(path.into(), line), &cause);
        }

        let mut entries = Vec::new();
        flatten("", table.get_ref(), &file, &mut entries);
        entries.sort_by_key(|&(line, ..)| line);
        entries.retain(|(line, ..)| broken.binary_search_by_key(line, |&(line, _)| line).is_err());
        for (line, name, value) in entries {
            let place = Place::Line(path.into(), line);
            match (name.as_str(), value) {
                _ if self.has_given_up() => return,
                ("version", _) if scalar(value).as_deref() == Ok(VERSION) => {}
                ("version", _) => self.complain(&place, &format!("version: this release reads version {VERSION}")),
                ("gc.rules", DeValue::Array(rules)) => self.add_rules(rules, &file),
                ("gc.rules", _) => self.complain(&place, "gc.rules: begin each rule with [[gc.rules]]"),
                _ => self.set(&name, scalar(value), place),
            }
        }
    }

    /// Puts a file's rules ahead of those of earlier layers.
    fn add_rules(&mut self, tables: &[Spanned<DeValue<'_>>], file: &File<'_>) {
        for (position, table) in tables.iter().enumerate() {
            let (mut rule, before) = (Rule::default(), self.problems.len());
            for (name, value) in table.get_ref().as_table().into_iter().flatten() {
                if self.has_given_up() {
                    return;
                }
                let key = keys::find(RULE, name.get_ref());
                if let Err(cause) = key.and_then(|key| (key.set)(&mut rule, scalar(value.get_ref())?.trim())) {
                    self.complain(&file.place(name), &format!("gc.rules.{name}: {cause}"));
                }
            }
            let place = file.place(table);
            if self.problems.len() == before {
                if rule.namespace.is_none() && rule.selector.is_none() {
                    self.complain(&place, "gc.rules: a rule needs a namespace, a selector or both");
                }
                if rule.keep == rule.retention.is_some() || (rule.keep && rule.failed_retention.is_some()) {
                    self.complain(&place, "gc.rules: a rule needs either a retention or keep = true");
                }
            }
            rule.origin = self.origin(&place);
            self.config.gc.rules.insert(position, rule);
        }
    }

    /// Checks what no single layer can show.
    pub(super) fn finish(mut self) -> Result<Self, Problems> {
        let (low, high) = (self.config.gc.low_watermark, self.config.gc.high_watermark);
        if low >= high {
            let places = ["gc.low_watermark", "gc.high_watermark"].map(|key| self.places.get(key).cloned());
            let [low_from, high_from] = places.clone().map(|place| place.map_or("default".into(), |p| p.to_string()));
            let cause = format!(
                "gc.low_watermark ({}%, {low_from}) must be below gc.high_watermark ({}%, {high_from})",
                low.0, high.0
            );
            self.complain(&places.into_iter().flatten().next().unwrap_or(Place::Flag), &cause);
        }
        if self.problems.is_empty() { Ok(self) } else { Err(Problems(self.problems)) }
    }
}

struct File<'a> {
    path: &'a Path,
    line_ends: Vec<usize>,
}

impl File<'_> {
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn place<T>(&self, item: &Spanned<T>) -> Place {
        Place::Line(self.path.into(), self.line(item.span().start))
    }
}

/// Lists a table's values by line and dotted name. A table that is not a section counts as a value.
fn flatten<'a>(prefix: &str, table: &'a DeTable<'a>, file: &File<'_>, out: &mut Vec<(usize, String, &'a DeValue<'a>)>) {
    for (key, value) in table {
        let name = format!("{prefix}{key}");
        let section = format!("{name}.");
        match value.get_ref() {
            DeValue::Table(inner) if SETTINGS.iter().any(|key| key.name.starts_with(&section)) => {
                flatten(&section, inner, file, out);
            }
            value => out.push((file.line(key.span().start), name, value)),
        }
    }
}

/// A value's text. Quotes around a number or a boolean then make no difference.
fn scalar(value: &DeValue<'_>) -> Parsed<String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Boolean(flag) => Ok(flag.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        // Helm writes every number as a float.
        DeValue::Float(number) => Ok(number.as_str().strip_suffix(".0").unwrap_or(number.as_str()).to_owned()),
        other => Err(format!("it takes one plain value, not this {}", other.type_str())),
    }
}

/// Whether the first line that says anything is not TOML's, but YAML's or JSON's.
fn is_yaml(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or("");
    first.starts_with(['-', '{']) || first.split('=').next().is_some_and(|key| key.contains(':'))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::Retention;

    fn load(files: &[&str]) -> Result<Loaded, Problems> {
        let mut loaded = Loaded::default();
        for (index, text) in files.iter().enumerate() {
            loaded.add_file(format!("{index}.toml").as_ref(), text);
        }
        loaded.finish()
    }

    #[test]
    fn a_later_layer_wins_and_its_rules_come_first() {
        let cluster = "[gc]\nretention='1h'\nmax_finished_pods=5\n[[gc.rules]]\nnamespace='c'\nkeep=true";
        let node = "gc.retention='2h'\ngc.max_finished_pods=''\n\
            gc.rules=[{namespace='a',retention='1d'},{namespace='b',keep=true}]";
        let loaded = load(&[cluster, node]).unwrap();
        let gc = &loaded.config.gc;
        assert_eq!((gc.retention.length(), gc.max_finished_pods), (Retention::For(Duration::from_hours(2)), None));
        assert_eq!(gc.rules.iter().map(|rule| rule.namespace.clone().unwrap().to_string()).collect::<String>(), "abc");
        let sources: Vec<_> =
            loaded.settings().into_iter().filter(|s| s.source != "default").map(|s| s.source).collect();
        assert_eq!(sources, ["1.toml:1", "1.toml:2", "1.toml:3", "1.toml:3", "0.toml:4"]);
    }

    #[test]
    fn every_problem_is_reported_at_once_with_its_line() {
        let text =
            "[gc]\nretension='1h'\nmin_age=60\nlow_watermark='70%'\ninterval=5s\n[[gc.rules]]\nkeep=true\n[oops]";
        let problems = load(&[text]).unwrap_err().0;
        let expected = [
            ("0.toml:5: ", "in `interval=5s`"),
            ("0.toml:2: ", "did you mean gc.retention?"),
            ("0.toml:3: ", "has no unit"),
            ("0.toml:6: ", "needs a namespace"),
            ("0.toml:8: ", "oops: unknown key"),
            ("0.toml:4: ", "must be below gc.high_watermark (50%, default)"),
        ];
        assert_eq!(problems.len(), expected.len(), "{problems:#?}");
        for (problem, (place, cause)) in problems.iter().zip(expected) {
            assert!(problem.starts_with(place) && problem.contains(cause), "{problem}");
        }
    }

    #[test]
    fn yaml_gets_one_error_that_says_so() {
        for text in ["# mine\ngc:\n  retention: 1h\n", "---\ngc: {}\n", "{\"gc\": {}}"] {
            let problems = load(&[text]).unwrap_err().0;
            assert!(problems.len() == 1 && problems[0].contains("looks like YAML"), "{problems:?}");
        }
    }

    #[test]
    fn a_no_break_space_is_named() {
        let problems = load(&["gc.retention =\u{a0}'never'"]).unwrap_err().0;
        assert!(problems[0].ends_with("replace its U+00A0 with a plain space"), "{problems:?}");
    }

    #[test]
    fn a_newer_version_is_refused() {
        assert!(load(&["version = 1"]).is_ok() && load(&["version = 2"]).is_err());
    }

    #[test]
    fn the_defaults_read_back_as_they_are_shown() {
        let shown = Loaded::default().settings().into_iter().filter(|setting| !setting.value.is_null());
        let text: String = shown.map(|setting| format!("{} = {}\n", setting.key, setting.value)).collect();
        assert_eq!(load(&[&text]).unwrap().config, Config::default());
    }

    proptest::proptest! {
        #[test]
        fn any_text_either_loads_or_is_refused_by_line(
            text in r#"(\[gc\]|\[\[gc.rules\]\]|retention|keep|rules|true|"1h"|[=\n\r.:,é"'\[\]{} ]){0,20}"#
        ) {
            for problem in load(&[&text]).err().into_iter().flat_map(|problems| problems.0) {
                assert!(problem.starts_with("0.toml:") && !problem.contains('\n'), "{problem}");
            }
        }
    }
}
