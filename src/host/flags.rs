//! Another program's command line, read as Go's flag packages read it.

#[derive(Default)]
pub struct Flags(pub Vec<String>);

impl Flags {
    /// The last value that is given.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).last()
    }

    /// Each value that is given, as `--name=value` or `--name value`.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.positions(name).filter_map(|(index, value)| value.or(self.0.get(index + 1).map(String::as_str)))
    }

    /// One that is true when it has no value.
    pub fn boolean(&self, name: &str) -> Option<bool> {
        let (_, value) = self.positions(name).last()?;
        Some(matches!(value, None | Some("1" | "t" | "T" | "true" | "True" | "TRUE")))
    }

    /// Where a flag stands, and what follows its `=`. Kubelet takes `_` for `-` in a flag's name.
    fn positions(&self, name: &str) -> impl Iterator<Item = (usize, Option<&str>)> {
        self.0.iter().enumerate().filter_map(move |(index, argument)| {
            let flag = argument.strip_prefix('-')?.trim_start_matches('-');
            let (given, value) = flag.split_once('=').map_or((flag, None), |(given, value)| (given, Some(value)));
            (given.replace('_', "-") == name).then_some((index, value))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_read_in_each_of_its_spellings() {
        let line = "kubelet --max_pods 7 --node-ip  -dns=a --dns b --on --off=false";
        let flags = Flags(line.split(' ').map(str::to_owned).collect());
        assert_eq!([flags.get("max-pods"), flags.get("node-ip"), flags.get("b")], [Some("7"), Some(""), None]);
        assert_eq!(Vec::from_iter(flags.all("dns")), ["a", "b"]);
        assert_eq!(["on", "off", "other"].map(|name| flags.boolean(name)), [Some(true), Some(false), None]);
    }
}
