//! Holding an agent's writes to its own node, which roles alone cannot do.

use serde_json::{Value, json};
use warren_api::nfd::NODE_NAME_LABEL;
use warren_kit::family::Rights;
use warren_kit::heartbeat::lease_of;
use warren_kit::policy::Policy;
use warren_kit::users::{AGENT_GROUP, account_user, agent_user};
use warren_plan::names::NODE_ANNOTATION;

use crate::AGENT;

/// A policy for every write that `rights` allows, and its binding, if there are any.
pub fn of(name: &str, namespace: &str, rights: &Rights) -> Vec<Value> {
    if rights.writable().next().is_none() {
        return Vec::new();
    }
    let policy = rights
        .writable()
        .fold(Policy::new(&format!("{name}-agents")), |policy, (group, resource)| {
            policy.for_any_write(group, resource)
        });
    let (user, account, prefix) =
        ("request.userInfo", account_user(namespace, AGENT), agent_user(""));
    let leases = lease_of("").namespace;
    let policy = policy
        .only_if(
            "is-an-agent",
            format!("{user}.username == '{account}' || '{AGENT_GROUP}' in {user}.?groups.orValue([])"),
        )
        .define(
            "node",
            format!(
                "{user}.username.startsWith('{prefix}') ? {user}.username.substring({}) : \
                 {user}.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')",
                prefix.len()
            ),
        )
        .define("resource", "request.resource.resource")
        .define("home", "variables.resource == 'namespaces' ? dyn(object) : dyn(namespaceObject)")
        // What `node_namespace` puts before the digest.
        .define("dashed", "variables.node.lowerAscii().replace('.', '-').replace('_', '-')")
        .define("stem", "size(variables.dashed) > 54 ? variables.dashed.substring(0, 54) : variables.dashed")
        .define(
            "isOwnNamespace",
            format!(
                "variables.node.matches('^[a-z0-9-]{{1,63}}$') \
                 ? variables.home.metadata.name == variables.node \
                 : variables.home.metadata.name.startsWith(variables.stem + '-') && \
                 size(variables.home.metadata.name) == size(variables.stem) + 9 && \
                 variables.home.metadata.?annotations[?'{NODE_ANNOTATION}'].orValue('') == variables.node"
            ),
        )
        .define(
            "isOwn",
            format!(
                "variables.resource in ['nodes', 'nodefeatures', 'noderesourcetopologies'] || \
                 (variables.resource == 'leases' && request.namespace == '{leases}') \
                 ? request.?name.orValue('') == variables.node : variables.isOwnNamespace"
            ),
        )
        // A NodeFeature speaks for the node in its label, where a long name is shortened.
        .define(
            "subject",
            format!(
                "variables.resource != 'nodefeatures' || object == null ? variables.node : \
                 dyn(object).metadata.?labels[?'{NODE_NAME_LABEL}'].orValue(variables.node)"
            ),
        )
        .define(
            "isOwnSubject",
            "variables.subject == variables.node || \
             (size(variables.node) > 63 && variables.subject.startsWith(variables.stem))",
        )
        .refuse(
            "variables.node == '' ? ['an agent whose credentials name no node'] : \
             variables.isOwn && variables.isOwnSubject ? [] : ['the agent of ' + variables.node]",
            "may change only its own node's objects",
        );
    vec![json!(policy.definition()), json!(policy.binding())]
}
