//! Job scripts, as people really save them.

use encoding_rs::Encoding;

use super::line::{self, Line};
use super::{MARKER, words};

/// Slurm's default limit on a script.
pub const LARGEST_SCRIPT: u64 = 4 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("it is larger than 4 MiB, the limit for a job script")]
    TooLarge,
    #[error("it is not a text file; to run a program, put -- before it")]
    Binary,
    #[error("the directive on line {0} is not UTF-8; save the script as UTF-8")]
    DirectiveEncoding(usize),
    #[error(
        "line {0} looks like a directive, but does not start with the word {MARKER}; write {MARKER} with no space in it and one after it to switch it on, or #{MARKER} to switch it off"
    )]
    Doubtful(usize),
}

#[derive(Debug, PartialEq)]
pub struct Script {
    pub directives: Vec<String>,
    /// The line of `text` that each is on, counted from 1.
    pub lines: Vec<usize>,
    /// The program from the `#!` line with its one argument, or else `/bin/sh`.
    pub interpreter: Vec<String>,
    /// The script as an interpreter needs it: with no byte order mark, Unix line ends, and each
    /// directive in its usual spelling.
    pub text: Vec<u8>,
    /// The same, with each directive as it was written.
    pub as_written: Vec<u8>,
    /// The first directive, by its line, that a shell would take for a command in the script as it
    /// was given, as something invisible stands before its `#`.
    pub hidden_line: Option<usize>,
}

impl Script {
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() as u64 > LARGEST_SCRIPT {
            return Err(Error::TooLarge);
        }
        // Without a mark the bytes are left alone: a shell does not care what they encode.
        let decoded = Encoding::for_bom(bytes).map(|(encoding, _)| encoding.decode(bytes).0);
        let bytes = decoded.as_ref().map_or(bytes, |text| text.as_bytes());
        if bytes.contains(&0) {
            return Err(Error::Binary);
        }
        let line_end = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
        let mut lines: Vec<_> = bytes
            .split(|&byte| byte == line_end)
            .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
            .collect();
        drop_trailing_separator(&mut lines);
        let as_written = lines.join(&b'\n');

        let kinds =
            Vec::from_iter(lines.iter().map(|it| line::classify(&String::from_utf8_lossy(it))));
        let (mut directives, mut numbers, mut hidden_line) = (Vec::new(), Vec::new(), None);
        for ((line, kind), number) in lines.iter_mut().zip(&kinds).zip(1..) {
            let directive = match kind {
                Line::Other => continue,
                Line::Doubtful => return Err(Error::Doubtful(number)),
                Line::InOption(directive) if directives.contains(directive) => continue,
                Line::Directive(directive) | Line::InOption(directive) => directive,
            };
            let written = str::from_utf8(line).map_err(|_| Error::DirectiveEncoding(number))?;
            if !written.trim_ascii_start().starts_with('#') {
                hidden_line.get_or_insert(number);
            }
            if written.trim_ascii() != directive {
                *line = directive.as_bytes();
            }
            directives.push(directive.clone());
            numbers.push(number);
        }
        let mut filled = lines.iter().map(|line| line.trim_ascii()).filter(|line| !line.is_empty());
        let shebang = filled.next().and_then(|line| str::from_utf8(line.strip_prefix(b"#!")?).ok());
        let interpreter =
            shebang.map(str::trim).filter(|line| !line.is_empty()).unwrap_or("/bin/sh");
        let interpreter = interpreter.splitn(2, char::is_whitespace).map(|word| word.trim().into());
        let (interpreter, text) = (interpreter.collect(), lines.join(&b'\n'));
        Ok(Self { directives, lines: numbers, interpreter, text, as_written, hidden_line })
    }
}

/// Tools that write manifests end a script with `---` too. A shell would take that for a command,
/// and fail the job on its last line, unless it ends a here-document.
fn drop_trailing_separator(lines: &mut Vec<&[u8]>) {
    let Some(last) = lines.iter().rposition(|line| !line.trim_ascii().is_empty()) else { return };
    let opens_document = |line: &&[u8]| {
        String::from_utf8_lossy(line).split_once("<<").is_some_and(|(_, end)| end.contains("---"))
    };
    if lines[last].trim_ascii() == b"---" && !lines.iter().any(opens_document) {
        lines.truncate(last);
        lines.push(b"");
    }
}

