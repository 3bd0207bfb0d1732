//! One value each way: from the spellings that people use, and back to the one that we print.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

pub use bilgepump_common::retention::retention;
pub use bilgepump_common::text::duration;
use jiff::SignedDuration;
use jiff::fmt::friendly::{Designator, Spacing, SpanPrinter};
use serde_json::{Value, json};

use super::schema::ProofMode;
use crate::model::{Cpus, DefaultRetention, MemoryLimit, NamespacePattern, Percent, Retention, Selector, Target};

pub type Parsed<T> = Result<T, String>;

pub fn boolean(text: &str) -> Parsed<bool> {
    text.to_lowercase().parse().map_err(|_| format!("{text:?} is neither true nor false"))
}

pub fn count(text: &str) -> Parsed<usize> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number of zero or more"))
}

pub fn default_retention(text: &str) -> Parsed<DefaultRetention> {
    match text.eq_ignore_ascii_case("auto") {
        true => Ok(DefaultRetention::Auto),
        false => retention(text).map(DefaultRetention::Exact).map_err(|cause| format!("{cause} or \"auto\"")),
    }
}

pub fn show_retention(retention: Retention) -> String {
    match retention {
        Retention::For(duration) => show_duration(duration),
        Retention::Never => "never".to_owned(),
    }
}

fn show_duration(duration: Duration) -> String {
    let printer = SpanPrinter::new().designator(Designator::Compact).spacing(Spacing::None);
    printer.duration_to_string(&duration.try_into().unwrap_or(SignedDuration::MAX))
}

/// A duration that a loop or a call waits for.
pub fn period(text: &str) -> Parsed<Duration> {
    let period = duration(text)?;
    let sane = (Duration::from_millis(100)..=Duration::from_hours(24)).contains(&period);
    sane.then_some(period).ok_or_else(|| format!("{text:?} is not between 100ms and 24h"))
}

pub fn percent(text: &str) -> Parsed<Percent> {
    percent_up_to(100.0, text)
}

/// The lists of a kubelet that streams may be larger than the cap.
pub fn watermark(text: &str) -> Parsed<Percent> {
    percent_up_to(1000.0, text)
}

fn percent_up_to(most: f64, text: &str) -> Parsed<Percent> {
    match text.trim_end_matches('%').trim_end().parse() {
        Ok(share @ 0.0..=1.0) if share > 0.0 && !text.ends_with('%') => {
            Err(format!("{text:?} could be a fraction or a percentage; write it with %, such as \"50%\""))
        }
        Ok(share) if (0.0..=most).contains(&share) => Ok(Percent(share)),
        _ => Err(format!("{text:?} is not a share from \"0%\" to \"{most}%\"")),
    }
}

pub fn size(text: &str) -> Parsed<u64> {
    // Kubernetes takes "+64Mi" and ".5Gi", but the parser wants a digit first.
    match parse_size::parse_size(format!("0{}", text.strip_prefix('+').unwrap_or(text))) {
        Ok(bytes) if (64 << 10..=4 << 30).contains(&bytes) => Ok(bytes),
        _ => Err(format!("{text:?} is not a size from \"64KiB\" to \"4GiB\"")),
    }
}

/// Zero and a bare number are refused: to some, zero turns a limit off, and "10" is a percentage.
pub fn memory_limit(text: &str) -> Parsed<MemoryLimit> {
    let limit = match text.ends_with('%') {
        true => percent(text).ok().filter(|share| share.0 > 0.0).map(MemoryLimit::Share),
        false => parse_size::parse_size(text).ok().filter(|&bytes| bytes >= 1 << 20).map(MemoryLimit::Size),
    };
    limit.ok_or_else(|| {
        format!(
            "{text:?} is neither a share of the node's memory above 0, such as \"10%\", nor a size of at least 1MiB, \
             such as \"512MiB\"; \"100%\" lifts the limit"
        )
    })
}

pub fn proof(text: &str) -> Parsed<ProofMode> {
    clap::ValueEnum::from_str(text, true).map_err(|_| format!("{text:?} is neither \"api\" nor \"runtime\""))
}

pub fn absolute_path(text: &str) -> Parsed<PathBuf> {
    text.starts_with('/').then(|| text.into()).ok_or_else(|| format!("{text:?} is not an absolute path"))
}

/// A path, or a `unix:` URL with any number of slashes.
pub fn socket_path(text: &str) -> Parsed<PathBuf> {
    match text.trim().split_once(':') {
        Some((scheme, path)) if scheme.eq_ignore_ascii_case("unix") => {
            Ok(PathBuf::from("/").join(path.trim_start_matches('/')))
        }
        Some((scheme, _)) if !scheme.contains('/') => Err(format!("{text:?} is neither a path nor a unix:// URL")),
        _ => std::path::absolute(text.trim()).map_err(|error| format!("{text:?} is not a path: {error}")),
    }
}

