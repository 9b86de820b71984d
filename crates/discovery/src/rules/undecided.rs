//! What a rule might have given, had it run. A node keeps those outputs until the rule is fixed.
//!
//! Pods are placed by labels, and a DaemonSet's go with them. So a slip in an edit, or a function
//! that NFD has and warren lacks, must not read as "this node no longer matches".

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use warren_api::nfd::{FEATURE_NAMESPACE, Rule};

use super::items::Kind;
use crate::names::qualified;

/// How the labels of a scan's own sources begin.
const SCANNED: [&str; 8] =
    ["cpu-", "kernel-", "memory-", "network-", "pci-", "storage-", "system-", "usb-"];

/// The outputs of the rules that failed on a node, and of later ones that may depend on them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Undecided {
    /// The names of labels, annotations and extended resources.
    pub names: BTreeSet<String>,
    /// The keys of taints.
    pub taints: BTreeSet<String>,
    /// A failed rule has a `labelsTemplate`, whose names cannot be known without running it.
    pub has_template: bool,
}

impl Undecided {
    /// Whether every rule ran.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether one of those rules may be what gave this label.
    pub fn has_label(&self, key: &str) -> bool {
        let name = key.strip_prefix(FEATURE_NAMESPACE).and_then(|rest| rest.strip_prefix('/'));
        let is_scanned = name.is_some_and(|name| SCANNED.iter().any(|it| name.starts_with(it)));
        self.names.contains(key) || (self.has_template && !is_scanned)
    }

    /// Adds the undecided outputs of another run of rules.
    pub fn extend(&mut self, other: Self) {
        self.names.extend(other.names);
        self.taints.extend(other.taints);
        self.has_template |= other.has_template;
    }

    pub(super) fn add(&mut self, rule: &Rule) {
        self.names
            .extend(Kind::ALL.iter().flat_map(|kind| qualified(kind.of(rule).clone()).into_keys()));
        self.taints.extend(rule.taints.iter().map(|taint| taint.key.clone()));
        self.has_template |= !rule.labels_template.is_empty();
    }
}
