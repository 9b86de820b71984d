//! The keys and values that the API server takes on a Node.

use std::collections::BTreeMap;

use warren_api::nfd::FEATURE_NAMESPACE;

/// Whether `key` is a qualified name: a name, with or without a DNS subdomain and `/` before it.
pub fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((namespace, name)) => is_subdomain(namespace) && is_name(name),
        None => is_name(key),
    }
}

/// Whether a label or a taint can have this value.
pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || is_name(value)
}

/// Whether a Node can have this much of an extended resource: a whole number from 0 to
/// `i64::MAX`, however it is spelled (`8`, `1.5Gi`, `2000m`, `1e3`).
pub fn is_quantity(value: &str) -> bool {
    amount(value).is_some()
}

/// The number that a quantity stands for, if [`is_quantity`] holds of it. The API server respells
/// quantities (`1000` comes back as `1k`), so they have to be compared by this.
pub fn amount(quantity: &str) -> Option<i64> {
    let unsigned = quantity.strip_prefix('+').unwrap_or(quantity);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = unsigned.strip_suffix(suffix)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let place =
        |suffixes: &[&str]| suffixes.iter().zip(0..).find(|(s, _)| **s == suffix).map(|s| s.1);
    let (twos, tens) = if let Some(place) = place(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * place, 0)
    } else if let Some(place) = place(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * place - 9)
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?)
    };
    let tens = tens.checked_sub(fraction.len().try_into().ok()?)?;
    let scale = 10_u128.checked_pow(tens.unsigned_abs())?;
    let digits = digits.checked_mul(1 << twos)?;
    let amount = match tens {
        0.. => digits.checked_mul(scale)?,
        _ => digits.is_multiple_of(scale).then(|| digits / scale)?,
    };
    amount.try_into().ok()
}

/// Puts bare names into `feature.node.kubernetes.io`. The explicit spelling wins a clash.
pub fn qualified(items: BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    for (key, value) in items {
        if key.contains('/') {
            all.insert(key, value);
        } else {
            all.entry(format!("{FEATURE_NAMESPACE}/{key}")).or_insert(value);
        }
    }
    all
}

fn is_name(name: &str) -> bool {
    name.len() <= 63 && is_word(name, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_subdomain(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.split('.').all(|part| is_word(part, is_plain, "-"))
}

/// Whether `word` is made of plain characters, with `joiners` allowed between them.
fn is_word(word: &str, is_plain: fn(char) -> bool, joiners: &str) -> bool {
    word.starts_with(is_plain)
        && word.ends_with(is_plain)
        && word.chars().all(|c| is_plain(c) || joiners.contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn keys_and_values_follow_the_api_servers_rules() {
        let (longest, domain) = ("a".repeat(63), "a".repeat(253));
        for key in ["a", "A.b_c-9", "vendor.io/X", &longest, &format!("{domain}/{longest}")] {
            assert!(is_key(key), "{key}");
        }
        let (long, far) = (format!("{longest}a"), format!("{domain}a/b"));
        for key in ["", "/a", "a/", "a/b/c", "A.io/b", "a..io/b", "-a", "a b", "é", &long, &far] {
            assert!(!is_key(key), "{key}");
        }
        assert!(["", "5.4_rc-1", &longest].into_iter().all(is_label_value));
        assert!(!["a/b", "1+", " ", &long].into_iter().any(is_label_value));
    }

    #[test]
    fn a_quantity_is_a_whole_number_in_any_spelling() {
        let whole = [
            ("0", 0),
            ("+08", 8),
            ("1.", 1),
            (".5Ki", 512),
            ("2000m", 2),
            ("1k", 1000),
            ("1.5e3", 1500),
            ("10E-1", 1),
            ("1E", 10_i64.pow(18)),
            ("7Ei", 7 << 60),
        ];
        for (text, expected) in whole {
            assert_eq!(amount(text), Some(expected), "{text}");
        }
        for text in ["", "-1", "0.5", "500m", "1K", "1 ", "Ki", "1.2.3", "1e", "8Ei", "1e999999999"]
        {
            assert!(!is_quantity(text), "{text}");
        }
    }

    #[test]
    fn the_explicit_spelling_wins_whichever_sorts_first() {
        for name in ["a", "z"] {
            let full = format!("{FEATURE_NAMESPACE}/{name}");
            let items = [(name.into(), "bare".into()), (full.clone(), "explicit".into())];
            assert_eq!(qualified(items.into()), [(full, "explicit".into())].into());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_amount_reads_back_as_itself(text in "[-+]?[0-9.]{0,22}([eE]-?[0-9]{1,11}|[mkKMEé]i?)?") {
            if let Some(number) = amount(&text) {
                prop_assert_eq!(amount(&number.to_string()), Some(number));
            }
        }
    }
}
