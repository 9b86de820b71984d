//! Versions, and the ranges that `semverCompare` tests them against.

use super::Error;

/// Major, minor and patch. Missing parts are 0.
pub type Version = [i64; 3];

/// Reads `5`, `v5.4` or `5.4.1-generic`, and ignores the suffix.
pub fn parse(text: &str) -> Result<Version, Error> {
    let written = Written::parse(text)?;
    if written.has_wildcard { Err(Error::NotVersion(text.into())) } else { Ok(written.numbers) }
}

/// Whether `version` is in a range such as `>=1.2, <2 || ^3.1`.
pub fn satisfies(range: &str, version: &str) -> Result<bool, Error> {
    let is_release = Written::parse(version)?.prerelease.is_none();
    let version = (parse(version)?, is_release);
    let mut is_satisfied = false;
    for alternative in range.split("||") {
        let bounds = bounds(alternative)?;
        let may_match = is_release || bounds.iter().any(|(_, bound)| bound.prerelease.is_some());
        let mut all_hold = may_match;
        for (operator, bound) in &bounds {
            all_hold &= bound.admits(operator, version)?;
        }
        is_satisfied |= all_hold;
    }
    Ok(is_satisfied)
}

/// The operators and versions of one alternative.
fn bounds(text: &str) -> Result<Vec<(&str, Written<'_>)>, Error> {
    if let Some((low, high)) = text.split_once(" - ") {
        return Ok(vec![(">=", Written::parse(low.trim())?), ("<=", Written::parse(high.trim())?)]);
    }
    let mut bounds = Vec::new();
    let mut rest = text.trim();
    while bounds.is_empty() || !rest.is_empty() {
        let after = rest.trim_start_matches(['<', '>', '=', '!', '~', '^']);
        let operator = &rest[..rest.len() - after.len()];
        let after = after.trim_start();
        let (version, others) = after.split_once([' ', ',']).unwrap_or((after, ""));
        bounds.push((operator, Written::parse(version)?));
        rest = others.trim_start_matches([' ', ',']);
    }
    Ok(bounds)
}

struct Written<'a> {
    numbers: Version,
    /// How many of the numbers were given.
    given: usize,
    has_wildcard: bool,
    prerelease: Option<&'a str>,
}

impl<'a> Written<'a> {
    fn parse(text: &'a str) -> Result<Self, Error> {
        let refuse = || Error::NotVersion(text.into());
        let bare = text.strip_prefix('v').unwrap_or(text);
        let bare = bare.split_once('+').map_or(bare, |(version, _build)| version);
        let (core, prerelease) = bare.split_once('-').map_or((bare, None), |(c, p)| (c, Some(p)));
        let mut written = Self { numbers: [0; 3], given: 0, has_wildcard: false, prerelease };
        for (place, part) in core.split('.').enumerate() {
            let number = written.numbers.get_mut(place).ok_or_else(refuse)?;
            written.has_wildcard |= matches!(part, "x" | "X" | "*");
            if !written.has_wildcard {
                *number = part.parse().map_err(|_| refuse())?;
                written.given += 1;
            }
        }
        Ok(written)
    }

    fn admits(
        &self,
        operator: &str,
        (version, is_release): (Version, bool),
    ) -> Result<bool, Error> {
        if let Some(suffix) = self.prerelease.filter(|suffix| *suffix != "0") {
            let advice = "only -0, which admits every pre-release, is supported";
            return Err(Error::Template(format!("a range cannot end in -{suffix}; {advice}")));
        }
        let order = version[..self.given].cmp(&self.numbers[..self.given]);
        // A release comes after its own pre-releases.
        let is_later = self.given == 3 && is_release && self.prerelease.is_some();
        let order = order.then(is_later.cmp(&false));
        let shares = |parts: usize| {
            let parts = parts.min(self.given);
            order.is_ge() && version[..parts] == self.numbers[..parts]
        };
        Ok(match operator {
            "" | "=" => order.is_eq(),
            "!=" => order.is_ne(),
            ">" => order.is_gt(),
            "<" => order.is_lt(),
            ">=" | "=>" => order.is_ge(),
            "<=" | "=<" => order.is_le(),
            "~" | "~>" => shares(2),
            "^" => shares(1 + self.numbers.iter().take_while(|number| **number == 0).count()),
            _ => return Err(Error::Template(format!("{operator:?} does not compare versions"))),
        })
    }
}
