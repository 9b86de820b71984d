//! The keys and values that the API server takes on a Node.

use std::collections::BTreeMap;

use warren_api::nfd::FEATURE_NAMESPACE;
pub use warren_kit::names::{is_key, is_label_value};

/// Puts bare names into `feature.node.kubernetes.io`. The explicit spelling wins a clash.
pub fn qualified(items: BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    for (key, value) in items {
        if key.contains('/') {
            all.insert(key, value);
        } else {
            all.entry(format!("{FEATURE_NAMESPACE}/{key}")).or_insert(value);
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_explicit_spelling_wins_whichever_sorts_first() {
        for name in ["a", "z"] {
            let full = format!("{FEATURE_NAMESPACE}/{name}");
            let items = [(name.into(), "bare".into()), (full.clone(), "explicit".into())];
            assert_eq!(qualified(items.into()), [(full, "explicit".into())].into());
        }
    }
}
