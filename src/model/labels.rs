//! Pod labels, and Kubernetes' selector syntax over them.

use std::fmt;
use std::str::FromStr;

use super::interned::Interned;

/// A pod's labels as one text, which its sandbox, the API's view of it and its Job's other pods share.
/// A label costs no more than its bytes, however many a pod has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Interned);

impl Labels {
    pub fn get(&self, wanted: &str) -> Option<&str> {
        let mut parts = self.0.split_terminator('\0');
        std::iter::from_fn(|| parts.next().zip(parts.next())).find_map(|(key, value)| (key == wanted).then_some(value))
    }
}

impl<S: AsRef<str>> FromIterator<(S, S)> for Labels {
    fn from_iter<I: IntoIterator<Item = (S, S)>>(pairs: I) -> Self {
        let (mut pairs, mut packed) = (Vec::from_iter(pairs), String::new());
        pairs.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
        for part in pairs.into_iter().flat_map(<[S; 2]>::from) {
            packed.push_str(&part.as_ref().replace('\0', "\u{fffd}"));
            packed.push('\0');
        }
        Self(packed.into())
    }
}

/// What `kubectl get -l` takes: `a=b`, `a!=b`, `a in (b, c)`, `a notin (b)`, `a` and `!a`, ANDed by commas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    text: String,
    terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    key: String,
    /// `None` asks only that the key exist.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.terms.iter().all(|term| {
            let found = labels
                .get(&term.key)
                .is_some_and(|value| term.values.as_ref().is_none_or(|values| values.iter().any(|v| v == value)));
            found != term.negated
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_parentheses = false;
        let terms = text.split(|c| {
            in_parentheses = (in_parentheses || c == '(') && c != ')';
            c == ',' && !in_parentheses
        });
        let terms = terms.map(str::trim).map(|term| {
            parse_term(term).ok_or_else(|| {
                format!("{term:?} is not a label selector; write key=value, key!=value, key in (a, b), key or !key")
            })
        });
        Ok(Self { terms: terms.collect::<Result<_, _>>()?, text: text.trim().to_owned() })
    }
}

fn parse_term(term: &str) -> Option<Term> {
    let (key, values, negated) = if let Some((head, set)) = term.split_once('(') {
        let (key, operator) = head.trim_end().rsplit_once(char::is_whitespace)?;
        let negated = ["in", "notin"].iter().position(|&known| known == operator)? == 1;
        (key, Some(set.strip_suffix(')')?.split(',').collect()), negated)
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Some(vec![value]), true)
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Some(vec![value]), false)
    } else {
        (term.strip_prefix('!').unwrap_or(term), None, term.starts_with('!'))
    };
    // A selector that can never match would quietly disable a `keep` rule, so be as strict as the API is.
    let word = |text: &str, extra: &str| {
        let text = text.trim();
        text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c)).then(|| text.to_owned())
    };
    let values = match values {
        Some(values) => Some(values.iter().map(|value| word(value, "-_.")).collect::<Option<_>>()?),
        None => None,
    };
    Some(Term { key: word(key, "-_./").filter(|key| !key.is_empty())?, values, negated })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_selector_means_what_it_means_to_kubectl() {
        let labels = Labels::from_iter([("team", "etl"), ("example.com/tier", "gold"), ("empty", "")]);
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in [
            "team=etl",
            " team == etl ",
            "team!=web",
            "absent!=x",
            "team in (a, etl),empty=",
            "team notin(a,b)",
            "absent notin (a)",
            "example.com/tier",
            "!absent",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in ["team=web", "team!=etl", "team=etl,absent", "absent in (a)", "!team", "etl", "absent="] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn a_selector_that_could_never_match_is_refused() {
        for text in ["", "a,", "team: etl", "a=b c=d", "a in b", "a in (b", "a on (b)", "=b", "a=\"b\"", "a=b*"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_selector_reads_back_as_it_prints(text in "[ab!=(), éin]{0,12}") {
            if let Ok(selector) = text.parse::<Selector>() {
                assert_eq!(selector.to_string().parse(), Ok(selector));
            }
        }

        #[test]
        fn no_value_can_pose_as_another_label(value in "[b\\x00]{0,6}") {
            assert_eq!(Labels::from_iter([("a", value.as_str())]).get("b"), None);
        }
    }
}
