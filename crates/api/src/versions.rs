//! The later version that some kinds are also served in, for today's schedulers.
//!
//! Both versions have every field and every rule, so the API server converts between them by
//! changing the name alone. They differ in that the later one accepts a few more words.

use serde_json::Value;

/// The later version of every kind in `dataworkflowservices.github.io`.
pub(crate) const LATER_DWS: &str = "v1alpha7";
/// The later version of NnfDataMovement.
pub(crate) const LATER_MOVEMENT: &str = "v1alpha11";

/// In a draft of a schema, the word of an enum that the first version has to refuse.
pub(crate) const LATER_WORD: &str = "x-later-word";

/// The entries of a definition's `versions`. The first is the one that is stored.
pub(crate) fn served<K: k8s_openapi::Resource>(draft: Value) -> Vec<Value> {
    let later = match (K::GROUP, K::KIND) {
        ("dataworkflowservices.github.io", _) => Some(LATER_DWS),
        (_, "NnfDataMovement") => Some(LATER_MOVEMENT),
        _ => None,
    };
    let version = |name: &str| {
        let (mut version, is_first) = (draft.clone(), name == K::VERSION);
        (version["name"], version["storage"]) = (name.into(), is_first.into());
        settle_words(&mut version, is_first);
        version
    };
    [K::VERSION].into_iter().chain(later).map(version).collect()
}

fn settle_words(schema: &mut Value, is_first: bool) {
    let Value::Object(fields) = schema else { return };
    if let Some(later) = fields.remove(LATER_WORD).filter(|_| is_first)
        && let Some(Value::Array(words)) = fields.get_mut("enum")
    {
        words.retain(|word| *word != later);
    }
    fields.values_mut().for_each(|field| settle_words(field, is_first));
}
