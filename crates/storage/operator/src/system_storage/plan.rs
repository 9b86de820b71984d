//! Which nodes system storage lies on, and which computes it serves. All of it is pure.

use std::collections::{BTreeMap, BTreeSet};

use warren_api::dws::{Cause, ErrorType, Reason, Severity, StorageNode, node_of_storage};
use warren_api::nnf::{AllocationNode, ComputesTarget, NnfSystemStorageSpec};
use warren_plan::counts;
use warren_plan::names::STORAGE_NODE_TYPE;
use warren_plan::outcome::Fault;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("give include{0} or exclude{0}, but not both")]
    BothLists(&'static str),
    #[error("capacity must be more than zero")]
    NoCapacity,
    #[error("computesTarget is pattern, so computesPattern must list some indices")]
    NoPattern,
    #[error("{0} is not a storage node of the SystemConfiguration")]
    UnknownNode(String),
    #[error("the compute {0} is not attached to any of the chosen storage nodes")]
    Unattached(String),
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        (ErrorType::User, Severity::Fatal)
    }

    fn reason(&self) -> Reason {
        Cause::InvalidSpec.into()
    }
}

/// The chosen storage nodes, each with its chosen computes in the order of their indices.
pub type Choice<'a> = BTreeMap<&'a str, Vec<&'a str>>;

pub fn choose<'a>(
    spec: &NnfSystemStorageSpec,
    layout: &'a [StorageNode],
    is_usable: impl Fn(&str) -> bool,
) -> Result<Choice<'a>, Error> {
    check(spec)?;
    let mut choice = Choice::new();
    let mut seen = BTreeSet::new();
    let of_node = listing(&spec.include_rabbits, &spec.exclude_rabbits);
    let of_compute = listing(&spec.include_computes, &spec.exclude_computes);
    let is_wanted = |node: &&StorageNode| {
        of_node(node_of_storage(&node.name)).unwrap_or(node.node_type == STORAGE_NODE_TYPE)
    };
    for node in layout.iter().filter(is_wanted) {
        let mut computes: Vec<_> = node.computes_access.iter().collect();
        computes.sort_by_key(|compute| compute.index);
        computes.retain(|c| {
            of_compute(&c.name).unwrap_or(is_targeted(spec, c.index)) && seen.insert(&c.name)
        });
        choice
            .entry(node_of_storage(&node.name))
            .or_default()
            .extend(computes.iter().map(|c| c.name.as_str()));
    }

    if let Some(node) = spec.include_rabbits.iter().find(|node| !choice.contains_key(&***node)) {
        return Err(Error::UnknownNode(node.clone()));
    }
    if let Some(compute) = spec.include_computes.iter().find(|compute| !seen.contains(compute)) {
        return Err(Error::Unattached(compute.clone()));
    }
    // Last, so that a node's going down never turns a sound spec into an error.
    choice.retain(|node, computes| {
        (spec.shared || !computes.is_empty()) && (!spec.exclude_disabled_rabbits || is_usable(node))
    });
    Ok(choice)
}

fn check(spec: &NnfSystemStorageSpec) -> Result<(), Error> {
    if !spec.include_rabbits.is_empty() && !spec.exclude_rabbits.is_empty() {
        Err(Error::BothLists("Rabbits"))
    } else if !spec.include_computes.is_empty() && !spec.exclude_computes.is_empty() {
        Err(Error::BothLists("Computes"))
    } else if spec.capacity == 0 {
        Err(Error::NoCapacity)
    } else if spec.computes_target == ComputesTarget::Pattern
        && spec.computes_pattern.is_empty()
        && spec.include_computes.is_empty()
    {
        Err(Error::NoPattern)
    } else {
        Ok(())
    }
}

/// Whether a spec's two lists settle a name, and how.
fn listing<'a>(include: &'a [String], exclude: &'a [String]) -> impl Fn(&str) -> Option<bool> {
    let [include, exclude] =
        [include, exclude].map(|names| BTreeSet::from_iter(names.iter().map(String::as_str)));
    move |name| match include.is_empty() {
        true => exclude.contains(name).then_some(false),
        false => Some(include.contains(name)),
    }
}

fn is_targeted(spec: &NnfSystemStorageSpec, index: usize) -> bool {
    match spec.computes_target {
        ComputesTarget::Even => index.is_multiple_of(2),
        ComputesTarget::Odd => !index.is_multiple_of(2),
        ComputesTarget::Pattern => spec.computes_pattern.contains(&index),
        _ => true,
    }
}

/// The node entries of the NnfStorage, and those that have been taken out of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shares {
    pub listed: Vec<AllocationNode>,
    /// Their data is still there, so a node that returns has to get the very same entries.
    pub dropped: Vec<AllocationNode>,
}

