//! Admission of container profiles.

use warren_api::nnf::NnfContainerProfile;
use warren_directive::container::GLOBAL_PREFIX;
use warren_kit::policy::Policy;

/// `is_original` passes over a job's pinned copy.
pub fn profiles(is_original: String) -> Policy {
    let data = |path: &str| format!("object.data.?{}", path.replace('.', ".?"));
    let has = |path: &str| format!("{}.hasValue()", data(path));
    let is_positive = |path: &str| format!("{}.orValue(0) > 0", data(path));
    let fault = |path: &str, when: String| format!("({when} ? ['data.{path}'] : [])");

    let launcher = "mpiReplicaSpecs.Launcher.template.spec";
    let worker = "mpiReplicaSpecs.Worker.template.spec";
    let pods = [("spec", "spec".to_owned())]
        .into_iter()
        .chain([launcher, worker].map(|pod| ("mpiSpec", format!("mpiSpec.{pod}"))));
    let empty_pods = pods.map(|(kind, pod)| {
        let containers = data(&format!("{pod}.containers"));
        fault(&pod, format!("{} && size({containers}.orValue([])) == 0", has(kind)))
    });
    let is_timed = ["preRunTimeoutSeconds", "postRunTimeoutSeconds"].map(is_positive).join(" || ");
    let deadlines = ["spec.activeDeadlineSeconds", "mpiSpec.runPolicy.activeDeadlineSeconds"]
        .map(|path| fault(path, format!("{} && ({is_timed})", has(path))));
    let retries = "mpiSpec.runPolicy.backoffLimit";

    Policy::new("container-profiles")
        .for_kind::<NnfContainerProfile>()
        .only_if("not-a-copy", is_original)
        .only_if("edited", "oldObject == null || object.data != oldObject.data")
        .refuse(
            format!("{} == {} ? ['data'] : []", has("spec"), has("mpiSpec")),
            "must have either spec or mpiSpec",
        )
        .refuse(empty_pods.collect::<Vec<_>>().join(" + "), "must have a container")
        .refuse(
            deadlines.join(" + "),
            "may be set only if preRunTimeoutSeconds and postRunTimeoutSeconds are 0",
        )
        .refuse(
            fault(retries, format!("{} && {}", has(retries), is_positive("retryLimit"))),
            "may not be set along with retryLimit",
        )
        .refuse(
            format!(
                "{}.orValue([]).filter(s, s.?pvcMode.orValue('') != '' && \
                 !s.name.startsWith('{GLOBAL_PREFIX}')).map(s, s.name)",
                data("storages")
            ),
            &format!("may not have a pvcMode, which is only for {GLOBAL_PREFIX} storages"),
        )
}
