//! The part of the Common Expression Language that warren's own rules are written in.
//!
//! Only those rules are ever evaluated, never a user's. A function that is not known here is an
//! error in [`Expression::parse`], so a test finds any rule that outgrows this.

mod evaluate;
mod functions;
mod parse;
mod tokens;
mod value;

use self::evaluate::Scope;
use self::parse::Term;
use self::tokens::Token;
pub use self::value::Value;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("cannot read the expression at {0}")]
    Syntax(String),
    #[error("the function {0} is not known")]
    UnknownFunction(String),
    #[error("there is no {0}")]
    Missing(String),
    #[error("{0} was given a value that it cannot take")]
    Operand(&'static str),
}

#[derive(Debug)]
pub struct Expression {
    term: Term,
    text: String,
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self, Error> {
        Ok(Self { term: parse::whole(&tokens::split(text)?)?, text: text.into() })
    }

    /// Whether a variable or a field has this name.
    pub fn mentions(&self, name: &str) -> bool {
        tokens::split(&self.text).is_ok_and(|tokens| tokens.contains(&Token::Name(name)))
    }

    /// The first field of `variable` that is read, as in `spec.name`. It is what a rule is about.
    pub fn first_field_of(&self, variable: &str) -> String {
        let tokens = tokens::split(&self.text).unwrap_or_default();
        let start = tokens.iter().position(|token| *token == Token::Name(variable));
        let mut rest = start.map_or(&[][..], |start| &tokens[start + 1..]);
        let mut names = Vec::new();
        while let [Token::Sign("." | ".?"), Token::Name(name), more @ ..] = rest
            && more.first() != Some(&Token::Sign("("))
        {
            names.push(*name);
            rest = more;
        }
        names.join(".")
    }

    pub fn evaluate(&self, variables: &[(&str, Value)]) -> Result<Value, Error> {
        Scope { variables, outer: None }.evaluate(&self.term)
    }

    pub fn holds(&self, variables: &[(&str, Value)]) -> Result<bool, Error> {
        self.evaluate(variables)?.truth()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(text: &str) -> Result<bool, Error> {
        let object = json!({ "a": { "n": 3, "s": " é-7 " }, "list": [1, 2, 3] });
        Expression::parse(text)?.holds(&[("self", Value::from(&object)), ("old", Value::Null)])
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
            "self.list.all(i, v, v == i + 1) && !self.list.all(v, v < 3) && self.list.max() == 3",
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
            ("1 % 2", Error::Syntax("%".into())),
            ("true true", Error::Syntax("true".into())),
            ("(true", Error::Syntax("the end".into())),
            ("self.x == 1 || false", Error::Missing("x".into())),
            ("1 / 0 == 0", Error::Operand("/")),
            ("self.a", Error::Operand("a condition")),
        ] {
            assert_eq!(holds(text), Err(expected), "{text}");
        }
    }
}
