//! Telling the lines of a script that are meant as directives from its comments. A directive that
//! passed for a comment would let the job succeed and lose its results.

use super::words::{is_blank, is_invisible};
use super::{COMMANDS, DATAWARP_COMMANDS, MARKER};

#[derive(Debug, PartialEq)]
pub enum Line {
    Other,
    /// In its usual spelling.
    Directive(String),
    /// The value of an option in another scheduler's header, which Slurm repeats as a line.
    InOption(String),
    /// `# DW ...` or `#DWword key=value`, which may be a slip or may be meant as a comment.
    Doubtful,
}

pub fn classify(line: &str) -> Line {
    let line = line.trim_matches(is_blank);
    let (text, meant) = if let Some(header) = flux_header(line) {
        match value_of("dw=", header) {
            Some(value) => (value, marked(value).map(Line::InOption)),
            None => (header, marked(without_block_quotes(header)).map(Line::Directive)),
        }
    } else if let Some(header) = after(line, "#SBATCH") {
        let value = ["--bb=", "--bb ", "--bb\t"].iter().find_map(|it| value_of(it, header));
        let value = value.unwrap_or_default().trim_start_matches(is_blank);
        (value, directive(value).map(Line::InOption))
    } else {
        (line, directive(line).map(Line::Directive))
    };
    meant.unwrap_or_else(|| if is_doubtful(text) { Line::Doubtful } else { Line::Other })
}

/// Flux allows blanks between the `#` and its name.
fn flux_header(line: &str) -> Option<&str> {
    let comment = line.strip_prefix('#')?.trim_start_matches(is_blank);
    Some(after(comment, "FLUX:")?.trim_start_matches(is_blank))
}

fn is_doubtful(text: &str) -> bool {
    let comment = text.strip_prefix('#').unwrap_or(text).trim_start_matches(is_blank);
    after(comment, "DW").map(without_separators).is_some_and(has_command_and_key)
        || has_unknown_command(text)
}

/// `#DWcopyout source=...`. Ordinary words start with `dw` too, as in `#dwell time=5`, so in lower
/// case the key has to be one that marks a directive.
fn has_unknown_command(text: &str) -> bool {
    const KEYS: [&str; 3] = ["source", "destination", "capacity"];
    let Some(rest) = after(text, MARKER) else { return false };
    let mut words = without_separators(rest).split_whitespace();
    let has_command = words.next().is_some_and(|word| !word.contains('='));
    let key = words.next().and_then(|word| Some(word.split_once('=')?.0));
    has_command
        && key
            .is_some_and(|key| !key.is_empty() && (text.starts_with(MARKER) || KEYS.contains(&key)))
}

/// A wrong case, as in `#dw`, is kept so that it is refused.
fn directive(text: &str) -> Option<String> {
    let name = text.strip_prefix('#')?.trim_start_matches(is_invisible);
    let rest = after(name, "DW")?;
    let marker = &name[..name.len() - rest.len()];
    if rest.trim_start_matches(is_invisible).chars().next().is_none_or(char::is_whitespace) {
        return Some(format!("#{marker}{rest}"));
    }
    // A misspelt command after a colon is still meant as one.
    let is_meant = starts_with_command(without_separators(rest))
        || (rest.starts_with(':') && rest.contains('='));
    is_meant.then(|| format!("#{marker} {}", without_separators(rest)))
}

/// Flux lets the marker be left out.
fn marked(text: &str) -> Option<String> {
    directive(text).or_else(|| has_command_and_key(text).then(|| format!("{MARKER} {text}")))
}

/// What follows `option` in a header, without the quotes around it.
fn value_of<'a>(option: &str, header: &'a str) -> Option<&'a str> {
    let value = header.split_once(option).filter(|(before, _)| !before.contains(MARKER))?.1;
    let value = value.trim_start_matches(is_blank);
    let block = ["\"\"\"", "'''"].iter().find_map(|quotes| value.strip_prefix(quotes));
    let quote = value.chars().next().filter(|first| ['"', '\''].contains(first));
    let quoted = || Some(value[1..].rsplit_once(quote?)?.0);
    Some(block.map(without_block_quotes).or_else(|| quote.and_then(|_| quoted())).unwrap_or(value))
}

