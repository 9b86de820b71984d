//! The directives in the annotations of pods, and of their templates in objects of any kind.

use k8s_openapi::api::batch::v1::JobSpec;
use k8s_openapi::api::core::v1::PodSpec;
use serde::Deserialize;
use serde_json::Value;
use warren_api::dws::DWDirectiveRule;
use warren_directive::MARKER;
use warren_pods::names::DIRECTIVES_ANNOTATION;
use warren_pods::request::{MISPLACED, Maker, Origin, PodRequest, Problem, lines_of};

use crate::finding::{Finding, Part, Path};
use crate::{directives, suggest};

/// The kinds in which the annotation can be meant only for a pod's template.
const WORKLOADS: [&str; 6] = ["Job", "CronJob", "JobSet", "Deployment", "StatefulSet", "DaemonSet"];

/// Annotations that hold directives.
struct Site<'a> {
    path: Path,
    key: &'a str,
    text: &'a str,
    /// The spec beside them, if they are a pod's.
    pod: Option<&'a Value>,
    /// What has that pod as its template.
    parent: &'a Value,
}

/// Nothing if `object` has no directives. What a namespace has been granted only a cluster knows.
pub fn findings(object: &Value, rule_sets: &[DWDirectiveRule]) -> Option<Vec<Finding>> {
    let mut sites = Vec::new();
    gather(object, &Value::Null, Path::default(), &mut sites);
    let (kind, has_pod) = (object["kind"].as_str()?, sites.iter().any(|site| site.pod.is_some()));
    let each = sites.iter().flat_map(|site| {
        let at_key = |message| Finding::error(&site.path, message).at(Part::Key);
        let origin = match kind {
            _ if site.key != DIRECTIVES_ANNOTATION => {
                let finding = at_key("warren does not read this annotation");
                return vec![finding.suggest(suggest::did_you_mean(DIRECTIVES_ANNOTATION))];
            }
            _ if site.pod.is_none() && WORKLOADS.contains(&kind) => {
                return Vec::from_iter((!has_pod).then(|| at_key(MISPLACED)));
            }
            "Pod" => Origin::of_template(Maker::Nothing, false),
            "Job" | "CronJob" | "JobSet" => {
                let mut job = JobSpec::deserialize(site.parent).unwrap_or_default();
                job.completion_mode =
                    job.completion_mode.or((kind == "JobSet").then(|| "Indexed".into()));
                Origin::of_job(&job)
            }
            _ => Origin::of_template(Maker::Replicas, false),
        };
        review(site, &origin, rule_sets)
    });
    (!sites.is_empty()).then(|| each.collect())
}

fn review(site: &Site, origin: &Origin, rule_sets: &[DWDirectiveRule]) -> Vec<Finding> {
    let spec = site.pod.and_then(|spec| PodSpec::deserialize(spec).ok()).unwrap_or_default();
    let lines = lines_of(site.text);
    let whole = |directive: usize, message: String| {
        let line = lines.get(directive).cloned().unwrap_or_default();
        Finding::error(&site.path, message).at(Part::InLine(0..line.len(), line))
    };
    let mistakes = match PodRequest::read(rule_sets, &lines, &spec, origin) {
        Err(mistakes) => mistakes,
        Ok(request) => {
            let idle = request.parts().flat_map(|part| {
                part.directives
                    .copies_that_save_nothing()
                    .into_iter()
                    .map(|index| part.places[index])
            });
            return idle
                .map(|it| whole(it, directives::SAVES_NOTHING.into()).into_warning())
                .collect();
        }
    };
    let (mut faults, mut findings) = (Vec::new(), Vec::new());
    for mistake in mistakes {
        match mistake.problem {
            Problem::Directive(fault) => faults.push((mistake.directive, fault)),
            other => findings.push(whole(mistake.directive, other.to_string())),
        }
    }
    findings.extend(directives::located(&lines, faults).into_iter().map(|it| {
        let part = Part::InLine(it.span, lines[it.directive].clone());
        Finding::error(&site.path, it.message).at(part).suggest(it.suggestion)
    }));
    findings
}

fn gather<'a>(value: &'a Value, parent: &'a Value, path: Path, sites: &mut Vec<Site<'a>>) {
    // Argo has the second.
    for name in ["metadata", "podMetadata"] {
        for (key, text) in value[name]["annotations"].as_object().into_iter().flatten() {
            let text = text.as_str().unwrap_or_default();
            if key == DIRECTIVES_ANNOTATION
                || key.to_lowercase().contains("warren")
                    && text.lines().any(|line| line.trim_start().starts_with(MARKER))
            {
                let pod = Some(&value["spec"]).filter(|spec| spec["containers"].is_array());
                sites.push(Site {
                    path: path.field(name).field("annotations").field(key),
                    key,
                    text,
                    pod,
                    parent,
                });
            }
        }
    }
    for (name, inner) in value.as_object().into_iter().flatten() {
        gather(inner, value, path.field(name), sites);
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        gather(item, value, path.item(index), sites);
    }
}
