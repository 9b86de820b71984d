//! What admission adds to a pod that has directives, and to its Job. All of it passes the
//! `restricted` Pod Security level.

use std::collections::BTreeSet;

use k8s_openapi::api::batch::v1::{
    JobSpec, PodFailurePolicyOnPodConditionsPattern, PodFailurePolicyRule,
};
use k8s_openapi::api::core::v1::{
    Container, EnvVar, NodeSelectorTerm, Pod, PodSpec, PreferredSchedulingTerm, Volume, VolumeMount,
};
use serde_json::{Value, json};
use warren_api::nnf::FileSystemType;
use warren_directive::pod::{MOUNTS, mount_path};
use warren_directive::record::Record;
use warren_directive::request::{Request, TMPDIR};
use warren_meta::Meta;
use warren_plan::layout::Layout;
use warren_plan::names::{NOBODY, SHARED_WORKFLOW_VARIABLE};
use warren_plan::space::footprint;

use crate::grant::Identity;
use crate::names::{
    FAILED_CONDITION, JOB_LABEL, RESULTS, STORAGE_CLASS, VOLUME, WORKFLOW_LABEL, job_of,
    shared_workflow_name,
};
use crate::outcome::{self, Outcome};
use crate::request::PodRequest;
use crate::volume::on_nodes;

/// Argo kills each container that is not its own once a step's command has ended, with this command.
const ARGO_KILL_COMMAND: &str = "workflows.argoproj.io/kill-cmd-warren-results";

pub struct Injection<'a> {
    pub request: &'a PodRequest,
    pub identity: &'a Identity,
    /// warren's own.
    pub image: &'a str,
    /// The name for the pod's Workflow.
    pub workflow: String,
    /// For each persistent storage that lies on only some nodes, those nodes.
    pub nodes: Vec<BTreeSet<String>>,
    /// For each dataset that some nodes have cached, those nodes.
    pub caches: Vec<BTreeSet<String>>,
}

impl Injection<'_> {
    /// `pod` may be a copy of one that was admitted before.
    pub fn apply(&self, pod: &mut Pod) -> serde_json::Result<()> {
        let job = job_of(pod).filter(|_| self.request.shared.is_some()).cloned();
        let mut variables = self.storage_variables();
        variables.push(("DW_WORKFLOW_NAME".into(), self.workflow.clone()));
        variables.push(("DW_WORKFLOW_NAMESPACE".into(), pod.namespace().into()));
        pod.set_label(WORKFLOW_LABEL, &self.workflow);
        pod.remove_label(JOB_LABEL);
        pod.remove_annotation(Outcome::ANNOTATION);
        if let Some(job) = job {
            variables.push((SHARED_WORKFLOW_VARIABLE.into(), shared_workflow_name(&job)));
            pod.set_label(JOB_LABEL, job.uid);
        }
        let is_awaited = pod.spec.as_ref().is_some_and(|spec| awaits_results(self.request, spec));
        if is_awaited && pod.label("workflows.argoproj.io/workflow").is_some() {
            pod.set_annotation(ARGO_KILL_COMMAND, r#"["true"]"#);
        }

        let spec = pod.spec.get_or_insert_default();
        spec.containers.retain(|it| it.name != RESULTS);
        // A sidecar ends after the last container, and so would keep the results from being saved.
        let is_served =
            |it: &&mut Container| !(is_awaited && it.restart_policy.as_deref() == Some("Always"));
        let first = spec.init_containers.iter_mut().flatten().filter(is_served);
        first.chain(&mut spec.containers).for_each(|it| serve(it, &variables));
        self.set_identity(spec);
        self.nodes.iter().for_each(|nodes| confine(spec, nodes));

        self.caches.iter().for_each(|nodes| prefer(spec, nodes));
        let results = is_awaited.then(|| results_container(self.image, spec)).transpose()?;
        let volumes = spec.volumes.get_or_insert_default();
        volumes.retain(|it| ![VOLUME, RESULTS].contains(&&*it.name));
        volumes.push(ephemeral_claim(room_for(self.request))?);
        if let Some(container) = results {
            volumes.push(outcome_volume()?);
            spec.containers.push(container);
        }
        Ok(())
    }

    fn storage_variables(&self) -> Vec<(String, String)> {
        let mut variables = Vec::new();
        for (index, request) in self.request.parts().flat_map(|part| part.directives.all()) {
            let Some(name) = request.variable(index) else { continue };
            let Some(path) = mount_path(&name) else { continue };
            if matches!(request, Request::Scratch(it) if it.is_tmpdir) {
                variables.push((TMPDIR.into(), path.clone()));
            }
            variables.push((name, path));
        }
        variables
    }

    fn set_identity(&self, spec: &mut PodSpec) {
        let (context, group) =
            (spec.security_context.get_or_insert_default(), self.identity.group.into());
        if !self.identity.is_open {
            // Only the kubelet knows an image's user, and the copies have to be that user's.
            context.run_as_user.get_or_insert(self.identity.user.into());
        } else if !context.supplemental_groups.iter().flatten().any(|it| *it == group) {
            context.supplemental_groups.get_or_insert_default().push(group);
        }
    }
}

