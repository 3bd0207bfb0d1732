//! Kubernetes' quantities, such as `512Mi`.

const SUFFIXES: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

/// Rounded up to a whole number.
pub fn quantity(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let scale = match &text[number.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        suffix => {
            let (base, letter) = suffix.strip_suffix('i').map_or((1000f64, suffix), |letter| (1024.0, letter));
            base.powi(SUFFIXES.iter().position(|known| known.eq_ignore_ascii_case(letter))? as i32 + 1)
        }
    };
    number.parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| (number * scale).ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_that_the_api_server_writes_is_read() {
        let texts = ["110", "1k", "2Ki", "1.5Gi", "129e6", "1500m", "1E", "", "Mi", "-1", "1x"];
        let read: Vec<u64> = texts.into_iter().filter_map(quantity).collect();
        assert_eq!(read, [110, 1000, 2048, 3 << 29, 129_000_000, 2, 10u64.pow(18)]);
    }

    proptest::proptest! {
        #[test]
        fn a_binary_suffix_is_exact_and_junk_after_it_is_refused(number in 0..1u64 << 30, junk in "[a-zé]{1,3}") {
            assert_eq!(quantity(&format!("{number}Mi")), Some(number << 20));
            assert_eq!(quantity(&format!("{number}Mi{junk}")), None);
        }
    }
}
