//! The objects in a file, and the place of whatever is found in each.

use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;

use crate::diagnostic::Diagnostic;
use crate::finding::{Finding, Part, Path};
use crate::suggest;
use crate::yaml::{self, Content, Node};

const MAX_COMMENT_LENGTH: usize = 500;

pub struct Manifest {
    pub api_version: String,
    pub kind: String,
    node: Rc<Node>,
}

/// Each object in `text`, with Lists taken apart.
pub fn read(text: &str, diagnostics: &mut Vec<Diagnostic>) -> Vec<Manifest> {
    let mut manifests = Vec::new();
    for document in yaml::documents(text, diagnostics) {
        gather(&document, None, &mut manifests, diagnostics);
    }
    manifests
}

/// Collects the objects in `node`. The items of a `WorkflowList` or the like need not state their
/// kind.
fn gather(
    node: &Rc<Node>,
    implied: Option<[&str; 2]>,
    manifests: &mut Vec<Manifest>,
    diagnostics: &mut Vec<Diagnostic>,
) {
    let Content::Map(fields) = &node.content else {
        let diagnostic = Diagnostic::error("an object must be a map, with apiVersion and kind");
        let advice = "put --- between objects, or make them the `items` of a `kind: List`";
        return diagnostics.push(diagnostic.at(node.span.clone()).suggest(advice));
    };
    let given = ["apiVersion", "kind"].map(|name| {
        node.get(name).and_then(Node::as_str).filter(|text| !text.is_empty()).ok_or(name)
    });
    let [api_version, kind] = match (given, implied) {
        ([Ok(api_version), Ok(kind)], _) => [api_version, kind],
        ([Err(_), Err(_)], Some(implied)) => implied,
        ([Err(name), _] | [_, Err(name)], _) => {
            let diagnostic = Diagnostic::error(format_args!("{name} is required, as text"));
            return diagnostics.push(
                match suggest::nearest(name, fields.keys().map(String::as_str)) {
                    Some(typed) if typed != name => {
                        diagnostic.at(fields[typed].0.clone()).suggest(suggest::did_you_mean(name))
                    }
                    _ => diagnostic.at(node.span.clone()).suggest(format!("add `{name}`")),
                },
            );
        }
    };
    match node.get("items").map(|items| (items, &items.content)) {
        Some((_, Content::List(items))) => {
            let item_kind = kind.strip_suffix("List").filter(|kind| !kind.is_empty());
            for item in items {
                gather(item, item_kind.map(|kind| [api_version, kind]), manifests, diagnostics);
            }
        }
        Some((items, _)) if items.is_null() => {}
        Some((items, _)) => {
            let diagnostic = Diagnostic::error("items must be a list").at(items.span.clone());
            diagnostics.push(diagnostic.suggest("start each item with `- `"));
        }
        None if kind == "List" => {
            let diagnostic = Diagnostic::error("a List must have items").at(node.span.clone());
            diagnostics.push(diagnostic.suggest("add `items`"));
        }
        None => manifests.push(Manifest {
            api_version: api_version.into(),
            kind: kind.into(),
            node: node.clone(),
        }),
    }
}

impl Manifest {
    pub fn to_json(&self) -> Value {
        let mut object = self.node.to_json();
        (object["apiVersion"], object["kind"]) = ((*self.api_version).into(), (*self.kind).into());
        object
    }

    /// Finds where in the file's `text` a finding lies.
    pub fn locate(&self, finding: Finding, text: &str) -> Diagnostic {
        let Finding { severity, path, part, message, mut suggestion } = finding;
        let found = self.node.find(&path);
        let value = found.node.span.clone();
        let written = text.get(value.clone()).unwrap_or_default();
        let is_shown = matches!(found.node.content, Content::Scalar(_)) && !value.is_empty();
        let span = match part {
            _ if path.0.is_empty() || (!found.is_exact && found.key.is_none()) => {
                opening(found.node)
            }
            _ if !found.is_exact || !is_shown || part == Part::Key => found.key.unwrap_or(value),
            Part::Unquoted => {
                suggestion = Some(format!("put it in quotes: \"{written}\""));
                value
            }
            // Escapes and folded lines leave no exact place.
            Part::Within(inner) => match found.node.as_str().and_then(|it| written.find(it)) {
                Some(at) => value.start + at + inner.start..value.start + at + inner.end,
                None => value,
            },
            Part::InLine(inner, line) => match written.find(&line).filter(|_| !line.is_empty()) {
                Some(at) => value.start + at + inner.start..value.start + at + inner.end,
                None => value,
            },
            Part::Key | Part::Value => value,
        };
        if found.is_exact && found.node.is_null() && has_comment(text, found.node.span.start) {
            suggestion = Some("what follows # is a comment; put the text in quotes".into());
        }
        let name = self.node.find(&Path::of("metadata.name")).node.as_str();
        Diagnostic {
            severity,
            span: Some(span),
            object: Some(name.map_or(self.kind.clone(), |name| format!("{}/{name}", self.kind))),
            field: (!path.0.is_empty()).then(|| path.to_string()),
            message,
            suggestion,
        }
    }
}

/// What stands for a whole object, or for an item of a list.
fn opening(node: &Node) -> Range<usize> {
    node.get("kind").unwrap_or(node).span.clone()
}

/// Whether the line of the byte `at` has a comment. Only the text nearby is searched.
fn has_comment(text: &str, at: usize) -> bool {
    let (before, after) = text.as_bytes().split_at(at.min(text.len()));
    let is_in_line = |byte: &&u8| **byte != b'\n';
    let (back, on) =
        (before.iter().rev().take_while(is_in_line), after.iter().take_while(is_in_line));
    back.take(MAX_COMMENT_LENGTH).chain(on.take(MAX_COMMENT_LENGTH)).any(|byte| *byte == b'#')
}
