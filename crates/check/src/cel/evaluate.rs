//! From a tree to its value.

use std::rc::Rc;

use super::parse::{Each, Term};
use super::{Error, Value};

pub struct Scope<'a> {
    pub variables: &'a [(&'a str, Value)],
    pub outer: Option<&'a Scope<'a>>,
}

impl Scope<'_> {
    pub fn evaluate(&self, term: &Term) -> Result<Value, Error> {
        match term {
            Term::Constant(value) => Ok(value.clone()),
            Term::Variable(name) => self.look_up(name).ok_or_else(|| Error::Missing(name.clone())),
            Term::List(items) => self.list(items),
            Term::Map(entries) => {
                let fields = entries.iter().map(|(key, value)| match self.evaluate(key)? {
                    Value::Text(key) => Ok((key.to_string(), self.evaluate(value)?)),
                    _ => Err(Error::Operand("a map")),
                });
                Ok(Value::Map(Rc::new(fields.collect::<Result<_, _>>()?)))
            }
            Term::Member { of, key, is_optional } => {
                self.evaluate(of)?.member(&self.evaluate(key)?, *is_optional)
            }
            Term::Logic { settled_by, sides } => {
                settle(*settled_by, sides.iter().map(|side| self.evaluate(side)))
            }
            Term::Choice(parts) => {
                let [condition, then, otherwise] = &**parts;
                self.evaluate(if self.evaluate(condition)?.truth()? { then } else { otherwise })
            }
            Term::Call((name, function), arguments) => {
                let values = arguments.iter().map(|argument| self.evaluate(argument));
                function(&values.collect::<Result<Vec<_>, _>>()?).ok_or(Error::Operand(name))
            }
            Term::Each { how, list, names, body } => match self.evaluate(list)? {
                Value::List(items) => self.each(*how, &items, names, body),
                _ => Err(Error::Operand("a loop")),
            },
        }
    }

    fn look_up(&self, name: &str) -> Option<Value> {
        let own = self.variables.iter().find(|(known, _)| *known == name);
        own.map(|(_, value)| value.clone()).or_else(|| self.outer?.look_up(name))
    }

    fn list(&self, items: &[(bool, Term)]) -> Result<Value, Error> {
        let mut values = Vec::new();
        for (is_optional, item) in items {
            match (is_optional, self.evaluate(item)?) {
                (true, Value::Optional(inner)) => values.extend(inner.as_deref().cloned()),
                (true, _) => return Err(Error::Operand("?")),
                (false, value) => values.push(value),
            }
        }
        Ok(Value::List(values.into()))
    }

    fn each(
        &self,
        how: Each,
        items: &[Value],
        names: &[String],
        body: &Term,
    ) -> Result<Value, Error> {
        let results = (0..).zip(items).map(|(index, item)| {
            let names = names.iter().rev().map(String::as_str);
            let variables = Vec::from_iter(names.zip([item.clone(), Value::Integer(index)]));
            Scope { variables: &variables, outer: Some(self) }.evaluate(body)
        });
        match how {
            Each::All => settle(false, results),
            Each::Map => results.collect::<Result<_, _>>().map(Value::List),
            Each::Filter => {
                let kept = results.zip(items).filter_map(|(result, item)| {
                    result.and_then(|it| Ok(it.truth()?.then(|| item.clone()))).transpose()
                });
                kept.collect::<Result<_, _>>().map(Value::List)
            }
        }
    }
}

/// An error counts only if no other of the `conditions` settles the matter.
fn settle(
    settled_by: bool,
    conditions: impl Iterator<Item = Result<Value, Error>>,
) -> Result<Value, Error> {
    let mut outcome = Ok(Value::Bool(!settled_by));
    for condition in conditions {
        match condition.and_then(|value| value.truth()) {
            Ok(truth) if truth == settled_by => return Ok(Value::Bool(settled_by)),
            Ok(_) => {}
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    outcome
}