/// Whether `line` starts with `#`, and is neither a directive nor nearly one.
pub fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with('#') && matches!(line::classify(line), Line::Other)
}

/// The directives in one option of a command line. The first marker is optional, and each new
/// line or further marker starts another.
pub fn from_option(option: &str) -> Vec<String> {
    let mut directives = Vec::<String>::new();
    let lines = option.lines().map(|line| line.trim_matches(words::is_blank));
    for line in lines.filter(|line| !line.is_empty()) {
        let line = match line::classify(line) {
            Line::Directive(directive) => directive,
            _ if line.starts_with('#') => line.into(),
            _ => format!("{MARKER} {line}"),
        };
        // What is wrong with its quotes is said when it is admitted.
        let words = words::split(&line).unwrap_or_default();
        match words.iter().skip(1).any(|word| *word == MARKER) {
            true => {
                directives.extend(words.chunk_by(|_, next| *next != MARKER).map(|it| it.join(" ")))
            }
            false => directives.push(line),
        }
    }
    if directives.is_empty() { vec![MARKER.into()] } else { directives }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "#!/bin/bash -e -u\n#DW jobdw name=é\n# DW no\n#DWARF no\n  #DW\tcopy_in \ntrue\n";

    #[test]
    fn every_way_of_saving_a_script_reads_the_same() {
        let utf16 = |unit: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{CLEAN}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
        };
        let variants = [
            CLEAN.into(),
            CLEAN.replace('\n', "\r\n").into_bytes(),
            CLEAN.replace('\n', "\r").into_bytes(),
            format!("\u{feff}{CLEAN}").into_bytes(),
            format!("{CLEAN}--- \r\n\n").into_bytes(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        let expected = Ok(Script {
            directives: vec!["#DW jobdw name=é".into(), "#DW\tcopy_in".into()],
            lines: vec![2, 5],
            interpreter: vec!["/bin/bash".into(), "-e -u".into()],
            text: CLEAN.into(),
            as_written: CLEAN.into(),
            hidden_line: None,
        });
        for bytes in variants {
            assert_eq!(Script::read(&bytes), expected);
        }
    }

    #[test]
    fn a_near_miss_is_mended_for_the_shell_or_refused_by_its_line() {
        let script = Script::read("true\n\u{200b}#DW: jobdw a=b\n".as_bytes()).unwrap();
        assert_eq!((&*script.text, script.hidden_line), (&b"true\n#DW jobdw a=b\n"[..], Some(2)));
        assert_eq!(Script::read(b"\n\n# DW copy_out source=a"), Err(Error::Doubtful(3)));
        let repeated = Script::read(b"#DW jobdw a=b\n#SBATCH --bb='#DW jobdw a=b'").unwrap();
        assert_eq!(repeated.directives, ["#DW jobdw a=b"]);
    }

    #[test]
    fn one_option_may_hold_several_directives() {
        let expected = ["#DW jobdw a=1", "#DW copy_in b=' #DW '"];
        for option in
            ["jobdw a=1 #DW copy_in b=' #DW '", "\n#DW: jobdw a=1\r\n copy_in b=' #DW '\n"]
        {
            assert_eq!(from_option(option), expected, "{option}");
        }
    }

    #[test]
    fn dashes_that_end_a_here_document_are_kept() {
        let text = b"cat << '---'\nhello\n---\n";
        assert_eq!(Script::read(text).unwrap().text, text);
    }

    #[test]
    fn other_encodings_pass_through_except_in_a_directive() {
        let script = Script::read(b"echo caf\xe9").unwrap();
        assert_eq!(
            (script.text, script.interpreter),
            (b"echo caf\xe9".into(), vec!["/bin/sh".into()])
        );
        assert_eq!(
            Script::read(b"\n#DW copy_in source=/caf\xe9"),
            Err(Error::DirectiveEncoding(2))
        );
        assert_eq!(Script::read(b"\x7fELF\0"), Err(Error::Binary));
        assert_eq!(Script::read(&vec![b'#'; 5 << 20]), Err(Error::TooLarge));
    }
}
