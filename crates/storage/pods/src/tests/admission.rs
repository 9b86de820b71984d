//! What an annotation may ask for, as whom, and what the pod is given for it.

use std::sync::Arc;

use k8s_openapi::api::batch::v1::JobSpec;
use k8s_openapi::api::core::v1::Pod;
use proptest::prelude::*;
use serde_json::{Value, json};
use warren_api::lustre::LustreFileSystem;
use warren_api::site::StorageGrantSpec;
use warren_directive::copy::Direction;
use warren_directive::shipped;
use warren_meta::Key;
use warren_plan::kept::KUBERNETES;
use warren_plan::names::NOBODY;

use super::{SCRATCH, owned_by, pod, read};
use crate::grant::{Identity, Site};
use crate::injection::{Injection, add_failure_rule, room_for};
use crate::request::{Origin, PodRequest, Problem, lines_of};

const SHARED: &str = "jobdw type=shared capacity=1GiB name=work";
const SAVE: &str = "copy_out source=$DW_JOB_scratch destination=/data/out";

fn authorize(grant: Value, pod: &Pod, directives: &[&str]) -> Result<Identity, String> {
    let file_systems = ["/lus", "/lus/inner", "/home"].map(|root| {
        let mut file_system = LustreFileSystem::default();
        file_system.spec.mount_root = root.into();
        Arc::new(file_system)
    });
    let grant: StorageGrantSpec = serde_json::from_value(grant).unwrap();
    let site =
        Site { namespace: "team", grant: &grant, file_systems: &file_systems, instance: &|_| None };
    let request = read(pod, directives).unwrap();
    site.authorize(&request, pod.spec.as_ref().unwrap()).map_err(|(_, denial)| denial.to_string())
}

fn inject(pod: &mut Pod, directives: &[&str]) {
    let (request, identity) =
        (read(pod, directives).unwrap(), authorize(json!({}), pod, directives).unwrap());
    let injection = Injection {
        request: &request,
        identity: &identity,
        image: "w",
        workflow: "wf".into(),
        nodes: Vec::new(),
        caches: Vec::new(),
    };
    injection.apply(pod).unwrap();
}

#[test]
fn an_annotation_reads_the_same_however_it_is_typed() {
    let expected = ["#DW jobdw a=1", "#DW copy_in b=2"];
    for text in [
        "#DW jobdw a=1\n#DW copy_in b=2\n",
        "\u{feff}#DW jobdw a=1\r\n\r\n  #DW copy_in b=2  \r\n",
        "#DW jobdw a=1 #DW copy_in b=2\n",
        "# the scratch\njobdw a=1\n##DW copy_out c=3\ncopy_in b=2",
    ] {
        assert_eq!(lines_of(text), expected, "{text:?}");
    }
    let doubtful =
        read(&pod(json!({})), &[SCRATCH, "# DW copy_out source=$DW_JOB_scratch destination=/data"]);
    assert_eq!(doubtful.err().unwrap()[0].directive, 1);
}

#[test]
fn what_a_pod_cannot_have_is_refused() {
    let (job, replicas) = (owned_by("batch/v1", "Job"), owned_by("kubeflow.org/v1", "PyTorchJob"));
    let mounts = |mounts: Value| json!({ "spec": { "containers": [{ "name": "a", "volumeMounts": mounts }] } });
    let data = json!({ "name": "data", "mountPath": "/data" });
    let cases = [
        (json!({}), vec!["# only a comment"], Problem::Empty),
        (json!({}), vec!["jobdw type=raw capacity=1GiB name=aa"], Problem::Raw),
        (json!({}), vec!["container name=aa profile=bb"], Problem::Container),
        (json!({}), vec!["persistentdw name=aa requires=copy-offload"], Problem::Offload),
        (replicas, vec![SHARED], Problem::Unshareable),
        (
            job,
            vec![SCRATCH, SHARED, "copy_out source=$DW_JOB_scratch destination=$DW_JOB_work"],
            Problem::AcrossWorkflows,
        ),
        (
            mounts(json!([{ "name": "data", "mountPath": "/data", "readOnly": true }])),
            vec![SCRATCH, SAVE],
            Problem::ReadOnly("/data".into()),
        ),
        (
            mounts(json!([{ "name": "data", "mountPath": "/data", "subPathExpr": "$(A)" }])),
            vec![SCRATCH, SAVE],
            Problem::SubPathExpr("/data".into()),
        ),
        (
            mounts(json!([data, { "name": "tmp", "mountPath": "/data/out" }])),
            vec![SCRATCH, SAVE],
            Problem::Ambiguous("/data/out".into()),
        ),
    ];
    for (changes, directives, expected) in cases {
        let mistakes = read(&pod(changes), &directives).err().unwrap();
        assert_eq!(Vec::from_iter(mistakes.into_iter().map(|it| it.problem)), [expected]);
    }
}

