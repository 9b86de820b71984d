//! Jobs whose results, pods, agents and kubelets fail.

use serde_json::{Value, json};

use super::jobs::{SAVE, SCRATCH};
use super::site::{PAUSE, Site, TEAM, claim_spec, job, mounting, name_of, on, with_claim};
use crate::kubelet::{NODE, USER};
use crate::support::assert_holds;

pub fn results_that_cannot_be_saved_fail_the_job_and_are_kept(site: &Site) {
    site.start(
        "train",
        job(&[SCRATCH, SAVE], &format!("{PAUSE}; echo weights >$DW_JOB_scratch/model")),
    );
    let missing = "copy_in source=/srv/share/in/corpse destination=$DW_JOB_scratch";
    site.start("early", job(&[SCRATCH, missing], "echo ran"));
    // A pod that fails by itself is tried again, and each attempt's files are saved.
    let mut twice = job(&[SCRATCH, SAVE], "hostname >$DW_JOB_scratch/model; exit 3");
    twice["spec"]["backoffLimit"] = 1.into();
    site.start("twice", twice);

    let pod = site.await_pause("train");
    site.node.sh("install -d -m 755 /srv/share/out/train");
    site.release(&pod);
    assert!(!site.completes("train"));
    assert_eq!(site.pods_of("train").len(), 1);
    let kept = site
        .api
        .await_any("PersistentStorageInstance", |it| it["spec"]["kept"]["jobID"] == "train");
    let advice = format!("#DW save_kept name={}", name_of(&kept));
    assert_holds(&site.log("train", "warren-results"), &advice);
    assert_holds(&site.await_event("Job", "train", "ResultsNotSaved"), "permission denied");
    assert_holds(&site.node.sh(&format!("warren why job/{TEAM}/train || true")), name_of(&kept));

    site.node.sh(&format!("chown {USER} /srv/share/out/train"));
    site.run("save", job(&[&advice[4..]], ":"));
    assert_eq!(site.read("out/train/model"), "weights\n");

    assert!(!site.completes("early"));
    let [pod] = &site.pods_of("early")[..] else { panic!("it was tried again") };
    assert_holds(pod["status"]["message"].as_str().unwrap(), "corpus");
    assert!(!site.completes("twice"));
    let saved = ["model", "job-twice/*/model"]
        .map(|it| site.node.sh(&format!("cat /srv/share/out/twice/{it}")));
    let pods = site.pods_of("twice");
    assert!(
        pods.len() == 2 && pods.iter().all(|it| saved.contains(&name_of(it).into())),
        "{saved:?}"
    );
}

