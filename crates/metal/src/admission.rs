//! Refusing what can never work, and the defaults that a schema cannot give.

use warren_api::tinkerbell::{
    TinkerbellCluster, TinkerbellMachine, TinkerbellMachineSpec, TinkerbellMachineTemplate,
};
use warren_kit::webhook::Webhook;

use crate::choice::Wishes;
use crate::{boot, image};

pub fn admit_with(webhook: &mut Webhook) {
    webhook.on_spec(|cluster: &mut TinkerbellCluster, old| {
        cluster.fill_defaults();
        refuse_new(cluster_mistakes(cluster), old.as_ref().map(cluster_mistakes))
    });
    webhook.on_spec(|machine: &mut TinkerbellMachine, old| {
        refuse_new(mistakes(&machine.spec), old.map(|old| mistakes(&old.spec)))
    });
    webhook.on_create(|template: &mut TinkerbellMachineTemplate| {
        refuse_new(mistakes(&template.spec.template.spec), None)
    });
}

/// Each starts with its field's path beneath `spec`.
pub fn cluster_mistakes(cluster: &TinkerbellCluster) -> Vec<String> {
    let spec = &cluster.spec;
    let reference = spec.template_override_ref.as_ref().and_then(|reference| {
        if !spec.template_override.trim().is_empty() {
            Some("templateOverrideRef cannot be given together with templateOverride".into())
        } else {
            reference.name.trim().is_empty().then(|| "templateOverrideRef.name is empty".into())
        }
    });
    [format_mistake(&spec.image_lookup_format), reference].into_iter().flatten().collect()
}

/// Each starts with its field's path beneath `spec`.
pub fn mistakes(spec: &TinkerbellMachineSpec) -> Vec<String> {
    let all = [
        Wishes::of(&spec.hardware_affinity).err().map(|error| error.to_string()),
        format_mistake(&spec.image_lookup_format),
        boot::check(&spec.boot_options).err().map(|error| error.to_string()),
    ];
    all.into_iter().flatten().collect()
}

fn format_mistake(format: &str) -> Option<String> {
    image::check_format(format).err().map(|error| error.to_string())
}

/// What upstream's provider let in must not keep an object from being edited.
fn refuse_new(mut mistakes: Vec<String>, earlier: Option<Vec<String>>) -> Result<(), String> {
    mistakes.retain(|mistake| !earlier.iter().flatten().any(|old| old == mistake));
    if mistakes.is_empty() { Ok(()) } else { Err(mistakes.join("; ")) }
}
