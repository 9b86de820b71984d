//! CEL expressions, evaluated by the `cel` crate with the Kubernetes functions that warren uses.
//!
//! Only warren's own rules are evaluated, never a user's. An unknown function is an error in
//! [`Expression::parse`], so a test finds any rule that needs one more.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::extractors::This;
use cel::parser::PrattParser;
use cel::{Context, Env, ExecutionError, IdedExpr, Value};
use regex_lite::Regex;
use serde_json::Value as Json;

/// The functions that [`ROOT`] adds to those of [`ENV`].
const ADDED: [&str; 3] = ["find", "matches", "max"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    cel::extensions::strings(&mut env).expect("the crate's own libraries do not clash");
    env.into()
});

static ROOT: LazyLock<Context> = LazyLock::new(|| {
    let mut root = Context::with_env(ENV.clone());
    (root.add_function("find", find))
        .and(root.add_function("matches", matches))
        .and(root.add_function("max", max))
        .expect("the environment has none of these names");
    root
});

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("cannot read the expression: {0}")]
    Syntax(String),
    #[error("the function {0} is not known")]
    UnknownFunction(String),
    #[error("there is no {0}")]
    Missing(String),
    #[error("{0} was given a value that it cannot take")]
    Operand(String),
}

pub struct Expression {
    tree: IdedExpr,
    text: String,
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let tree = PrattParser::new().enable_optional_syntax(true).parse(text);
        let tree = tree.map_err(|error| Error::Syntax(error.to_string()))?;
        // Operators are listed as functions too, under names such as `_==_`.
        let is_unknown = |name: &&str| {
            name.starts_with(char::is_alphabetic)
                && ENV.function(name).is_none()
                && !ADDED.contains(name)
        };
        if let Some(name) = tree.references().functions().into_iter().find(is_unknown) {
            return Err(Error::UnknownFunction(name.into()));
        }
        Ok(Self { tree, text: text.into() })
    }

    /// The first field of `variable` that is read, as in `spec.name`. It is what a rule is about.
    pub fn first_field_of(&self, variable: &str) -> String {
        let (_, rest) = self.text.split_once(variable).unwrap_or_default();
        let after = rest.trim_start_matches(|c: char| c.is_alphanumeric() || "._?".contains(c));
        let mut names = Vec::from_iter(rest[..rest.len() - after.len()].split('.').skip(1));
        names.pop_if(|_| after.starts_with('('));
        names.join(".").replace('?', "")
    }

    pub fn evaluate(&self, scope: &Context) -> Result<Value, Error> {
        // The crate's own messages print values in Rust's debugging form.
        scope.resolve(&self.tree).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) => Error::Missing(key.to_string()),
            ExecutionError::FunctionError { function, .. } => Error::Operand(function),
            ExecutionError::NoSuchOverload(call) => Error::Operand(call.function().into()),
            _ => Error::Operand("an operator".into()),
        })
    }

    pub fn holds(&self, scope: &Context) -> Result<bool, Error> {
        match self.evaluate(scope)? {
            Value::Bool(holds) => Ok(holds),
            _ => Err(Error::Operand("a condition".into())),
        }
    }
}

/// A context with these variables, and every function.
pub fn scope<const N: usize>(variables: [(&str, Value); N]) -> Context<'static, 'static> {
    let mut scope = ROOT.new_inner_scope();
    variables.into_iter().for_each(|(name, value)| scope.add_variable_from_value(name, value));
    scope
}

/// Whole numbers become `int`, as in Kubernetes. The crate's own conversion would give `uint`.
pub fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => Value::Bool(*truth),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Value::Int),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Vec::from_iter(items.iter().map(from_json)).into(),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| (name.as_str(), from_json(value)));
            fields.collect::<HashMap<_, _>>().into()
        }
    }
}