/// Whether the pod gets the container [`RESULTS`]. One that is always restarted has no end to hold up.
fn awaits_results(request: &PodRequest, spec: &PodSpec) -> bool {
    request.has_results() && matches!(spec.restart_policy.as_deref(), Some("Never" | "OnFailure"))
}

/// The variables come first, so that the container's own can refer to them.
fn serve(container: &mut Container, variables: &[(String, String)]) {
    let mounts = container.volume_mounts.get_or_insert_default();
    mounts.retain(|it| it.name != VOLUME);
    mounts.push(VolumeMount {
        name: VOLUME.into(),
        mount_path: MOUNTS.into(),
        ..Default::default()
    });
    let own = container.env.get_or_insert_default();
    own.retain(|it| variables.iter().all(|(name, _)| *name != it.name));
    let added = variables.iter().cloned();
    own.splice(
        ..0,
        added.map(|(name, value)| EnvVar { name, value: Some(value), value_from: None }),
    );
}

fn confine(spec: &mut PodSpec, nodes: &BTreeSet<String>) {
    let affinity = spec.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    let required =
        affinity.required_during_scheduling_ignored_during_execution.get_or_insert_default();
    if required.node_selector_terms.is_empty() {
        required.node_selector_terms.push(NodeSelectorTerm::default());
    }
    for term in &mut required.node_selector_terms {
        term.match_expressions
            .get_or_insert_default()
            .push(on_nodes(nodes.iter().map(String::as_str)));
    }
}

fn prefer(spec: &mut PodSpec, nodes: &BTreeSet<String>) {
    let affinity = spec.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    let match_expressions = Some(vec![on_nodes(nodes.iter().map(String::as_str))]);
    let preference = NodeSelectorTerm { match_expressions, match_fields: None };
    let all = affinity.preferred_during_scheduling_ignored_during_execution.get_or_insert_default();
    all.push(PreferredSchedulingTerm { preference, weight: 50 });
}

/// The size of an XFS that takes as much of a node's pool as all of the pod's own storage. The
/// scheduler would compare several claims with what is free one by one, and not together.
pub fn room_for(request: &PodRequest) -> u64 {
    const UNIT: u64 = 1 << 20;
    let sizes = request.own.directives.all().filter_map(|(_, request)| match request {
        Request::Scratch(it) | Request::Create(it) => {
            Some((FileSystemType::from(it.storage_type), it.bytes?))
        }
        _ => None,
    });
    match Vec::from_iter(sizes.filter(|(content, _)| !Layout::of(*content).is_job_wide()))[..] {
        [(FileSystemType::Xfs, bytes)] => bytes,
        ref all => {
            let each =
                all.iter().map(|&(content, bytes)| footprint::of_volume(content, bytes, UNIT));
            footprint::largest_xfs_in(each.fold(0, u64::saturating_add), UNIT).max(1)
        }
    }
}

