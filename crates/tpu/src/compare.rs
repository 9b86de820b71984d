//! Comparing a Node's spec with its TPU. Pure.

use std::collections::BTreeMap;

use google_cloud_tpu_v2::model::Node as Tpu;
use warren_api::tpu::{NodeParameters, SchedulingConfig};

use crate::request::{self, OWNER_LABEL, Path};

/// The differences that cannot be patched, and would need a new TPU.
pub fn immutable_differences(spec: &NodeParameters, path: &Path, tpu: &Tpu) -> Vec<String> {
    let (runtime, [wanted, actual]) = (
        request::runtime(spec),
        [request::is_preemptible(spec), is_preemptible(tpu)].map(|it| it.to_string()),
    );
    let is_equal: fn(&str, &str) -> bool = |a, b| a == b;
    let fields = [
        ("name", &*spec.name, &*path.name, is_equal),
        ("project", &spec.project, &path.project, is_same_project),
        ("zone", &spec.zone, &path.zone, is_equal),
        ("acceleratorType", &spec.accelerator_type, &tpu.accelerator_type, is_equal),
        ("tensorflowVersion", &runtime, &tpu.runtime_version, is_equal),
        ("network", &spec.network, network(tpu), is_same_network),
        // A TPU VM may report its subnetwork's range instead, or none.
        ("cidrBlock", &spec.cidr_block, &tpu.cidr_block, |a, b| {
            a == b || !request::is_cidr_block(b)
        }),
        ("schedulingConfig.preemptible", &wanted, &actual, is_equal),
    ];
    let differing = fields.into_iter().filter(|(_, wanted, actual, is_same)| {
        !wanted.trim().is_empty() && !is_same(wanted.trim(), actual)
    });
    differing
        .map(|(field, wanted, actual, _)| {
            format!("{field} is {wanted:?} here and {actual:?} in the cloud")
        })
        .collect()
}

/// The fields to patch, if either differs. `token` is empty for a TPU that was imported.
pub fn patch(spec: &NodeParameters, tpu: &Tpu, token: &str) -> Option<Tpu> {
    let mut labels =
        BTreeMap::from_iter(tpu.labels.clone().into_iter().filter(|(key, _)| !is_user_label(key)));
    labels.extend(spec.labels.clone());
    labels.extend((!token.is_empty()).then(|| (OWNER_LABEL.into(), token.into())));
    let wanted = Tpu::new().set_description(&spec.description).set_labels(labels);
    (wanted.description != tpu.description || wanted.labels != tpu.labels).then_some(wanted)
}

/// Fills the spec's empty fields from the TPU. Patchable fields are filled only on import, or a
/// user could never clear them.
pub fn late_initialise(spec: &mut NodeParameters, path: &Path, tpu: &Tpu, is_being_imported: bool) {
    let fill = |field: &mut String, value: &str| {
        if field.is_empty() {
            *field = value.into();
        }
    };
    fill(&mut spec.project, &path.project);
    fill(&mut spec.network, network(tpu));
    if request::is_cidr_block(&tpu.cidr_block) && !spec.use_service_networking {
        fill(&mut spec.cidr_block, &tpu.cidr_block);
    }
    if !is_being_imported {
        return;
    }
    fill(&mut spec.description, &tpu.description);
    if spec.labels.is_empty() {
        spec.labels =
            tpu.labels.clone().into_iter().filter(|(key, _)| is_user_label(key)).collect();
    }
    if spec.scheduling_config.is_empty() && is_preemptible(tpu) {
        spec.scheduling_config.push(SchedulingConfig::default().with_preemptible(true));
    }
}

fn is_user_label(label: &str) -> bool {
    label != OWNER_LABEL && !label.starts_with("goog-")
}

pub fn is_preemptible(tpu: &Tpu) -> bool {
    tpu.scheduling_config.as_ref().is_some_and(|it| it.preemptible)
}

pub fn network(tpu: &Tpu) -> &str {
    tpu.network_config.as_ref().or(tpu.network_configs.first()).map_or("", |it| &it.network)
}

/// A project number is assumed to match any project id, since only another API could tell.
fn is_same_project(a: &str, b: &str) -> bool {
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    a == b || is_number(a) != is_number(b)
}

pub fn is_same_network(a: &str, b: &str) -> bool {
    fn parts(text: &str) -> (Option<&str>, Option<&str>) {
        (text.split('/').skip_while(|part| *part != "projects").nth(1), text.rsplit('/').next())
    }
    let ((project, name), (other_project, other_name)) = (parts(a), parts(b));
    name == other_name && project.zip(other_project).is_none_or(|(a, b)| is_same_project(a, b))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::request::tests::spec;

    fn path() -> Path {
        Path::parse("projects/p/locations/z/nodes/a").unwrap()
    }

    #[test]
    fn a_network_is_the_same_however_it_is_spelt() {
        let full = "https://www.googleapis.com/compute/v1/projects/p/global/networks/n";
        for (other, expected) in [
            ("n", true),
            ("projects/p/global/networks/n", true),
            ("projects/123/global/networks/n", true),
            ("projects/q/global/networks/n", false),
            ("an", false),
        ] {
            assert_eq!(
                [is_same_network(full, other), is_same_network(other, full)],
                [expected; 2],
                "{other}"
            );
        }
    }

    #[test]
    fn what_was_ordered_does_not_differ_and_an_edit_is_named_with_both_values() {
        let fields = json!({ "network": "n", "labels": { "a": "b" }, "schedulingConfig": [{ "preemptible": true }] });
        let (mut spec, mut tpu) = (spec(fields.clone()), request::tpu(&spec(fields), "token"));
        tpu.labels.insert("goog-own".into(), "1".into());
        assert_eq!(
            (immutable_differences(&spec, &path(), &tpu), patch(&spec, &tpu, "token")),
            (vec![], None)
        );
        (spec.tensorflow_version, spec.labels) = ("2.14.0".into(), BTreeMap::new());
        let difference =
            r#"tensorflowVersion is "tpu-vm-tf-2.14.0" here and "tpu-vm-tf-2.13.0" in the cloud"#;
        assert_eq!(immutable_differences(&spec, &path(), &tpu), [difference]);
        assert_eq!(
            json!(patch(&spec, &tpu, "token").unwrap().labels),
            json!({ "goog-own": "1", OWNER_LABEL: "token" })
        );
    }

    #[test]
    fn late_initialisation_leaves_a_spec_that_is_sound_and_matches() {
        for (block, expected) in [("10.0.0.8/29", "10.0.0.8/29"), ("10.128.0.0/20", "")] {
            let tpu = from_value(json!({
                "acceleratorType": "v3-8", "runtimeVersion": "tpu-vm-tf-2.13.0", "cidrBlock": block, "description": "d",
                "labels": { "a": "b", OWNER_LABEL: "earlier" }, "schedulingConfig": { "preemptible": true },
            }))
            .unwrap();
            let mut spec = spec(json!({}));
            late_initialise(&mut spec, &path(), &tpu, true);
            assert_eq!(
                (request::check(&spec), &*spec.cidr_block, &*spec.project),
                (Ok(()), expected, "p")
            );
            assert_eq!(
                (immutable_differences(&spec, &path(), &tpu), patch(&spec, &tpu, "")),
                (vec![], None)
            );
        }
    }
}
