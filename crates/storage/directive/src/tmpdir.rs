//! The scratch that a site gives every job as its `$TMPDIR`.

use crate::{Directive, MARKER};

const NAME: &str = "tmpdir";

/// The directive to add to a job of these `lines`. A job that says `tmpdir=` either way has made
/// its own choice, and one that creates or destroys storage may have no other directive.
pub fn default_for(lines: &[String], capacity: &str) -> Option<String> {
    let rules_out = |it: Directive| match it.command {
        "jobdw" => it.word("tmpdir").is_some() || it.value("name").is_some_and(|name| name == NAME),
        command => ["create_persistent", "destroy_persistent"].contains(&command),
    };
    let is_wanted = !lines.iter().filter_map(|line| Directive::parse(line).ok()).any(rules_out);
    is_wanted
        .then(|| format!("{MARKER} jobdw type=xfs capacity={capacity} name={NAME} tmpdir=true"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_gets_the_default_unless_it_has_chosen_or_cannot_have_it() {
        let cases = [
            ("jobdw type=xfs capacity=1GB name=aa", true),
            ("persistentdw name=aa", true),
            ("jobdw type=xfs capacity=1GB name=aa tmpdir=true", false),
            ("jobdw type=xfs capacity=1GB name=aa tmpdir=false", false),
            ("jobdw type=xfs capacity=1GB name=tmpdir", false),
            ("create_persistent type=xfs capacity=1GB name=aa", false),
        ];
        for (line, expected) in cases {
            assert_eq!(default_for(&[format!("#DW {line}")], "1GB").is_some(), expected, "{line}");
        }
    }
}
