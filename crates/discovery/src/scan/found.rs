//! Where a source puts what it finds.

use std::collections::BTreeMap;
use std::fmt::Display;

use warren_api::nfd::{AttributeSet, FEATURE_NAMESPACE, FlagSet, Instance, InstanceSet, Nil};
use warren_kit::text::head;

use super::Scan;
use crate::names::{is_key, is_label_value};

pub type Attributes = BTreeMap<String, String>;

/// What one source has found. It takes bare names, and puts the source's name in front.
pub struct Found<'a> {
    source: String,
    pub scan: &'a mut Scan,
    /// Under the keys that they are given here, which are not checked yet.
    pub labels: BTreeMap<String, String>,
}

impl<'a> Found<'a> {
    pub fn new(source: String, scan: &'a mut Scan) -> Self {
        Self { source, scan, labels: BTreeMap::new() }
    }

    pub fn label(&mut self, name: impl Display, value: impl Display) {
        let mut key = name.to_string();
        if !key.contains('/') {
            key = format!("{FEATURE_NAMESPACE}/{}-{key}", self.source);
        }
        self.labels.insert(key, value.to_string());
    }

    /// A label that is `true` or absent.
    pub fn label_if(&mut self, name: impl Display, holds: bool) {
        if holds {
            self.label(name, true);
        }
    }

    pub fn flags(&mut self, name: &str, flags: impl IntoIterator<Item = impl Into<String>>) {
        let flags = BTreeMap::from_iter(flags.into_iter().map(|it| (it.into(), Nil::default())));
        let name = self.feature(name);
        self.scan.features.flags.insert(name, FlagSet::default().with_elements(flags));
    }

    pub fn attributes(
        &mut self,
        name: &str,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) {
        let pairs = Attributes::from_iter(pairs.into_iter().map(|(k, v)| (k.into(), v.into())));
        let name = self.feature(name);
        self.scan.features.attributes.insert(name, AttributeSet::default().with_elements(pairs));
    }

    /// Attributes, each of which is a label too.
    pub fn labelled(&mut self, name: &str, pairs: Vec<(&str, String)>) {
        pairs.iter().for_each(|(key, value)| self.label(format_args!("{name}.{key}"), value));
        self.attributes(name, pairs);
    }

    pub fn instances(&mut self, name: &str, instances: Vec<Attributes>) {
        let each = instances.into_iter().map(|it| Instance::default().with_attributes(it));
        let set = InstanceSet::default().with_elements(Vec::from_iter(each));
        let name = self.feature(name);
        self.scan.features.instances.insert(name, set);
    }

    pub fn warn(&mut self, problem: impl Display) {
        self.scan.warnings.push(format!("{}: {problem}", self.source));
    }

    /// The wanted labels that a Node can have, with a warning for each other one.
    pub fn valid_labels(mut self, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<String, String> {
        let mut labels = std::mem::take(&mut self.labels);
        labels.retain(|key, _| is_wanted(key));
        labels.retain(|key, value| {
            let part = match (is_key(key), is_label_value(value)) {
                (true, true) => return true,
                (false, _) => "name",
                (_, false) => "value",
            };
            self.warn(format_args!(
                "dropped the label {:?}={:?}: its {part} must be at most 63 letters, digits, \
                 '-', '_' and '.', with a letter or digit at each end",
                head(key, 120),
                head(value, 80),
            ));
            false
        });
        labels
    }

    fn feature(&self, name: &str) -> String {
        format!("{}.{name}", self.source)
    }
}

/// Whether a character can be in a label's name or value.
pub fn fits_label(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}
