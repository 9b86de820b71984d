//! Go's own functions.

use gotmpl::Value;

use super::call::{Call, has_room, list};
use super::{ANY, Answer, Function};
use crate::rules::Error;
use crate::rules::budget::STEP;
use crate::rules::error::within;

const MAX_WIDTH: usize = 1024;

/// The functions that allocate nothing, and so are left to the library.
pub const CHEAP: [&str; 10] = ["and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "len"];

pub const FUNCTIONS: &[Function] = &[
    ("print", ANY, library),
    ("println", ANY, library),
    ("printf", ANY, printf),
    ("slice", ANY, slice),
    ("html", 1, library),
    ("js", 1, library),
    ("urlquery", 1, library),
];

/// In Go, an attribute that an element lacks is the empty string. The library would give nil.
pub fn index(args: &[Value]) -> Answer {
    let (first, keys) =
        args.split_first().ok_or_else(|| Error::Template("index needs arguments".into()))?;
    keys.iter().try_fold(first.clone(), |value, key| match (value.index(key)?, &value) {
        (Value::Nil, Value::Map(map)) if matches!(map.values().next(), Some(Value::String(_))) => {
            Ok("".into())
        }
        (found, _) => Ok(found),
    })
}

fn printf(call: &Call) -> Answer {
    let format = call.text(0)?;
    let mut widest = 0;
    for verb in format.split('%').skip(1) {
        let flags = verb.split(|c: char| c.is_ascii_alphabetic()).next().unwrap_or_default();
        let written = flags.split(|c: char| !c.is_ascii_digit()).filter(|n| !n.is_empty());
        let written = written.map(|number| number.parse().unwrap_or(usize::MAX));
        let passed = call.args.iter().filter(|_| flags.contains('*')).filter_map(Value::as_int);
        widest = written.chain(passed.map(|n| n.unsigned_abs() as usize)).fold(widest, usize::max);
    }
    within(widest, MAX_WIDTH, "for a width or precision")?;
    // Any verb may print any argument, and pad every item in it.
    has_room(format.matches('%').count(), call.size + call.size / STEP * widest)?;
    library(call)
}

fn slice(call: &Call) -> Answer {
    let bound = |place| (place < call.args.len()).then(|| call.int(place)).transpose();
    Ok(call.arg(0)?.slice(bound(1)?, bound(2)?)?)
}

/// The library's function of the same name, which only a template can reach.
fn library(call: &Call) -> Answer {
    call.budget().spend(4 * STEP * (1 + call.args.len()))?;
    let args: String = (0..call.args.len()).map(|place| format!(" (index . {place})")).collect();
    let template = format!("{{{{ {}{args} }}}}", call.name);
    Ok(gotmpl::execute(&template, &list(call.args.iter().cloned()))?.into())
}
