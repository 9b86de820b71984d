//! The functions that a template may call: Go's own, and a part of Sprig.
//!
//! None depends on time, chance or the environment, since a label that changed by itself would
//! flap. One whose result can be far larger than its arguments checks the size before making it.

mod builtin;
mod call;
mod collections;
mod numbers;
mod patterns;
mod text;

use std::collections::BTreeSet;
use std::sync::Arc;

use gotmpl::parse::SmolStr;
use gotmpl::{FuncMap, TemplateError, Value, ValueFunc};

use self::call::{Call, Shared};
use super::tree::PAY;
use crate::rules::Error;
use crate::rules::budget::{Budget, STEP};

type Answer = Result<Value, Error>;
/// A name, how many arguments it takes, and what it does.
type Function = (&'static str, usize, fn(&Call) -> Answer);
/// The count of arguments of a function that takes a varying number.
const ANY: usize = usize::MAX;

const TABLES: [&[Function]; 5] = [
    builtin::FUNCTIONS,
    collections::FUNCTIONS,
    numbers::FUNCTIONS,
    patterns::FUNCTIONS,
    text::FUNCTIONS,
];

/// The functions with these names, which draw on `budget`.
pub fn named(names: &BTreeSet<SmolStr>, budget: &Budget) -> Result<FuncMap, Error> {
    let shared = Arc::new(Shared::new(budget));
    let mut functions = FuncMap::new();
    let mut unknown = Vec::new();
    for name in names {
        let shared = Arc::clone(&shared);
        let function = match TABLES.into_iter().flatten().find(|function| function.0 == name) {
            Some(function) => adapt(move |args| Call::make(function, args, &shared)),
            None if name == PAY => adapt(move |args| {
                let steps = args.first().and_then(Value::as_int).unwrap_or(1);
                shared.budget.spend(STEP * steps as usize).map(|()| "".into())
            }),
            None if name == "index" => adapt(builtin::index),
            None if builtin::CHEAP.contains(&name.as_str()) => continue,
            None => {
                unknown.push(name.to_string());
                continue;
            }
        };
        functions.insert(name.to_string(), function);
    }
    if unknown.is_empty() { Ok(functions) } else { Err(Error::Function(unknown.join(", "))) }
}

fn adapt(function: impl Fn(&[Value]) -> Answer + Send + Sync + 'static) -> ValueFunc {
    Arc::new(move |args| function(args).map_err(|error| TemplateError::Exec(error.to_string())))
}

#[cfg(test)]
pub fn names() -> impl Iterator<Item = &'static str> {
    TABLES.into_iter().flatten().map(|function| function.0).chain(builtin::CHEAP).chain(["index"])
}
