//! Admission rules that the API server evaluates by itself, for what a schema cannot see, such
//! as an object's namespace and labels. Unlike a webhook they hold while the operator is down.

use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MatchResources, NamedRuleWithOperations, ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBinding, ValidatingAdmissionPolicyBindingSpec,
    ValidatingAdmissionPolicySpec, Validation, Variable,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use crate::{Cluster, Key, Object, Result, Scope};

/// CEL rules for some requests.
pub struct Policy {
    name: String,
    owner: Option<OwnerReference>,
    spec: ValidatingAdmissionPolicySpec,
}

impl Policy {
    pub fn new(name: &str) -> Self {
        Self { name: format!("{name}.warren.internal"), owner: None, spec: Default::default() }
    }

    /// The policy's name, which every refusal quotes.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Checks creations and updates, but neither deletions nor a status.
    pub fn for_kind<K: Object>(self) -> Self {
        self.matching(K::GROUP, K::VERSION, K::URL_PATH_SEGMENT, &["CREATE", "UPDATE"], None)
    }

    pub(crate) fn for_deleting<K: Object>(self, names: Vec<String>) -> Self {
        self.matching(K::GROUP, K::VERSION, K::URL_PATH_SEGMENT, &["DELETE"], Some(names))
    }

    pub fn for_any_write(self, group: &str, resource: &str) -> Self {
        self.matching(group, "*", resource, &["CREATE", "UPDATE", "DELETE"], None)
    }

    fn matching(
        mut self,
        group: &str,
        version: &str,
        resource: &str,
        operations: &[&str],
        resource_names: Option<Vec<String>>,
    ) -> Self {
        let one = |word: &str| Some(vec![word.to_owned()]);
        let kinds: &mut MatchResources = self.spec.match_constraints.get_or_insert_default();
        kinds.resource_rules.get_or_insert_default().push(NamedRuleWithOperations {
            api_groups: one(group),
            api_versions: one(version),
            resources: one(resource),
            operations: Some(operations.iter().map(|&operation| operation.into()).collect()),
            resource_names,
            scope: None,
        });
        self
    }

    /// Defines a variable, which later expressions know as `variables.<name>`.
    pub fn define(mut self, name: &str, expression: impl Into<String>) -> Self {
        let variable = Variable { name: name.into(), expression: expression.into() };
        self.spec.variables.get_or_insert_default().push(variable);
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
            // The API server falls back on this when the message is too long.
            message: Some(format!("a value {advice}")),
            reason: None,
        });
        variables.push(Variable { name, expression: faults.into() });
        self
    }

    /// Has Kubernetes collect the policy once the definition of `K` has gone.
    pub async fn lasting_as<K: Object>(mut self, cluster: &mut Cluster) -> Result<Self> {
        let definition = cluster
            .cache::<K>(Scope::Unwatched)
            .untyped
            .definition(crate::fetch::definition_key::<K>())
            .await?;
        self.owner = definition.map(|definition| OwnerReference {
            api_version: "apiextensions.k8s.io/v1".into(),
            kind: "CustomResourceDefinition".into(),
            name: definition.name.unwrap_or_default(),
            uid: definition.uid.unwrap_or_default(),
            ..OwnerReference::default()
        });
        Ok(self)
    }

    pub fn definition(&self) -> ValidatingAdmissionPolicy {
        let spec = Some(self.spec.clone());
        ValidatingAdmissionPolicy { metadata: self.metadata(), spec, status: None }
    }

    /// The binding that puts the definition in force.
    pub fn binding(&self) -> ValidatingAdmissionPolicyBinding {
        let spec = ValidatingAdmissionPolicyBindingSpec {
            policy_name: Some(self.name.clone()),
            validation_actions: Some(vec!["Deny".into()]),
            ..Default::default()
        };
        ValidatingAdmissionPolicyBinding { metadata: self.metadata(), spec: Some(spec) }
    }

    /// Applies the policy and its binding. The API server takes up to a second more to enforce it.
    pub async fn install(&self, cluster: &mut Cluster) -> Result<()> {
        cluster.cache(Scope::Unwatched).server_side_apply(&self.definition()).await?;
        cluster.cache(Scope::Unwatched).server_side_apply(&self.binding()).await.map(drop)
    }

    fn metadata(&self) -> ObjectMeta {
        let owner_references = self.owner.clone().map(|owner| vec![owner]);
        ObjectMeta { owner_references, ..Key::global(&self.name).metadata() }
    }
}
