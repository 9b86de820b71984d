//! The operators and functions.

use regex_lite::Regex;

use super::Value::{self, Bool, Integer, List, Map, Optional, Text};

/// It gives nothing for arguments that it cannot take.
pub type Function = (&'static str, fn(&[Value]) -> Option<Value>);

macro_rules! functions {
    ($($name:literal => { $($arguments:pat => $result:expr),* $(,)? })*) => {
        pub fn named(name: &str) -> Option<Function> {
            Some(match name {
                $($name => ($name, |arguments| match arguments {
                    $($arguments => Some($result),)*
                    _ => None,
                }),)*
                _ => return None,
            })
        }
    };
}

functions! {
    "!" => { [Bool(a)] => Bool(!a) }
    "==" => { [a, b] => Bool(a == b) }
    "!=" => { [a, b] => Bool(a != b) }
    "<" => { [Integer(a), Integer(b)] => Bool(a < b) }
    "<=" => { [Integer(a), Integer(b)] => Bool(a <= b) }
    ">" => { [Integer(a), Integer(b)] => Bool(a > b) }
    ">=" => { [Integer(a), Integer(b)] => Bool(a >= b) }
    "in" => { [a, List(items)] => Bool(items.contains(a)) }
    "/" => { [Integer(a), Integer(b)] => Integer(a.checked_div(*b)?) }
    "+" => {
        [Integer(a), Integer(b)] => Integer(a.checked_add(*b)?),
        [Text(a), Text(b)] => Text(format!("{a}{b}").into()),
        [List(a), List(b)] => List(a.iter().chain(b.iter()).cloned().collect()),
    }
    "size" => {
        [Text(text)] => Integer(text.chars().count() as i64),
        [List(items)] => Integer(items.len() as i64),
        [Map(fields)] => Integer(fields.len() as i64),
    }
    "int" => { [Text(text)] => Integer(text.parse().ok()?) }
    "string" => {
        [text @ Text(_)] => text.clone(),
        [Integer(number)] => Text(number.to_string().into()),
    }
    "hasValue" => { [Optional(inner)] => Bool(inner.is_some()) }
    "orValue" => { [Optional(inner), other] => inner.as_deref().unwrap_or(other).clone() }
    "max" => { [List(items)] => Integer(integers(items)?.into_iter().max()?) }
    "trim" => { [Text(text)] => text.trim().into() }
    "startsWith" => { [Text(text), Text(start)] => Bool(text.starts_with(&**start)) }
    "split" => { [Text(text), Text(gap)] => List(text.split(&**gap).map(Value::from).collect()) }
    "matches" => { [Text(text), Text(pattern)] => Bool(Regex::new(pattern).ok()?.is_match(text)) }
    "find" => {
        [Text(text), Text(pattern)] =>
            Regex::new(pattern).ok()?.find(text).map_or("", |found| found.as_str()).into()
    }
}

fn integers(items: &[Value]) -> Option<Vec<i64>> {
    items.iter().map(|item| if let Integer(number) = item { Some(*number) } else { None }).collect()
}
