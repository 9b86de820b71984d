//! The API server's rules for the names, labels and annotations of any object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use warren_kit::names::{is_key, is_label_value, is_namespace, is_subdomain};
use warren_kit::text::head;

use crate::finding::{Finding, Findings, Part, Path};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// The API server cuts a `generateName` to this, and adds five characters.
const MAX_PREFIX_LENGTH: usize = 58;
const NAME_ADVICE: &str =
    "use up to 253 lower-case letters, digits, `-` and `.`, with a letter or digit at each end";
const NAMESPACE_ADVICE: &str =
    "use up to 63 lower-case letters, digits and `-`, with a letter or digit at each end";
const WORD_ADVICE: &str =
    "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

/// The schema of `metadata`, of which a CRD says only that it is a map.
pub fn schema() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<ObjectMeta>().to_value();
    schema["properties"]["managedFields"]["items"]["properties"]["fieldsV1"] =
        json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    schema
}

/// Gives `object` the name and the namespace that it would have, and checks all of its metadata.
/// `namespace` is the one for an object that names none, if its kind has any.
pub fn complete(object: &mut Value, namespace: Option<&str>, findings: &mut Findings) {
    let Some(object) = object.as_object_mut() else { return };
    let Value::Object(metadata) = object.entry("metadata").or_insert(json!({})) else { return };
    let path = Path::of("metadata");
    metadata.retain(|_, value| *value != "");

    let name = metadata.get("name").map(|name| ("name", name.clone()));
    let generated = metadata
        .get("generateName")
        .and_then(Value::as_str)
        .map(|stem| ("generateName", format!("{}xxxxx", head(stem, MAX_PREFIX_LENGTH)).into()));
    if name.is_none() && generated.is_none() {
        findings.push(Finding::about(&path.field("name"), "is required").suggest("add `name`"));
    }
    for (field, name) in [name, generated].into_iter().flatten() {
        if name.as_str().is_some_and(|name| !is_subdomain(name)) {
            let complaint = format!("cannot be {}", metadata[field]);
            findings.push(Finding::about(&path.field(field), complaint).suggest(NAME_ADVICE));
        }
        metadata.entry("name").or_insert(name);
    }

    if let Some(namespace) = namespace {
        let namespace = metadata.entry("namespace").or_insert(namespace.into());
        if namespace.as_str().is_some_and(|it| !is_namespace(it)) {
            let finding =
                Finding::about(&path.field("namespace"), format!("cannot be {namespace}"));
            findings.push(finding.suggest(NAMESPACE_ADVICE));
        }
    }
    check_labels_and_annotations(&object["metadata"], &path, findings);
    check_owners(&object["metadata"]["ownerReferences"], &path.field("ownerReferences"), findings);
}

fn check_owners(owners: &Value, path: &Path, findings: &mut Findings) {
    let mut has_controller = false;
    for (index, owner) in owners.as_array().into_iter().flatten().enumerate() {
        for field in ["apiVersion", "kind", "name", "uid"].into_iter().filter(|it| owner[it] == "")
        {
            let finding = Finding::about(&path.item(index).field(field), "may not be empty");
            findings.push(finding.suggest("copy it from the owner"));
        }
        if owner["controller"] == true && std::mem::replace(&mut has_controller, true) {
            let at = path.item(index).field("controller");
            let finding = Finding::error(&at, "only one owner may be the controller");
            findings.push(finding.suggest("remove this line"));
        }
    }
}

fn check_labels_and_annotations(metadata: &Value, path: &Path, findings: &mut Findings) {
    let bad_key = |at: &Path, key: &str, what: &str| {
        Finding::error(at, format_args!("{key:?} cannot be {what}"))
            .suggest(format!("{WORD_ADVICE}, after an optional `domain/`"))
    };
    let entries = |field: &str| metadata[field].as_object().into_iter().flatten();
    for (key, value) in entries("labels") {
        let at = path.field("labels").field(key);
        if !is_key(key) {
            findings.push(bad_key(&at, key, "a label's key").at(Part::Key));
        } else if value.as_str().is_some_and(|value| !is_label_value(value)) {
            findings.push(Finding::about(&at, format!("cannot be {value}")).suggest(WORD_ADVICE));
        }
    }
    let (at, mut size) = (path.field("annotations"), 0);
    for (key, value) in entries("annotations") {
        size += key.len() + value.as_str().map_or(0, str::len);
        if !is_key(&key.to_lowercase()) {
            findings.push(bad_key(&at.field(key), key, "an annotation's key").at(Part::Key));
        }
    }
    if size > MAX_ANNOTATION_BYTES {
        let finding = Finding::about(&at, "may have at most 256 KiB");
        findings.push(finding.suggest("keep large data in a ConfigMap"));
    }
    for (index, finalizer) in metadata["finalizers"].as_array().into_iter().flatten().enumerate() {
        if let Some(finalizer) = finalizer.as_str().filter(|it| !is_key(it)) {
            findings.push(bad_key(&path.field("finalizers").item(index), finalizer, "a finalizer"));
        }
    }
}