pub fn a_pod_that_is_stopped_has_its_results_saved(site: &Site) {
    site.api
        .create(
            &format!("PersistentVolumeClaim/{TEAM}/data"),
            json!({ "spec": claim_spec("10Mi") }),
        )
        .unwrap();
    let state = "checkpoint source=$DW_JOB_scratch/state destination=/data/state every=1s";
    let save = "copy_out source=$DW_JOB_scratch/model destination=/data/$POD_NAME/";
    let latest = "copy_out source=$DW_JOB_scratch/model destination=/data/latest/";
    let work = format!(
        "cd $DW_JOB_scratch; mkdir -p state; echo step >>state/log; {PAUSE}; cp state/log model"
    );
    site.start("evicted", with_claim(job(&[SCRATCH, state, save, latest], &work), "data"));
    // Its last write comes after its pod has gone, and it has neither the user's variables nor a handler.
    let stubborn = "cd $DW_JOB_scratch; touch .paused; exec env -i sh -c 'while :; do echo more >>model; sleep 0.1; done'";
    let mut forced = job(&[SCRATCH, SAVE], stubborn);
    (
        forced["spec"]["backoffLimit"],
        forced["spec"]["template"]["spec"]["terminationGracePeriodSeconds"],
    ) = (json!(0), json!(3));
    site.start("forced", forced);

    let first = site.await_pause("evicted");
    // A round that came before the container's start has succeeded too, with nothing to save.
    site.api.await_any("Workflow", |it| {
        let record = it["metadata"]["annotations"]["warren.internal/submission"].as_str();
        let record: Value = serde_json::from_str(record.unwrap_or("{}")).unwrap();
        let mut checkpoints = record["checkpoints"].as_object().into_iter().flatten();
        checkpoints.any(|(_, it)| it["saved"] != 0)
    });
    let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name_of(&first) } });
    let path = format!("/api/v1/namespaces/{TEAM}/pods/{}/eviction", name_of(&first));
    site.api.send("POST", &path, eviction).unwrap();

    let pod = site.await_pause("forced");
    let path = format!("Pod/{TEAM}/{}", name_of(&pod));
    site.api.patch(&path, json!({ "metadata": { "finalizers": Value::Null } })).unwrap();
    site.kubectl(&format!(
        "delete pod {} --force --grace-period=0; kubectl -n {TEAM} delete job forced",
        name_of(&pod)
    ));
    site.api.await_any("JobRecord", |it| {
        it["spec"]["jobID"] == "forced" && it["spec"]["outcome"] == "CommandFailed"
    });
    assert!(site.read("out/forced/model").starts_with("more\n"));

    let second = site.await_pause("evicted");
    site.release(&second);
    assert!(site.completes("evicted"));
    let read =
        format!("cd /data; cat {}/model {}/model latest/model", name_of(&first), name_of(&second));
    assert_eq!(
        site.run("read", with_claim(job(&[], &read), "data")),
        "stopped\nstep\nstep\nstep\nstep"
    );
}

pub fn a_job_outlasts_its_agent_its_kubelet_and_the_operator(site: &Site) {
    let work =
        format!("echo before >$DW_JOB_scratch/model; {PAUSE}; echo after >>$DW_JOB_scratch/model");
    let ephemeral =
        json!({ "ephemeral": { "volumeClaimTemplate": { "spec": claim_spec("10Mi") } } });
    let both =
        mounting(job(&[SCRATCH, SAVE], &format!("{work}; touch /data/x")), "/data", ephemeral);
    site.start("train", on(NODE, both));
    let pod = site.await_pause("train");
    let agent = format!(
        "-n warren-system -l app.kubernetes.io/name=warren-agent --field-selector spec.nodeName={NODE}"
    );
    site.node.sh(&format!(
        "kubectl delete pod {agent}; kubelet-daemon stop kubelet; kubelet-daemon start kubelet"
    ));
    site.node.wait_until(&format!("kubectl wait pod {agent} --for=condition=Ready --timeout=5s"));

    // With no operator, only pods that have directives are held up.
    let operators = "kubectl -n warren-system scale deployment/warren-operator --replicas";
    site.node.sh(&format!("{operators}=0"));
    site.node
        .wait_until("left=$(kubectl -n warren-system get pods -o name); ! grep operator <<<$left");
    site.release(&pod);
    let refusal = site.api.create(&format!("Job/{TEAM}/no"), job(&[SCRATCH], ":")).unwrap_err();
    assert_holds(&refusal, "failed calling webhook");
    assert_eq!(site.run("plain", job(&[], "echo ran")), "ran");
    site.await_pod("train", |it| {
        it["status"]["containerStatuses"].to_string().contains("Completed")
    });
    assert_eq!(site.api.get(&format!("Job/{TEAM}/train"))["status"]["active"], 1);
    site.node.sh(&format!("{operators}=2"));
    assert!(site.completes("train"));
    assert_eq!(
        (site.read("out/train/model"), site.pods_of("train").len()),
        ("before\nafter\n".into(), 1)
    );
    site.await_service();
    assert_eq!(site.run("next", on(NODE, job(&[SCRATCH], "stat -f -c %T $DW_JOB_scratch"))), "xfs");
}
