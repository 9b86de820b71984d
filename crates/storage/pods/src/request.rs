//! What the annotation of a pod, or of a template for pods, asks for.

use k8s_openapi::api::batch::v1::JobSpec;
use k8s_openapi::api::core::v1::{Pod, PodSecurityContext, PodSpec};
use warren_api::dws::{DWDirectiveRule, StorageType};
use warren_directive::copy::{Direction, Location};
use warren_directive::pod::{
    self, COMPLETION_INDEX, ClaimMount, POD_NAME, POD_NAMESPACE, PodTerms,
};
use warren_directive::request::Request;
use warren_directive::review::{Fault, review};
use warren_directive::submission::{JOB_ID, Submission};
use warren_directive::{Directives, MARKER, paths, save_kept, script};
use warren_meta::Meta;
use warren_plan::layout::Layout;

use crate::names::{DIRECTIVES_ANNOTATION, SECRET_ANNOTATION, job_of};

/// What is wrong with the annotation on an object that only makes pods.
pub const MISPLACED: &str =
    "no pod would get the annotation here; move it to the metadata of the pod's template";
const INDEX_ANNOTATION: &str = "batch.kubernetes.io/job-completion-index";

/// What made a pod, which its variables and the place of its results depend on.
#[derive(Clone, Debug)]
pub struct Origin {
    pub maker: Maker,
    /// The name of its Job or other controller, or else its own.
    pub job_id: String,
    pub namespace: String,
    pub name: String,
    pub index: Option<String>,
    /// The Secret that the pod names for object stores.
    pub secret: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Maker {
    Nothing,
    Job {
        has_several: bool,
        has_success_policy: bool,
    },
    /// An Argo Workflow, whose pods each have a task of their own.
    Pipeline,
    /// Any other controller, whose pods are taken to be alike.
    Replicas,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Directive(Fault),
    #[error(
        "there is no directive; write one to a line, as in {MARKER} jobdw type=xfs capacity=1GiB name=scratch"
    )]
    Empty,
    #[error(
        "this comment runs on into {MARKER}; give a directive its own line, with | and not > in YAML"
    )]
    InComment,
    #[error("a pod cannot have a container directive; add the container to the pod")]
    Container,
    #[error(
        "a pod cannot have raw storage; use a claim of the StorageClass warren with volumeMode: Block"
    )]
    Raw,
    #[error("a pod cannot use copy offload; give a copy_out every= instead")]
    Offload,
    #[error(
        "only the pods of a Job can share a jobdw; for these, use persistent storage of this type"
    )]
    Unshareable,
    #[error("a copy cannot join the storage that a Job's pods share with other storage")]
    AcrossWorkflows,
    #[error("a Job with a successPolicy could be complete before this is saved; remove the policy")]
    SuccessPolicy,
    #[error(
        "the pod's containers have different things at {0}; mount the same claim there in each"
    )]
    Ambiguous(String),
    #[error(
        "the claim at {0} is mounted with subPathExpr, which warren cannot follow; use subPath"
    )]
    SubPathExpr(String),
    #[error("the claim at {0} is mounted read-only, so results cannot be saved there")]
    ReadOnly(String),
}

#[derive(Debug, PartialEq)]
pub struct Mistake {
    /// Among the annotation's directives.
    pub directive: usize,
    pub problem: Problem,
}

/// The directives of one Workflow.
pub struct Part {
    pub directives: Directives,
    /// The place of each among the annotation's directives.
    pub places: Vec<usize>,
}

pub struct PodRequest {
    pub own: Part,
    /// What the pods of its Job have in common.
    pub shared: Option<Part>,
}

