//! Which discoveries are active. Two in one namespace would share their objects' names, and two of
//! one instance their annotations on Nodes, so the younger yields.

use std::sync::Arc;

use warren_api::nfd_operator::NodeFeatureDiscovery;
use warren_kit::Meta;

type Discovery = Arc<NodeFeatureDiscovery>;

/// The active discoveries, oldest first.
pub fn active(mut all: Vec<Discovery>) -> Vec<Discovery> {
    all.retain(|discovery| !discovery.is_deleting());
    all.sort_by_key(|discovery| discovery.metadata.creation_timestamp.clone());
    let mut chosen = Vec::<Discovery>::new();
    for discovery in all {
        if conflicting(&chosen, &discovery).is_none() {
            chosen.push(discovery);
        }
    }
    chosen
}

/// The active discovery that `discovery` conflicts with, and so yields to.
pub fn conflicting<'a>(
    active: &'a [Discovery],
    discovery: &NodeFeatureDiscovery,
) -> Option<&'a Discovery> {
    active.iter().find(|other| {
        other.uid() != discovery.uid()
            && (other.namespace() == discovery.namespace()
                || instance(other) == instance(discovery))
    })
}

pub fn instance(discovery: &NodeFeatureDiscovery) -> &str {
    discovery.spec.instance.trim()
}

/// Whether warren's agents do the work, and not an image.
pub fn is_built_in(discovery: &NodeFeatureDiscovery) -> bool {
    discovery.spec.operand.image_path().is_empty()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_oldest_holds_its_namespace_and_its_instance_until_it_is_deleted() {
        let all = [("d", "a", ""), ("c", "b", ""), ("b", "a", "x"), ("a", "b", "x")];
        let names = |deleted: &str| {
            let each = all.iter().enumerate().map(|(age, (name, namespace, instance))| {
                let time = format!("2026-01-01T00:00:0{age}Z");
                let metadata = json!({
                    "name": name, "uid": name, "namespace": namespace, "creationTimestamp": time,
                    "deletionTimestamp": (*name == deleted).then_some(&time),
                });
                let object = json!({ "metadata": metadata, "spec": { "instance": instance } });
                Arc::new(from_value(object).unwrap())
            });
            active(each.rev().collect()).iter().map(|it| it.name()).collect::<String>()
        };
        assert_eq!([names(""), names("d")], ["da", "cb"]);
    }
}