#[test]
fn a_pods_results_have_a_folder_only_if_it_has_siblings_and_does_not_name_itself() {
    let indexed = |mut changes: Value| {
        changes["metadata"]["annotations"] =
            json!({ "batch.kubernetes.io/job-completion-index": "7" });
        changes
    };
    let job = || owned_by("batch/v1", "Job");
    let cases = [
        (json!({}), 1, "$JOB_ID", "/pod/data/train-x", None),
        (job(), 1, "$JOB_ID", "/pod/data/train", None),
        (job(), 2, "$JOB_ID", "/pod/data/train", Some("train-x")),
        (job(), 2, "$POD_NAME", "/pod/data/train-x", None),
        (indexed(job()), 9, "$POD_NAMESPACE", "/pod/data/team", Some("index-7")),
        (indexed(job()), 9, "$JOB_COMPLETION_INDEX", "/pod/data/7", None),
        (owned_by("apps/v1", "StatefulSet"), 1, "a", "/pod/data/a", Some("train-x")),
        (owned_by("argoproj.io/v1alpha1", "Workflow"), 1, "a", "/pod/data/a", None),
    ];
    for (changes, completions, name, path, folder) in cases {
        let (pod, job) =
            (pod(changes), JobSpec { completions: Some(completions), ..JobSpec::default() });
        let lines = lines_of(&format!(
            "{SCRATCH}\ncopy_out source=$DW_JOB_scratch destination=/data/{name}"
        ));
        let origin = Origin::of_pod(&pod, Some(&job));
        let request =
            PodRequest::read(&[shipped::rules()], &lines, pod.spec.as_ref().unwrap(), &origin)
                .unwrap();
        let (_, copy) = request.own.directives.copies(Direction::Out).next().unwrap();
        assert_eq!(
            (copy.destination.path(), copy.subfolder.as_deref(), copy.merges),
            (path, folder, true)
        );
    }
}

#[test]
fn only_the_pods_of_a_job_have_their_shared_storage_apart() {
    let directives = [SCRATCH, SHARED, "copy_out source=$DW_JOB_work destination=/data", SAVE];
    let places = |changes| {
        Vec::from_iter(
            read(&pod(changes), &directives).unwrap().parts().map(|it| it.places.clone()),
        )
    };
    assert_eq!(places(json!({})), [vec![0, 1, 2, 3]]);
    assert_eq!(places(owned_by("batch/v1", "Job")), [[0, 3], [1, 2]]);
    let by_pod = "copy_out source=$DW_JOB_work destination=/data/$POD_NAME";
    assert_eq!(
        read(&pod(owned_by("batch/v1", "Job")), &[SCRATCH, SHARED, by_pod]).err().unwrap()[0]
            .directive,
        2
    );
}

