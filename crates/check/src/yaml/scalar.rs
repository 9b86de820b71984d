//! What a word without quotes stands for.

use serde_json::Value;
use serde_saphyr::granit_parser::{ScalarStyle, Tag};

/// Fails, with the reason, for what cannot be sent as JSON.
pub fn resolve(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    let fits: fn(&Value) -> bool = match tag.map(Tag::core_suffix) {
        None if style == ScalarStyle::Plain => return plain(text),
        Some(Some("int")) => |value| value.is_i64() || value.is_u64(),
        Some(Some("float")) => Value::is_number,
        Some(Some("bool")) => Value::is_boolean,
        Some(Some("null")) => Value::is_null,
        _ => return Ok(text.into()),
    };
    Some(plain(text)?).filter(fits).ok_or_else(|| format!("{text:?} is not what its tag says"))
}

fn plain(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF"
        | "-.inf" | "-.Inf" | "-.INF" => {
            return Err(format!("{text} is a number that JSON, and so Kubernetes, does not have"));
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| decimal(&digits)).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn integer(text: &str) -> Option<Value> {
    let size = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let (radix, digits) = match size.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ => (if size.starts_with('0') { 8 } else { 10 }, &*size),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    match text.starts_with('-') {
        true => 0i64.checked_sub_unsigned(size).map(Value::from),
        false => Some(size.into()),
    }
}

/// Reads a decimal. kubectl writes a whole one without its point, which makes it an integer.
fn decimal(text: &str) -> Option<Value> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let is_whole = number.fract() == 0.0 && number.abs() < i64::MAX as f64;
    Some(if is_whole { (number as i64).into() } else { number.into() })
}
