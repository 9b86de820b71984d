//! From a parser's events to nodes, within the limits.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;
use serde_saphyr::granit_parser::{ErrorKind, Event, Marker, Parser, ScanError, StrInput, options};

use super::node::{Content, Node};
use super::scalar;
use crate::diagnostic::Diagnostic;
use crate::source::MAX_FILE_BYTES;

const MAX_DEPTH: usize = 100;
const MAX_VALUES: usize = 500_000;
const MERGE_KEY: &str = "<<";
const SYNTAX_ADVICE: &str =
    "look at the indentation, quotes and brackets on this line and above it";

/// What a file, or one value in it, comes to with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

struct Anchor {
    node: Rc<Node>,
    size: Size,
    levels: usize,
}

pub struct Builder<'a> {
    text: &'a str,
    diagnostics: &'a mut Vec<Diagnostic>,
    size: Size,
    is_over_limit: bool,
}

struct Document<'a, 'b> {
    file: &'b mut Builder<'a>,
    parser: Parser<'a, StrInput<'a>>,
    part: Range<usize>,
    anchors: HashMap<usize, Anchor>,
    /// The deepest level in the value that is being read.
    reached: usize,
}

type Outcome<T> = Result<T, Box<Diagnostic>>;

impl<'a> Builder<'a> {
    pub fn new(text: &'a str, diagnostics: &'a mut Vec<Diagnostic>) -> Self {
        Self { text, diagnostics, size: Size::default(), is_over_limit: false }
    }

    pub fn is_over_limit(&self) -> bool {
        self.is_over_limit
    }

    pub fn document(&mut self, part: Range<usize>) -> Option<Rc<Node>> {
        let options = options! { emit_comments: false, bom_inside_document_as_content: true };
        let parser = Parser::new_from_str_with_options(&self.text[part.clone()], options);
        let outcome =
            Document { file: self, parser, part, anchors: HashMap::new(), reached: 0 }.read();
        outcome.unwrap_or_else(|diagnostic| {
            self.diagnostics.push(*diagnostic);
            None
        })
    }
}