impl Origin {
    /// `job` is the spec of the pod's Job, if that is known.
    pub fn of_pod(pod: &Pod, job: Option<&JobSpec>) -> Self {
        let maker = match pod.controller() {
            None => Maker::Nothing,
            Some(_) if job_of(pod).is_some() => Maker::of_job(job.unwrap_or(&JobSpec::default())),
            Some(owner) if owner.api_version.starts_with("argoproj.io/") => Maker::Pipeline,
            Some(_) => Maker::Replicas,
        };
        // The API server names many a pod only after admission.
        let name = Some(pod.name()).filter(|name| !name.is_empty()).unwrap_or("pod");
        Self {
            maker,
            job_id: pod.controller().map_or(name, |owner| &owner.name).into(),
            namespace: pod.namespace().into(),
            name: name.into(),
            index: pod.annotation(INDEX_ANNOTATION).map(String::from),
            secret: pod.annotation(SECRET_ANNOTATION).map(|name| name.trim().into()),
        }
    }

    /// That of any pod that a template gives.
    pub fn of_template(maker: Maker, is_indexed: bool) -> Self {
        let [job_id, namespace, name] = ["job", "namespace", "pod"].map(String::from);
        Self { maker, job_id, namespace, name, index: is_indexed.then(|| "0".into()), secret: None }
    }

    pub fn of_job(job: &JobSpec) -> Self {
        Self::of_template(Maker::of_job(job), job.completion_mode.as_deref() == Some("Indexed"))
    }

    /// A pod that replaces another has the same folder wherever something tells that it does.
    fn folder(&self) -> Option<String> {
        match (&self.index, self.maker) {
            (Some(index), _) => Some(format!("index-{}", index.parse::<u32>().unwrap_or_default())),
            (_, Maker::Job { has_several: true, .. } | Maker::Replicas) => Some(self.name.clone()),
            _ => None,
        }
    }

    fn submission(&self, spec: &PodSpec, is_shared: bool) -> Submission {
        let mut submission =
            Submission::default().with(JOB_ID, &self.job_id).with(POD_NAMESPACE, &self.namespace);
        if !is_shared {
            submission = submission.with(POD_NAME, &self.name);
            submission.variables.extend(self.index.clone().map(|it| (COMPLETION_INDEX.into(), it)));
        }
        let PodSecurityContext { fs_group, fs_group_change_policy, se_linux_options, .. } =
            spec.security_context.clone().unwrap_or_default();
        let ownership = PodSecurityContext {
            fs_group,
            fs_group_change_policy,
            se_linux_options,
            ..Default::default()
        };
        let claims = mounts_of(spec).into_iter().filter_map(|mount| mount.claim).collect();
        let folder = self.folder().filter(|_| !is_shared);
        submission.pod = Some(PodTerms {
            claims,
            ownership,
            folder,
            secret: self.secret.clone(),
            ..PodTerms::default()
        });
        submission
    }
}

impl Maker {
    fn of_job(job: &JobSpec) -> Self {
        let has_several = job.completions.or(job.parallelism).unwrap_or(1) > 1;
        Self::Job { has_several, has_success_policy: job.success_policy.is_some() }
    }
}

/// The directives in an annotation. A line that starts with `#` and looks like none is a comment.
pub fn lines_of(annotation: &str) -> Vec<String> {
    // YAML's `>` joins a comment and the directives after it, which must not vanish with it.
    let hides_directive = |line: &str| line.split_whitespace().skip(2).any(|it| it == MARKER);
    let lines = annotation.lines().filter(|it| !script::is_comment(it) || hides_directive(it));
    let lines = Vec::from_iter(lines).join("\n");
    let mut directives = script::from_option(&lines);
    directives.retain(|it| it != MARKER);
    directives
}

