//! A job's script as Slurm has it, which it runs as it is, with the lines of `--bb` put into it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use warren_directive::MARKER;
use warren_directive::script::{self, LARGEST_SCRIPT, Script};
use warren_host::files::During;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the job's script cannot be used: {0}")]
    Script(#[from] script::Error),
    #[error("--bb cannot be used: {0}")]
    Option(script::Error),
    #[error("each line of --bb has to start with {MARKER}, or Slurm would run it as a command")]
    Unmarked,
    #[error(
        "line {0} of the job's script has an invisible character before its #, so the shell would run it as a command; delete all that is before the #, or type the line again"
    )]
    Hidden(usize),
    #[error(
        "Slurm would ignore the --bb on line {0} of the job's script, as it takes only the last one before the first command; write each directive as a {MARKER} line"
    )]
    IgnoredOption(usize),
    #[error(
        "only the first component of a heterogeneous job can have storage; put the {MARKER} lines before the first `#SBATCH hetjob`"
    )]
    LaterComponent,
}

pub fn load(file: &Path) -> crate::Result<Vec<u8>> {
    let (opened, mut bytes) = (File::open(file).during("open", file)?, Vec::new());
    opened.take(LARGEST_SCRIPT + 1).read_to_end(&mut bytes).during("read", file)?;
    // Slurm stores it as a C string.
    bytes.pop_if(|last| *last == 0);
    Ok(bytes)
}

/// The directives of a job that Slurm has accepted.
pub fn queued(text: &[u8]) -> Result<Vec<String>, Error> {
    Ok(without_headers(text)?.directives)
}

/// The directives of a new job. `text` is the value of `--bb`, and then the script if there is one.
pub fn submitted(text: &[u8]) -> Result<Vec<String>, Error> {
    let lines = Vec::from_iter(text.split(|&byte| byte == b'\n'));
    let start = lines.iter().position(|line| line.starts_with(b"#!")).unwrap_or(lines.len());
    let (option, lines) = lines.split_at(start);
    if option.iter().any(|line| !line.is_empty() && !line.starts_with(b"#")) {
        return Err(Error::Unmarked);
    }
    let given = Script::read(&option.join(&b'\n')).map_err(Error::Option)?.directives;
    let script = without_headers(&lines.join(&b'\n'))?;
    if let Some(line) = script.hidden_line {
        return Err(Error::Hidden(line));
    }

    let headers = Vec::from_iter((1..).zip(lines).filter_map(|(at, it)| Some((at, header(it)?))));
    let options = headers.iter().filter(|(_, it)| it.contains("--bb") && it.contains(MARKER));
    let options = Vec::from_iter(options.map(|(line, _)| *line));
    if options.len() > usize::from(!given.is_empty()) {
        return Err(Error::IgnoredOption(options[0]));
    }
    let is_break = |text: &str| ["hetjob", "packjob"].contains(&&*text.trim().to_lowercase());
    let end = headers.iter().find(|(_, text)| is_break(text)).map(|(line, _)| line);
    if end.is_some_and(|end| script.lines.iter().any(|line| line > end)) {
        return Err(Error::LaterComponent);
    }
    Ok([given, script.directives].concat())
}

/// sbatch has read `#SBATCH --bb` by its own rules, and has let the command line override it.
fn without_headers(text: &[u8]) -> Result<Script, script::Error> {
    if text.len() as u64 > LARGEST_SCRIPT {
        return Err(script::Error::TooLarge);
    }
    let lines = text.split(|&byte| byte == b'\n');
    let lines = lines.map(|line| if header(line).is_some() { &[] } else { line });
    Script::read(&Vec::from_iter(lines).join(&b'\n'))
}

fn header(line: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(line.strip_prefix(b"#SBATCH")?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_directive_is_read_once_or_the_job_is_refused() {
        let header = r##"#SBATCH --bb="#DW a b=\$c""##;
        let cases = [
            ("#DW a b=$c", vec![header, "#DW d"], Ok(vec!["#DW a b=$c", "#DW d"])),
            ("#DW a", vec!["#SBATCH --bb \"#DW a\"", "# flux: #DW d"], Ok(vec!["#DW a", "#DW d"])),
            ("", vec!["true", "#SBATCH --bb \"#DW a\""], Err(Error::IgnoredOption(3))),
            ("#DW overriding", vec![header], Ok(vec!["#DW overriding"])),
            ("", vec!["#DW: jobdw a=b", "#SBATCH hetjob"], Ok(vec!["#DW jobdw a=b"])),
            ("#DW a b=$c", vec!["#SBATCH --bb '#DW d'", header], Err(Error::IgnoredOption(2))),
            ("", vec!["true", header], Err(Error::IgnoredOption(3))),
            ("jobdw a=b", vec![], Err(Error::Unmarked)),
            ("#DW a\n#DW b", vec!["", "\u{200b}#DW d"], Err(Error::Hidden(3))),
            ("#DW a", vec!["# DW copy_out a=b"], Err(script::Error::Doubtful(2).into())),
            ("# DW copy_out a=b", vec![], Err(Error::Option(script::Error::Doubtful(1)))),
            ("", vec!["#SBATCH hetjob", "#DW d"], Err(Error::LaterComponent)),
        ];
        for (option, lines, expected) in cases {
            let expected = expected.map(|it| Vec::from_iter(it.into_iter().map(String::from)));
            let lines = lines.join("\n");
            assert_eq!(submitted(format!("{option}\n#!/bin/sh\n{lines}").as_bytes()), expected);
            if expected.is_ok() {
                assert_eq!(queued(format!("#!/bin/sh\n{option}\n{lines}").as_bytes()), expected);
            }
        }
    }
}