#[test]
fn a_grant_is_needed_for_all_but_scratch_and_claims() {
    let grant = json!({ "userIDs": [1000, 1001], "groupIDs": [500], "fileSystems": ["/lus/"] });
    let from = |path| format!("copy_in source={path} destination=$DW_JOB_scratch");
    let none = json!({});
    let cases = [
        (
            &none,
            json!({ "runAsUser": 0 }),
            "jobdw type=xfs capacity=1GB name=bb".into(),
            Ok((NOBODY, NOBODY, false)),
        ),
        (&none, json!({}), from("/data/a"), Ok((NOBODY, NOBODY, false))),
        (&none, json!({ "runAsUser": 7, "fsGroup": 8 }), from("/data/a"), Ok((7, 7, false))),
        (&none, json!({ "runAsUser": 0 }), from("/data/a"), Err("runs as root")),
        (&none, json!({}), from("/lus/a"), Err("the user 65534")),
        (&none, json!({ "runAsUser": 7 }), "persistentdw name=aa".into(), Err("the user 7")),
        (&grant, json!({}), from("/lus/a"), Ok((1000, 500, true))),
        (
            &grant,
            json!({ "runAsUser": 1001 }),
            "persistentdw name=aa".into(),
            Ok((1001, 500, true)),
        ),
        (&grant, json!({ "runAsUser": 1002 }), from("/lus/a"), Err("the user 1002")),
        (&grant, json!({ "runAsGroup": 0 }), from("/lus/a"), Err("the group 0")),
        (&grant, json!({ "supplementalGroups": [500, 6] }), from("/lus/a"), Err("the group 6")),
        (&grant, json!({ "fsGroup": 6 }), from("/lus/a"), Err("the group 6")),
        (&grant, json!({}), from("/home/a"), Err("granted /home")),
        (&grant, json!({}), from("/lus/inner/a"), Err("granted /lus/inner")),
        (&grant, json!({}), from("/database"), Err("neither in a claim")),
        (&grant, json!({ "runAsUser": u32::MAX }), from("/data/a"), Err("not a valid")),
    ];
    for (grant, context, directive, expected) in cases {
        let pod = pod(json!({ "spec": { "securityContext": context } }));
        match (authorize(grant.clone(), &pod, &[SCRATCH, &directive]), expected) {
            (Ok(it), Ok(expected)) => {
                assert_eq!((it.user, it.group, it.is_granted), expected, "{directive}")
            }
            (Err(denial), Err(expected)) => assert!(denial.contains(expected), "{denial}"),
            (found, _) => panic!("{found:?} for {directive} with {context}"),
        }
    }
    let first = json!([{ "name": "first", "securityContext": { "runAsUser": 0 } }]);
    let preceded = pod(json!({ "spec": { "initContainers": first } }));
    assert!(authorize(grant.clone(), &preceded, &[SCRATCH, &from("/lus/a")]).is_ok());
    let denial = authorize(grant.clone(), &preceded, &["persistentdw name=aa"]).unwrap_err();
    assert!(denial.contains("the user 0 of the container first"), "{denial}");
    let users = json!([7, 8].map(
        |user| json!({ "name": format!("c{user}"), "securityContext": { "runAsUser": user } })
    ));
    let mixed = authorize(
        grant,
        &pod(json!({ "spec": { "containers": users } })),
        &[SCRATCH, &from("/lus/a")],
    );
    assert!(mixed.unwrap_err().contains("different users"));
    let saving = authorize(none, &pod(json!({})), &["save_kept name=kept-1 destination=/lus/a"]);
    assert!(saving.unwrap_err().contains("/lus/a is in a global file system"));
}

#[test]
fn kept_results_are_saved_with_no_grant_unless_they_go_to_persistent_storage() {
    let pod = pod(json!({}));
    let request = read(&pod, &["save_kept name=kept-1"]).unwrap();
    for (owed, is_allowed) in [(&["kept-1"][..], true), (&["kept-1", "corpus"], false)] {
        let lines = Vec::from_iter(owed.iter().map(|it| format!("#DW persistentdw name={it}")));
        let mut kept = warren_plan::kept::stand_in(&Key::new("team", "kept-1"), NOBODY);
        let results = kept.spec.kept.as_mut().unwrap();
        (results.wlm_id, results.directives) = (KUBERNETES.into(), lines);
        let (grant, instance) = (&Default::default(), &|_: &str| Some(Arc::new(kept.clone())));
        let site = Site { namespace: "team", grant, file_systems: &[], instance };
        assert_eq!(site.authorize(&request, pod.spec.as_ref().unwrap()).is_ok(), is_allowed);
    }
}

