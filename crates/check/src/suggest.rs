//! What somebody probably meant to type.

const MAX_LISTED: usize = 12;

/// The word of `known` that `word` is probably a typo for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let word = plain(word);
    let near = known.into_iter().filter_map(|candidate| {
        let (other, most) = (plain(candidate), (candidate.len() / 3).min(2));
        // This also keeps a huge word from being compared at all.
        let distance = (word.len().abs_diff(other.len()) <= most)
            .then(|| strsim::osa_distance(&word, &other))?;
        (distance <= most).then_some((distance, candidate))
    });
    near.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

pub fn did_you_mean(word: &str) -> String {
    format!("did you mean `{word}`?")
}

/// The nearest of `known`, or else the first few of them.
pub fn among(word: &str, known: &[&str]) -> String {
    nearest(word, known.iter().copied()).map_or_else(|| listed(known), did_you_mean)
}

pub fn listed(known: &[&str]) -> String {
    let shown = known.iter().take(MAX_LISTED).map(|word| format!("`{word}`"));
    let listed = Vec::from_iter(shown).join(", ");
    match known.len() {
        0 => "remove it".into(),
        1..=MAX_LISTED => format!("use one of: {listed}"),
        all => format!("use one of: {listed}, or {} more", all - MAX_LISTED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_recognised_and_another_word_is_not() {
        let known = ["capacity", "name", "type", "userID", "op"];
        for (word, expected) in [
            ("capacty", Some("capacity")),
            ("nmae", Some("name")),
            ("user_id", Some("userID")),
            ("size", None),
            ("on", None),
            ("", None),
        ] {
            assert_eq!(nearest(word, known), expected, "{word}");
        }
    }
}
