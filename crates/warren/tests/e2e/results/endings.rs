//! The ways in which a job can end.

use std::fs;

use serde_json::{Value, json};

use super::{HeldCopies, follow, kept, only_kept, ran};
use crate::persistent;
use crate::run::{COPY_OUT, result};
use crate::support::{Cluster, Job, SCRATCH, assert_holds};

fn delete_in_foreground(cluster: &Cluster, object: &str) {
    cluster.kubectl(&["delete", "--cascade=foreground", "--wait=false", object]).ends(0);
}

pub fn a_copy_under_way_outlasts_teardown_and_deletion(cluster: &Cluster) {
    let held = HeldCopies::new(cluster);
    let pattern = "copy_out source=$DW_JOB_scratch/* destination=@/out/ profile=held";
    cluster
        .run(&[SCRATCH, pattern], "true")
        .ends(1)
        .says("Proposal failed")
        .says("a pattern needs");
    let endings: [fn(&Cluster, &Job); 2] =
        [|_, job| job.ask("Teardown"), |cluster, _| delete_in_foreground(cluster, "workflow/job")];
    for end in endings {
        cluster.empty_data();
        let job = ran(cluster, "job", &format!("{COPY_OUT} profile=held"));
        job.go(&["PostRun"]);
        job.ask("DataOut");
        held.await_running();
        end(cluster, &job);
        job.hear("so that the results are saved");
        cluster.write("go", "");
        cluster.kubectl(&["delete", "--ignore-not-found", "workflow/job"]).ends(0);
        assert_eq!(result(cluster), "precious");
        cluster.assert_nothing_left();
    }
}

pub fn a_job_that_ran_keeps_what_it_never_copied(cluster: &Cluster) {
    let job = ran(cluster, "job", COPY_OUT);
    let message = job.go(&["Teardown"])["message"].take();
    // A client with upstream's types writes the Workflow back without warren's own field.
    let written = cluster.api.patch(&job.path, json!({ "status": { "warren": null } })).unwrap();
    assert_eq!(written["status"]["warren"]["verdict"]["unsaved"][0]["reason"], "NeverCopied");
    cluster.api.delete(&job.path);
    let name = only_kept(cluster)["name"].take();
    let (name, save) = (name.as_str().unwrap(), "Save them with `warren release");
    assert_holds(
        message.as_str().unwrap(),
        &format!("before its copy_out began. {save} {name} --stage-out`"),
    );
    assert_eq!((cluster.volumes().len(), cluster.mounts().len()), (1, 0));
    let advice = cluster.why(&format!("persistent/{name}"))["blocker"]["advice"].take();
    assert_holds(advice[0]["command"].as_str().unwrap(), &format!("{name} --stage-out"));

    let namesake = Job::submit(cluster, "job", &[SCRATCH]);
    namesake.hear(&format!("has its results kept as {name}"));
    cluster.api.delete(&namesake.path);

    // As the user of a scheduler does it, with no credentials of their own.
    let saving = Job::submit(cluster, "saving", &[&format!("save_kept name={name}")]);
    saving.go(&Job::STATES[..6]);
    saving.finish();
    assert_eq!(result(cluster), "precious");
    cluster.assert_nothing_left();

    cluster.empty_data();
    let job = ran(cluster, "job", COPY_OUT);
    delete_in_foreground(cluster, "workflow/job");
    cluster.api.wait(&job.path, Value::is_null);
    assert_eq!(only_kept(cluster)["reason"], "NeverCopied");
    cluster.call(&["release", "job", "--stage-out"]).ends(0);
    assert_eq!(result(cluster), "precious");
}

pub fn only_a_hurry_gives_results_up(cluster: &Cluster) {
    let hurry = |job: &Job| {
        let spec = json!({ "spec": { "desiredState": "Teardown", "hurry": true } });
        cluster.api.patch(&job.path, spec).unwrap();
        job.outcome("Teardown");
        cluster.api.delete(&job.path);
    };
    let held = HeldCopies::new(cluster);
    let job = ran(cluster, "job", &format!("{COPY_OUT} profile=held"));
    job.go(&["PostRun"]);
    job.ask("DataOut");
    held.await_running();
    hurry(&job);
    cluster.assert_nothing_left();

    // What is kept stays so, through a hurry of its job and of one that was to save it.
    let job = ran(cluster, "job", COPY_OUT);
    job.go(&["Teardown"]);
    hurry(&job);
    let name = only_kept(cluster)["name"].take();
    let saving =
        Job::submit(cluster, "saving", &[&format!("save_kept name={}", name.as_str().unwrap())]);
    saving.go(&Job::STATES[..4]);
    hurry(&saving);
    assert_eq!(only_kept(cluster)["name"], name);
    cluster.call(&["release", "job"]).ends(0).says("This deletes results that exist nowhere else");
    cluster
        .call(&["release", "job"])
        .ends(1)
        .says("there is no workflow or kept storage called job");
}

