use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;

use crate::macros::{model, resource, words};

resource! {
    /// Gives labels and more to the nodes whose features match. Objects run in order of name.
    #[schemars(extend("required" = ["spec"]))]
    pub struct NodeFeatureRule in nfd as "nodefeaturerules", global {
        /// The rules.
        spec: NodeFeatureRuleSpec,
    }
    short_names: ["nfr"];
}

model! {
    /// A list of rules.
    pub struct NodeFeatureRuleSpec {
        required {
            /// They run in order, and each sees earlier ones' labels and vars as `rule.matched`.
            rules: Vec<Rule>,
        }
    }

    /// A condition, and what a node that meets it gets.
    pub struct Rule {
        required {
            /// What messages call this rule.
            name: String,
        }
        optional {
            /// Labels. A value of `@domain.feature.element` stands for that attribute.
            labels: BTreeMap<String, String>,
            /// A Go template that prints more labels, one `name=value` to a line.
            labels_template: String,
            /// Annotations.
            annotations: BTreeMap<String, String>,
            /// Values that later rules can match on, and that are not published.
            vars: BTreeMap<String, String>,
            /// A Go template that prints more vars.
            vars_template: String,
            /// Taints, which take effect only where the discovery enables them.
            taints: Vec<Taint>,
            /// Extended resources: quantities, or `@domain.feature.element`.
            extended_resources: BTreeMap<String, String>,
            /// Terms that must all hold.
            match_features: Vec<Term>,
            /// Alternatives, of which one must hold too.
            match_any: Vec<Alternative>,
        }
    }

    /// One way to match.
    pub struct Alternative {
        required {
            /// Terms that must all hold.
            match_features: Vec<Term>,
        }
    }

    /// A condition on one feature.
    pub struct Term {
        required {
            /// The feature, such as `pci.device`.
            feature: String,
        }
        optional {
            /// What must hold of each named element. One and the same instance has to meet them all.
            match_expressions: Option<BTreeMap<String, Expression>>,
            /// What must hold of some element's name.
            match_name: Option<Expression>,
        }
    }

    /// A test of one value.
    pub struct Expression {
        required {
            /// The test.
            op: Operator,
        }
        optional {
            /// What to test against. How many it takes depends on `op`.
            value: Vec<String>,
            /// `version` to compare versions and not integers.
            #[serde(rename = "type")]
            value_type: String,
        }
    }
}

words! {
    /// How an element is tested. Only `DoesNotExist` holds of one that is absent.
    pub enum Operator {
        /// It equals one of the values.
        In = "In",
        /// It equals none of them.
        NotIn = "NotIn",
        /// It matches one of them, as a regular expression.
        InRegexp = "InRegexp",
        /// It is there.
        Exists = "Exists",
        /// It is not there.
        DoesNotExist = "DoesNotExist",
        /// It is above the value.
        Gt = "Gt",
        /// It is at least the value.
        Ge = "Ge",
        /// It is below the value.
        Lt = "Lt",
        /// It is at most the value.
        Le = "Le",
        /// It is between the two values.
        GtLt = "GtLt",
        /// It is between the two values, or equals one.
        GeLe = "GeLe",
        /// It is `true`.
        IsTrue = "IsTrue",
        /// It is `false`.
        IsFalse = "IsFalse",
    }
}
