//! A document's values, and where each was written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;

use crate::finding::{Path, Step};

/// A YAML value. An alias shares its anchor's node, so it costs nothing until the size has been
/// checked.
#[derive(Debug)]
pub struct Node {
    /// The value's bytes in the file. For a list or a map, only where it opens.
    pub span: Range<usize>,
    pub content: Content,
}

#[derive(Debug)]
pub enum Content {
    Scalar(Value),
    List(Vec<Rc<Node>>),
    /// Each value with the span of its key.
    Map(BTreeMap<String, (Range<usize>, Rc<Node>)>),
}

/// The deepest value on a path that the document has.
pub struct Found<'a> {
    pub node: &'a Node,
    pub key: Option<Range<usize>>,
    pub is_exact: bool,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        let Content::Map(fields) = &self.content else { return None };
        fields.get(name).map(|(_, node)| &**node)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Content::Scalar(value) = &self.content { value.as_str() } else { None }
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(|item| item.to_json()).collect(),
            Content::Map(fields) => {
                fields.iter().map(|(name, (_, node))| (name.clone(), node.to_json())).collect()
            }
        }
    }

    pub fn find(&self, path: &Path) -> Found<'_> {
        let mut found = Found { node: self, key: None, is_exact: true };
        for step in &path.0 {
            let next = match (&found.node.content, step) {
                (Content::Map(fields), Step::Field(name)) => {
                    fields.get(name).map(|(key, node)| (Some(key.clone()), node))
                }
                (Content::List(items), Step::Item(index)) => items.get(*index).map(|it| (None, it)),
                _ => None,
            };
            let Some((key, node)) = next else { return Found { is_exact: false, ..found } };
            (found.key, found.node) = (key, node);
        }
        found
    }
}
