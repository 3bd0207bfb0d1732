//! Values as people read and write them.

use std::borrow::Cow;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// Longer than any name that Kubernetes allows, and than any useful error message.
const LONGEST: usize = 1024;

/// Makes text from outside safe for a terminal or a log line: control characters and those that
/// reorder text become visible escapes, and the length is bounded.
pub fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_char = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if text.len() <= LONGEST && !text.contains(unsafe_char) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if safe.len() >= LONGEST {
            safe.push_str("...");
            break;
        } else if unsafe_char(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

/// An error and its causes on one line. Libraries repeat their cause in their own text, so a
/// cause that has been said already is left out.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |error| error.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    printable(&line).into_owned()
}

pub fn size(bytes: u64) -> String {
    let scaled = |shift: u32| bytes as f64 / f64::from(1u32 << shift);
    match bytes {
        0..1024 => format!("{bytes} B"),
        1024..1_048_576 => format!("{:.1} KiB", scaled(10)),
        1_048_576..1_073_741_824 => format!("{:.1} MiB", scaled(20)),
        _ => format!("{:.1} GiB", scaled(30)),
    }
}

/// An age in its largest useful unit, rounded down.
pub fn age(duration: Duration) -> String {
    match duration.as_secs() {
        secs @ 0..120 => format!("{secs}s"),
        secs @ 120..7200 => format!("{}m", secs / 60),
        secs @ 7200..172_800 => format!("{}h", secs / 3600),
        secs => format!("{}d", secs / 86_400),
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    const FORMS: &str = r#"such as "90s", "15m", "1h30m" or "7d""#;
    if text.parse::<f64>().is_ok() {
        return Err(format!("{text:?} has no unit; write a duration {FORMS}"));
    }
    // "24H" can mean one thing only, but "1M" is a month to some and a minute to others.
    let lower = text.to_lowercase();
    let plain = if text.starts_with('P') || (text.ends_with('M') && !lower.contains('h')) { text } else { &lower };
    let span: Span = plain.parse().map_err(|_| format!("{text:?} is not a duration {FORMS}"))?;
    let exact = span.to_duration(SpanRelativeTo::days_are_24_hours());
    let exact = exact.map_err(|_| format!("{text:?} has no fixed length; count in days or weeks"))?;
    exact.try_into().map_err(|_| format!("{text:?} is negative"))
}

/// Whether Kubernetes allows an object this name.
pub fn is_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253 && text.starts_with(plain) && text.chars().all(|c| plain(c) || "-.".contains(c))
}

/// A setting as it is written after `--set`.
pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, such as gc.retention=1h")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// "1 pod", "2 pods", "3 sandboxes".
pub fn count(n: usize, noun: &str) -> String {
    let plural = match n {
        1 => "",
        _ if noun.ends_with('x') => "es",
        _ => "s",
    };
    format!("{n} {noun}{plural}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_reordering_characters_become_visible() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), r"a\u{1b}[2J\nb\u{202e}é");
    }

    proptest::proptest! {
        #[test]
        fn printable_text_is_bounded_and_free_of_controls(text in "(?s).{0,3000}") {
            let safe = printable(&text);
            assert!(safe.len() < LONGEST + 16 && !safe.contains(char::is_control));
        }
    }
}