fn find(This(text): This<Arc<String>>, pattern: Arc<String>) -> cel::ResolveResult {
    Ok(regex("find", &pattern)?.find(&text).map_or("", |found| found.as_str()).into())
}

/// The crate's own `matches` would build a far larger regex engine's automaton at every call.
fn matches(This(text): This<Arc<String>>, pattern: Arc<String>) -> cel::ResolveResult {
    Ok(Value::Bool(regex("matches", &pattern)?.is_match(&text)))
}

fn regex(function: &str, pattern: &str) -> Result<Regex, ExecutionError> {
    Regex::new(pattern).map_err(|error| ExecutionError::function_error(function, error))
}

fn max(This(list): This<Value>) -> cel::ResolveResult {
    let Value::List(items) = list else {
        return Err(ExecutionError::function_error("max", "it takes a list"));
    };
    let largest = items.iter().reduce(|a, b| if b > a { b } else { a });
    largest.cloned().ok_or_else(|| ExecutionError::function_error("max", "the list is empty"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(text: &str) -> Result<bool, Error> {
        let object = json!({ "a": { "n": 3, "s": " é-7 " }, "list": [1, 2, 3] });
        Expression::parse(text)?.holds(&scope([("self", from_json(&object)), ("old", Value::Null)]))
    }

    #[test]
    fn expressions_mean_what_they_mean_to_the_api_server() {
        for text in [
            "1 + 2 == 3 && 7 / 2 == 3 && 1 + 4 / 2 == 3 && !(2 < 2) && 2 <= 2 && 3 > 2",
            "(true || false && false) && (false ? 1 : true ? 2 : 3) == 2",
            "has(self.a.n) && !has(self.a.x) && old == null && self != null",
            "self.?x.?y.orValue(4) == 4 && self.?a.n.orValue(4) == 3 && !self.?x.y.hasValue()",
            "{'k': 1}[?'k'].hasValue() && !{'k': 1}[?'z'].hasValue() && self.list[2] == 3",
            "[?self.?x, ?self.?a.?n, 5] == [3, 5] && [1] + [2] == [1, 2] && 2 in self.list",
            "self.list.filter(v, v > 1).map(v, string(v)) == ['2', '3']",
            "!self.list.all(v, v < 3) && self.list.max() == 3",
            "size(self.a.s) == 5 && self.a.s.trim().split('-') == ['é', '7']",
            "int(self.a.s.find('[0-9]+')) == 7 && 'ab'.matches('^a') && 'ab'.startsWith('a')",
            r#"'it\'s "' + "x" == "it's \"x" && 'a'.find('b') == ''"#,
            // An error on either side gives way to a side that settles the matter.
            "(self.x == 1 || true) && !(self.x == 1 && false)",
        ] {
            assert_eq!(holds(text), Ok(true), "{text}");
            assert_eq!(holds(&format!("!({text})")), Ok(false), "{text}");
        }
    }

    #[test]
    fn what_is_not_understood_is_never_taken_for_a_verdict() {
        for (text, expected) in [
            ("false && self.list.sum() == 6", Error::UnknownFunction("sum".into())),
            ("self.list.all(i, v, v > i)", Error::UnknownFunction("all".into())),
            ("self.x == 1 || false", Error::Missing("x".into())),
            ("1 / 0 == 0", Error::Operand("an operator".into())),
            ("self.a", Error::Operand("a condition".into())),
        ] {
            assert_eq!(holds(text), Err(expected), "{text}");
        }
        assert!(matches!(holds("(true"), Err(Error::Syntax(_))));
    }

    #[test]
    fn a_rule_is_about_the_first_field_that_it_reads() {
        for (text, field) in [
            ("oldSelf.hasValue() || self.?status.?state.hasValue()", "status.state"),
            ("size(self.metadata.name) <= 50", "metadata.name"),
            ("self.startsWith('/')", ""),
        ] {
            assert_eq!(Expression::parse(text).unwrap().first_field_of("self"), field, "{text}");
        }
    }
}