impl<'a> Document<'a, '_> {
    fn read(&mut self) -> Outcome<Option<Rc<Node>>> {
        // A document counts as a value, so that endless empty or broken ones reach the limit too.
        self.grow(Size { values: 1, bytes: 0 }, 0, &self.part.clone())?;
        let mut root = None;
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(root),
                (event, span) if event.is_node() && root.is_some() => {
                    let diagnostic =
                        Diagnostic::warning("kubectl ignores what comes after ...").at(span);
                    self.file.diagnostics.push(diagnostic.suggest("start each document with ---"));
                    return Ok(root);
                }
                (event, span) if event.is_node() => root = Some(self.node(event, span, 0)?),
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Outcome<(Event<'a>, Range<usize>)> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                Ok((event, self.offset(&span.start)..self.offset(&span.end)))
            }
            Some(Err(error)) => Err(self.syntax_error(&error)),
            None => {
                Err(Diagnostic::error("the document ends too soon").at(self.part.clone()).into())
            }
        }
    }

    fn offset(&self, marker: &Marker) -> usize {
        self.part.start + marker.byte_offset().unwrap_or_default()
    }

    fn syntax_error(&mut self, error: &ScanError) -> Box<Diagnostic> {
        let at = self.offset(error.marker());
        if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
            return self.too_deep(&(at..at + 1));
        }
        let diagnostic =
            Diagnostic::error(format_args!("this is not YAML or JSON: {}", error.info()));
        // A no-break space or a tab cannot be seen in an excerpt, so the advice names it.
        let read = self.file.text.get(self.part.start..at).unwrap_or_default();
        let mut nearby = read.rsplit('\n').take(2);
        let advice = match () {
            () if nearby.clone().any(|line| line.contains('\u{a0}')) => {
                "replace the no-break space on this line or the one above with a plain one"
            }
            () if nearby.next().is_some_and(|line| line.starts_with('\t'))
                && error.info().contains("tab") =>
            {
                "indent with spaces"
            }
            () => SYNTAX_ADVICE,
        };
        diagnostic.at(at..at + 1).suggest(advice).into()
    }

    /// Builds one value. `level` counts the lists and maps that it is in.
    fn node(&mut self, event: Event<'a>, span: Range<usize>, level: usize) -> Outcome<Rc<Node>> {
        let (anchor, before) = (event.anchor_id(), self.file.size);
        let outside = std::mem::replace(&mut self.reached, level);
        let refuse = |message: &str| Diagnostic::error(message).at(span.clone());
        let node = |content| Rc::new(Node { span: span.clone(), content });
        let node = match event {
            Event::Alias(id) => {
                let Some(&Anchor { ref node, size, levels }) = self.anchors.get(&id) else {
                    return Err(refuse("this alias is inside its own anchor").into());
                };
                let node = node.clone();
                self.grow(size, level + levels, &span)?;
                node
            }
            Event::Scalar(text, style, _, tag) => {
                self.grow(Size { values: 1, bytes: text.len() }, level, &span)?;
                let value = scalar::resolve(&text, style, tag.as_deref());
                node(Content::Scalar(
                    value.map_err(|why| refuse(&why).suggest("put it in quotes"))?,
                ))
            }
            Event::SequenceStart(..) => {
                self.grow(Size { values: 1, bytes: 0 }, level + 1, &span)?;
                let mut items = Vec::new();
                while let Some((_, item)) = self.inner(level)? {
                    items.push(item);
                }
                node(Content::List(items))
            }
            _ => {
                self.grow(Size { values: 1, bytes: 0 }, level + 1, &span)?;
                node(self.map(level)?)
            }
        };
        if let Some(id) = anchor {
            let Size { values, bytes } = self.file.size;
            let size = Size { values: values - before.values, bytes: bytes - before.bytes };
            let levels = self.reached - level;
            self.anchors.insert(id, Anchor { node: node.clone(), size, levels });
        }
        self.reached = self.reached.max(outside);
        Ok(node)
    }

    /// The next node of a list or a map, and where it or its alias stands.
    fn inner(&mut self, level: usize) -> Outcome<Option<(Range<usize>, Rc<Node>)>> {
        match self.next()? {
            (Event::SequenceEnd | Event::MappingEnd, _) => Ok(None),
            (event, span) => Ok(Some((span.clone(), self.node(event, span, level + 1)?))),
        }
    }

    fn map(&mut self, level: usize) -> Outcome<Content> {
        let (mut fields, mut written) = (BTreeMap::new(), HashSet::new());
        while let Some((span, key)) = self.inner(level)? {
            let Some((_, value)) = self.inner(level)? else { break };
            if self.file.text.get(span.clone()) == Some(MERGE_KEY) {
                self.merge(&value, &span, &mut fields)?;
                continue;
            }
            let name = match &key.content {
                Content::Scalar(Value::String(name)) => name.clone(),
                Content::Scalar(name @ (Value::Bool(_) | Value::Number(_))) => name.to_string(),
                _ => {
                    let advice = "put the key in quotes, or render the template if this is one";
                    return Err(Diagnostic::error("a key must be text")
                        .at(span)
                        .suggest(advice)
                        .into());
                }
            };
            if !written.insert(name.clone()) {
                let message = format!("`{name}` is given twice, and only the last counts");
                let diagnostic = Diagnostic::warning(message).at(span.clone());
                self.file
                    .diagnostics
                    .push(diagnostic.suggest("remove one, or put a missing --- or - back"));
            }
            fields.insert(name, (span, value));
        }
        Ok(Content::Map(fields))
    }

    /// Applies a `<<` key. Of several maps the first wins. Unlike YAML's own rule, each wins over
    /// the keys above it.
    fn merge(
        &mut self,
        value: &Rc<Node>,
        span: &Range<usize>,
        fields: &mut BTreeMap<String, (Range<usize>, Rc<Node>)>,
    ) -> Outcome<()> {
        let maps = match &value.content {
            Content::List(maps) => maps,
            _ => std::slice::from_ref(value),
        };
        let mut merged = BTreeMap::new();
        for map in maps.iter().rev() {
            let Content::Map(more) = &map.content else {
                let diagnostic =
                    Diagnostic::error("<< takes a map, or a list of maps").at(span.clone());
                return Err(diagnostic
                    .suggest("give it an alias of a map, as in <<: *defaults")
                    .into());
            };
            merged.extend(more.clone());
        }
        for (name, field) in merged {
            let message = format!("kubectl lets the << below replace `{name}`");
            if let Some((lost, _)) = fields.insert(name, field) {
                let diagnostic = Diagnostic::warning(message).at(lost);
                self.file
                    .diagnostics
                    .push(diagnostic.suggest("put << before the keys that override it"));
            }
        }
        Ok(())
    }

    fn grow(&mut self, by: Size, level: usize, span: &Range<usize>) -> Outcome<()> {
        self.reached = self.reached.max(level);
        let Size { values, bytes } = &mut self.file.size;
        (*values, *bytes) = (*values + by.values, *bytes + by.bytes);
        let excess = match () {
            () if level > MAX_DEPTH => return Err(self.too_deep(span)),
            () if *values > MAX_VALUES => "500,000 values",
            () if *bytes > MAX_FILE_BYTES => "8 MiB",
            () => return Ok(()),
        };
        self.file.is_over_limit = true;
        let message = format!("with its aliases expanded, the file has more than {excess}");
        Err(Diagnostic::error(message).at(span.clone()).suggest("split it, or repeat less").into())
    }

    fn too_deep(&mut self, span: &Range<usize>) -> Box<Diagnostic> {
        self.file.is_over_limit = true;
        let diagnostic =
            Diagnostic::error(format_args!("this is nested more than {MAX_DEPTH} levels deep"));
        diagnostic.at(span.clone()).suggest("look for a bracket that is not closed").into()
    }
}
