//! JSON patches, each of which says what it takes for granted about the stored object.

use kube::api::Patch;
use serde_json::{Value, json};

use crate::{Meta, Object, Result};

/// A patch that holds only of this version of `object`.
pub(crate) fn difference<K: Object>(object: &K, wanted: &K) -> Result<Patch<()>> {
    let version = &object.metadata().resource_version;
    let mut patch = patch_from(json!([
        { "op": "replace", "path": "/metadata/resourceVersion", "value": version },
    ]))?;
    let (before, after) = (serde_json::to_value(object)?, serde_json::to_value(wanted)?);
    patch.0.extend(json_patch::diff(&before, &after).0);
    Ok(Patch::Json(patch))
}

/// A field goes whole or not at all, since positions in a list may have shifted.
pub(crate) fn status_patch<K: Object>(object: &K, wanted: &K) -> Result<json_patch::Patch> {
    let status = |object| serde_json::to_value(object).map(|mut fields| fields["status"].take());
    let mut operations =
        vec![json!({ "op": "test", "path": "/metadata/uid", "value": object.uid() })];
    match (status(object)?, status(wanted)?) {
        (Value::Object(before), Value::Object(after)) => {
            let path = |field| format!("/status/{field}");
            let gone = before.keys().filter(|field| !after.contains_key(*field));
            operations.extend(gone.map(|field| json!({ "op": "remove", "path": path(field) })));
            for (field, value) in after.iter().filter(|(f, value)| before.get(*f) != Some(value)) {
                operations.push(json!({ "op": "add", "path": path(field), "value": value }));
            }
        }
        // The first status can only be written whole, so nobody may have got in ahead.
        (_, after) => {
            let version = &object.metadata().resource_version;
            operations.extend([
                json!({ "op": "test", "path": "/metadata/resourceVersion", "value": version }),
                json!({ "op": "add", "path": "/status", "value": after }),
            ]);
        }
    }
    patch_from(operations.into())
}

/// A patch that holds of any version of `object`, but not of a namesake.
pub(crate) fn whole_status<K: Object>(object: &K, wanted: K) -> Result<json_patch::Patch> {
    patch_from(json!([
        { "op": "test", "path": "/metadata/uid", "value": object.uid() },
        { "op": "add", "path": "/status", "value": serde_json::to_value(wanted)?["status"] },
    ]))
}

fn patch_from(operations: Value) -> Result<json_patch::Patch> {
    Ok(serde_json::from_value(operations)?)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    /// What is stored after a writer that saw `seen` asks for `wanted`, when `live` is there.
    fn written(seen: Value, wanted: Value, live: Value) -> Option<Value> {
        let pod = |version, status| json!({ "metadata": { "uid": "u", "resourceVersion": version }, "status": status });
        let mut stored = pod(if live == seen { "1" } else { "2" }, live);
        let [seen, wanted] =
            [seen, wanted].map(|status| serde_json::from_value::<Pod>(pod("1", status)).unwrap());
        json_patch::patch(&mut stored, &status_patch(&seen, &wanted).unwrap()).ok()?;
        Some(stored["status"].take())
    }

    #[test]
    fn a_late_view_neither_overwrites_nor_restores_another_writers_field() {
        let ours = |phase| json!({ "phase": phase });
        let both = |phase| json!({ "phase": phase, "reason": "theirs" });
        assert_eq!(written(ours("a"), ours("b"), both("a")), Some(both("b")));
        assert_eq!(written(both("a"), both("b"), ours("a")), Some(ours("b")));
        assert_eq!(written(both("a"), ours("a"), both("b")), Some(ours("b")));
        assert_eq!(written(Value::Null, ours("a"), Value::Null), Some(ours("a")));
        assert_eq!(written(Value::Null, ours("a"), both("b")), None);
    }
}