impl PodRequest {
    pub fn read(
        rule_sets: &[DWDirectiveRule],
        lines: &[String],
        spec: &PodSpec,
        origin: &Origin,
    ) -> Result<Self, Vec<Mistake>> {
        if lines.is_empty() {
            return Err(vec![Mistake { directive: 0, problem: Problem::Empty }]);
        }
        if let Some(directive) = lines.iter().position(|it| script::is_comment(it)) {
            return Err(vec![Mistake { directive, problem: Problem::InComment }]);
        }
        let part = |places: Vec<usize>, is_shared| {
            Part::read(rule_sets, lines, places, origin.submission(spec, is_shared))
        };
        let whole = part(Vec::from_iter(0..lines.len()), false)?;
        let is_shared = |index| is_job_wide_scratch(&whole.directives, index);
        let mut mistakes = whole.claim_mistakes(spec);
        let mut shared = Vec::new();
        for (directive, request) in whole.directives.all() {
            let storages = match request {
                Request::Copy(copy) => Vec::from_iter(
                    [&copy.source, &copy.destination].into_iter().filter_map(Location::directive),
                ),
                _ => vec![directive],
            };
            let sharing = storages.iter().filter(|it| is_shared(**it)).count();
            let is_result = matches!(request, Request::Copy(it) if it.direction == Direction::Out);
            let problem = match (request, origin.maker) {
                (Request::Container(_), _) => Some(Problem::Container),
                (Request::Scratch(it), _) if it.storage_type == StorageType::Raw => {
                    Some(Problem::Raw)
                }
                _ if !request.requires().is_empty() => Some(Problem::Offload),
                (_, Maker::Nothing) => None,
                _ if sharing == 0 => None,
                (Request::Scratch(_), Maker::Pipeline | Maker::Replicas) => {
                    Some(Problem::Unshareable)
                }
                _ if sharing < storages.len() => Some(Problem::AcrossWorkflows),
                (_, Maker::Job { has_success_policy: true, .. }) if is_result => {
                    Some(Problem::SuccessPolicy)
                }
                _ => {
                    shared.push(directive);
                    None
                }
            };
            mistakes.extend(problem.map(|problem| Mistake { directive, problem }));
        }
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        let own = Vec::from_iter((0..lines.len()).filter(|it| !shared.contains(it)));
        let shared = (!shared.is_empty()).then(|| part(shared, true)).transpose()?;
        Ok(Self { own: part(own, false)?, shared })
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        [&self.own].into_iter().chain(&self.shared)
    }

    /// Whether the pod's success depends on what happens after its containers have ended.
    pub fn has_results(&self) -> bool {
        self.parts().any(|part| part.directives.has_results() || part.manages_persistent())
    }
}

fn is_job_wide_scratch(directives: &Directives, index: usize) -> bool {
    matches!(directives.request(index), Ok(Request::Scratch(it)) if Layout::of(it.storage_type.into()).is_job_wide())
}

impl Part {
    fn read(
        rule_sets: &[DWDirectiveRule],
        all: &[String],
        places: Vec<usize>,
        submission: Submission,
    ) -> Result<Self, Vec<Mistake>> {
        let lines = Vec::from_iter(places.iter().map(|&place| all[place].clone()));
        let faults = review(rule_sets, &lines, submission.clone()).into_iter();
        let mistakes = Vec::from_iter(faults.map(|(index, fault)| Mistake {
            directive: places[index],
            problem: Problem::Directive(fault),
        }));
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        let mut part = Self { directives: Directives::submitted(lines, submission), places };
        // The holder mounts only the claims that are used.
        let paths = part.outside_paths();
        if let Some(terms) = &mut part.directives.submission.pod {
            let used = paths.iter().filter_map(|path| terms.claim_holding(&path.path));
            let used = Vec::from_iter(used.map(|(_, claim)| claim.clone()));
            terms.claims.clear();
            for claim in used {
                if !terms.claims.contains(&claim) {
                    terms.claims.push(claim);
                }
            }
        }
        Ok(part)
    }

    pub fn terms(&self) -> PodTerms {
        self.directives.submission.pod.clone().unwrap_or_default()
    }

    pub fn saving(&self) -> Option<save_kept::SaveKept> {
        save_kept::find(&self.directives.lines, &self.directives.submission)?.1.ok()
    }

    /// Whether it makes, destroys or saves storage that outlasts it.
    pub fn manages_persistent(&self) -> bool {
        let first = self.directives.request(0);
        matches!(first, Ok(Request::Create(_) | Request::Destroy { .. })) || self.saving().is_some()
    }

