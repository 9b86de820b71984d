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
        for verdict in self.verdicts(object) {
            match verdict {
                Ok(refusals) => {
                    findings.push_distinct(refusals.iter().map(|it| finding(it, object)))
                }
                Err(error) => findings.undecided(&Path::default(), &self.name, &error),
            }
        }
    }

    /// Each rule's refusals. One that cannot be evaluated does not hide the others'.
    fn verdicts(&self, object: &Value) -> Vec<Result<Vec<String>, cel::Error>> {
        let request = json!({ "namespace": object["metadata"]["namespace"] });
        let mut scope =
            Scope { object: object.into(), request: (&request).into(), variables: BTreeMap::new() };
        for condition in &self.conditions {
            match condition.holds(&scope.names()) {
                Ok(true) => {}
                verdict => return vec![verdict.map(|_| Vec::new())],
            }
        }
        let mut verdicts = Vec::new();
        for (name, expression) in &self.variables {
            match expression.evaluate(&scope.names()) {
                Ok(value) => drop(scope.variables.insert(name.clone(), value)),
                Err(error) => verdicts.push(Err(error)),
            }
        }
        verdicts
            .extend(self.validations.iter().map(|(rule, message)| scope.refusals(rule, message)));
        verdicts
    }
}

#[derive(Clone)]
struct Scope {
    object: cel::Value,
    request: cel::Value,
    variables: BTreeMap<String, cel::Value>,
}

impl Scope {
    fn names(&self) -> [(&'static str, cel::Value); 4] {
        [
            ("object", self.object.clone()),
            ("oldObject", cel::Value::Null),
            ("request", self.request.clone()),
            ("variables", cel::Value::Map(Rc::new(self.variables.clone()))),
        ]
    }

    fn refusals(&self, rule: &Expression, message: &Expression) -> Result<Vec<String>, cel::Error> {
        if rule.holds(&self.names())? {
            return Ok(Vec::new());
        }
        let say = |scope: &Self| match message.evaluate(&scope.names())? {
            cel::Value::Text(text) => Ok(text.to_string()),
            _ => Err(cel::Error::Operand("a message")),
        };
        // The message names only the first of a list of faults, so each gets a turn at that.
        let list = rule.first_field_of("variables");
        match self.variables.get(&list) {
            Some(cel::Value::List(faults)) if !faults.is_empty() => {
                let turn = |fault: &cel::Value| {
                    let variables =
                        [(list.clone(), cel::Value::List([fault.clone()].into()))].into();
                    say(&Self { variables, ..self.clone() })
                };
                faults.iter().map(turn).collect()
            }
            _ => Ok(vec![say(self)?]),
        }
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
