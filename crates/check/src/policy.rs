//! A ValidatingAdmissionPolicy, evaluated for the creation of an object.

use std::collections::BTreeMap;
use std::rc::Rc;

use k8s_openapi::api::admissionregistration::v1::{
    NamedRuleWithOperations, ValidatingAdmissionPolicySpec,
};
use serde_json::{Value, json};

use crate::cel::{self, Expression};
use crate::finding::{Finding, Findings, Path};

/// Beyond this a refusal is shown at its list, so that many faults cost no more than a few.
const MOST_SEARCHED: usize = 200;

pub struct Policy {
    name: String,
    kinds: Vec<NamedRuleWithOperations>,
    conditions: Vec<Expression>,
    variables: Vec<(String, Expression)>,
    /// Each rule, and its message.
    validations: Vec<(Expression, Expression)>,
}

impl Policy {
    pub fn new(policy: &warren_kit::policy::Policy) -> Result<Self, cel::Error> {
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
        match self.refusals(object) {
            Ok(refusals) => findings.push_distinct(refusals.iter().map(|it| finding(it, object))),
            Err(error) => findings.undecided(&Path::default(), &self.name, &error),
        }
    }

    fn refusals(&self, object: &Value) -> Result<Vec<String>, cel::Error> {
        let request = json!({ "namespace": object["metadata"]["namespace"] });
        let (object, request) = (cel::Value::from(object), cel::Value::from(&request));
        let scope = |variables: &BTreeMap<String, cel::Value>| {
            [
                ("object", object.clone()),
                ("oldObject", cel::Value::Null),
                ("request", request.clone()),
                ("variables", cel::Value::Map(Rc::new(variables.clone()))),
            ]
        };
        let (mut variables, mut refusals) = (BTreeMap::new(), Vec::new());
        for condition in &self.conditions {
            if !condition.holds(&scope(&variables))? {
                return Ok(refusals);
            }
        }
        for (name, expression) in &self.variables {
            variables.insert(name.clone(), expression.evaluate(&scope(&variables))?);
        }
        for (rule, message) in &self.validations {
            if rule.holds(&scope(&variables))? {
                continue;
            }
            // The message names only the first of a list of faults, so each gets a turn at that.
            let list = rule.first_field_of("variables");
            let turns = match variables.get(&list) {
                Some(cel::Value::List(faults)) if !faults.is_empty() => {
                    Vec::from_iter(faults.iter().map(|fault| {
                        BTreeMap::from([(list.clone(), cel::Value::List([fault.clone()].into()))])
                    }))
                }
                _ => vec![variables.clone()],
            };
            for turn in turns {
                let cel::Value::Text(text) = message.evaluate(&scope(&turn))? else {
                    return Err(cel::Error::Operand("a message"));
                };
                refusals.push(text.to_string());
            }
        }
        Ok(refusals)
    }
}

/// A refusal is only text, so its place is the first field that it names, or else the namespace.
fn finding(refusal: &str, object: &Value) -> Finding {
    let is_there = |path: &Path| matches!(path.0.first(), Some(first) if Path(vec![first.clone()]).find(object).is_some());
    let named = refusal.split(' ').map(Path::of).find(is_there);
    let mut path = named.unwrap_or_else(|| Path::of("metadata.namespace"));
    let quoted = refusal.split('"').nth(1);
    let is_quoted = |item: &Value| quoted == Some(item.as_str().unwrap_or(&item.to_string()));
    if let Some(Value::Array(items)) = path.find(object)
        && let Some(index) = items.iter().take(MOST_SEARCHED).position(is_quoted)
    {
        path = path.item(index);
    }
    let finding = Finding::error(&path, refusal);
    match refusal.rsplit_once("must be in the namespace ") {
        Some((_, namespace)) => finding.suggest(format!("write `namespace: {namespace}`")),
        None => finding,
    }
}
