//! Sprig's functions on strings.

use gotmpl::Value;
use sha2::{Digest, Sha256};

use super::call::{Call, Dict, fits, list};
use super::{ANY, Answer, Function};
use crate::rules::{Error, version};

pub const FUNCTIONS: &[Function] = &[
    ("trim", 1, |c| Ok(c.text(0)?.trim().into())),
    ("trimAll", 2, trim_all),
    ("trimPrefix", 2, |c| Ok(c.text(1)?.strip_prefix(c.text(0)?).unwrap_or(c.text(1)?).into())),
    ("trimSuffix", 2, |c| Ok(c.text(1)?.strip_suffix(c.text(0)?).unwrap_or(c.text(1)?).into())),
    ("upper", 1, |c| Ok(c.text(0)?.to_uppercase().into())),
    ("lower", 1, |c| Ok(c.text(0)?.to_lowercase().into())),
    ("nospace", 1, |c| Ok(c.text(0)?.replace(char::is_whitespace, "").into())),
    ("contains", 2, |c| Ok(Value::Bool(c.text(1)?.contains(c.text(0)?)))),
    ("hasPrefix", 2, |c| Ok(Value::Bool(c.text(1)?.starts_with(c.text(0)?)))),
    ("hasSuffix", 2, |c| Ok(Value::Bool(c.text(1)?.ends_with(c.text(0)?)))),
    ("repeat", 2, repeat),
    ("replace", 3, replace),
    ("substr", 3, substr),
    ("trunc", 2, trunc),
    ("cat", ANY, |c| Ok(words(c.args).collect::<Vec<_>>().join(" ").into())),
    ("quote", ANY, |c| Ok(quoted(c, |word| format!("{word:?}")))),
    ("squote", ANY, |c| Ok(quoted(c, |word| format!("'{word}'")))),
    ("toString", 1, |c| Ok(c.arg(0)?.to_string().into())),
    ("toStrings", 1, |c| Ok(list(strings(c.arg(0)?)))),
    ("sortAlpha", 1, sort_alpha),
    ("join", 2, join),
    ("splitList", 2, |c| Ok(list(pieces(c)?))),
    ("split", 2, split),
    ("sha256sum", 1, sha256sum),
    ("semverCompare", 2, |c| version::satisfies(c.text(0)?, c.text(1)?).map(Value::Bool)),
    ("fail", 1, |c| Err(Error::Template(c.text(0)?.into()))),
];

fn trim_all(call: &Call) -> Answer {
    let (unwanted, text) = (call.text(0)?, call.text(1)?);
    call.budget().spend(unwanted.len() * text.len())?;
    Ok(text.trim_matches(|c| unwanted.contains(c)).into())
}

fn repeat(call: &Call) -> Answer {
    let (count, text) = (call.count(0)?, call.text(1)?);
    fits(count, text.len())?;
    Ok(text.repeat(count).into())
}

fn replace(call: &Call) -> Answer {
    let (old, new, text) = (call.text(0)?, call.text(1)?, call.text(2)?);
    fits(text.matches(old).count(), new.len())?;
    Ok(text.replace(old, new).into())
}

fn substr(call: &Call) -> Answer {
    let text = call.text(2)?;
    let start = usize::try_from(call.int(0)?).unwrap_or(0);
    let end = usize::try_from(call.int(1)?).unwrap_or(usize::MAX).min(text.len());
    let part = text.get(start..end).ok_or_else(|| call.wrong(0, "a place in the string"))?;
    Ok(part.into())
}

/// A negative length keeps the end. A character is never cut in two.
fn trunc(call: &Call) -> Answer {
    let (length, text) = (call.int(0)?, call.text(1)?);
    let kept = text.len().min(length.unsigned_abs() as usize);
    Ok(match length {
        0.. => text[..text.floor_char_boundary(kept)].into(),
        _ => text[text.ceil_char_boundary(text.len() - kept)..].into(),
    })
}

fn quoted(call: &Call, quote: fn(String) -> String) -> Value {
    words(call.args).map(quote).collect::<Vec<_>>().join(" ").into()
}

fn sort_alpha(call: &Call) -> Answer {
    let mut strings = strings(call.arg(0)?);
    strings.sort();
    Ok(list(strings))
}

fn join(call: &Call) -> Answer {
    let (separator, strings) = (call.text(0)?, strings(call.arg(1)?));
    fits(strings.len().saturating_sub(1), separator.len())?;
    Ok(strings.join(separator).into())
}

fn split(call: &Call) -> Answer {
    let numbered = pieces(call)?.enumerate();
    Ok(numbered.map(|(n, piece)| (format!("_{n}").into(), piece.into())).collect::<Dict>().into())
}

/// An empty separator splits between characters only.
fn pieces<'a>(call: &Call<'a>) -> Result<impl Iterator<Item = &'a str>, Error> {
    let separator = call.text(0)?;
    Ok(call.text(1)?.split(separator).filter(|piece| !piece.is_empty() || !separator.is_empty()))
}

fn sha256sum(call: &Call) -> Answer {
    let digest = Sha256::digest(call.text(0)?);
    Ok(digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into())
}

/// A list's items, or a lone value, as text.
fn strings(value: &Value) -> Vec<String> {
    match value {
        Value::List(items) => words(items).collect(),
        lone => words(std::slice::from_ref(lone)).collect(),
    }
}

fn words(values: &[Value]) -> impl Iterator<Item = String> {
    values.iter().filter(|value| !matches!(value, Value::Nil)).map(Value::to_string)
}
