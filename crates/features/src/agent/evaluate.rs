//! Running the rules on a scan, merged with third parties' NodeFeatures.

use std::sync::Arc;

use warren_api::nfd::{Features, NodeFeature, NodeFeatureRule, NodeFeatureSpec};
use warren_discovery::{names, rules};
use warren_kit::Meta;

use crate::outcome::{DISCOVERY_LABEL, NodeOutputs, Warning};
use crate::policy::Policy;

/// What the node should have, and what went wrong. `others` may hold an earlier `own`, and the
/// NodeFeatures of other discoveries.
pub fn evaluate(
    own: &NodeFeature,
    others: &[Arc<NodeFeature>],
    objects: &[Arc<NodeFeatureRule>],
    policy: &Policy,
) -> (NodeOutputs, Vec<Warning>) {
    let mut merged = merge(own, others);
    let lists: Vec<_> = objects.iter().map(|it| (it.name(), &it.spec.rules[..])).collect();
    let (outputs, problems) = rules::evaluate(&lists, &mut merged.features);
    // A reference that cannot be resolved stays as it is written, and is refused as malformed.
    for (key, value) in merged.labels.iter_mut().filter(|(_, value)| value.starts_with('@')) {
        if let Ok(resolved) = rules::resolve_label(key, value, &merged.features) {
            *value = resolved;
        }
    }
    merged.labels.extend(outputs.labels);
    let marks = NodeOutputs {
        labels: merged.labels,
        annotations: outputs.annotations,
        resources: outputs.resources,
        taints: outputs.taints,
        undecided: outputs.undecided,
    };
    let problems =
        problems.into_iter().map(|it| Warning { rule: Some(it.object), message: it.message });
    let refusals = policy.admit(marks.clone()).1.into_iter().map(|refusal| {
        let author = objects.iter().rfind(|object| asks_for(object, &refusal.key));
        Warning { rule: author.map(|it| it.name().into()), message: refusal.message }
    });
    let warnings = problems.chain(refusals).collect();
    (marks, warnings)
}

/// Merges NodeFeatures, the later winning: first those in the discovery's namespace, then by name.
fn merge(own: &NodeFeature, others: &[Arc<NodeFeature>]) -> NodeFeatureSpec {
    let is_foreign =
        |it: &&NodeFeature| it.label(DISCOVERY_LABEL).is_none() && it.key() != own.key();
    let mut all: Vec<_> = others.iter().map(|it| &**it).filter(is_foreign).chain([own]).collect();
    all.sort_by_key(|it| (it.namespace() != own.namespace(), it.name(), it.namespace()));
    let mut merged = NodeFeatureSpec::default();
    for NodeFeatureSpec { features, labels, .. } in all.into_iter().map(|it| it.spec.clone()) {
        merged.labels.extend(names::qualified(labels));
        let Features { flags, attributes, instances, .. } = &mut merged.features;
        for (name, mut set) in features.flags {
            flags.entry(name).or_default().elements.append(&mut set.elements);
        }
        for (name, mut set) in features.attributes {
            attributes.entry(name).or_default().elements.append(&mut set.elements);
        }
        for (name, mut set) in features.instances {
            instances.entry(name).or_default().elements.append(&mut set.elements);
        }
    }
    merged
}

fn asks_for(object: &NodeFeatureRule, key: &str) -> bool {
    object.spec.rules.iter().any(|rule| {
        let maps = [&rule.labels, &rule.annotations, &rule.extended_resources];
        maps.iter().any(|map| map.contains_key(key)) || rule.taints.iter().any(|it| it.key == key)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::outcome::in_full;

    fn finding(namespace: &str, name: &str, label: &str) -> NodeFeature {
        let id = format!("{namespace}-{name}");
        let features = json!({
            "flags": { "a.f": { "elements": { &id: {} } } },
            "attributes": { "a.a": { "elements": { "last": id } } },
            "instances": { "a.i": { "elements": [{ "attributes": { "id": id } }] } },
        });
        let spec = json!({ "features": features, "labels": { label: id } });
        NodeFeature::new(namespace, name).with_spec(from_value::<NodeFeatureSpec>(spec).unwrap())
    }

    #[test]
    fn a_third_partys_label_may_have_a_dynamic_value() {
        let mut theirs = finding("b", "gpu", "x");
        theirs.spec.labels = [("x.io/a", "@a.a.last"), ("x.io/b", "@a.a.absent")]
            .map(|(key, value)| (key.into(), value.into()))
            .into();
        let policy = Policy::of(&Default::default()).unwrap();
        let (marks, warnings) =
            evaluate(&finding("nfd", "node", "x"), &[theirs.into()], &[], &policy);
        assert_eq!(marks.labels["x.io/a"], "b-gpu");
        assert!(matches!(&warnings[..], [only] if only.message.contains("x.io/b")), "{warnings:?}");
    }

    #[test]
    fn findings_merge_in_order_and_our_own_earlier_ones_are_left_out() {
        let mut twin = finding("z", "node", "twin");
        twin.set_label(DISCOVERY_LABEL, "another");
        let others = [
            finding("b", "gpu", "x"),
            finding("a", "gpu", &in_full("x")),
            finding("nfd", "z", "x"),
            finding("nfd", "node", "stale"),
            twin,
        ];
        let merged = json!(merge(&finding("nfd", "node", "x"), &others.map(Arc::new)));
        assert_eq!(merged["labels"], json!({ in_full("x"): "b-gpu" }));
        let elements = |shape: &str, name: &str| &merged["features"][shape][name]["elements"];
        assert_eq!(elements("attributes", "a.a")["last"], "b-gpu");
        assert_eq!(elements("flags", "a.f").as_object().unwrap().len(), 4);
        let order = ["nfd-node", "nfd-z", "a-gpu", "b-gpu"];
        assert_eq!(
            *elements("instances", "a.i"),
            json!(order.map(|id| json!({ "attributes": { "id": id } })))
        );
    }
}
