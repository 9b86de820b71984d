//! Job scripts, as people really save them.

use encoding_rs::Encoding;

use super::MARKER;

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
}

#[derive(Debug, PartialEq)]
pub struct Script {
    pub directives: Vec<String>,
    /// The line of `text` that each is on, counted from 1.
    pub lines: Vec<usize>,
    /// The program from the `#!` line with its one argument, or else `/bin/sh`.
    pub interpreter: Vec<String>,
    /// The script as an interpreter needs it: with no byte order mark, and Unix line ends.
    pub text: Vec<u8>,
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

        let (mut directives, mut numbers) = (Vec::new(), Vec::new());
        for (index, line) in lines.iter().enumerate() {
            // A near miss such as `#dw` is kept so that it is refused. Taken for a comment, it
            // would leave the job running with its variable unset.
            let text = String::from_utf8_lossy(line);
            if text.split_whitespace().next().is_some_and(|w| w.eq_ignore_ascii_case(MARKER)) {
                let exact =
                    str::from_utf8(line).map_err(|_| Error::DirectiveEncoding(index + 1))?;
                directives.push(exact.trim().to_owned());
                numbers.push(index + 1);
            }
        }
        let mut filled = lines.iter().map(|line| line.trim_ascii()).filter(|line| !line.is_empty());
        let shebang = filled.next().and_then(|line| str::from_utf8(line.strip_prefix(b"#!")?).ok());
        let interpreter =
            shebang.map(str::trim).filter(|line| !line.is_empty()).unwrap_or("/bin/sh");
        let interpreter = interpreter.splitn(2, char::is_whitespace).map(|word| word.trim().into());
        let (interpreter, text) = (interpreter.collect(), lines.join(&b'\n'));
        Ok(Self { directives, lines: numbers, interpreter, text })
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

/// A directive as typed on a command line, where the marker is optional.
pub fn with_marker(directive: &str) -> String {
    let directive = directive.trim();
    if directive.starts_with('#') { directive.to_owned() } else { format!("{MARKER} {directive}") }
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
        });
        for bytes in variants {
            assert_eq!(Script::read(&bytes), expected);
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
