//! A profile's `spec`: a Job on each storage node, and a Service that gives their pods names.

use k8s_openapi::api::batch::v1::{
    Job, JobSpec, PodFailurePolicy, PodFailurePolicyOnExitCodesRequirement, PodFailurePolicyRule,
};
use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec, Service, ServiceSpec};
use warren_api::dws::labels::OWNER_UID;
use warren_api::node_namespace;
use warren_meta::Meta;

use super::Description;
use super::init::UNREACHABLE;
use super::names::{LONGEST_LABEL, dns_label};
use super::pod::{self, Peers, Role};
use crate::names::NODE_ANNOTATION;

/// On each Job, how many the workflow has.
pub const COUNT: &str = "warren.internal/jobs";
/// Makes a plain deletion wait for the pods. A Job's would otherwise leave them running.
const PODS_FIRST: &str = "foregroundDeletion";

pub fn jobs(description: &Description, spec: &PodSpec) -> Vec<Job> {
    let hostnames = description.nodes.iter().map(|node| node_namespace(node)).collect();
    let peers = Peers { subdomain: subdomain(description), hostnames };
    let job = |(node, hostname): (&String, &String)| {
        let (hostname, subdomain) = (Some(hostname.clone()), Some(peers.subdomain.clone()));
        let spec = Some(PodSpec { hostname, subdomain, ..spec.clone() });
        let mut template = PodTemplateSpec { metadata: None, spec };
        let checker =
            pod::fit(&mut template, description, Role::Plain, &peers, std::slice::from_ref(node));
        let name = dns_label(&format!("{}-{node}", description.workflow.name()), LONGEST_LABEL);
        let mut job = running(description, &name, template);
        job.spec.get_or_insert_default().pod_failure_policy = checker.map(no_retry_after);
        job.set_annotation(NODE_ANNOTATION, node);
        job.set_annotation(COUNT, description.nodes.len().to_string());
        job
    };
    description.nodes.iter().zip(&peers.hostnames).map(job).collect()
}

/// Each retry is a new pod, so that the logs of the failed ones stay.
pub(super) fn running(description: &Description, name: &str, mut template: PodTemplateSpec) -> Job {
    template.spec.get_or_insert_default().restart_policy = Some("Never".into());
    let spec =
        JobSpec { template, backoff_limit: Some(description.retries()), ..JobSpec::default() };
    let mut job = Job { metadata: description.metadata(name), spec: Some(spec), status: None };
    job.add_finalizer(PODS_FIRST);
    job
}

fn no_retry_after(checker: String) -> PodFailurePolicy {
    let on_exit_codes = Some(PodFailurePolicyOnExitCodesRequirement {
        container_name: Some(checker),
        operator: "In".into(),
        values: vec![UNREACHABLE],
    });
    let rule =
        PodFailurePolicyRule { action: "FailJob".into(), on_exit_codes, on_pod_conditions: None };
    PodFailurePolicy { rules: vec![rule] }
}

pub fn service(description: &Description) -> Service {
    let spec = ServiceSpec {
        cluster_ip: Some("None".into()),
        selector: Some([(OWNER_UID.into(), description.workflow.uid().into())].into()),
        // A pod may need its peers in order to become ready.
        publish_not_ready_addresses: Some(true),
        ..ServiceSpec::default()
    };
    Service {
        metadata: description.metadata(&subdomain(description)),
        spec: Some(spec),
        status: None,
    }
}

fn subdomain(description: &Description) -> String {
    dns_label(description.workflow.name(), LONGEST_LABEL)
}
