//! What is in the cluster, less whatever differs between any two runs.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::support::Api;

const FLEETING: [&str; 4] =
    ["generation", "managedFields", "observedGeneration", "resourceVersion"];
static UID_OR_TIME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.]+Z").unwrap()
});

/// The objects of `kinds`, by path, without the `ignored` fields. A kind may be given as a URL.
pub fn objects(api: &Api, kinds: &[&str], ignored: &[&str]) -> Value {
    let mut found = json!({});
    for kind in kinds {
        let listed = match kind.starts_with('/') {
            true => {
                let reply = api.send("GET", kind, Value::Null).unwrap();
                serde_json::from_value(
                    serde_json::from_str::<Value>(&reply).unwrap()["items"].take(),
                )
                .unwrap()
            }
            false => api.list(kind),
        };
        for object in listed {
            let [namespace, name] =
                ["namespace", "name"].map(|it| object["metadata"][it].as_str().unwrap_or_default());
            // Names that differ only in a UID must not hide each other.
            let path =
                UID_OR_TIME.replace_all(&format!("{kind} {namespace} {name}"), "*").into_owned();
            let alike = found.as_object_mut().unwrap().entry(path).or_insert(json!([]));
            alike.as_array_mut().unwrap().push(lasting(object, ignored));
        }
    }
    found
}

fn lasting(value: Value, ignored: &[&str]) -> Value {
    match value {
        Value::String(text) => UID_OR_TIME.replace_all(&text, "*").into(),
        Value::Array(mut items) => {
            // Conditions come in the order in which they first arose.
            items.sort_by_key(|it| it.get("status").and(it["type"].as_str()).map(String::from));
            items.into_iter().map(|it| lasting(it, ignored)).collect()
        }
        Value::Object(fields) => (fields.into_iter())
            .filter(|(name, _)| !FLEETING.contains(&&**name) && !ignored.contains(&&**name))
            .map(|(name, value)| (name, lasting(value, ignored)))
            .collect(),
        other => other,
    }
}

/// A line for each difference.
pub fn differences(expected: &Value, found: &Value) -> Vec<String> {
    let describe = |change: &json_patch::PatchOperation| {
        let [expected, found] =
            [expected, found].map(|it| json!(it.pointer(change.path().as_str())));
        format!(
            "{}: {:.600}, and not {:.600}",
            change.path(),
            found.to_string(),
            expected.to_string()
        )
    };
    json_patch::diff(expected, found).iter().map(describe).collect()
}
