use crate::macros::{model, resource};

resource! {
    /// The directives that a driver understands, and the states in which it acts on them.
    pub struct DWDirectiveRule in dws as "dwdirectiverules" {
        /// One rule per command. A directive must satisfy every rule for its command.
        spec: Vec<CommandRule>,
    }
}

model! {
    /// What one command accepts.
    pub struct CommandRule {
        required {
            /// The word after `#DW`.
            command: String,
            /// The keys that it takes. The first definition that matches a key applies.
            rule_defs: Vec<KeyRule>,
        }
        optional {
            /// The driver to wait for. Empty means the name of this object.
            driver_label: String,
            /// The states in which that driver has work, joined by commas.
            watch_states: String,
        }
    }

    /// What one key of a directive accepts.
    pub struct KeyRule {
        required {
            /// A regular expression for the key, unanchored unless written so.
            key: String,
            /// `string`, `integer`, `bool` or `list-of-string`.
            #[serde(rename = "type")]
            value_type: String,
        }
        optional {
            /// A regular expression that a string must match.
            pattern: String,
            /// Regular expressions, one of which each word of a list must match.
            patterns: Vec<String>,
            /// The lowest integer allowed. 0 sets no bound.
            min: i64,
            /// The highest integer allowed. 0 sets no bound.
            max: i64,
            /// Whether a directive must have the key.
            is_required: bool,
            /// Whether the key must be followed by `=` and a value.
            is_value_required: bool,
            /// Names a scope in which each value may appear once in a workflow.
            unique_within: String,
        }
    }
}
