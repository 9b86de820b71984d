//! Typed and versioned state in an annotation.
//!
//! A Workflow's status is part of the object, so a scheduler that writes the whole of it back from
//! upstream's types drops any field of warren's own. Annotations come through unharmed.

use serde::Serialize;
use serde::de::DeserializeOwned;
use warren_host::versioned;
use warren_meta::Meta;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the annotation {annotation} cannot be read: {reason}")]
pub struct Unreadable {
    annotation: &'static str,
    reason: String,
}

pub trait Record: Serialize + DeserializeOwned {
    const ANNOTATION: &str;
    const VERSION: u32;

    fn on(object: &impl Meta) -> Result<Option<Self>, Unreadable> {
        object.annotation(Self::ANNOTATION).map(Self::decode).transpose()
    }

    fn decode(text: &str) -> Result<Self, Unreadable> {
        versioned::decode(text.as_bytes(), Self::VERSION)
            .map_err(|error| Unreadable { annotation: Self::ANNOTATION, reason: error.to_string() })
    }

    fn encode(&self) -> String {
        versioned::line(Self::VERSION, self)
    }

    fn put_on(&self, object: &mut impl Meta) {
        object.set_annotation(Self::ANNOTATION, self.encode());
    }
}
