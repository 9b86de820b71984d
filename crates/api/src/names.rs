//! Names that more than one API group relies on.

use k8s_openapi::Metadata;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use sha2::{Digest, Sha256};

/// A word that is not among an enum's values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{word:?} is not one of: {}", .known.join(", "))]
pub struct UnknownWord {
    word: String,
    known: &'static [&'static str],
}

impl UnknownWord {
    pub(crate) fn new(word: &str, known: &'static [&'static str]) -> Self {
        Self { word: word.to_owned(), known }
    }
}

/// A reference to `object` by kind, namespace and name.
pub fn reference_to<K: Metadata<Ty = ObjectMeta>>(object: &K) -> ObjectReference {
    ObjectReference {
        kind: Some(K::KIND.to_owned()),
        name: object.metadata().name.clone(),
        namespace: object.metadata().namespace.clone(),
        ..ObjectReference::default()
    }
}

/// The namespace that holds a node's objects.
///
/// A name that is a DNS label is its own namespace. In any other, letters are lowered and
/// whatever is not a letter or digit becomes `-`; the result is cut to 54 characters and ends
/// with the first eight hex digits of the name's SHA-256, so that distinct nodes stay distinct.
///
/// ```
/// assert_eq!(warren_api::node_namespace("rabbit-0"), "rabbit-0");
/// assert_eq!(warren_api::node_namespace("gpu01.example.org"), "gpu01-example-org-849dc40a");
/// ```
pub fn node_namespace(node: &str) -> String {
    if is_dns_label(node) {
        return node.to_owned();
    }
    let dashed = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let stem: String = node.chars().map(dashed).take(54).collect();
    let hash: String = Sha256::digest(node).iter().take(4).map(|b| format!("{b:02x}")).collect();
    format!("{stem}-{hash}").trim_start_matches('-').to_owned()
}

fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_node_has_a_valid_namespace_of_its_own(node in ".{0,80}") {
            let namespace = node_namespace(&node);
            prop_assert!(is_dns_label(&namespace), "{namespace}");
            prop_assert_ne!(namespace, node_namespace(&format!("{node}.")));
        }
    }
}