impl Shares {
    /// An entry never changes, so a node gains allocations by a further one, and loses none.
    pub fn fitted_to(self, choice: &Choice, shared: bool) -> Self {
        let is_chosen = |entry: &AllocationNode| choice.contains_key(entry.name.as_str());
        let (mut listed, dropped): (Vec<_>, _) =
            self.listed.into_iter().chain(self.dropped).partition(is_chosen);
        let counts = counts::by_node(listed.iter().map(|entry| (&*entry.name, entry.count)));
        let further = choice.iter().filter_map(|(&node, computes)| {
            let needed = if shared { 1 } else { computes.len() };
            let lacking = needed.saturating_sub(counts.get(node).copied().unwrap_or(0));
            (lacking > 0).then(|| AllocationNode::default().with_name(node).with_count(lacking))
        });
        listed.extend(Vec::from_iter(further));
        Self { listed, dropped }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use serde_json::{Value, from_value, json};

    use super::*;

    /// `a` has gaps in its indices, `b` has more than 16 slots, and `down` is not usable.
    fn chosen(spec: Value) -> String {
        let node = |name: &str, node_type: &str, indices: &[usize]| {
            let compute = |index| json!({ "name": format!("{name}{index}"), "index": index });
            let computes: Vec<_> = indices.iter().map(compute).collect();
            json!({ "name": name, "type": node_type, "computesAccess": computes })
        };
        let layout = json!([
            node("a", "Rabbit", &[5, 1, 2]),
            node("b", "Rabbit", &[20]),
            node("down", "Rabbit", &[0]),
            node("other", "Hare", &[0]),
        ]);
        let layout: Vec<StorageNode> = from_value(layout).unwrap();
        match choose(&from_value(spec).unwrap(), &layout, |node| node != "down") {
            Ok(choice) => format!("{choice:?}").replace(['"', '{', '}'], ""),
            Err(error) => format!("{error:?}").replace('"', ""),
        }
    }

    #[test]
    fn nodes_and_computes_are_chosen_by_name_and_index() {
        let cases = [
            (json!({}), "a: [a1, a2, a5], b: [b20], down: [down0]"),
            (json!({ "computesTarget": "even" }), "a: [a2], b: [b20], down: [down0]"),
            (json!({ "computesTarget": "odd" }), "a: [a1, a5], b: [], down: []"),
            (json!({ "computesTarget": "odd", "shared": false }), "a: [a1, a5]"),
            (
                json!({ "computesTarget": "pattern", "computesPattern": [20, 5, 5, 9] }),
                "a: [a5], b: [b20], down: []",
            ),
            (json!({ "excludeRabbits": ["b", "down"], "excludeComputes": ["a2"] }), "a: [a1, a5]"),
            (json!({ "includeRabbits": ["other", "b", "b"] }), "b: [b20], other: [other0]"),
            (
                json!({ "includeComputes": ["down0", "a2"], "computesTarget": "odd", "excludeDisabledRabbits": true }),
                "a: [a2], b: []",
            ),
            (json!({ "includeRabbits": ["down"], "excludeDisabledRabbits": true }), ""),
        ];
        for (spec, expected) in cases {
            assert_eq!(chosen(spec.clone()), expected, "{spec}");
        }
    }

    #[test]
    fn a_spec_that_cannot_be_met_is_refused_by_name() {
        let cases = [
            (json!({ "includeRabbits": ["a"], "excludeRabbits": ["b"] }), "BothLists(Rabbits)"),
            (
                json!({ "includeComputes": ["a1"], "excludeComputes": ["a2"] }),
                "BothLists(Computes)",
            ),
            (json!({ "capacity": 0 }), "NoCapacity"),
            (json!({ "computesTarget": "pattern" }), "NoPattern"),
            (json!({ "includeRabbits": ["z"] }), "UnknownNode(z)"),
            (json!({ "includeRabbits": ["a"], "includeComputes": ["b20"] }), "Unattached(b20)"),
        ];
        for (spec, expected) in cases {
            assert_eq!(chosen(spec), expected);
        }
    }

    proptest! {
        #[test]
        fn a_node_keeps_its_entries_and_has_only_as_many_allocations_as_it_ever_needed(
            shared: bool,
            history in vec(btree_map(prop::sample::select(vec!["a", "b", "c"]), 1..20usize, 0..=3), 1..10),
        ) {
            let (mut shares, mut earlier) = (Shares::default(), BTreeMap::<&str, Vec<usize>>::new());
            for needs in history {
                let choice: Choice = needs.iter().map(|(node, n)| (*node, vec!["compute"; *n])).collect();
                shares = shares.fitted_to(&choice, shared);
                prop_assert_eq!(&shares.clone().fitted_to(&choice, shared), &shares);
                prop_assert!(shares.listed.iter().all(|entry| needs.contains_key(&*entry.name)));
                for (node, computes) in needs {
                    let own = shares.listed.iter().filter(|entry| entry.name == node);
                    let counts: Vec<_> = own.map(|entry| entry.count).collect();
                    let before = earlier.insert(node, counts.clone()).unwrap_or_default();
                    prop_assert!(counts.starts_with(&before));
                    let most = if shared { 1 } else { computes.max(before.iter().sum()) };
                    prop_assert_eq!(counts.iter().sum::<usize>(), most);
                }
            }
        }
    }
}