pub fn a_misspelt_source_is_kept_and_saved_elsewhere(cluster: &Cluster) {
    let misspelt = "copy_out source=$DW_JOB_scratch/reslts destination=@/out/";
    let write = "mkdir results; echo precious > results/a";
    let said =
        cluster.run(&[SCRATCH, misspelt], write).ends(1).says("results").says("Nothing is lost");
    let first_command = said.stderr.lines().find(|line| line.trim().starts_with("warren release"));
    assert_holds(first_command.unwrap(), "--to FOLDER");
    let listed = only_kept(cluster);
    assert_eq!(listed["reason"], "NoSource");
    follow(cluster, &listed["saveCommand"]).ends(0);
    assert_eq!(cluster.read(&format!("rescued/{}-0/results/a", cluster.node())), "precious\n");

    cluster.run(&[SCRATCH, &format!("{misspelt} optional=true")], write).ends(0);
    cluster.write("input", "only staged in");
    let copy_in = "copy_in source=@/input destination=$DW_JOB_scratch";
    cluster.run(&[SCRATCH, copy_in, misspelt], "true").ends(1).says("reslts");
    assert_eq!(kept(cluster), [] as [Value; 0]);
}

pub fn results_on_the_jobs_other_storage_are_kept(cluster: &Cluster) {
    let other = SCRATCH.replace("name=scratch", "name=other");
    let copy_out = "copy_out source=$DW_JOB_scratch/results destination=@/out/";
    let linked = "mkdir results; ln -s $DW_JOB_other/big results/";
    for (shell, cause) in [("true", "no such file"), (linked, "other storage of the job's")] {
        let shell = format!("echo precious > $DW_JOB_other/big; {shell}");
        cluster.run(&[SCRATCH, &other, copy_out], &shell).ends(1).says(cause);
        kept(cluster).iter().for_each(|it| drop(follow(cluster, &it["saveCommand"]).ends(0)));
        assert_eq!(cluster.read(&format!("rescued/{}-0/big", cluster.node())), "precious\n");
        fs::remove_dir_all(cluster.data("rescued")).unwrap();
    }
    cluster.run(&[SCRATCH, &other, &format!("{copy_out} links=keep")], linked).ends(0);
}

pub fn a_failed_copy_is_kept_until_it_is_saved(cluster: &Cluster) {
    // Before the job runs, that is found out at once.
    cluster.write("out", "a file where the folder should be");
    let refused = cluster.run(&[SCRATCH, COPY_OUT], "echo ran").ends(1).says("Setup failed");
    assert_eq!(refused.says("the copy_out of directive 1 could not save the results").stdout, "");
    fs::remove_file(cluster.data("out")).unwrap();

    let other = "copy_out source=$DW_JOB_scratch/log destination=@/logs/";
    let shell =
        cluster.expand("echo precious | tee result > log; touch @/out; echo $DW_WORKFLOW_NAME");
    let ran = cluster.run(&[SCRATCH, other, COPY_OUT], &shell).ends(1).says("Nothing is lost");
    let own_copy = ran.stderr.lines().find(|line| line.trim().starts_with("warren copy")).unwrap();
    cluster.call(&["copy", own_copy.split_whitespace().nth(2).unwrap(), "taken"]).ends(0);
    assert_eq!(cluster.read("taken/result"), "precious\n");
    assert_holds(&cluster.call(&["kept"]).ends(0).stdout, "Kept because a copy_out failed: ");

    let again = ["release", ran.stdout.trim(), "--stage-out"];
    cluster.call(&again).ends(1).says("Nothing is lost");
    fs::remove_file(cluster.data("out")).unwrap();
    // The copy that had succeeded is not made again.
    fs::remove_dir_all(cluster.data("logs")).unwrap();
    cluster.call(&again).ends(0);
    assert_eq!(result(cluster), "precious\n");
    assert!(!cluster.data("logs").exists());
}

pub fn an_expiry_is_exact_or_refused(cluster: &Cluster) {
    persistent::run(cluster, "create_persistent type=xfs capacity=1MiB name=brief");
    let path = "PersistentStorageInstance/default/brief";
    let expire = |time: &str| {
        cluster.api.patch(
            path,
            json!({ "metadata": { "annotations": { "warren.internal/expires": time } } }),
        )
    };
    for unclear in ["7d", "2099-01-31", "2099-01-31T00:00:00"] {
        assert_holds(&expire(unclear).unwrap_err(), "must be a date, a time and a zone");
    }
    expire("2099-02-31T00:00:00Z").unwrap();
    cluster.blames("persistent/brief", ["brief", "it will never expire", ""]);
    expire(&jiff::Timestamp::now().to_string()).unwrap();
    cluster.api.wait(path, Value::is_null);
}
