//! Sprig's functions on integers. As in Go, they wrap on overflow.

use gotmpl::Value;

use super::call::{Call, has_room, list};
use super::{ANY, Answer, Function};
use crate::rules::budget::STEP;

pub const FUNCTIONS: &[Function] = &[
    ("atoi", 1, |c| Ok(Value::Int(c.text(0)?.parse().unwrap_or(0)))),
    ("int", 1, |c| Ok(Value::Int(integer(c.arg(0)?)))),
    ("int64", 1, |c| Ok(Value::Int(integer(c.arg(0)?)))),
    ("add1", 1, |c| Ok(Value::Int(integer(c.arg(0)?).wrapping_add(1)))),
    ("add", ANY, |c| fold(c, i64::wrapping_add)),
    ("sub", 2, |c| fold(c, i64::wrapping_sub)),
    ("mul", ANY, |c| fold(c, i64::wrapping_mul)),
    ("div", 2, |c| divide(c, i64::wrapping_div)),
    ("mod", 2, |c| divide(c, i64::wrapping_rem)),
    ("max", ANY, |c| fold(c, i64::max)),
    ("min", ANY, |c| fold(c, i64::min)),
    ("until", 1, |c| steps(0, c.int(0)?, c.int(0)?.signum())),
    ("untilStep", 3, |c| steps(c.int(0)?, c.int(1)?, c.int(2)?)),
];

fn fold(call: &Call, combine: fn(i64, i64) -> i64) -> Answer {
    let first = integer(call.arg(0)?);
    Ok(Value::Int(call.args.iter().skip(1).map(integer).fold(first, combine)))
}

fn divide(call: &Call, divide: fn(i64, i64) -> i64) -> Answer {
    if integer(call.arg(1)?) == 0 { Err(call.wrong(1, "other than 0")) } else { fold(call, divide) }
}

fn steps(start: i64, stop: i64, step: i64) -> Answer {
    let leads_there = step != 0 && (stop > start) == (step > 0);
    let count = if leads_there { stop.abs_diff(start).div_ceil(step.unsigned_abs()) } else { 0 };
    has_room(count as usize, STEP)?;
    Ok(list((0..count as i64).map(|n| Value::Int(start.wrapping_add(n.wrapping_mul(step))))))
}

/// Sprig reads a string as a Go literal, so `010` is 8, and takes anything else for 0.
fn integer(value: &Value) -> i64 {
    let Value::String(text) = value else {
        return value.as_int().unwrap_or(i64::from(matches!(value, Value::Bool(true))));
    };
    let whole = match text.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => text,
    };
    let (sign, digits) = whole.split_at(usize::from(whole.starts_with(['-', '+'])));
    let digits = digits.to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)];
    let prefixed = prefixes.iter().find_map(|(p, radix)| Some((digits.strip_prefix(p)?, *radix)));
    let (digits, radix) = prefixed.unwrap_or((&digits, 10));
    i64::from_str_radix(&format!("{sign}{digits}"), radix).unwrap_or(0)
}
