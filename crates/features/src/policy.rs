//! What a discovery lets onto Nodes. The operator applies it, since it does not trust agents.

use regex_lite::Regex;
use warren_api::nfd::FEATURE_NAMESPACE;
use warren_api::nfd_operator::NodeFeatureDiscoverySpec;
use warren_discovery::{names, rules};
use warren_kit::quantity;
use warren_kit::text::given;

use crate::outcome::{Items, NodeOutputs, in_full};

const PROFILE_NAMESPACE: &str = "profile.node.kubernetes.io";
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
const MAX_ANNOTATION: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "instance {0:?} cannot begin an annotation's name; use letters, digits, - and ., with a \
         letter or digit at each end"
    )]
    Instance(String),
    #[error("labelWhiteList: {0}")]
    WhiteList(String),
}

pub struct Policy {
    extra_namespaces: Vec<String>,
    resource_labels: Vec<String>,
    white_list: Option<Regex>,
    has_taints: bool,
}

/// Something that was asked for and is not allowed.
#[derive(Debug, PartialEq)]
pub struct Refusal {
    pub key: String,
    pub message: String,
}

impl Policy {
    pub fn of(spec: &NodeFeatureDiscoverySpec) -> Result<Self, Error> {
        let instance = spec.instance.trim();
        // An annotation's name may have capitals where a label's may not.
        let example = format!("{}.nfd.node.kubernetes.io/a", instance.to_ascii_lowercase());
        if !instance.is_empty() && !names::is_key(&example) {
            return Err(Error::Instance(instance.into()));
        }
        let white_list = given(&spec.label_white_list).map(rules::pattern).transpose();
        Ok(Self {
            extra_namespaces: spec.extra_label_ns.iter().map(|it| it.trim().into()).collect(),
            resource_labels: spec.resource_labels.iter().map(|it| in_full(it.trim())).collect(),
            white_list: white_list.map_err(|error| Error::WhiteList(error.to_string()))?,
            has_taints: spec.enable_taints,
        })
    }

    /// Filters `marks` to what is allowed. A label that the white list leaves out is no refusal.
    pub fn admit(&self, mut marks: NodeOutputs) -> (NodeOutputs, Vec<Refusal>) {
        let mut refusals = Vec::new();
        let mut check = |what: &str, key: &str, is_valid: bool, is_allowed: bool| {
            let fault = match (is_valid && key.contains('/') && names::is_key(key), is_allowed) {
                (true, true) => return true,
                (true, false) => "its namespace is Kubernetes' own",
                (false, _) => "its name or value is malformed",
            };
            let message = format!("the {what} {key:?} is left out: {fault}");
            refusals.push(Refusal { key: key.into(), message });
            false
        };
        marks.labels.retain(|key, value| {
            let (namespace, name) = key.split_once('/').unwrap_or_default();
            let is_allowed = is_allowed(key)
                || is_within(namespace, PROFILE_NAMESPACE)
                || self.extra_namespaces.iter().any(|extra| extra == namespace);
            self.white_list.as_ref().is_none_or(|list| list.is_match(name))
                && check("label", key, names::is_label_value(value), is_allowed)
        });
        let counts: Items = (marks.labels)
            .extract_if(.., |key, value| {
                self.resource_labels.contains(key) && value.parse::<i64>().is_ok()
            })
            .collect();
        marks.resources = counts.into_iter().chain(marks.resources).collect();
        marks.resources.retain(|key, value| {
            check("extended resource", key, quantity::whole(value).is_some(), is_allowed(key))
        });
        marks.annotations.retain(|key, value| {
            check("annotation", key, value.len() <= MAX_ANNOTATION, is_allowed(key))
        });
        marks.taints.retain(|taint| {
            let is_valid = EFFECTS.contains(&&*taint.effect)
                && names::is_label_value(taint.value.as_deref().unwrap_or_default());
            check("taint", &taint.key, is_valid, is_allowed(&taint.key))
        });
        if !self.has_taints {
            marks.undecided.taints.clear();
            refusals.extend(marks.taints.drain(..).map(|taint| Refusal {
                message: format!("the taint {:?} is left out: enableTaints is not set", taint.key),
                key: taint.key,
            }));
        }
        (marks, refusals)
    }
}

fn is_allowed(key: &str) -> bool {
    let (namespace, _) = key.split_once('/').unwrap_or_default();
    !is_within(namespace, "kubernetes.io") || is_within(namespace, FEATURE_NAMESPACE)
}

fn is_within(namespace: &str, domain: &str) -> bool {
    namespace.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn admit(spec: Value, marks: Value) -> (NodeOutputs, Vec<Refusal>) {
        Policy::of(&from_value(spec).unwrap()).unwrap().admit(from_value(marks).unwrap())
    }

    #[test]
    fn kubernetes_own_namespaces_are_closed_unless_listed() {
        for (key, as_label, as_annotation) in [
            ("nvidia.com/gpu", true, true),
            ("notkubernetes.io/a", true, true),
            ("sub.feature.node.kubernetes.io/a", true, true),
            ("profile.node.kubernetes.io/a", true, false),
            ("node-role.kubernetes.io/a", true, false),
            ("sub.node-role.kubernetes.io/a", false, false),
            ("kubernetes.io/hostname", false, false),
            ("nfd.node.kubernetes.io/feature-labels", false, false),
            ("x.io/a b", false, false),
            ("cpu", false, false),
        ] {
            let spec = json!({ "extraLabelNs": [" node-role.kubernetes.io"] });
            let one = json!({ key: "1" });
            let (marks, refusals) =
                admit(spec, json!({ "labels": one, "annotations": one, "resources": one }));
            let kept =
                [&marks.labels, &marks.annotations, &marks.resources].map(|it| it.len() == 1);
            assert_eq!(kept, [as_label, as_annotation, as_annotation], "{key}");
            assert_eq!(refusals.len(), kept.iter().filter(|kept| !**kept).count(), "{key}");
        }
    }

    #[test]
    fn only_listed_integers_that_pass_the_white_list_become_resources() {
        let spec =
            json!({ "labelWhiteList": "^[a-c]$", "resourceLabels": ["a", "x.io/b", "x.io/d"] });
        let labels = json!({ in_full("a"): "4", "x.io/b": "many", "x.io/c": "1", "x.io/d": "1" });
        let (marks, refusals) = admit(spec, json!({ "labels": labels }));
        assert_eq!(json!(marks.labels), json!({ "x.io/b": "many", "x.io/c": "1" }));
        assert_eq!((json!(marks.resources), refusals), (json!({ in_full("a"): "4" }), vec![]));
    }

    #[test]
    fn taints_have_to_be_enabled_and_to_have_a_namespace() {
        let taint = |key| json!({ "key": key, "effect": "NoSchedule" });
        let marks = json!({ "taints": [taint("x.io/a"), taint("bare")] });
        assert_eq!(admit(json!({}), marks.clone()).0.taints, []);
        let taints = admit(json!({ "enableTaints": true }), marks).0.taints;
        assert_eq!(json!(taints), json!([taint("x.io/a")]));
    }

    #[test]
    fn a_bad_instance_or_pattern_is_named() {
        let fault = |spec| Policy::of(&from_value(spec).unwrap()).err().map(|it| it.to_string());
        assert_eq!(fault(json!({ "instance": "Blue-1", "labelWhiteList": null })), None);
        assert!(fault(json!({ "instance": "a/b" })).unwrap().contains("\"a/b\""));
        assert!(fault(json!({ "labelWhiteList": "(" })).unwrap().starts_with("labelWhiteList"));
    }
}
