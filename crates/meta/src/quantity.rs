//! Reading Kubernetes quantities exactly.
//!
//! The API server respells a quantity (`1000` comes back as `1k`), so two have to be compared by
//! value. Negative ones are not read, since no resource has them.

/// The value of a quantity that is a whole number from 0 to `i64::MAX`, as an extended resource's
/// has to be, however it is spelled (`8`, `1.5Gi`, `2000m`, `1e3`).
pub fn whole(quantity: &str) -> Option<i64> {
    scaled(quantity, 0)?.try_into().ok()
}

/// The value of a quantity in billionths, which is as fine as Kubernetes goes.
pub fn nanos(quantity: &str) -> Option<u128> {
    scaled(quantity, 9)
}

/// The value times ten to the power of `shift`, if that is whole.
fn scaled(quantity: &str, shift: i32) -> Option<u128> {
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
    let tens = tens.checked_add(shift)?.checked_sub(fraction.len().try_into().ok()?)?;
    let scale = 10_u128.checked_pow(tens.unsigned_abs())?;
    let digits = digits.checked_mul(1 << twos)?;
    match tens {
        0.. => digits.checked_mul(scale),
        _ => digits.is_multiple_of(scale).then(|| digits / scale),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_a_whole_number_in_any_spelling() {
        let cases = [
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
            ("9223372036854775807", i64::MAX),
        ];
        for (text, expected) in cases {
            assert_eq!(whole(text), Some(expected), "{text}");
        }
        for text in [
            "",
            "-1",
            "0.5",
            "500m",
            "1K",
            "1 ",
            "Ki",
            "1.2.3",
            "1e",
            "8Ei",
            "1e999999999",
            "1e-2147483648",
            "1é",
        ] {
            assert_eq!(whole(text), None, "{text}");
        }
    }

    #[test]
    fn a_fraction_is_the_same_in_any_spelling() {
        for text in ["0.5", "500m", "500000u", "5e-1"] {
            assert_eq!(nanos(text), Some(500_000_000), "{text}");
        }
    }
}
