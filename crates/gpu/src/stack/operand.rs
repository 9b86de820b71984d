//! Turns the description of a program into its DaemonSet and all that surrounds it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use warren_api::nvidia::OperandSpec;
use warren_kit::operands::Planned;
use warren_kit::operands::shapes::{self, Grant, object, without_blanks};

use super::Fault;
use super::container::Container;
use super::setting::Setting;
use crate::labels::deploy_label;

pub type Grants = &'static [Grant];

/// NVIDIA's programs find each other by these.
#[derive(Clone, Copy)]
pub struct Names {
    /// Of the DaemonSet, and its label `app`.
    pub app: &'static str,
    /// Of the service account and its roles.
    pub account: &'static str,
    /// The end of the deploy label.
    pub deploy: &'static str,
}

#[derive(Clone)]
pub struct Operand<'a> {
    pub names: Names,
    pub set_name: String,
    pub spec: &'a OperandSpec,
    /// Labels that tell its pods apart, besides `app`.
    pub selector: Value,
    pub inits: Vec<Container>,
    pub containers: Vec<Container>,
    /// Merged into the pod's template.
    pub template: Value,
    /// Whether its pods stay until they are deleted, whatever the policy says.
    pub is_lasting: bool,
    /// What it may do in its namespace, and everywhere.
    pub local: Grants,
    pub global: Grants,
    /// A kind in the core group, a name, and the object's fields.
    pub companions: Vec<(&'static str, &'static str, Value)>,
    pub mistakes: Vec<Fault>,
}

impl<'a> Operand<'a> {
    pub fn new(names: Names, spec: &'a OperandSpec, main: Container) -> Self {
        Self {
            names,
            set_name: names.app.into(),
            spec,
            selector: json!({}),
            inits: Vec::new(),
            containers: vec![main],
            template: json!({}),
            is_lasting: false,
            local: &[],
            global: &[],
            companions: Vec::new(),
            mistakes: Vec::new(),
        }
    }

    /// One that needs the driver in its containers, and so waits for the toolkit.
    pub fn gated(setting: &Setting, names: Names, spec: &'a OperandSpec, main: Container) -> Self {
        let access = setting.driver_access(&main);
        Self { inits: vec![super::validator::gate(setting)], ..Self::new(names, spec, main) }
            .with_template(access)
    }

    pub fn with_pod(self, fields: Value) -> Self {
        self.with_template(json!({ "spec": fields }))
    }

    pub fn with_template(mut self, fields: Value) -> Self {
        json_patch::merge(&mut self.template, &fields);
        self
    }

    pub fn faults(&self) -> Vec<Fault> {
        let images = self.all_containers().filter_map(|it| it.image.reference.clone().err());
        images.chain(self.mistakes.iter().cloned()).collect()
    }

    pub fn objects(&self, setting: &Setting) -> Vec<Planned> {
        let (namespace, Names { app, account, .. }) = (setting.surroundings.namespace, self.names);
        let named =
            |name| json!({ "name": name, "namespace": namespace, "labels": { "app": app } });
        let rules = |grants: Grants| shapes::rules(grants.iter().copied());
        let global = json!({ "name": account, "labels": { "app": app } });
        let mut objects =
            shapes::account((&named(account), &rules(self.local)), (&global, &rules(self.global)));
        for (kind, name, fields) in &self.companions {
            let mut companion = object("v1", kind, &named(name), json!({}));
            json_patch::merge(&mut companion, fields);
            objects.push(companion);
        }

        let template = self.pod_template(setting);
        let on_delete = json!({ "type": "OnDelete" });
        let strategy = if self.is_lasting { &on_delete } else { &setting.update_strategy };
        let metadata = json!({
            "name": self.set_name,
            "namespace": namespace,
            "labels": template["metadata"]["labels"],
            "annotations": setting.spec.daemonsets.annotations,
        });
        let selector = json!({ "matchLabels": self.selected() });
        let spec =
            json!({ "selector": selector, "updateStrategy": strategy, "template": template });
        objects.push(object("apps/v1", "DaemonSet", &metadata, json!({ "spec": spec })));
        let care = if self.faults().is_empty() { Planned::Exactly } else { Planned::AsItIs };
        objects.into_iter().map(care).collect()
    }

    /// The program's own settings come before those of `daemonsets`.
    pub fn pod_template(&self, setting: &Setting) -> Value {
        let (own, shared) = (self.spec, &setting.spec.daemonsets);
        let tolerated =
            json!({ "key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule" });
        let usual_tolerations =
            self.template["spec"]["tolerations"].as_array().into_iter().flatten();
        let usual_tolerations = Value::from_iter(usual_tolerations.chain([&tolerated]).cloned());
        let usual_priority = setting.is_current().then_some("system-node-critical");
        let secrets = BTreeSet::from_iter(self.all_containers().flat_map(|it| &it.image.secrets));
        let volumes = self.all_containers().flat_map(|it| &it.mounts).map(|it| &it.volume);
        let volumes = BTreeMap::from_iter(volumes.map(|it| (it["name"].as_str(), it)));

        let mut template = json!({
            "metadata": { "labels": shared.labels, "annotations": shared.annotations },
            "spec": { "nodeSelector": own.node_selector, "affinity": own.affinity },
        });
        let pod = without_blanks(json!({
            "serviceAccountName": self.names.account,
            "nodeSelector": { deploy_label(self.names.deploy): "true" },
            "tolerations": first([json!(own.tolerations), json!(shared.tolerations), usual_tolerations]),
            "priorityClassName":
                first([json!(own.priority_class_name), json!(shared.priority_class_name), json!(usual_priority)]),
            "securityContext": first([json!(own.pod_security_context), json!(shared.pod_security_context)]),
            "hostNetwork": own.host_network.then_some(true),
            "dnsPolicy": own.host_network.then_some("ClusterFirstWithHostNet"),
            "imagePullSecrets": Value::from_iter(secrets.iter().map(|name| json!({ "name": name }))),
            "initContainers": Value::from_iter(self.inits.iter().map(Container::to_json)),
            "containers": Value::from_iter(self.containers.iter().map(Container::to_json)),
            "volumes": Vec::from_iter(volumes.values()),
        }));
        json_patch::merge(&mut template, &self.template);
        json_patch::merge(
            &mut template,
            &json!({ "metadata": { "labels": self.selected() }, "spec": pod }),
        );
        template
    }

    fn selected(&self) -> Value {
        let mut labels = self.selector.clone();
        labels["app"] = json!(self.names.app);
        labels
    }

    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.inits.iter().chain(&self.containers)
    }
}

/// The first that is not empty, or null.
fn first<const N: usize>(choices: [Value; N]) -> Value {
    let empty = [json!(""), json!([]), json!({})];
    choices.into_iter().find(|choice| !empty.contains(choice)).unwrap_or_default()
}
