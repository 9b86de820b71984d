//! Sprig's functions on regular expressions.

use gotmpl::Value;
use regex_lite::Captures;

use super::call::{Call, fits, list};
use super::{Answer, Function};
use crate::rules::Error;

pub const FUNCTIONS: &[Function] = &[
    ("regexMatch", 2, |c| c.pattern()?.is_match(c.text(1)?, c.budget()).map(Value::Bool)),
    ("regexFind", 2, |c| Ok(found(c, 1)?.first().map_or("", |found| &found[0]).into())),
    ("regexFindAll", 3, |c| Ok(list(found(c, limit(c)?)?.iter().map(|found| &found[0])))),
    ("regexReplaceAll", 3, |c| replace(c, |found, new, text| found.expand(new, text))),
    ("regexReplaceAllLiteral", 3, |c| replace(c, |_, new, text| text.push_str(new))),
    ("regexSplit", 3, split),
    ("regexQuoteMeta", 1, |c| Ok(regex_lite::escape(c.text(0)?).into())),
];

/// The first matches in the second argument. Finding each may take a search to the end.
fn found<'a>(call: &Call<'a>, limit: usize) -> Result<Vec<Captures<'a>>, Error> {
    let (pattern, text) = (call.pattern()?, call.text(1)?);
    let search = pattern.weight * pattern.regex.captures_len() * (text.len() + 1);
    call.budget().spend(search)?;
    let matches = pattern.regex.captures_iter(text).take(limit);
    matches.map(|found| call.budget().spend(search).map(|()| found)).collect()
}

/// A negative limit is none.
fn limit(call: &Call) -> Result<usize, Error> {
    Ok(call.int(2)?.try_into().unwrap_or(usize::MAX))
}

fn replace(call: &Call, write: fn(&Captures, &str, &mut String)) -> Answer {
    let (text, new) = (call.text(1)?, call.text(2)?);
    let references = new.matches('$').count();
    let (mut replaced, mut done) = (String::new(), 0);
    for found in found(call, usize::MAX)? {
        let Some(whole) = found.get(0) else { continue };
        call.budget().spend(new.len())?;
        fits(references, whole.len())?;
        replaced.push_str(&text[done..whole.start()]);
        write(&found, new, &mut replaced);
        fits(1, replaced.len())?;
        done = whole.end();
    }
    Ok((replaced + &text[done..]).into())
}

/// As in Go, an empty match at either end splits nothing off.
fn split(call: &Call) -> Answer {
    let (text, limit) = (call.text(1)?, limit(call)?);
    let matches = found(call, usize::MAX)?;
    let cuts = matches.iter().filter_map(|found| found.get(0));
    let cuts = cuts.filter(|cut| cut.end() > 0 && cut.start() < text.len());
    let (mut pieces, mut done) = (Vec::new(), 0);
    for cut in cuts.take(limit.saturating_sub(1)) {
        pieces.push(&text[done..cut.start()]);
        done = cut.end();
    }
    Ok(list(pieces.into_iter().chain([&text[done..]]).take(limit)))
}
