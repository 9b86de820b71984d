//! From a file's bytes to a manifest's text, or to a job script.

use std::path::Path;

use encoding_rs::UTF_8;
use warren_directive::script::{self, Script};

use crate::diagnostic::Diagnostic;

pub const MAX_FILE_BYTES: usize = 8 << 20;
const MANIFEST_ENDINGS: [&str; 3] = ["yaml", "yml", "json"];
const SCRIPT_ENDINGS: [&str; 5] = ["sh", "bash", "sbatch", "slurm", "job"];

/// A file, read as far as one byte past the limit.
pub struct Source {
    pub name: String,
    pub bytes: std::io::Result<Vec<u8>>,
}

pub enum Body {
    Manifests,
    Script(Script),
    Unreadable,
}

pub struct Decoded {
    /// With Unix line ends, and no byte order mark.
    pub text: String,
    pub body: Body,
    pub diagnostics: Vec<Diagnostic>,
}

pub fn is_named_as_manifest(path: &Path) -> bool {
    ends_in(path, &MANIFEST_ENDINGS)
}

fn ends_in(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|end| endings.iter().any(|known| end.eq_ignore_ascii_case(known)))
}

/// Whether a file says that it is a script, by its name or by its first line.
pub fn is_declared_script(path: &Path, bytes: &[u8]) -> bool {
    let start = UTF_8.decode(&bytes[..bytes.len().min(64)]).0;
    ends_in(path, &SCRIPT_ENDINGS) || start.trim_start().starts_with("#!")
}

pub fn has_directives(bytes: &[u8]) -> bool {
    match Script::read(bytes) {
        Ok(script) => !script.directives.is_empty(),
        Err(error) => {
            matches!(error, script::Error::DirectiveEncoding(_) | script::Error::Doubtful(_))
        }
    }
}

impl Source {
    pub(crate) fn decode(&self) -> Decoded {
        let path = Path::new(&self.name);
        let bytes = match &self.bytes {
            Ok(bytes) if bytes.len() <= MAX_FILE_BYTES => bytes,
            Ok(_) => {
                let diagnostic = Diagnostic::error("it is larger than 8 MiB, the limit for a file");
                return unreadable(diagnostic.suggest("split it"));
            }
            Err(error) => {
                return unreadable(Diagnostic::error(format_args!("cannot read it: {error}")));
            }
        };
        // A byte order mark overrides the encoding, as it does for kubectl.
        let (text, _, is_damaged) = UTF_8.decode(bytes);
        if text.contains('\0') {
            return unreadable(
                Diagnostic::error("it is not a text file").suggest("save it as UTF-8"),
            );
        }
        let is_script = !is_named_as_manifest(path)
            && (is_declared_script(path, bytes)
                || (!text.contains("apiVersion") && has_directives(bytes)));
        if is_script { job_script(bytes) } else { manifests(&text, is_damaged) }
    }
}

fn unreadable(diagnostic: Diagnostic) -> Decoded {
    Decoded { text: String::new(), body: Body::Unreadable, diagnostics: vec![diagnostic] }
}

fn job_script(bytes: &[u8]) -> Decoded {
    match Script::read(bytes) {
        Ok(script) => {
            let text = String::from_utf8_lossy(&script.as_written).into_owned();
            Decoded { text, body: Body::Script(script), diagnostics: Vec::new() }
        }
        Err(error @ script::Error::Doubtful(number)) => {
            let text = UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
            let start: usize = text.split_inclusive('\n').take(number - 1).map(str::len).sum();
            let end = text[start..].find('\n').map_or(text.len(), |length| start + length);
            Decoded {
                text,
                body: Body::Unreadable,
                diagnostics: vec![Diagnostic::error(error).at(start..end)],
            }
        }
        Err(error) => unreadable(Diagnostic::error(error)),
    }
}

fn manifests(text: &str, is_damaged: bool) -> Decoded {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let find =
        |is_it: fn(char) -> bool| text.find(is_it).map(|at| at..text.ceil_char_boundary(at + 1));
    let mut diagnostics = Vec::new();
    if let Some(span) = find(|c| c == char::REPLACEMENT_CHARACTER).filter(|_| is_damaged) {
        let diagnostic = Diagnostic::warning("this is not UTF-8, and kubectl would replace it");
        diagnostics.push(diagnostic.at(span).suggest("save the file as UTF-8"));
    }
    // JSON has its own rule, which lets some of these stand in a string.
    if !text.trim_start().starts_with('{')
        && let Some(span) = find(|c| c.is_control() && !"\t\n\u{85}".contains(c))
    {
        let diagnostic = Diagnostic::error("YAML cannot hold a control character").at(span);
        return Decoded {
            text,
            body: Body::Unreadable,
            diagnostics: vec![diagnostic.suggest("remove it")],
        };
    }
    Decoded { text, body: Body::Manifests, diagnostics }
}
