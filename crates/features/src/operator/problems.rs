//! Gathering what is wrong with a built-in discovery's rules and scans, and putting it on the
//! object at fault.

use std::collections::{BTreeMap, BTreeSet};

use warren_api::nfd_operator::{NodeFeatureDiscovery, RuleWarning};
use warren_discovery::config::Config;
use warren_discovery::rules;
use warren_kit::conditions::MOST_IN_A_MESSAGE;
use warren_kit::{Key, Meta, Pass, Result};

use super::Operator;
use crate::outcome::{FAILED, Outcome, TROUBLE_LABEL, WARNED, Warning};
use crate::precedence::is_built_in;

/// How many nodes' outcomes are read. One bad rule affects every node alike, so a few are enough.
const MAX_NODES: usize = 20;
const MAX_PER_OBJECT: usize = 10;

/// Each warning with the first node that it was seen on, unless it concerns no node.
type Warnings = BTreeMap<Warning, Option<String>>;

/// The outcomes of a discovery's first few nodes whose [`TROUBLE_LABEL`] has this value.
pub fn outcomes_labelled(
    operator: &Operator,
    pass: &Pass,
    discovery: &NodeFeatureDiscovery,
    trouble: &str,
) -> Vec<(String, Outcome)> {
    let features = operator.features.labelled(pass, TROUBLE_LABEL, trouble);
    let read = features.iter().filter(|feature| feature.namespace() == discovery.namespace());
    read.filter_map(|it| Some((it.name().to_owned(), Outcome::on(it, discovery.uid())?)))
        .take(MAX_NODES)
        .collect()
}

pub fn warnings(operator: &Operator, pass: &Pass, discovery: &NodeFeatureDiscovery) -> Warnings {
    let (mut found, objects) = (Warnings::new(), operator.rules.all(pass));
    let config = Config::parse(&discovery.spec.worker_config.config_data);
    for message in config.iter().flat_map(Config::warnings) {
        found.insert(Warning { rule: None, message }, None);
    }
    for field in discovery.spec.operand.unused_fields() {
        let message = format!("operand.{field} is ignored, as it is only for the pods of an image");
        found.insert(Warning { rule: None, message }, None);
    }
    let mut malformed = BTreeSet::new();
    for object in &objects {
        for message in object.spec.rules.iter().flat_map(rules::check).take(MAX_PER_OBJECT) {
            found.insert(Warning { rule: Some(object.name().into()), message }, None);
            malformed.insert(object.name());
        }
    }
    for (node, outcome) in
        [FAILED, WARNED].map(|it| outcomes_labelled(operator, pass, discovery, it)).concat()
    {
        // Nodes would repeat what is malformed, in other words.
        let is_new = |it: &Warning| it.rule.as_deref().is_none_or(|it| !malformed.contains(it));
        for warning in outcome.warnings.into_iter().filter(is_new) {
            found.entry(warning).or_insert_with(|| Some(node.clone()));
        }
    }
    found
}

pub fn describe(warning: &Warning, node: Option<&str>) -> String {
    let rule = warning.rule.as_ref().map(|name| format!("NodeFeatureRule {name}: "));
    let node = node.map(|name| format!(" (on {name})"));
    format!("{}{}{}", rule.unwrap_or_default(), warning.message, node.unwrap_or_default())
}

/// The warnings about rules, among those that a condition's message has room for.
pub fn of_rules(warnings: &Warnings) -> impl Iterator<Item = RuleWarning> {
    warnings.iter().take(MOST_IN_A_MESSAGE).filter_map(|(warning, node)| {
        let message = describe(&Warning { rule: None, ..warning.clone() }, node.as_deref());
        Some(RuleWarning::default().with_name(warning.rule.as_ref()?).with_message(message))
    })
}

/// A NodeFeatureRule has no status, so each of its problems is an Event, once.
pub async fn record_events(operator: &Operator, pass: &Pass) -> Result<()> {
    let mut current = BTreeSet::new();
    for discovery in operator.active(pass).iter().filter(|it| is_built_in(it)) {
        for (warning, node) in warnings(operator, pass, discovery) {
            let key = warning.rule.as_ref().map(Key::global);
            let Some(object) = key.and_then(|key| operator.rules.get(pass, &key)) else { continue };
            let note = describe(&Warning { rule: None, ..warning.clone() }, node.as_deref());
            let identity = (object.uid().to_owned(), warning);
            let is_known = operator.reported.lock().contains(&identity);
            if current.insert(identity) && !is_known {
                operator.rules.warn(&object, "BadRule", &note).await;
            }
        }
    }
    *operator.reported.lock() = current;
    Ok(())
}