pub fn address(text: &str) -> Parsed<SocketAddr> {
    let bare = text.trim_start_matches("http://").trim_end_matches("/metrics").trim_end_matches('/');
    let on = |ip: Ipv4Addr, port: &str| port.parse().map(|port: u16| SocketAddr::from((ip, port))).ok();
    let address = match bare.rsplit_once(':').unwrap_or(("", bare)) {
        ("" | "*", port) => on(Ipv4Addr::UNSPECIFIED, port),
        ("localhost", port) => on(Ipv4Addr::LOCALHOST, port),
        _ => bare.parse().ok(),
    };
    address.ok_or_else(|| format!("{text:?} is not an address such as \"0.0.0.0:20260\", \"[::]:20260\" or \":20260\""))
}

/// An empty value unsets what an earlier layer has set.
pub fn optional<T>(parse: fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    move |text| (!text.is_empty()).then(|| parse(text)).transpose()
}

/// A value as `config show` prints it, in a form that reads back the same.
pub trait Show {
    fn show(&self) -> Value;
}

macro_rules! show {
    ($($kind:ty: $value:ident => $shown:expr,)+) => {
        $(impl Show for $kind {
            fn show(&self) -> Value {
                let $value = self;
                json!($shown)
            }
        })+
    };
}

show! {
    bool: flag => flag,
    usize: count => count,
    u64: size => if size.is_multiple_of(1 << 20) { format!("{}MiB", size >> 20) } else { format!("{size}B") },
    NamespacePattern: pattern => pattern.to_string(),
    Retention: retention => show_retention(*retention),
    DefaultRetention: retention => match retention {
        DefaultRetention::Auto => "auto".into(),
        DefaultRetention::Exact(length) => length.show(),
    },
    MemoryLimit: limit => match limit {
        MemoryLimit::Share(share) => share.show(),
        MemoryLimit::Size(size) => size.show(),
    },
    PathBuf: path => path.to_string_lossy(),
    Percent: share => format!("{}%", share.0),
    ProofMode: mode => mode,
    Selector: selector => selector.to_string(),
    Cpus: cpus => cpus.to_string(),
    Target: target => target.to_string(),
    SocketAddr: address => address,
    Duration: duration => show_duration(*duration),
}

impl<T: Show> Show for Option<T> {
    fn show(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::show)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::CAP;

    #[test]
    fn durations_are_read_as_people_spell_them() {
        for text in ["36h", "36H", "1d12h", "1d 12h", "36 hours", "2160m", "129600s", "35h60m", "PT36H", "36.0h"] {
            assert_eq!(duration(text), Ok(Duration::from_hours(36)), "{text}");
        }
        assert_eq!(duration("1w"), duration("7 days"));
    }

    #[test]
    fn a_duration_that_could_be_misread_is_refused() {
        for text in ["", "0", "3600", "1.5", "1M", "1mo", "1y", "-1h", "1h ago", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn addresses_and_sockets_are_read_as_people_spell_them() {
        for text in ["0.0.0.0:80", ":80", "80", "*:80", "http://0.0.0.0:80/metrics"] {
            assert_eq!(address(text).unwrap().to_string(), "0.0.0.0:80");
        }
        assert_eq!(address("localhost:80"), address("127.0.0.1:80"));
        assert!(address("[::]:80").unwrap().is_ipv6());
        assert!(address("0.0.0.0").is_err() && address(":99999").is_err());
        for text in ["/run/a.sock", "unix:///run/a.sock", "unix://run/a.sock", "unix:/run/a.sock", " /run/a.sock "] {
            assert_eq!(socket_path(text), Ok("/run/a.sock".into()));
        }
        assert!(socket_path("tcp://localhost:1").is_err());
    }

    #[test]
    fn a_memory_limit_is_a_share_or_a_size_and_nothing_that_could_be_either() {
        assert_eq!(memory_limit("2.5 %"), Ok(MemoryLimit::Share(Percent(2.5))));
        assert_eq!([memory_limit("8Gi"), memory_limit("8 gib")], [const { Ok(MemoryLimit::Size(8 << 30)) }; 2]);
        assert!(["", "0", "0%", "10", "0.1", "512", "101%", "-1Gi", "off"].iter().all(|t| memory_limit(t).is_err()));
    }

    #[test]
    fn a_bare_fraction_is_not_taken_for_a_percentage() {
        assert_eq!([percent("50"), percent("50 %")], [Ok(Percent(50.0)), Ok(Percent(50.0))]);
        assert!(["0.5", "1", "101%", "-1%", "NaN"].iter().all(|text| percent(text).is_err()));
    }

    proptest::proptest! {
        #[test]
        fn durations_and_sizes_read_back_as_they_print(millis in 0..1u64 << 40, bytes in 1u64 << 16..1 << 32) {
            let time = Duration::from_millis(millis % (1 << 38));
            assert_eq!(duration(time.show().as_str().unwrap()), Ok(time));
            assert_eq!(size(bytes.show().as_str().unwrap()), Ok(bytes));
        }

        #[test]
        fn no_text_upsets_a_parser(text in "[0-9a-zA-Z%:/.éµ -]{0,12}") {
            let _ = (address(&text), socket_path(&text), duration(&text));
            assert!(size(&text).map_or(true, |bytes| bytes >= 1 << 16));
            assert!(percent(&text).map_or(true, |share| share.bytes() <= CAP));
        }
    }
}
