use std::collections::BTreeMap;

use crate::macros::{model, resource};

resource! {
    /// What one program has found on one node. A label on it names the node.
    #[schemars(extend("required" = ["spec"]))]
    pub struct NodeFeature in nfd as "nodefeatures" {
        /// The findings.
        spec: NodeFeatureSpec,
    }
}

// The maps are atomic, or the API server would record an owner for each kernel option.
model! {
    /// A node's features, and the labels that it should get.
    pub struct NodeFeatureSpec {
        optional {
            /// What rules can match on.
            features: Features,
            /// Labels for the Node, whatever the rules say.
            labels: BTreeMap<String, String>,
        }
    }

    /// Features of three shapes, each under a name such as `kernel.version`.
    pub struct Features {
        optional {
            /// Those that are sets of names.
            flags: BTreeMap<String, FlagSet>,
            /// Those that give each name a value.
            attributes: BTreeMap<String, AttributeSet>,
            /// Those that are lists of devices or the like.
            instances: BTreeMap<String, InstanceSet>,
        }
    }

    /// A set of names.
    pub struct FlagSet {
        required {
            /// The names, as keys.
            #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
            elements: BTreeMap<String, Nil>,
        }
    }

    /// The value of a flag, which has none.
    pub struct Nil {}

    /// Names with values.
    pub struct AttributeSet {
        required {
            /// The value of each name.
            #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
            elements: BTreeMap<String, String>,
        }
    }

    /// Several things of one sort.
    pub struct InstanceSet {
        required {
            /// The things.
            elements: Vec<Instance>,
        }
    }

    /// One device or the like.
    pub struct Instance {
        required {
            /// What is known of it.
            attributes: BTreeMap<String, String>,
        }
    }
}
