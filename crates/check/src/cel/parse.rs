//! From words to a tree.

use super::functions::{self, Function};
use super::tokens::Token;
use super::{Error, Value};

/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 5] =
    [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "in"], &["+"], &["/"]];

#[derive(Debug)]
pub enum Term {
    Constant(Value),
    Variable(String),
    /// An item marked true is an optional, which is left out if it is empty.
    List(Vec<(bool, Term)>),
    Map(Vec<(Term, Term)>),
    /// A field or an index.
    Member {
        of: Box<Term>,
        key: Box<Term>,
        is_optional: bool,
    },
    /// `||` if `settled_by` is true, and `&&` if it is false.
    Logic {
        settled_by: bool,
        sides: Box<[Term; 2]>,
    },
    Choice(Box<[Term; 3]>),
    /// A method's receiver is its first argument.
    Call(Function, Vec<Term>),
    /// `names` is the item's, or the index's and the item's.
    Each {
        how: Each,
        list: Box<Term>,
        names: Vec<String>,
        body: Box<Term>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Each {
    All,
    Filter,
    Map,
}

pub fn whole(tokens: &[Token]) -> Result<Term, Error> {
    let mut parser = Parser(tokens);
    let term = parser.term()?;
    if parser.0.is_empty() { Ok(term) } else { Err(parser.stuck()) }
}

struct Parser<'a>(&'a [Token<'a>]);

impl<'a> Parser<'a> {
    fn term(&mut self) -> Result<Term, Error> {
        let condition = self.operation(0)?;
        if !self.take("?") {
            return Ok(condition);
        }
        let then = self.operation(0)?;
        self.expect(":")?;
        Ok(Term::Choice(Box::new([condition, then, self.term()?])))
    }

    fn operation(&mut self, level: usize) -> Result<Term, Error> {
        let Some(signs) = OPERATORS.get(level) else { return self.operand() };
        let mut left = self.operation(level + 1)?;
        while let Some(&sign) = signs.iter().find(|sign| self.take(sign)) {
            let sides = [left, self.operation(level + 1)?];
            left = match sign {
                "||" | "&&" => Term::Logic { settled_by: sign == "||", sides: Box::new(sides) },
                _ => call(sign, sides.into())?,
            };
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Term, Error> {
        if self.take("!") {
            return call("!", vec![self.operand()?]);
        }
        let mut term = self.atom()?;
        while let Some(sign) = [".", ".?", "["].into_iter().find(|sign| self.take(sign)) {
            term = if sign == "[" {
                let (is_optional, key) = (self.take("?"), self.term()?);
                self.expect("]")?;
                member(term, key, is_optional)
            } else {
                let name = self.name()?;
                match sign == "." && self.take("(") {
                    true => method(term, name, self.until(")", Self::term)?)?,
                    false => member(term, Term::Constant(name.into()), sign == ".?"),
                }
            };
        }
        Ok(term)
    }

    fn atom(&mut self) -> Result<Term, Error> {
        let stuck = self.stuck();
        Ok(match self.0.split_off_first().ok_or(stuck.clone())? {
            Token::Number(number) => Term::Constant(Value::Integer(*number)),
            Token::Text(text) => Term::Constant(text.as_str().into()),
            Token::Name("null") => Term::Constant(Value::Null),
            Token::Name(word @ ("true" | "false")) => Term::Constant(Value::Bool(*word == "true")),
            Token::Name("has") if self.take("(") => {
                let Term::Member { of, key, .. } = self.term()? else { return Err(stuck) };
                self.expect(")")?;
                call("hasValue", vec![Term::Member { of, key, is_optional: true }])?
            }
            Token::Name(name) if self.take("(") => call(name, self.until(")", Self::term)?)?,
            Token::Name(name) => Term::Variable((*name).into()),
            Token::Sign("(") => {
                let inner = self.term()?;
                self.expect(")")?;
                inner
            }
            Token::Sign("[") => Term::List(self.until("]", |it| Ok((it.take("?"), it.term()?)))?),
            Token::Sign("{") => Term::Map(self.until("}", |it| {
                let key = it.term()?;
                it.expect(":")?;
                Ok((key, it.term()?))
            })?),
            Token::Sign(_) => return Err(stuck),
        })
    }

    /// Items with commas between them.
    fn until<T>(
        &mut self,
        end: &str,
        item: fn(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        while !self.take(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn name(&mut self) -> Result<&'a str, Error> {
        let stuck = self.stuck();
        self.0.split_off_first().and_then(Token::name).ok_or(stuck)
    }

    fn take(&mut self, sign: &str) -> bool {
        self.0.first() == Some(&Token::Sign(sign)) && self.0.split_off_first().is_some()
    }

    fn expect(&mut self, sign: &str) -> Result<(), Error> {
        if self.take(sign) { Ok(()) } else { Err(self.stuck()) }
    }

    fn stuck(&self) -> Error {
        Error::Syntax(self.0.first().map_or("the end".into(), Token::spelling))
    }
}

fn member(of: Term, key: Term, is_optional: bool) -> Term {
    Term::Member { of: Box::new(of), key: Box::new(key), is_optional }
}

fn call(name: &str, arguments: Vec<Term>) -> Result<Term, Error> {
    let function = functions::named(name).ok_or_else(|| Error::UnknownFunction(name.into()))?;
    Ok(Term::Call(function, arguments))
}

fn method(receiver: Term, name: &str, mut arguments: Vec<Term>) -> Result<Term, Error> {
    let how = match name {
        "all" => Each::All,
        "filter" => Each::Filter,
        "map" => Each::Map,
        _ => return call(name, [receiver].into_iter().chain(arguments).collect()),
    };
    let malformed = || Error::Syntax(name.into());
    let body = Box::new(arguments.pop().ok_or_else(malformed)?);
    let names = arguments.into_iter().map(|argument| match argument {
        Term::Variable(name) => Ok(name),
        _ => Err(malformed()),
    });
    Ok(Term::Each { how, list: Box::new(receiver), names: names.collect::<Result<_, _>>()?, body })
}