fn without_block_quotes(text: &str) -> &str {
    text.trim_end_matches("\"\"\"").trim_end_matches("'''").trim_matches(is_blank)
}

fn without_separators(text: &str) -> &str {
    text.trim_start_matches(|character| is_blank(character) || ":;,.-_=".contains(character))
}

fn starts_with_command(text: &str) -> bool {
    let word = text.split(is_blank).next().unwrap_or_default();
    let mut known = COMMANDS.into_iter().chain(DATAWARP_COMMANDS.map(|(theirs, _)| theirs));
    known.any(|command| command.eq_ignore_ascii_case(word))
}

fn has_command_and_key(text: &str) -> bool {
    let second = text.split_whitespace().nth(1);
    starts_with_command(text) && second.is_some_and(|word| word.contains('='))
}

/// What follows `start`, in any case, at the start of `text`.
fn after<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    let (found, rest) = text.split_at_checked(start.len())?;
    found.eq_ignore_ascii_case(start).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    const COPY: &str = "copy_out source='a b' destination=/d";

    fn classified(template: &str) -> Line {
        classify(&template.replace('@', COPY))
    }

    #[test]
    fn what_has_one_meaning_is_read() {
        let lines = [
            "#DW @",
            "#DW: @",
            "#DW:@",
            "#DW@",
            "\u{200b}#DW @",
            " \u{feff}\u{a0}#DW @\u{200b} ",
            "#\u{200b}DW @",
            "#FLUX: #DW @",
            "#flux:   #DW @\"\"\"",
            "#FLUX: @",
            "# flux: #DW @",
            "#\t FLUX: @",
        ];
        for line in lines {
            assert_eq!(classified(line), Line::Directive(format!("#DW {COPY}")), "{line}");
        }
        let options = [
            "#FLUX: -S dw=\"#DW @\" -N2",
            "# flux: -S dw=\"#DW @\"",
            "#FLUX: --setattr=dw=\"\"\"@",
            "#SBATCH --bb=\"#DW @\"",
            "#SBATCH --bb \"#DW @\"",
            "#SBATCH -N2 --bb\t \"#DW @\" -t5",
        ];
        for line in options {
            assert_eq!(classified(line), Line::InOption(format!("#DW {COPY}")), "{line}");
        }
        assert_eq!(classify("#dw: copyout a=b"), Line::Directive("#dw copyout a=b".into()));
    }

    #[test]
    fn what_may_have_been_switched_off_is_never_acted_on() {
        let doubtful = [
            "# DW @",
            "#\tdw: @",
            "DW @",
            "# DW stage_out source=a",
            "#DWcopyout source=a",
            "#DW-copyout from=a",
            "#dwcopyout source=a",
            "# flux: #DWcopyout source=a",
            "#SBATCH --bb '#DWcopyout source=a'",
        ];
        for line in doubtful {
            assert_eq!(classified(line), Line::Doubtful, "{line}");
        }
        let comments = [
            "##DW @",
            "## DW @",
            "# #DW @",
            "##FLUX: #DW @",
            "# DW copy_out saves the results",
            "#DWARF is a format",
            "#dwell time=5",
            "#DW_JOB_scratch=/tmp N=1",
            "# flux: -N2",
            "# # flux: #DW @",
            "#SBATCH --bbf file",
            "#DW: a note",
            "#FLUX: -S dw=\"\"\"",
            "#FLUX: \"\"\"",
            "#SBATCH --bb=capacity=1G",
            "echo '#DW @'",
            "#é",
        ];
        for line in comments {
            assert_eq!(classified(line), Line::Other, "{line}");
        }
    }
}
