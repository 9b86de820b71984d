//! One call of a function: its arguments, and what it costs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use gotmpl::Value;

use super::{ANY, Answer, Function};
use crate::rules::Error;
use crate::rules::budget::{Budget, STEP};
use crate::rules::error::within;
use crate::rules::pattern::Pattern;

const MAX_STRING: usize = 64 << 10;
const MAX_VALUE: usize = 4 << 20;
/// Printing, comparing and dropping a value all recurse.
const MAX_DEPTH: usize = 16;

pub type Dict = BTreeMap<Arc<str>, Value>;

/// What all the calls of one template share.
pub struct Shared {
    pub budget: Budget,
    patterns: Mutex<BTreeMap<String, Arc<Pattern>>>,
}

impl Shared {
    pub fn new(budget: &Budget) -> Self {
        Self { budget: budget.clone(), patterns: Mutex::default() }
    }
}

pub struct Call<'a> {
    pub name: &'static str,
    pub args: &'a [Value],
    /// About how many bytes the arguments would take if they shared nothing.
    pub size: usize,
    shared: &'a Shared,
}

impl<'a> Call<'a> {
    pub fn make(&(name, count, run): &Function, args: &'a [Value], shared: &'a Shared) -> Answer {
        let paid = || {
            if count != ANY && count != args.len() {
                let given = args.len();
                return Err(Error::Template(format!("it takes {count} arguments, not {given}")));
            }
            let size = args.iter().try_fold(0, |size, arg| weigh(arg, 0, size))?;
            shared.budget.spend(size)?;
            let answer = run(&Self { name, args, size, shared })?;
            shared.budget.spend(weigh(&answer, 0, 0)?)?;
            Ok(answer)
        };
        paid().map_err(|error| error.at(name))
    }

    pub fn budget(&self) -> &Budget {
        &self.shared.budget
    }

    pub fn arg(&self, place: usize) -> Result<&'a Value, Error> {
        self.args.get(place).ok_or_else(|| Error::Template("it needs more arguments".into()))
    }

    pub fn text(&self, place: usize) -> Result<&'a str, Error> {
        self.arg(place)?.as_str().ok_or_else(|| self.wrong(place, "a string"))
    }

    pub fn int(&self, place: usize) -> Result<i64, Error> {
        self.arg(place)?.as_int().ok_or_else(|| self.wrong(place, "an integer"))
    }

    pub fn count(&self, place: usize) -> Result<usize, Error> {
        self.int(place)?.try_into().map_err(|_| self.wrong(place, "0 or more"))
    }

    pub fn list(&self, place: usize) -> Result<&'a [Value], Error> {
        match self.arg(place)? {
            Value::List(list) => Ok(list),
            _ => Err(self.wrong(place, "a list")),
        }
    }

    pub fn dict(&self, place: usize) -> Result<&'a Dict, Error> {
        match self.arg(place)? {
            Value::Map(dict) => Ok(dict),
            _ => Err(self.wrong(place, "a dict")),
        }
    }

    /// The first argument as a pattern, compiled once however often a loop comes here.
    pub fn pattern(&self) -> Result<Arc<Pattern>, Error> {
        let text = self.text(0)?;
        let mut patterns = self.shared.patterns.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pattern) = patterns.get(text) {
            return Ok(Arc::clone(pattern));
        }
        let pattern = Arc::new(Pattern::new(text, self.budget())?);
        patterns.insert(text.into(), Arc::clone(&pattern));
        Ok(pattern)
    }

    pub fn wrong(&self, place: usize, wanted: &str) -> Error {
        Error::Template(format!("argument {} must be {wanted}", place + 1))
    }
}

/// Fails if a string of `count` pieces of `length` bytes would be too long.
pub fn fits(count: usize, length: usize) -> Result<(), Error> {
    within(count.saturating_mul(length), MAX_STRING, "bytes in a string")
}

/// Fails if a value of `count` pieces of `size` bytes would be too large.
pub fn has_room(count: usize, size: usize) -> Result<(), Error> {
    within(count.saturating_mul(size), MAX_VALUE, "bytes in a value")
}

pub fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    Value::List(items.into_iter().map(Into::into).collect())
}

/// Adds a value's size to `size`. A part that appears twice counts twice, as it would in print.
fn weigh(value: &Value, depth: usize, size: usize) -> Result<usize, Error> {
    within(depth, MAX_DEPTH, "levels of lists and dicts")?;
    has_room(1, size)?;
    let size = size + STEP;
    match value {
        Value::String(text) => fits(1, text.len()).map(|()| size + text.len()),
        Value::List(list) => list.iter().try_fold(size, |size, item| weigh(item, depth + 1, size)),
        Value::Map(dict) => (dict.iter()).try_fold(size + 4 * STEP, |size, (key, item)| {
            weigh(item, depth + 1, size + key.len())
        }),
        _ => Ok(size),
    }
}
