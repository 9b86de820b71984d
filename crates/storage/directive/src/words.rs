//! Cutting a directive into words, and reading the quotes in them, as a shell does.

use std::borrow::Cow;

use super::SyntaxError;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quoting {
    None,
    /// Variables are expanded, and patterns are text.
    Double,
    /// Everything is text. So is a character after a backslash.
    Single,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece {
    Character(char, Quoting),
    /// A quotation mark. It ends a variable's name, even if nothing is quoted.
    Mark,
}

/// Whether `character` shows as nothing. Such characters come with text that is pasted from a page.
pub fn is_invisible(character: char) -> bool {
    let is_format = matches!(
        character,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{feff}'
            | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
    );
    is_format || (character.is_control() && !character.is_whitespace() && character != '\0')
}

pub fn is_blank(character: char) -> bool {
    character.is_whitespace() || is_invisible(character)
}

/// The pieces of `text`, each with the byte at which it starts. A quote that is never closed, or a
/// backslash with nothing after it, gives a last item that is an error.
pub fn pieces(text: &str) -> impl Iterator<Item = Result<(usize, Piece), SyntaxError>> {
    let (mut characters, mut quoting) = (text.char_indices().peekable(), Quoting::None);
    std::iter::from_fn(move || {
        let Some((at, character)) = characters.next() else {
            let is_open = std::mem::replace(&mut quoting, Quoting::None) != Quoting::None;
            return is_open.then_some(Err(SyntaxError::OpenQuote));
        };
        let is_escaped = |&(_, next): &(usize, char)| {
            quoting == Quoting::None || matches!(next, '$' | '`' | '"' | '\\')
        };
        let piece = match (character, quoting) {
            ('\'', Quoting::Single) | ('"', Quoting::Double) => {
                quoting = Quoting::None;
                Piece::Mark
            }
            ('\'' | '"', Quoting::None) => {
                quoting = if character == '"' { Quoting::Double } else { Quoting::Single };
                Piece::Mark
            }
            ('\\', Quoting::None | Quoting::Double) => match characters.next_if(is_escaped) {
                Some((_, next)) => Piece::Character(next, Quoting::Single),
                None if quoting == Quoting::None => return Some(Err(SyntaxError::Continued)),
                None => Piece::Character(character, quoting),
            },
            _ => Piece::Character(character, quoting),
        };
        Some(Ok((at, piece)))
    })
}

/// The words of `text`, with their quotes, and without what is invisible at their two ends.
pub fn split(text: &str) -> Result<Vec<&str>, SyntaxError> {
    let (mut words, mut start, mut end, mut hidden) = (Vec::new(), None, None, None);
    for piece in pieces(text) {
        match piece? {
            (at, Piece::Character(character, Quoting::None)) if character.is_whitespace() => {
                words.extend(start.take().map(|start| &text[start..end.unwrap_or(at)]));
                (end, hidden) = (None, None);
            }
            (at, Piece::Character(character, Quoting::None)) if is_invisible(character) => {
                if start.is_some() {
                    end.get_or_insert(at);
                    hidden.get_or_insert(character);
                }
            }
            (_, Piece::Character(character, Quoting::Double)) if is_invisible(character) => {
                return Err(SyntaxError::Invisible(character));
            }
            (at, _) => {
                hidden.map_or(Ok(()), |hidden| Err(SyntaxError::Invisible(hidden)))?;
                start.get_or_insert(at);
            }
        }
    }
    words.extend(start.map(|start| &text[start..end.unwrap_or(text.len())]));
    Ok(words)
}

/// What a word that has no variables in it stands for.
pub fn unquoted(word: &str) -> Cow<'_, str> {
    if !word.contains(['\'', '"', '\\']) {
        return word.into();
    }
    let characters = pieces(word).filter_map(|piece| match piece {
        Ok((_, Piece::Character(character, _))) => Some(character),
        _ => None,
    });
    characters.collect()
}

/// A word that stands for exactly `text`.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn quotes_hold_spaces_and_invisible_ends_are_dropped() {
        let cases = [
            (r#"a="b c" d='e "f'  g\ h"#, Ok(vec!["a=b c", "d=e \"f", "g h"])),
            (r#""a\"b\n" ''"#, Ok(vec![r#"a"b\n"#, ""])),
            ("\u{feff}a=/b\u{200b}\u{200e} \u{2060} c\u{1a}", Ok(vec!["a=/b", "c"])),
            ("'a\u{200c}b'", Ok(vec!["a\u{200c}b"])),
            ("a\u{200b}b", Err(SyntaxError::Invisible('\u{200b}'))),
            ("\"a\u{200b}\"", Err(SyntaxError::Invisible('\u{200b}'))),
            ("/data/bob's", Err(SyntaxError::OpenQuote)),
            ("a=b \\", Err(SyntaxError::Continued)),
        ];
        for (text, expected) in cases {
            let words = split(text).map(|words| Vec::from_iter(words.into_iter().map(unquoted)));
            let expected = expected.map(|words| Vec::from_iter(words.into_iter().map(Cow::from)));
            assert_eq!(words, expected, "{text}");
        }
    }

    proptest! {
        #[test]
        fn any_text_can_be_quoted(text in "[a '\"\\\\$*\n\u{200b}]{0,12}") {
            let word = quoted(&text);
            prop_assert_eq!(split(&word), Ok(vec![&*word]));
            prop_assert_eq!(unquoted(&word), &*text);
        }
    }
}
