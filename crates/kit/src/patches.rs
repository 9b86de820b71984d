//! JSON patches, each of which says what it takes for granted about the stored object.

use kube::api::Patch;
use serde_json::{Value, json};

use crate::Result;
use crate::stored::{Shared, Stored};

/// Turns `object` into `wanted`, and applies only to this version of `object`.
pub(crate) fn difference(object: &dyn Stored, wanted: &dyn Stored) -> Result<Patch<()>> {
    let (before, after) = (object.to_json()?, wanted.to_json()?);
    Ok(Patch::Json(versioned_difference(object, &before, &after)?))
}

/// Like [`difference`], but each changed field of the status is set whole: another writer may have
/// left out a part that `object` shows with its default, and a patch cannot replace what is absent.
pub(crate) fn status_fields(object: &dyn Stored, wanted: Shared) -> Result<Patch<()>> {
    let (mut before, after) = (object.to_json()?, wanted.to_json()?);
    if let Some(fields) = before.get_mut("status").and_then(Value::as_object_mut) {
        fields.retain(|name, old| after["status"].get(name).is_none_or(|new| new == old));
    }
    Ok(Patch::Json(versioned_difference(object, &before, &after)?))
}

/// Replaces the status of any version of `object`, but not that of a later object of its name.
pub(crate) fn whole_status(object: &dyn Stored, wanted: Shared) -> Result<Patch<()>> {
    Ok(Patch::Json(serde_json::from_value(json!([
        { "op": "test", "path": "/metadata/uid", "value": object.uid() },
        { "op": "add", "path": "/status", "value": wanted.to_json()?["status"] },
    ]))?))
}

/// The API server answers a patch that sets an old resourceVersion with a conflict.
fn versioned_difference(
    object: &dyn Stored,
    before: &Value,
    after: &Value,
) -> Result<json_patch::Patch> {
    let version = &object.meta().resource_version;
    let mut patch: json_patch::Patch = serde_json::from_value(json!([
        { "op": "replace", "path": "/metadata/resourceVersion", "value": version },
    ]))?;
    patch.0.extend(json_patch::diff(before, after).0);
    Ok(patch)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn a_status_patch_sets_only_the_changed_fields_and_names_the_version_that_was_read() {
        let pod = |version, status| json!({ "metadata": { "resourceVersion": version }, "status": status });
        let (ours, both) = (json!({ "phase": "b" }), json!({ "phase": "b", "reason": "theirs" }));
        // The status as it was read, as it is wanted, as it is stored, and as it is left.
        let cases = [
            (json!({ "phase": "a" }), &ours, json!({ "phase": "a", "reason": "theirs" }), &both),
            (json!({ "phase": "a" }), &ours, json!({ "reason": "theirs" }), &both),
            (both.clone(), &ours, both.clone(), &ours),
            (Value::Null, &ours, Value::Null, &ours),
        ];
        for (read, wanted, stored, expected) in cases {
            let [read, wanted] = [read, wanted.clone()]
                .map(|it| serde_json::from_value::<Pod>(pod("1", it)).unwrap());
            let Ok(Patch::Json(patch)) = status_fields(&read, std::sync::Arc::new(wanted)) else {
                panic!("no patch")
            };
            let mut stored = pod("2", stored);
            json_patch::patch(&mut stored, &patch).unwrap();
            assert_eq!(stored, pod("1", expected.clone()));
        }
    }
}
