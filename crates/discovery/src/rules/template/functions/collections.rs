//! Sprig's functions on lists and dicts, and those that choose among values.

use gotmpl::Value;

use super::call::{Call, Dict, list};
use super::{ANY, Answer, Function};
use crate::rules::Error;

pub const FUNCTIONS: &[Function] = &[
    ("default", ANY, |c| Ok(c.args.get(1).filter(|v| v.is_truthy()).unwrap_or(c.arg(0)?).clone())),
    ("empty", 1, |c| Ok(Value::Bool(!c.arg(0)?.is_truthy()))),
    ("coalesce", ANY, |c| Ok(or_nil(c.args.iter().find(|value| value.is_truthy())))),
    ("all", ANY, |c| Ok(Value::Bool(c.args.iter().all(Value::is_truthy)))),
    ("any", ANY, |c| Ok(Value::Bool(c.args.iter().any(Value::is_truthy)))),
    ("ternary", 3, ternary),
    ("list", ANY, |c| Ok(copied(c.args))),
    ("first", 1, |c| Ok(or_nil(c.list(0)?.first()))),
    ("last", 1, |c| Ok(or_nil(c.list(0)?.last()))),
    ("rest", 1, |c| Ok(copied(c.list(0)?.iter().skip(1)))),
    ("initial", 1, |c| Ok(copied(c.list(0)?.iter().rev().skip(1).rev()))),
    ("append", 2, |c| Ok(copied(c.list(0)?.iter().chain([c.arg(1)?])))),
    ("prepend", 2, |c| Ok(copied([c.arg(1)?].into_iter().chain(c.list(0)?)))),
    ("concat", ANY, concat),
    ("reverse", 1, |c| Ok(copied(c.list(0)?.iter().rev()))),
    ("compact", 1, |c| Ok(copied(c.list(0)?.iter().filter(|value| value.is_truthy())))),
    ("has", 2, |c| Ok(Value::Bool(c.list(1)?.contains(c.arg(0)?)))),
    ("uniq", 1, uniq),
    ("without", ANY, without),
    ("dict", ANY, dict),
    ("get", 2, |c| Ok(c.dict(0)?.get(c.text(1)?).cloned().unwrap_or_else(|| "".into()))),
    ("hasKey", 2, |c| Ok(Value::Bool(c.dict(0)?.contains_key(c.text(1)?)))),
    ("keys", ANY, |c| Ok(list(dicts(c, 0)?.into_iter().flat_map(Dict::keys).cloned()))),
    ("values", 1, |c| Ok(copied(c.dict(0)?.values()))),
    ("pluck", ANY, pluck),
    ("pick", ANY, |c| with_keys(c, true)),
    ("omit", ANY, |c| with_keys(c, false)),
];

fn ternary(call: &Call) -> Answer {
    match call.arg(2)? {
        Value::Bool(is_first) => call.arg(usize::from(!is_first)).cloned(),
        _ => Err(call.wrong(2, "true or false")),
    }
}

fn concat(call: &Call) -> Answer {
    let lists: Result<Vec<_>, _> = (0..call.args.len()).map(|place| call.list(place)).collect();
    Ok(copied(lists?.into_iter().flatten()))
}

fn uniq(call: &Call) -> Answer {
    let mut seen = Vec::new();
    let items = call.list(0)?;
    for item in items {
        if !seen.contains(item) {
            // Every later item may be compared with this one.
            call.budget().spend(call.size / 8)?;
            seen.push(item.clone());
        }
    }
    Ok(seen.into())
}

fn without(call: &Call) -> Answer {
    let (items, unwanted) = (call.list(0)?, &call.args[1..]);
    call.budget().spend(call.size / 8 * unwanted.len())?;
    Ok(copied(items.iter().filter(|item| !unwanted.contains(item))))
}

fn dict(call: &Call) -> Answer {
    let value = |pair: &[Value]| pair.get(1).cloned().unwrap_or_else(|| "".into());
    let pairs = call.args.chunks(2).map(|pair| (pair[0].to_string().into(), value(pair)));
    Ok(pairs.collect::<Dict>().into())
}

fn pluck(call: &Call) -> Answer {
    let key = call.text(0)?;
    Ok(copied(dicts(call, 1)?.into_iter().filter_map(|dict| dict.get(key))))
}

fn with_keys(call: &Call, is_kept: bool) -> Answer {
    let (dict, mut kept) = (call.dict(0)?, Dict::new());
    let mut others = dict.clone();
    for place in 1..call.args.len() {
        kept.extend(others.remove_entry(call.text(place)?));
    }
    Ok(if is_kept { kept } else { others }.into())
}

fn dicts<'a>(call: &Call<'a>, first: usize) -> Result<Vec<&'a Dict>, Error> {
    (first..call.args.len()).map(|place| call.dict(place)).collect()
}

fn copied<'a>(items: impl IntoIterator<Item = &'a Value>) -> Value {
    list(items.into_iter().cloned())
}

fn or_nil(value: Option<&Value>) -> Value {
    value.cloned().unwrap_or(Value::Nil)
}
