//! An expression's words.

use super::Error;

/// The longer of two that begin alike comes first.
const SIGNS: [&str; 22] = [
    "&&", "||", "==", "!=", "<=", ">=", ".?", "<", ">", "+", "/", "!", "?", ":", ".", ",", "(",
    ")", "[", "]", "{", "}",
];

#[derive(Debug, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    Sign(&'a str),
    Number(i64),
    Text(String),
}

impl Token<'_> {
    pub fn name(&self) -> Option<&str> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }

    pub fn spelling(&self) -> String {
        match self {
            Self::Name(word) | Self::Sign(word) => (*word).into(),
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        }
    }
}

pub fn split(mut rest: &str) -> Result<Vec<Token<'_>>, Error> {
    let mut tokens = Vec::new();
    while let Some(first) = rest.trim_start().chars().next() {
        rest = rest.trim_start();
        let is_wordy = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let word = rest.split(|c| !is_wordy(c)).next().unwrap_or_default();
        let (token, length) = match first {
            '\'' | '"' => quoted(rest, first)?,
            '0'..='9' => {
                (Token::Number(word.parse().map_err(|_| Error::Syntax(word.into()))?), word.len())
            }
            _ if word == "in" => (Token::Sign(word), word.len()),
            _ if !word.is_empty() => (Token::Name(word), word.len()),
            _ => {
                let sign = SIGNS.into_iter().find(|sign| rest.starts_with(sign));
                let sign = sign.ok_or_else(|| Error::Syntax(first.into()))?;
                (Token::Sign(sign), sign.len())
            }
        };
        tokens.push(token);
        rest = &rest[length..];
    }
    Ok(tokens)
}

fn quoted(source: &str, quote: char) -> Result<(Token<'_>, usize), Error> {
    let (mut text, mut characters) = (String::new(), source.char_indices().skip(1));
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' => match characters.next() {
                Some((_, escaped @ ('\\' | '\'' | '"'))) => text.push(escaped),
                _ => break,
            },
            _ if character == quote => return Ok((Token::Text(text), at + 1)),
            _ => text.push(character),
        }
    }
    Err(Error::Syntax(source.into()))
}
