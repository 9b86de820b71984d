//! Go templates that cannot run away.
//!
//! The library bounds how deep a template goes, but not how long it runs or how much it allocates.
//! So [`tree`] makes every block pay for its steps, and [`functions`] makes every call pay for the
//! values that it takes and gives.

mod functions;
mod tree;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use gotmpl::{MissingKey, TemplateError, Value};

#[cfg(test)]
pub use self::functions::names as function_names;
use super::Error;
use super::budget::Budget;
use super::error::within;
use super::matching::{Element, Matched};

const MAX_OUTPUT: usize = 256 << 10;
/// About what the smallest map takes in memory.
const MAP_BYTES: usize = 512;

/// A template that is ready to run on one rule's budget.
pub struct Template {
    library: gotmpl::Template,
    budget: Budget,
}

impl Template {
    pub fn parse(text: &str, budget: &Budget) -> Result<Self, Error> {
        let parsed = tree::parse(text)?;
        let mut library = gotmpl::Template::new("")
            .missing_key(MissingKey::Error)
            .funcs(functions::named(&parsed.functions, budget)?);
        for (name, body) in parsed.bodies {
            library = library.add_parse_tree(&name, body);
        }
        Ok(Self { library, budget: budget.clone() })
    }

    pub fn render(&self, data: &Value) -> Result<String, Error> {
        let mut output = Output::default();
        let result = self.library.execute_template_fmt(&mut output, tree::MAIN, data);
        within(output.offered, MAX_OUTPUT, "bytes of output")?;
        result?;
        self.budget.spend(output.offered)?;
        Ok(output.text)
    }
}

/// What a template sees: `.domain.feature` is the list of elements that matched.
pub fn data(matched: &Matched, budget: &Budget) -> Result<Value, Error> {
    let mut domains = BTreeMap::<&str, BTreeMap<Arc<str>, Value>>::new();
    for (name, elements) in matched {
        let (domain, feature) = name.split_once('.').unwrap_or((name, ""));
        let elements = elements.iter().map(|element| match *element {
            Element::Flag(name) => map([("Name", name)], budget),
            Element::Attribute(name, value) => map([("Name", name), ("Value", value)], budget),
            Element::Instance(all) => map(all.iter().map(|(k, v)| (&**k, &**v)), budget),
        });
        let elements = Value::List(elements.collect::<Result<_, _>>()?);
        domains.entry(domain).or_default().insert(feature.into(), elements);
    }
    let domains = domains.into_iter().map(|(name, features)| (name.into(), features.into()));
    Ok(Value::Map(Arc::new(domains.collect())))
}

fn map<'a>(
    pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    budget: &Budget,
) -> Result<Value, Error> {
    budget.spend(MAP_BYTES)?;
    let mut map = BTreeMap::<Arc<str>, Value>::new();
    for (key, value) in pairs {
        budget.spend(size_of::<(Arc<str>, Value)>() + key.len() + value.len())?;
        map.insert(key.into(), value.into());
    }
    Ok(map.into())
}

#[derive(Default)]
struct Output {
    text: String,
    offered: usize,
}

impl fmt::Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.offered += text.len();
        if self.offered > MAX_OUTPUT {
            return Err(fmt::Error);
        }
        self.text.write_str(text)
    }
}

impl From<TemplateError> for Error {
    fn from(error: TemplateError) -> Self {
        Self::Template(match error {
            TemplateError::Exec(message) => message,
            TemplateError::Parse { line, message, .. }
            | TemplateError::Lex { line, message, .. } => {
                format!("line {line}: {message}")
            }
            TemplateError::MissingKey { key } => {
                format!("there is no .{key} here; a template sees only what its terms matched")
            }
            other => other.to_string(),
        })
    }
}
