//! Admission of pods, Jobs and CronJobs that have directives. The API server brings no others here.

use std::collections::BTreeSet;

use k8s_openapi::api::batch::v1::{CronJob, Job, JobSpec};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use warren_api::dws::labels::PERSISTENT_STORAGE_NAME;
use warren_api::dws::{Servers, node_of_storage};
use warren_api::nnf::NnfStorage;
use warren_directive::request::Request;
use warren_kit::webhook::{Hook, Webhook};
use warren_kit::{Cache, Cluster, Key, Meta, Pass, Scope};
use warren_plan::datasets::{Copy, DATASET_LABEL, label_of};
use warren_plan::layout::Layout;
use warren_pods::injection::{Injection, add_failure_rule, has_failure_rule};
use warren_pods::names::{DIRECTIVES_ANNOTATION, WORKFLOW_LABEL, workflow_name};
use warren_pods::request::{MISPLACED, Origin, PodRequest};

use super::site::SiteCaches;

#[derive(Clone)]
struct Admission {
    site: SiteCaches,
    /// Where each persistent storage lies.
    placements: Cache<Servers>,
    datasets: Cache<NnfStorage>,
    image: String,
}

/// For pods, Jobs and CronJobs.
pub fn hooks() -> [Hook; 3] {
    let annotated = |places: &[&str]| {
        let each = places.iter().map(|it| {
            format!("object{it}.?metadata.?annotations[?'{DIRECTIVES_ANNOTATION}'].hasValue()")
        });
        Vec::from_iter(each).join(" || ")
    };
    // Other edits of a Job, such as suspending it, need no running operator.
    let changed = ["podFailurePolicy", "podReplacementPolicy", "template.?metadata.?annotations"]
        .map(|field| format!("object.spec.?{field} != oldObject.spec.?{field}"));
    let template = ".?spec.?jobTemplate";
    [
        Hook::on_create::<Pod>().only_if("has-directives", annotated(&[""])),
        Hook::on_spec::<Job>()
            .only_if("has-directives", annotated(&["", ".?spec.?template"]))
            .only_if("matters", format!("oldObject == null || {}", changed.join(" || "))),
        Hook::on_spec::<CronJob>()
            .only_if(
                "has-directives",
                annotated(&["", template, &format!("{template}.?spec.?template")]),
            )
            .only_if(
                "matters",
                "oldObject == null || object.spec.jobTemplate != oldObject.spec.jobTemplate",
            ),
    ]
}

pub fn admit_with(cluster: &mut Cluster, webhook: &mut Webhook, image: String) {
    let placements = cluster.cache(Scope::Labelled(PERSISTENT_STORAGE_NAME.into()));
    let datasets = cluster.cache(Scope::Labelled(DATASET_LABEL.into()));
    let admission = Admission { site: SiteCaches::new(cluster), placements, datasets, image };
    let ([of_pods, of_jobs, of_cron_jobs], pods, jobs) =
        (hooks(), admission.clone(), admission.clone());
    webhook.add(of_pods, move |pod, _| pods.pod(pod));
    webhook.add(of_jobs, move |job, old| jobs.job(job, old));
    webhook.add(of_cron_jobs, move |cron: &mut CronJob, _| {
        let job =
            cron.spec.as_ref().and_then(|it| it.job_template.spec.clone()).unwrap_or_default();
        admission.template(cron.namespace(), &job)
    });
}

fn directives_in(metadata: Option<&ObjectMeta>) -> Option<&str> {
    metadata?.annotations.as_ref()?.get(DIRECTIVES_ANNOTATION).map(String::as_str)
}

impl Admission {
    fn pod(&self, pod: &mut Pod) -> Result<(), String> {
        let (annotation, spec) =
            (directives_in(Some(&pod.metadata)), pod.spec.clone().unwrap_or_default());
        let asked = (annotation.unwrap_or_default(), &spec);
        let (request, identity) = self.site.judge(
            &Pass::default(),
            pod.namespace(),
            asked,
            &Origin::of_pod(pod, None),
        )?;
        let stem = pod
            .metadata
            .generate_name
            .as_deref()
            .filter(|_| pod.name().is_empty())
            .unwrap_or(pod.name());
        let injection = Injection {
            workflow: workflow_name(stem, &format!("{:08x}", fastrand::u32(..))),
            nodes: self.nodes_of_persistent(pod.namespace(), &request),
            caches: self.nodes_of_datasets(pod.namespace(), &request, identity.user),
            request: &request,
            identity: &identity,
            image: &self.image,
        };
        injection.apply(pod).map_err(|error| error.to_string())
    }

    fn job(&self, job: &mut Job, old: Option<Job>) -> Result<(), String> {
        self.template(job.namespace(), &job.spec.clone().unwrap_or_default())?;
        job.set_label(WORKFLOW_LABEL, "");
        let spec = job.spec.get_or_insert_default();
        // A Job's rules cannot change, and applying its file again would take this one away.
        if old.is_none_or(|old| old.spec.as_ref().is_some_and(has_failure_rule)) {
            add_failure_rule(spec);
        }
        Ok(())
    }

    fn template(&self, namespace: &str, job: &JobSpec) -> Result<(), String> {
        let annotation = directives_in(job.template.metadata.as_ref());
        let annotation =
            annotation.ok_or_else(|| format!("{DIRECTIVES_ANNOTATION}: {MISPLACED}"))?;
        let asked = (annotation, &job.template.spec.clone().unwrap_or_default());
        self.site.judge(&Pass::default(), namespace, asked, &Origin::of_job(job)).map(drop)
    }

    fn nodes_of_datasets(
        &self,
        namespace: &str,
        request: &PodRequest,
        user: u32,
    ) -> Vec<BTreeSet<String>> {
        let each = request.own.directives.datasets().map(|(_, dataset)| {
            let all = self.datasets.labelled(&Pass::default(), DATASET_LABEL, &label_of(dataset));
            let copies =
                all.into_iter().filter(|it| it.namespace() == namespace).filter_map(Copy::of);
            BTreeSet::from_iter(
                copies.filter(|it| it.may_serve(user)).map(|it| it.node().to_owned()),
            )
        });
        each.filter(|nodes| !nodes.is_empty()).collect()
    }

    fn nodes_of_persistent(&self, namespace: &str, request: &PodRequest) -> Vec<BTreeSet<String>> {
        let pass = &Pass::default();
        let used = request.own.directives.all().filter_map(|(_, request)| match request {
            Request::Use(used) => Some(used.name.clone()),
            _ => None,
        });
        let each = used.chain(request.own.saving().map(|it| it.name)).filter_map(|name| {
            let instance = self.site.instances.get(pass, &Key::new(namespace, name));
            let instance =
                instance.filter(|it| !Layout::of(it.spec.fs_type.into()).is_job_wide())?;
            let servers =
                self.placements.get(pass, &instance.status.as_ref()?.servers.as_ref()?.into())?;
            let nodes = servers.spec.allocation_sets.iter().flat_map(|set| &set.storage);
            Some(BTreeSet::from_iter(nodes.map(|node| node_of_storage(&node.name).to_owned())))
        });
        each.filter(|nodes| !nodes.is_empty()).collect()
    }
}
