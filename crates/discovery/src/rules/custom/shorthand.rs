//! Expressions as custom rules may write them.

use std::collections::BTreeMap;

use serde_json::Value;
use warren_api::nfd::{Expression, Operator};

use super::Error;
use super::fields::{self, Fields, Unknown};
use crate::rules::budget::Budget;
use crate::rules::expression::Test;

pub type Expressions = BTreeMap<String, Expression>;

/// A mapping of names to expressions, or a list of `name` and `name=value`.
pub fn set(value: &Value) -> Result<Expressions, Error> {
    if value.is_array() {
        let entry = |item: String| match item.split_once('=') {
            Some((name, value)) => (name.into(), plain(Operator::In, [value])),
            None => (item, plain(Operator::Exists, [])),
        };
        return Ok(fields::texts(value)?.into_iter().map(entry).collect());
    }
    // An empty expression holds of anything, present or not.
    let entries = fields::entries(value)?.filter(|(_, value)| !is_empty(value));
    entries
        .map(|(name, value)| Ok((name.clone(), expression(value).map_err(|e| e.at(name))?)))
        .collect()
}

/// `op` and `value`; or just values, for `In`; or nothing, for `Exists`.
pub fn expression(value: &Value) -> Result<Expression, Error> {
    checked(match value {
        _ if value.is_null() || is_empty(value) => plain(Operator::Exists, []),
        Value::Object(_) => Fields::read(value, Unknown::Ignored, in_full)?,
        _ => plain(Operator::In, []).with_value(fields::texts(value)?),
    })
}

pub fn checked(expression: Expression) -> Result<Expression, Error> {
    Test::new(&expression, &Budget::default())?;
    Ok(expression)
}

pub fn plain<'a>(op: Operator, values: impl IntoIterator<Item = &'a str>) -> Expression {
    let values: Vec<_> = values.into_iter().map(str::to_owned).collect();
    Expression::default().with_op(op).with_value(values)
}

fn in_full(fields: &mut Fields) -> Result<Expression, Error> {
    let unsupported = |what: &str| {
        Err(Error::Syntax(format!("custom rules do not support {what}; use a NodeFeatureRule")))
    };
    let op = fields.take("op", fields::text)?.parse::<Operator>();
    let op = op.map_err(|error| Error::Syntax(error.to_string()).at("op"))?;
    if matches!(op, Operator::Ge | Operator::Le | Operator::GeLe) {
        return unsupported(op.as_str());
    }
    if !fields.take("type", fields::text)?.is_empty() {
        return unsupported("type");
    }
    Ok(plain(op, []).with_value(fields.take("value", fields::texts)?))
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(|entries| entries.is_empty())
}
