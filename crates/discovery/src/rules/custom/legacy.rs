//! The `matchOn` form, which NFD had through v0.14.

use serde_json::Value;
use warren_api::nfd::{Alternative, Operator, Rule, Term};

use super::Error;
use super::fields::{self, Fields, Unknown};
use super::shorthand::{self, Expressions};

type Reader = fn(&Value) -> Result<Expressions, Error>;

/// Each key of an item, and the feature that it tests.
const MATCHERS: [(&str, &str, Reader); 6] = [
    ("pciId", "pci.device", shorthand::set),
    ("usbId", "usb.device", shorthand::set),
    ("loadedKMod", "kernel.loadedmodule", shorthand::set),
    ("cpuId", "cpu.cpuid", shorthand::set),
    ("kConfig", "kernel.config", kernel_options),
    ("nodename", "system.name", node_name),
];

pub fn rule(fields: &mut Fields, unknown: Unknown) -> Result<Rule, Error> {
    let name = fields.take("name", fields::text)?;
    let label = if name.contains('/') { name.clone() } else { format!("custom-{name}") };
    let value = fields.optional("value", fields::text)?.unwrap_or_else(|| "true".into());
    let alternatives = fields.each("matchOn", |item| Fields::read(item, unknown, alternative))?;
    Ok(Rule::default().with_name(name).with_labels([(label, value)]).with_match_any(alternatives))
}

fn alternative(fields: &mut Fields) -> Result<Alternative, Error> {
    let mut terms = Vec::new();
    for (key, feature, read) in MATCHERS {
        if let Some(expressions) = fields.optional(key, read)? {
            terms.push(Term::default().with_feature(feature).with_match_expressions(expressions));
        }
    }
    Ok(Alternative::default().with_match_features(terms))
}

/// Reads `kConfig`, where an option is `true` when it is `y` or `m`.
fn kernel_options(value: &Value) -> Result<Expressions, Error> {
    let mut expressions = shorthand::set(value)?;
    for expression in expressions.values_mut() {
        if expression.op == Operator::IsTrue {
            *expression = shorthand::plain(Operator::In, ["true"]);
        }
        let is_list = matches!(expression.op, Operator::In | Operator::NotIn);
        if is_list && expression.value.iter().any(|value| value == "true") {
            expression.value.extend(["y".into(), "m".into()]);
        }
    }
    Ok(expressions)
}

/// Reads `nodename`, whose values are patterns.
fn node_name(value: &Value) -> Result<Expressions, Error> {
    let mut expression = shorthand::expression(value)?;
    if expression.op == Operator::In {
        expression.op = Operator::InRegexp;
    }
    Ok([("nodename".into(), shorthand::checked(expression)?)].into())
}
