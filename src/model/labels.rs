//! Pod labels, and Kubernetes' selector syntax over them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// The keys of the labels that something asks about. A tenant can give a pod thousands of labels, so no others are held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelKeys(Arc<BTreeSet<String>>);

impl LabelKeys {
    pub fn pick<K: AsRef<str>, V: AsRef<str>>(&self, labels: impl IntoIterator<Item = (K, V)>) -> Labels {
        labels.into_iter().filter(|(key, _)| self.0.contains(key.as_ref())).collect()
    }
}

impl<'a> FromIterator<&'a str> for LabelKeys {
    fn from_iter<I: IntoIterator<Item = &'a str>>(keys: I) -> Self {
        Self(Arc::new(keys.into_iter().map(str::to_owned).collect()))
    }
}

/// Those of a pod's labels that [`LabelKeys`] picked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Box<[(String, String)]>);

impl Labels {
    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.as_str())
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.as_ref().to_owned(), value.as_ref().to_owned())).collect())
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
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.terms.iter().map(|term| term.key.as_str())
    }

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
    }
}
