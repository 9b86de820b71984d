//! A ValidatingAdmissionPolicy, evaluated for the creation of an object.

use std::collections::HashMap;

use cel::Context;
use k8s_openapi::api::admissionregistration::v1::{
    NamedRuleWithOperations, ValidatingAdmissionPolicySpec,
};
use serde_json::{Value, json};

use crate::expression::{Error, Expression, from_json, scope};
use crate::finding::{Finding, Findings, Path};

/// Beyond this a denial is shown at its list, so that many faults cost no more than a few.
const MAX_SEARCHED: usize = 200;

pub struct Policy {
    name: String,
    kinds: Vec<NamedRuleWithOperations>,
    conditions: Vec<Expression>,
    variables: Vec<(String, Expression)>,
    /// Each rule, and its message.
    validations: Vec<(Expression, Expression)>,
}

impl Policy {
    pub fn new(policy: &warren_kit::policy::Policy) -> Result<Self, Error> {
        let ValidatingAdmissionPolicySpec {
            match_constraints,
            match_conditions,
            variables,
            validations,
            ..
        } = policy.definition().spec.unwrap_or_default();
        let conditions = match_conditions.iter().flatten();
        let variables = (variables.into_iter().flatten())
            .map(|variable| Ok((variable.name, Expression::parse(&variable.expression)?)));
        let validations = validations.into_iter().flatten().map(|validation| {
            let message = validation.message_expression.unwrap_or_default();
            Ok((Expression::parse(&validation.expression)?, Expression::parse(&message)?))
        });
        Ok(Self {
            name: policy.name().into(),
            kinds: match_constraints.and_then(|it| it.resource_rules).unwrap_or_default(),
            conditions: conditions
                .map(|it| Expression::parse(&it.expression))
                .collect::<Result<_, _>>()?,
            variables: variables.collect::<Result<_, _>>()?,
            validations: validations.collect::<Result<_, _>>()?,
        })
    }

    /// The API server converts between versions, so a rule for one holds for all.
    pub fn applies_to(&self, group: &str, resource: &str) -> bool {
        let has = |list: &Option<Vec<String>>, word| list.iter().flatten().any(|it| it == word);
        self.kinds.iter().any(|rule| {
            has(&rule.api_groups, group)
                && has(&rule.resources, resource)
                && has(&rule.operations, "CREATE")
        })
    }

    pub fn apply(&self, object: &Value, findings: &mut Findings) {
        for result in self.evaluate(object) {
            match result {
                Ok(denials) => findings.push_distinct(denials.iter().map(|it| finding(it, object))),
                Err(error) => findings.push_unevaluated(&Path::default(), &self.name, &error),
            }
        }
    }

    /// Each rule's denials. A rule that cannot be evaluated does not hide the others'.
    fn evaluate(&self, object: &Value) -> Vec<Result<Vec<String>, Error>> {
        let request = from_json(&json!({ "namespace": object["metadata"]["namespace"] }));
        let mut scope = scope([
            ("object", from_json(object)),
            ("oldObject", cel::Value::Null),
            ("request", request),
        ]);
        for condition in &self.conditions {
            match condition.holds(&scope) {
                Ok(true) => {}
                result => return vec![result.map(|_| Vec::new())],
            }
        }
        let (mut results, mut variables) = (Vec::new(), HashMap::new());
        for (name, expression) in &self.variables {
            match expression.evaluate(&scope) {
                Ok(value) => drop(variables.insert(name.as_str(), value)),
                Err(error) => results.push(Err(error)),
            }
            scope.add_variable_from_value("variables", variables.clone());
        }
        for (rule, message) in &self.validations {
            results.push(denials(rule, message, &scope, &variables));
        }
        results
    }
}

/// The messages with which one validation denies the object in `scope`.
fn denials(
    rule: &Expression,
    message: &Expression,
    scope: &Context,
    variables: &HashMap<&str, cel::Value>,
) -> Result<Vec<String>, Error> {
    if rule.holds(scope)? {
        return Ok(Vec::new());
    }
    let render = |scope: &Context| match message.evaluate(scope)? {
        cel::Value::String(text) => Ok(text.to_string()),
        _ => Err(Error::Operand("a message".into())),
    };
    // The message names only the first of a list of faults, so it is rendered for each alone.
    let list = rule.first_field_of("variables");
    let render_alone = |fault: &cel::Value| {
        let mut scope = scope.new_inner_scope();
        scope.add_variable_from_value("variables", HashMap::from([(&*list, vec![fault.clone()])]));
        render(&scope)
    };
    match variables.get(&*list) {
        Some(cel::Value::List(faults)) if !faults.is_empty() => {
            faults.iter().map(render_alone).collect()
        }
        _ => Ok(vec![render(scope)?]),
    }
}

/// A denial is only text, so its place is the first field that it names, or else the namespace.
fn finding(denial: &str, object: &Value) -> Finding {
    let is_there = |path: &Path| matches!(path.0.first(), Some(first) if Path(vec![first.clone()]).find(object).is_some());
    let named = denial.split(' ').map(Path::of).find(is_there);
    let mut path = named.unwrap_or_else(|| Path::of("metadata.namespace"));
    let quoted = denial.split('"').nth(1);
    let is_quoted = |item: &Value| quoted == Some(item.as_str().unwrap_or(&item.to_string()));
    if let Some(Value::Array(items)) = path.find(object)
        && let Some(index) = items.iter().take(MAX_SEARCHED).position(is_quoted)
    {
        path = path.item(index);
    }
    let finding = Finding::error(&path, denial);
    match denial.rsplit_once("must be in the namespace ") {
        Some((_, namespace)) => finding.suggest(format!("write `namespace: {namespace}`")),
        None => finding,
    }
}
