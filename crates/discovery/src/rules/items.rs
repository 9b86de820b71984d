//! The things that a rule can put on a Node, and what makes each well formed.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use warren_api::nfd::{Features, Rule};
use warren_kit::quantity;

use super::Error;
use super::error::within;
use crate::names::{is_key, is_label_value};

/// The longest value of any kind.
pub const MAX_ANNOTATION: usize = 1024;

/// The outputs that are a key and a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Label,
    Annotation,
    Resource,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Label, Self::Annotation, Self::Resource];

    pub fn of(self, rule: &Rule) -> &BTreeMap<String, String> {
        match self {
            Self::Label => &rule.labels,
            Self::Annotation => &rule.annotations,
            Self::Resource => &rule.extended_resources,
        }
    }

    /// Checks all that can be known without a node.
    pub fn check(self, key: &str, value: &str) -> Result<(), Error> {
        let checked = self.reference(key, value).and_then(|reference| match reference {
            Some(_) => Ok(()),
            None => self.check_value(value),
        });
        checked.map_err(|error| self.about(key, error))
    }

    /// The value to publish on a node with these features.
    pub fn resolve(self, key: &str, value: &str, features: &Features) -> Result<String, Error> {
        let resolved = self.reference(key, value).and_then(|reference| {
            let value = match reference {
                None => value,
                Some((feature, element)) => (features.attributes.get(feature))
                    .and_then(|set| set.elements.get(element))
                    .ok_or_else(|| Error::NoAttribute(format!("{feature}.{element}")))?,
            };
            self.check_value(value).map(|()| value.to_owned())
        });
        resolved.map_err(|error| self.about(key, error))
    }

    /// Checks the key, and gives the feature and element that a dynamic value names.
    fn reference<'a>(self, key: &str, value: &'a str) -> Result<Option<(&'a str, &'a str)>, Error> {
        if !is_key(key) {
            return Err(Error::Key);
        }
        let Some(path) = value.strip_prefix('@').filter(|_| self != Self::Annotation) else {
            return Ok(None);
        };
        let (dot, _) =
            path.match_indices('.').nth(1).ok_or_else(|| Error::Reference(value.into()))?;
        Ok(Some((&path[..dot], &path[dot + 1..])))
    }

    fn check_value(self, value: &str) -> Result<(), Error> {
        match self {
            Self::Label if !is_label_value(value) => Err(Error::Value(value.into())),
            Self::Resource if quantity::whole(value).is_none() => {
                Err(Error::Quantity(value.into()))
            }
            _ => within(value.len(), MAX_ANNOTATION, "bytes"),
        }
    }

    fn about(self, key: &str, error: Error) -> Error {
        let kind = match self {
            Self::Label => "label",
            Self::Annotation => "annotation",
            Self::Resource => "extended resource",
        };
        error.at(format!("{kind} {key:?}"))
    }
}

pub fn check_taint(taint: &Taint) -> Result<(), Error> {
    let value = taint.value.as_deref().unwrap_or_default();
    let error = if !is_key(&taint.key) || !taint.key.contains('/') {
        Error::Key
    } else if !is_label_value(value) {
        Error::Value(value.into())
    } else if !matches!(&*taint.effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute") {
        Error::Effect(taint.effect.clone())
    } else {
        return Ok(());
    };
    Err(error.at(format!("taint {:?}", taint.key)))
}
