//! A pod's author is not trusted.

use serde_json::{Value, json};

use super::jobs::{SAVE, SCRATCH};
use super::site::{PAUSE, Site, TEAM, claim_spec, holds, job, name_of, template, with_claim};
use crate::kubelet::USER;
use crate::support::assert_holds;

const OTHER: &str = "strangers";

fn as_user(user: u32, mut job: Value) -> Value {
    job["spec"]["template"]["spec"]["securityContext"]["runAsUser"] = user.into();
    job
}

pub fn a_namespace_gets_only_what_it_is_granted(site: &Site) {
    site.add_namespace(OTHER);
    site.start("victim", job(&[SCRATCH], PAUSE));
    let refusal = |namespace: &str, job: Value| {
        site.api.create(&format!("Job/{namespace}/no"), job).unwrap_err()
    };
    let saving = || job(&[SCRATCH, SAVE], ":");
    assert_holds(
        &refusal(OTHER, saving()),
        &format!("{OTHER} has not been granted the user {USER}"),
    );
    assert_holds(
        &refusal(TEAM, as_user(1000, saving())),
        "team has not been granted the user 1000",
    );
    assert_holds(&refusal(OTHER, job(&["persistentdw name=corpus"], ":")), "has not been granted");
    let to_claim = "copy_out source=$DW_JOB_scratch/* destination=/data/";
    assert_holds(
        &refusal(OTHER, as_user(0, with_claim(job(&[SCRATCH, to_claim], ":"), "data"))),
        "runs as root",
    );
    assert_holds(
        &refusal(TEAM, job(&[SCRATCH, "copy_in source=/etc destination=$DW_JOB_scratch"], ":")),
        "/etc is neither",
    );

    // A mistake gets the words that `warren check` has for it.
    let mut misspelt = job(&["jobdw type=xfs capacty=1GiB name=scratch"], ":");
    misspelt["metadata"] = json!({ "name": "no" });
    site.write("job.json", misspelt.to_string());
    let checked = site.node.try_sh("warren check -o json /srv/share/job.json").ends(1).stdout;
    let checked: Value = serde_json::from_str(&checked).unwrap();
    assert_holds(&refusal(TEAM, misspelt), checked["problems"][0]["message"].as_str().unwrap());

    let cron = json!({ "spec": { "schedule": "@daily", "jobTemplate": { "spec": job(&["jobdw"], ":")["spec"] } } });
    assert_holds(
        &site.api.create(&format!("CronJob/{TEAM}/no"), cron).unwrap_err(),
        "warren.internal/dw: ",
    );
    let mut misplaced = job(&[], ":");
    misplaced["metadata"] = template(&[SCRATCH], ":")["metadata"].take();
    assert_holds(&refusal(TEAM, misplaced), "move it to the metadata of the pod's template");

    // The node's files are read as the pod's user, and a link leads out of neither a claim nor a scratch.
    site.node.sh("install -m 600 -o 1000 /etc/hosts /srv/share/in/private");
    let steal = "copy_in source=/srv/share/in/private destination=$DW_JOB_scratch";
    let mut stealing = job(&[SCRATCH, steal, SAVE], ":");
    stealing["spec"]["backoffLimit"] = 0.into();
    site.start("steal", stealing);
    site.api
        .create(
            &format!("PersistentVolumeClaim/{OTHER}/data"),
            json!({ "spec": claim_spec("10Mi") }),
        )
        .unwrap();
    let links = "cd $DW_JOB_scratch; ln -s /srv/share/in/corpus absolute; ln -s ../../../srv/share/in/corpus relative
        ln -s /srv/share/out /data/away; echo own >own";
    let away = "copy_out source=$DW_JOB_scratch/own destination=/data/away/";
    let job_of_other =
        with_claim(job(&[SCRATCH, &format!("{to_claim} links=follow"), away], links), "data");
    site.api.create(&format!("Job/{OTHER}/links"), job_of_other).unwrap();

    assert!(!site.completes("steal"));
    assert_holds(&site.await_event("Job", "steal", "StorageFailed"), &format!("as user {USER}"));
    site.api.wait(&format!("Job/{OTHER}/links"), |it| holds(it, "Failed"));
    assert_eq!(site.node.sh("ls /srv/share/out"), "");
    let look =
        with_claim(job(&[], "cd /data; cat own; readlink absolute; readlink relative"), "data");
    site.api.create(&format!("Job/{OTHER}/look"), look).unwrap();
    let kept = site
        .api
        .await_any("PersistentStorageInstance", |it| it["spec"]["kept"]["jobID"] == "links");
    // It counts against nobody's quota, and another namespace knows nothing of it.
    let usage: Value = serde_json::from_str(&site.node.sh("warren usage -o json")).unwrap();
    let charged = usage["users"].as_array().unwrap().iter().filter(|it| it["keptBytes"] != 0);
    assert_eq!(Vec::from_iter(charged.map(|it| &it["id"])), [65534]);
    site.start("peek", job(&[&format!("persistentdw name={}", name_of(&kept))], ":"));
    assert!(!site.completes("peek"));
    let destroy = job(&[&format!("destroy_persistent name={}", name_of(&kept))], ":");
    site.api.create(&format!("Job/{OTHER}/destroy"), destroy).unwrap();

    // A pod of the same namespace cannot mount another's scratch either.
    let victim = site.await_pause("victim");
    let mut thief = with_claim(job(&[], "ls /data"), &format!("{}-warren-dw", name_of(&victim)));
    thief["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into();
    site.start("thief", thief);
    assert_holds(&site.await_event("Pod", "thief", "FailedMount"), "another pod's");

    site.api.wait(&format!("Job/{OTHER}/look"), |it| holds(it, "Complete"));
    let expected = "own\n/srv/share/in/corpus\n../../../srv/share/in/corpus";
    assert_eq!(site.node.sh(&format!("kubectl -n {OTHER} logs job/look")), expected);
    site.api.wait(&format!("Job/{OTHER}/destroy"), |it| holds(it, "Complete"));
}
