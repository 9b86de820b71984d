//! `warren check` finds an error exactly where real kubectl and a real API server refuse a file.

use std::fs;

use serde_json::{Value, json};

use super::table::{GOOD, TABLE, WORKFLOW};
use super::{report, ways_of_saving};
use crate::support::Cluster;

struct Verdict {
    is_created: bool,
    /// What `warren check` says.
    errors: Vec<String>,
    /// What kubectl says, if it names the file.
    refusal: String,
}

pub fn check_agrees_with_kubectl_on_the_table(cluster: &Cluster) {
    let mut cases = Vec::new();
    for (sound, edits) in TABLE {
        for (old, new, expected) in *edits {
            assert!(sound.contains(old), "no {old:?} in {sound}");
            let text = sound.replacen(old, new, 1).replace("NAME", &name(cases.len()));
            cases.push((format!("{old:?} as {new:?}"), text.into_bytes(), *expected));
        }
    }
    for (text, expected) in [(WORKFLOW.into(), GOOD), (WORKFLOW.replace("site", "on"), "true")] {
        for way in 0..ways_of_saving("").len() {
            let named = text.replace("NAME", &name(cases.len()));
            let (way, bytes) = ways_of_saving(&named)[way].clone();
            cases.push((way.into(), bytes, expected));
        }
    }

    let verdicts = judge(cluster, cases.iter().map(|(_, bytes, _)| bytes));
    let mut wrong = Vec::new();
    for ((case, _, expected), Verdict { is_created, errors, refusal }) in cases.iter().zip(verdicts)
    {
        let is_right = match *expected {
            GOOD => is_created && refusal.is_empty() && errors.is_empty(),
            _ => {
                (!is_created || !refusal.is_empty())
                    && errors.iter().any(|it| it.contains(expected))
            }
        };
        if !is_right {
            wrong.push(format!("{case}: created {is_created} {refusal:?}; check says {errors:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// With nothing in it, with what its schema requires, and with every field that it has.
pub fn check_agrees_with_kubectl_on_every_served_version(cluster: &Cluster) {
    let mut objects = Vec::new();
    for spec in warren_api::crds().into_iter().map(|crd| crd.spec) {
        for version in spec.versions.iter().filter(|version| version.served) {
            let schema = &json!(version.schema)["openAPIV3Schema"];
            for mut object in [json!({}), filled(schema, false), filled(schema, true)] {
                object["apiVersion"] = json!(format!("{}/{}", spec.group, version.name));
                object["kind"] = json!(spec.names.kind);
                object["metadata"] =
                    json!({ "name": name(objects.len()), "namespace": "nnf-system" });
                objects.push(object);
            }
        }
    }
    let verdicts = judge(cluster, objects.iter().map(Value::to_string));
    for (object, Verdict { is_created, errors, refusal }) in objects.iter().zip(&verdicts) {
        assert_eq!(*is_created, errors.is_empty(), "{object}\n{refusal}\ncheck says {errors:?}");
    }
    let created = verdicts.iter().filter(|verdict| verdict.is_created).count();
    assert!((objects.len() / 2..objects.len()).contains(&created), "{created} were created");
}

/// A value of the right type, which patterns and rules may or may not allow.
fn filled(schema: &Value, is_whole: bool) -> Value {
    let is_wanted = |name: &str| {
        is_whole
            || name == "spec"
            || schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)))
    };
    match schema["type"].as_str().unwrap_or("string") {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        _ if !schema["default"].is_null() && schema["type"] != "object" => {
            schema["default"].clone()
        }
        _ if schema["format"] == "date-time" => json!("2027-01-31T12:00:00Z"),
        "object" => (schema["properties"].as_object().into_iter().flatten())
            .filter(|(name, _)| is_wanted(name))
            .map(|(name, field)| (name.clone(), filled(field, is_whole)))
            .collect(),
        "array" => json!([filled(&schema["items"], is_whole)]),
        "boolean" => json!(false),
        "integer" | "number" => json!(1),
        _ => json!("a"),
    }
}

/// That of a case's file, and of its object.
fn name(index: usize) -> String {
    format!("case-{index:04}")
}

/// Both programs go on after a bad file, so one run of each judges them all.
fn judge(cluster: &Cluster, files: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<Verdict> {
    let folder = cluster.data("cases");
    fs::create_dir(&folder).unwrap();
    let mut names = Vec::new();
    for bytes in files {
        names.push(name(names.len()));
        fs::write(folder.join(format!("{}.yaml", names[names.len() - 1])), bytes).unwrap();
    }
    let create = ["create", "--dry-run=server", "-o", "name", "-f", folder.to_str().unwrap()];
    let (kubectl, report) = (cluster.kubectl(&create), report(&folder, &["."], 1));
    let verdict = |name: &String| {
        let file = format!("/{name}.yaml");
        let problems = report["problems"].as_array().unwrap().iter();
        let errors = problems.filter(|it| {
            it["severity"] == "error" && it["file"].as_str().unwrap().ends_with(&file)
        });
        Verdict {
            is_created: kubectl.stdout.contains(name),
            errors: errors.map(|it| it["message"].as_str().unwrap().into()).collect(),
            refusal: kubectl.stderr.lines().filter(|line| line.contains(&file)).collect(),
        }
    };
    names.iter().map(verdict).collect()
}
