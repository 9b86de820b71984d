//! YAML and JSON, read as kubectl reads them, with the place of every value.
//!
//! kubectl cuts a file at each `---` line, and then reads YAML 1.1 with habits of its own. A
//! deserializer would neither share those nor keep the places, so this builds on a parser's events.

mod build;
mod node;
mod scalar;

use std::ops::Range;
use std::rc::Rc;

use serde::de::IgnoredAny;

use self::build::Builder;
pub use self::node::{Content, Node};
use crate::diagnostic::Diagnostic;

const SEPARATOR: &str = "---";

/// The documents that could be read. What is wrong with the others goes to `diagnostics`.
pub fn documents(text: &str, diagnostics: &mut Vec<Diagnostic>) -> Vec<Rc<Node>> {
    let parts = json_values(text).unwrap_or_else(|| yaml_documents(text, diagnostics));
    let (mut builder, mut documents) = (Builder::new(text, diagnostics), Vec::new());
    for part in parts {
        documents.extend(builder.document(part).filter(|node| !node.is_null()));
        if builder.is_over_limit() {
            return Vec::new();
        }
    }
    documents
}

/// JSON needs nothing between its documents.
fn json_values(text: &str) -> Option<Vec<Range<usize>>> {
    text.trim_start().strip_prefix('{')?;
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut end) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        let start = text.len() - text[end..].trim_start().len();
        end = values.byte_offset();
        parts.push(start..end);
    }
    Some(parts)
}

fn yaml_documents(text: &str, diagnostics: &mut Vec<Diagnostic>) -> Vec<Range<usize>> {
    let (mut parts, mut start, mut at) = (Vec::new(), 0, 0);
    for line in text.split_inclusive('\n') {
        let end = at + line.len();
        if let Some(rest) = line.strip_prefix(SEPARATOR).map(str::trim) {
            if !rest.is_empty() && !rest.starts_with('#') {
                let diagnostic = Diagnostic::error("only a comment may follow --- on its line");
                diagnostics
                    .push(diagnostic.at(at..end).suggest("start the document on the next line"));
            }
            parts.push(start..at);
            start = end;
        }
        at = end;
    }
    parts.push(start..text.len());
    parts.retain(|part| !text[part.clone()].trim().is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn read(text: &str) -> (Vec<Value>, Vec<String>) {
        let mut diagnostics = Vec::new();
        let values = documents(text, &mut diagnostics).iter().map(|node| node.to_json()).collect();
        (values, diagnostics.into_iter().map(|diagnostic| diagnostic.message).collect())
    }

    #[test]
    fn values_are_those_that_kubectl_sends() {
        for (text, expected) in [
            (
                "[yes, No, on, y, yEs, 'yes', ~, Null]",
                json!([true, false, true, true, "yEs", "yes", null, null]),
            ),
            ("[0644, 0o17, 0x1F, -0b11, 1_000, 0899, +7]", json!([420, 15, 31, -3, 1000, 899, 7])),
            (
                "[1.10, 1.0, 1e3, .5, 1.2.3, 1:30, 2024-01-02, inf]",
                json!([1.1, 1, 1000, 0.5, "1.2.3", "1:30", "2024-01-02", "inf"]),
            ),
            ("[!!str 1, !!int '2', !mine 3]", json!(["1", 2, "3"])),
            ("{on: 1, 010: 2, 'no': 3}", json!({ "true": 1, "8": 2, "no": 3 })),
            ("[&a {k: 1, l: 1}, {<<: *a, k: 2}]", json!([{ "k": 1, "l": 1 }, { "k": 2, "l": 1 }])),
            ("{<<: [{k: 1}, {k: 2, l: 2}]}", json!({ "k": 1, "l": 2 })),
            ("{\n\t\"a\":\t\"\\ud83d\\ude00\\/\"\n}", json!({ "a": "😀/" })),
        ] {
            assert_eq!(read(text), (vec![expected], vec![]), "{text}");
        }
    }

    #[test]
    fn a_broken_document_does_not_hide_the_next() {
        let (values, diagnostics) = read("---\na: [\n--- # two\nb: 1\n---\n# nothing\n---\n");
        assert_eq!((values, diagnostics.len()), (vec![json!({ "b": 1 })], 1));
        assert_eq!(read("{\"a\": 1} {\"b\": 2}").0, [json!({ "a": 1 }), json!({ "b": 2 })]);
    }

    #[test]
    fn each_limit_refuses_the_whole_file() {
        let nest = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        let chain = |count, link: &str| {
            let each = (1..=count)
                .map(|i| format!("a{i}: &a{i} [{}]\n", link.replace('@', &format!("*a{}", i - 1))));
            format!("a0: &a0 x\n{}", String::from_iter(each))
        };
        assert_eq!(read(&nest(100)).1, [""; 0]);
        for (text, expected) in [
            (nest(101), "more than 100 levels"),
            (nest(100_000), "more than 100 levels"),
            (chain(101, "@"), "more than 100 levels"),
            (chain(40, "@, @, @, @"), "more than 500,000 values"),
            (format!("- &a {}\n{}", "x".repeat(9000), "- *a\n".repeat(1000)), "more than 8 MiB"),
        ] {
            let (values, diagnostics) = read(&format!("sound: 1\n---\n{text}\n---\n["));
            assert!(values.is_empty() && diagnostics.len() == 1, "{diagnostics:?}");
            assert!(diagnostics[0].contains(expected), "{diagnostics:?}");
        }
    }

    proptest! {
        #[test]
        fn json_reads_as_itself(fields in prop::collection::btree_map("\\PC{0,4}", any::<(bool, i64, String)>(), 0..4)) {
            let value = json!(fields);
            for text in [value.to_string(), format!("{value:#}")] {
                prop_assert_eq!(read(&text), (vec![value.clone()], vec![]));
            }
        }
    }
}
