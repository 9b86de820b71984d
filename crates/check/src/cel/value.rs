//! What an expression comes to.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Error;

/// Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    Double(f64),
    Text(Rc<str>),
    List(Rc<[Value]>),
    Map(Rc<BTreeMap<String, Value>>),
    Optional(Option<Rc<Value>>),
}

impl Value {
    pub(super) fn truth(&self) -> Result<bool, Error> {
        if let Self::Bool(truth) = self { Ok(*truth) } else { Err(Error::Operand("a condition")) }
    }

    /// A field or an item. Whatever is taken from an optional is optional too.
    pub(super) fn member(&self, key: &Self, is_optional: bool) -> Result<Self, Error> {
        let found = match (self, key) {
            (Self::Optional(None), _) => return Ok(self.clone()),
            (Self::Optional(Some(inner)), _) => return inner.member(key, true),
            (Self::Map(fields), Self::Text(name)) => fields.get(&**name),
            (Self::List(items), Self::Integer(index)) => {
                usize::try_from(*index).ok().and_then(|index| items.get(index))
            }
            _ => return Err(Error::Operand("a field or an index")),
        };
        match (found.cloned(), key) {
            (found, _) if is_optional => Ok(Self::Optional(found.map(Rc::new))),
            (Some(found), _) => Ok(found),
            (None, Self::Text(name)) => Err(Error::Missing(name.to_string())),
            (None, _) => Err(Error::Missing("such item".into())),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<&serde_json::Value> for Value {
    fn from(json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(truth) => Self::Bool(*truth),
            Json::Number(number) => match number.as_i64() {
                Some(integer) => Self::Integer(integer),
                None => number.as_f64().map_or(Self::Null, Self::Double),
            },
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            Json::Object(fields) => Self::Map(Rc::new(
                fields.iter().map(|(name, value)| (name.clone(), value.into())).collect(),
            )),
        }
    }
}
