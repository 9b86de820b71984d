//! The names by which the API server knows the operator and the agents.
//!
//! An agent in a pod is a service account, whose token names its node. Any other is the user
//! [`agent_user`] in [`AGENT_GROUP`].

pub const AGENT_GROUP: &str = "warren:agents";

pub fn agent_user(node: &str) -> String {
    format!("warren:node:{node}")
}

pub fn account_user(namespace: &str, account: &str) -> String {
    format!("system:serviceaccount:{namespace}:{account}")
}
