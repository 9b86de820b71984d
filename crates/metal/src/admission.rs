//! Refusing what can never work, and the defaults that a schema cannot give.

use warren_api::tinkerbell::{
    TinkerbellCluster, TinkerbellMachine, TinkerbellMachineSpec, TinkerbellMachineTemplate,
};
use warren_kit::webhook::Webhook;

use crate::affinity::Affinity;
use crate::{boot, image};

pub fn admit_with(webhook: &mut Webhook) {
    webhook.on_spec(|cluster: &mut TinkerbellCluster, old| {
        cluster.fill_defaults();
        refuse_new(validate_cluster(cluster), old.as_ref().map(validate_cluster))
    });
    webhook.on_spec(|machine: &mut TinkerbellMachine, old| {
        refuse_new(validate_machine(&machine.spec), old.map(|old| validate_machine(&old.spec)))
    });
    webhook.on_create(|template: &mut TinkerbellMachineTemplate| {
        refuse_new(validate_machine(&template.spec.template.spec), None)
    });
}

/// What is invalid in a cluster's spec. Each message starts with its field's path beneath `spec`.
pub fn validate_cluster(cluster: &TinkerbellCluster) -> Vec<String> {
    let spec = &cluster.spec;
    let reference = spec.template_override_ref.as_ref().and_then(|reference| {
        if !spec.template_override.trim().is_empty() {
            Some("templateOverrideRef cannot be given together with templateOverride".into())
        } else {
            reference.name.trim().is_empty().then(|| "templateOverrideRef.name is empty".into())
        }
    });
    [format_error(&spec.image_lookup_format), reference].into_iter().flatten().collect()
}

/// What is invalid in a machine's spec. Each message starts with its field's path beneath `spec`.
pub fn validate_machine(spec: &TinkerbellMachineSpec) -> Vec<String> {
    let all = [
        Affinity::of(&spec.hardware_affinity).err().map(|error| error.to_string()),
        format_error(&spec.image_lookup_format),
        boot::check(&spec.boot_options).err().map(|error| error.to_string()),
    ];
    all.into_iter().flatten().collect()
}

fn format_error(format: &str) -> Option<String> {
    image::check_format(format).err().map(|error| error.to_string())
}

/// Refuses only new errors: what upstream's provider let in must not keep an object from being
/// edited.
fn refuse_new(mut errors: Vec<String>, earlier: Option<Vec<String>>) -> Result<(), String> {
    errors.retain(|error| !earlier.iter().flatten().any(|old| old == error));
    if errors.is_empty() { Ok(()) } else { Err(errors.join("; ")) }
}