    /// Its paths that lie in none of its storage, and in no object store.
    pub fn outside_paths(&self) -> Vec<OutsidePath> {
        let mut found = Vec::new();
        for (index, request) in self.directives.all() {
            let Request::Copy(copy) = request else { continue };
            for (end, is_written) in [(&copy.source, false), (&copy.destination, true)] {
                if let Location::Global(path) = end {
                    found.push(OutsidePath {
                        directive: self.places[index],
                        path: path.clone(),
                        is_written,
                    });
                }
            }
        }
        found.extend(self.directives.datasets().map(|(index, dataset)| OutsidePath {
            directive: self.places[index],
            path: dataset.source.clone(),
            is_written: false,
        }));
        let saved_to = self.saving().and_then(|it| it.destination);
        let path = saved_to.map(|path| self.terms().on_node(&path));
        found.extend(path.map(|path| OutsidePath { directive: 0, path, is_written: true }));
        found.retain(|it| !warren_mover::s3::is_address(&it.path));
        found
    }

    /// A path has to mean in the claim what it means in the pod's containers.
    fn claim_mistakes(&self, spec: &PodSpec) -> Vec<Mistake> {
        let (terms, mounts) = (self.terms(), mounts_of(spec));
        let each = self.outside_paths().into_iter().filter_map(
            |OutsidePath { directive, path, is_written }| {
                let (_, claim) = terms.claim_holding(&path)?;
                let holding = mounts.iter().filter(|it| {
                    it.path.len() >= claim.mount_path.len()
                        && paths::beneath(&it.path, pod::in_container(&path)).is_some()
                });
                let is_same =
                    |it: &ClaimMount| (&it.claim, &it.sub_path) == (&claim.claim, &claim.sub_path);
                let at = claim.mount_path.clone();
                let problem = if let Some(other) =
                    holding.clone().find(|it| !it.claim.as_ref().is_some_and(is_same))
                {
                    Problem::Ambiguous(other.path.clone())
                } else if holding.clone().any(|it| it.has_expression) {
                    Problem::SubPathExpr(at)
                } else if is_written && claim.is_read_only {
                    Problem::ReadOnly(at)
                } else {
                    return None;
                };
                Some(Mistake { directive, problem })
            },
        );
        each.collect()
    }
}

pub struct OutsidePath {
    pub directive: usize,
    /// As a node names it.
    pub path: String,
    pub is_written: bool,
}

struct Mounted {
    path: String,
    claim: Option<ClaimMount>,
    has_expression: bool,
}

/// What the pod's containers mount, with what is writable last, as the last of equals is chosen.
fn mounts_of(spec: &PodSpec) -> Vec<Mounted> {
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let mounts = containers.flat_map(|it| it.volume_mounts.iter().flatten());
    let mut all = Vec::from_iter(mounts.map(|mount| {
        let path = paths::normalise(&mount.mount_path).unwrap_or_default();
        let path = path.trim_end_matches('/').to_owned();
        let volume = spec.volumes.iter().flatten().find(|it| it.name == mount.name);
        let claim =
            volume.and_then(|it| it.persistent_volume_claim.as_ref()).map(|source| ClaimMount {
                claim: source.claim_name.clone(),
                mount_path: path.clone(),
                sub_path: mount.sub_path.clone().filter(|it| !it.is_empty()),
                is_read_only: [source.read_only, mount.read_only].contains(&Some(true)),
            });
        Mounted { path, claim, has_expression: mount.sub_path_expr.is_some() }
    }));
    all.sort_by_key(|it| it.claim.as_ref().is_some_and(|claim| !claim.is_read_only));
    all
}

/// The words with which admission refuses a pod for `problem`.
pub fn blame(lines: &[String], directive: usize, problem: &dyn std::fmt::Display) -> String {
    match lines.get(directive) {
        Some(line) => format!("{DIRECTIVES_ANNOTATION}: {problem}, in {line:?}"),
        None => format!("{DIRECTIVES_ANNOTATION}: {problem}"),
    }
}
