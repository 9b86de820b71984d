//! The annotations in which a Node lists what a discovery has put on it. They are NFD's own, so
//! either program can take over from the other.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Taint;
use warren_kit::{BriefNode, Meta};

use crate::outcome::{in_full, shortened};

const DOMAIN: &str = "nfd.node.kubernetes.io";
/// The list of taints, which all instances share.
const TAINTS: &str = "nfd.node.kubernetes.io/taints";

#[derive(Clone, Copy)]
pub enum List {
    Labels,
    Annotations,
    Resources,
}

impl List {
    pub fn read(self, node: &BriefNode, instance: &str) -> BTreeSet<String> {
        entries(node, &self.annotation(instance)).map(in_full).collect()
    }

    pub fn write(self, node: &mut BriefNode, instance: &str, keys: &BTreeSet<String>) {
        let short: BTreeSet<_> = keys.iter().map(|key| shortened(key)).collect();
        set(node, &self.annotation(instance), Vec::from_iter(short).join(","));
    }

    fn annotation(self, instance: &str) -> String {
        prefix(instance)
            + match self {
                Self::Labels => "feature-labels",
                Self::Annotations => "feature-annotations",
                Self::Resources => "extended-resources",
            }
    }
}

pub fn read_taints(node: &BriefNode) -> Vec<Taint> {
    let taint = |entry: &str| {
        let (rest, effect) = entry.rsplit_once(':')?;
        let (key, value) = rest.split_once('=').unwrap_or((rest, ""));
        let value = Some(value.to_owned()).filter(|value| !value.is_empty());
        Some(Taint { key: key.into(), value, effect: effect.into(), time_added: None })
    };
    entries(node, TAINTS).filter_map(taint).collect()
}

pub fn write_taints(node: &mut BriefNode, taints: &[Taint]) {
    let entry = |Taint { key, value, effect, .. }: &Taint| match value {
        Some(value) => format!("{key}={value}:{effect}"),
        None => format!("{key}:{effect}"),
    };
    set(node, TAINTS, Vec::from_iter(taints.iter().map(entry)).join(","));
}

/// Removes the instance's annotations that are not lists, such as old releases' versions.
pub fn remove_notes(node: &mut BriefNode, instance: &str) {
    let lists =
        [List::Labels, List::Annotations, List::Resources].map(|it| it.annotation(instance));
    let prefix = prefix(instance);
    let is_note = |key: &String| key.starts_with(&prefix) && key != TAINTS && !lists.contains(key);
    let notes = Vec::from_iter(node.annotation_keys().map(String::from).filter(is_note));
    notes.iter().for_each(|key| node.remove_annotation(key));
}

fn prefix(instance: &str) -> String {
    if instance.is_empty() { format!("{DOMAIN}/") } else { format!("{instance}.{DOMAIN}/") }
}

fn entries<'a>(node: &'a BriefNode, annotation: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let text = node.annotation(annotation).unwrap_or_default();
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

fn set(node: &mut BriefNode, annotation: &str, text: String) {
    match text.is_empty() {
        true => node.remove_annotation(annotation),
        false => node.set_annotation(annotation, text),
    }
}
