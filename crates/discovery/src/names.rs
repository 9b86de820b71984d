//! The keys and values that the API server takes on a Node.

use std::collections::BTreeMap;

use warren_api::nfd::FEATURE_NAMESPACE;
pub use warren_kit::names::{is_key, is_label_value};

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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
        #[test]
        fn an_amount_reads_back_as_itself(text in "[-+]?[0-9.]{0,22}([eE]-?[0-9]{1,11}|[mkKMEé]i?)?") {
            if let Some(number) = amount(&text) {
                prop_assert_eq!(amount(&number.to_string()), Some(number));
            }
        }
    }
}
