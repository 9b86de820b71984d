//! Admission rules that the API server evaluates by itself, for what a schema cannot see, such
//! as an object's namespace and labels. Unlike a webhook they hold while the operator is down.

use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MatchResources, NamedRuleWithOperations, ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBinding, ValidatingAdmissionPolicyBindingSpec,
    ValidatingAdmissionPolicySpec, Validation, Variable,
};

use crate::{Cluster, Key, Object, Result, Scope};

/// CEL rules for the creation and update of some kinds. Deletions and status are not checked.
pub struct Policy {
    name: String,
    spec: ValidatingAdmissionPolicySpec,
}

impl Policy {
    pub fn new(name: &str) -> Self {
        Self { name: format!("{name}.warren.internal"), spec: Default::default() }
    }

    /// Every refusal quotes this.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn for_kind<K: Object>(mut self) -> Self {
        let one = |word: &str| Some(vec![word.to_owned()]);
        let kinds: &mut MatchResources = self.spec.match_constraints.get_or_insert_default();
        kinds.resource_rules.get_or_insert_default().push(NamedRuleWithOperations {
            api_groups: one(K::GROUP),
            api_versions: one(K::VERSION),
            resources: one(K::URL_PATH_SEGMENT),
            operations: Some(vec!["CREATE".into(), "UPDATE".into()]),
            ..Default::default()
        });
        self
    }

    /// Passes over the requests for which `expression` is false.
    pub fn only_if(mut self, name: &str, expression: impl Into<String>) -> Self {
        let condition = MatchCondition { name: name.into(), expression: expression.into() };
        self.spec.match_conditions.get_or_insert_default().push(condition);
        self
    }

    /// Refuses a request for which the expression `faults` gives a list of texts that is not
    /// empty. The refusal is the first of them, followed by `advice`.
    pub fn refuse(mut self, faults: impl Into<String>, advice: &str) -> Self {
        let variables = self.spec.variables.get_or_insert_default();
        let name = format!("faults{}", variables.len());
        let quoted = serde_json::Value::from(format!(" {advice}"));
        self.spec.validations.get_or_insert_default().push(Validation {
            expression: format!("size(variables.{name}) == 0"),
            message_expression: Some(format!("string(variables.{name}[0]) + {quoted}")),
            // For when the text is too long to be shown.
            message: Some(format!("a value {advice}")),
            reason: None,
        });
        variables.push(Variable { name, expression: faults.into() });
        self
    }

    /// The API server takes up to a second more to start enforcing it.
    pub async fn install(&self, cluster: &mut Cluster) -> Result<()> {
        let metadata = Key::global(&self.name).metadata();
        let policy = ValidatingAdmissionPolicy {
            metadata: metadata.clone(),
            spec: Some(self.spec.clone()),
            status: None,
        };
        cluster.cache(Scope::Unwatched).install(&policy).await?;
        let spec = ValidatingAdmissionPolicyBindingSpec {
            policy_name: Some(self.name.clone()),
            validation_actions: Some(vec!["Deny".into()]),
            ..Default::default()
        };
        let binding = ValidatingAdmissionPolicyBinding { metadata, spec: Some(spec) };
        cluster.cache(Scope::Unwatched).install(&binding).await.map(drop)
    }
}