#[test]
fn a_pod_gets_the_same_when_it_is_admitted_again() {
    let mut first = pod(
        json!({ "spec": { "initContainers": [{ "name": "sidecar", "restartPolicy": "Always" }] } }),
    );
    inject(&mut first, &[SCRATCH, SAVE]);
    let spec = json!(first.spec);
    assert_eq!(
        spec["containers"][0]["env"][0],
        json!({ "name": "DW_JOB_scratch", "value": "/mnt/dw/scratch" })
    );
    assert_eq!(
        (&spec["containers"][1]["name"], &spec["securityContext"]),
        (&json!("warren-results"), &json!({ "runAsUser": NOBODY }))
    );
    assert_eq!(spec["initContainers"][0]["volumeMounts"], Value::Null);
    let mut second = first.clone();
    inject(&mut second, &[SCRATCH, SAVE]);
    assert_eq!(first, second);
}

#[test]
fn a_pod_with_only_scratch_keeps_its_user_and_a_guaranteed_one_its_class() {
    let mut plain = pod(json!({}));
    inject(&mut plain, &[SCRATCH]);
    let spec = json!(plain.spec);
    assert_eq!(
        (&spec["containers"][1], &spec["securityContext"]),
        (&Value::Null, &json!({ "supplementalGroups": [NOBODY] }))
    );

    let all = json!({ "cpu": "2", "memory": "1Gi" });
    let mut container = json!(pod(json!({})).spec)["containers"][0].take();
    container["resources"] = json!({ "limits": all, "requests": all });
    let mut pinned = pod(json!({ "spec": { "containers": [container] } }));
    inject(&mut pinned, &[SCRATCH, SAVE]);
    let added = json!(pinned.spec)["containers"][1]["resources"].take();
    assert_eq!(added["requests"], added["limits"]);
}

#[test]
fn a_pod_claims_the_room_of_all_of_its_own_storage() {
    let room = |directives: &[&str]| room_for(&read(&pod(json!({})), directives).unwrap());
    assert_eq!((room(&[SCRATCH]), room(&[SHARED])), (1 << 30, 1));
    // The second file system has an overhead of its own.
    let both = room(&[SCRATCH, "jobdw type=xfs capacity=1GiB name=other"]) >> 20;
    assert!((2140..2160).contains(&both), "{both}");
}

#[test]
fn warrens_rule_goes_before_a_jobs_own_and_only_once() {
    let own = json!({ "action": "Ignore", "onExitCodes": { "operator": "In", "values": [1] } });
    let job = json!({ "podFailurePolicy": { "rules": [own] }, "template": { "spec": pod(json!({})).spec } });
    let mut job: JobSpec = serde_json::from_value(job).unwrap();
    (0..2).for_each(|_| add_failure_rule(&mut job));
    let actions = job.pod_failure_policy.unwrap().rules.into_iter().map(|rule| rule.action);
    assert_eq!(Vec::from_iter(actions), ["FailJob", "Ignore"]);
}

proptest! {
    #[test]
    fn no_spelling_of_a_path_leaves_a_claim_without_a_grant(
        path in "(/(data|lus|pod|\\.\\.|\\.||d\\*|\\$JOB_ID)){1,6}",
    ) {
        let (pod, copy) = (pod(json!({})), format!("copy_in source={path} destination=$DW_JOB_scratch"));
        if let Ok(request) = read(&pod, &[SCRATCH, &copy])
            && authorize(json!({}), &pod, &[SCRATCH, &copy]).is_ok()
        {
            let source = &request.own.outside_paths()[0].path;
            prop_assert!(format!("{source}/").starts_with("/pod/data/") && !source.contains(".."), "{source}");
        }
    }
}