fn ephemeral_claim(bytes: u64) -> serde_json::Result<Volume> {
    serde_json::from_value(json!({
        "name": VOLUME,
        "ephemeral": { "volumeClaimTemplate": {
            "metadata": { "labels": { WORKFLOW_LABEL: "" } },
            "spec": {
                "storageClassName": STORAGE_CLASS,
                "accessModes": ["ReadWriteOnce"],
                "resources": { "requests": { "storage": bytes.to_string() } },
            },
        }},
    }))
}

fn outcome_volume() -> serde_json::Result<Volume> {
    let field = format!("metadata.annotations['{}']", Outcome::ANNOTATION);
    let item = json!({ "path": outcome::FILE, "fieldRef": { "fieldPath": field } });
    serde_json::from_value(json!({ "name": RESULTS, "downwardAPI": { "items": [item] } }))
}

fn results_container(image: &str, spec: &PodSpec) -> serde_json::Result<Container> {
    let mut container = idle_container(RESULTS, image, outcome::SUBCOMMAND);
    // A pod is Guaranteed, and gets CPUs of its own, only if each container asks for all that it may have.
    let is_guaranteed = spec.containers.iter().all(|it| {
        let resources = it.resources.clone().unwrap_or_default();
        let (limits, requests) =
            (resources.limits.unwrap_or_default(), resources.requests.unwrap_or_default());
        ["cpu", "memory"]
            .iter()
            .all(|it| limits.contains_key(*it) && limits.get(*it) == requests.get(*it))
    });
    if is_guaranteed {
        container["resources"]["requests"] = container["resources"]["limits"].clone();
    }
    container["volumeMounts"] =
        json!([{ "name": RESULTS, "mountPath": outcome::FOLDER, "readOnly": true }]);
    serde_json::from_value(container)
}

/// A container of warren's that only waits. It asks for nothing, so that it fits on a full node, and
/// says so, since a ResourceQuota may insist on that.
pub(crate) fn idle_container(name: &str, image: &str, subcommand: &str) -> Value {
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["warren", subcommand],
        "resources": { "requests": { "cpu": "0", "memory": "0" }, "limits": { "cpu": "100m", "memory": "64Mi" } },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": NOBODY,
            "readOnlyRootFilesystem": true,
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
            "seccompProfile": { "type": "RuntimeDefault" },
        },
    })
}

fn is_ours(rule: &PodFailurePolicyRule) -> bool {
    rule.on_pod_conditions.iter().flatten().any(|it| it.type_ == FAILED_CONDITION)
}

pub fn has_failure_rule(job: &JobSpec) -> bool {
    job.pod_failure_policy.iter().flat_map(|it| &it.rules).any(is_ours)
}

/// Has the Job fail, and not do its work again, if a pod's storage has failed for good. Kubernetes takes
/// such a rule only if pods are never restarted, and are replaced only once they have ended.
pub fn add_failure_rule(job: &mut JobSpec) {
    if job.template.spec.as_ref().is_none_or(|it| it.restart_policy.as_deref() != Some("Never")) {
        return;
    }
    let condition = PodFailurePolicyOnPodConditionsPattern {
        type_: FAILED_CONDITION.into(),
        status: "True".into(),
    };
    let rules = &mut job.pod_failure_policy.get_or_insert_default().rules;
    rules.retain(|rule| !is_ours(rule));
    let on_pod_conditions = Some(vec![condition]);
    rules.insert(
        0,
        PodFailurePolicyRule { action: "FailJob".into(), on_pod_conditions, on_exit_codes: None },
    );
    job.pod_replacement_policy = Some("Failed".into());
}
