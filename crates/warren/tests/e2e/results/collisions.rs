//! Jobs whose results go to one place.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use crate::interruptions::Background;
use crate::run::{COPY_OUT, result};
use crate::support::{Cluster, Job, SCRATCH, assert_holds};

/// Where a job has said that its results are.
fn diverted_to(said: &str) -> Option<&str> {
    Some(said.split_once("the results are in ")?.1.split([',', ' ']).next().unwrap())
}

pub fn jobs_that_copy_to_one_place_at_once_are_all_kept_whole(cluster: &Cluster) {
    let copy_out = "copy_out source=$DW_JOB_scratch/results destination=@/out/";
    let start = |number| {
        let shell = format!(
            "mkdir results; for n in $(seq 200); do echo {number} > results/$n; done; echo ready >&2; read -r _ || true"
        );
        Background::start(&mut cluster.job(&[], &[SCRATCH, copy_out], &shell))
    };
    let mut jobs = [0, 1, 2].map(start);
    jobs.iter_mut().for_each(|job| drop(job.hear("ready")));
    jobs.iter_mut().for_each(Background::close_input);
    let usual = cluster.data(&format!("out/{}-0/results", cluster.node()));
    for (number, job) in jobs.into_iter().enumerate() {
        let said = job.finish().ends(0).stderr;
        let files = fs::read_dir(diverted_to(&said).map_or(usual.clone(), Into::into)).unwrap();
        let contents =
            Vec::from_iter(files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()));
        assert_eq!(contents, vec![format!("{number}\n"); 200], "{said}");
    }
    assert_eq!(fs::read_dir(cluster.data("out")).unwrap().count(), 3);
}

pub fn a_job_replaces_only_what_it_may(cluster: &Cluster) {
    let diverted = |said: &str| fs::read_to_string(diverted_to(said).unwrap()).unwrap();
    cluster.run(&[SCRATCH, COPY_OUT], "echo first > result").ends(0);
    cluster.run(&[SCRATCH, COPY_OUT], "echo good > result").ends(0);
    assert_eq!(result(cluster), "good\n", "a rerun replaces the last run's output");

    let failed = cluster.run(&[SCRATCH, COPY_OUT], "nosuchsim > result").ends(127);
    let failed = failed.says("a job that has failed replaces no earlier results");
    assert_eq!([result(cluster), diverted(&failed.stderr)], ["good\n", ""]);

    let second = "copy_out source=$DW_JOB_scratch/b/result destination=@/out/";
    let both =
        cluster.run(&[SCRATCH, COPY_OUT, second], "mkdir b; echo a > result; echo b > b/result");
    assert_eq!([result(cluster), diverted(&both.ends(0).stderr)], ["a\n", "b\n"]);

    // This job waits in a queue while its input arrives, as one of a chain does.
    let folder = format!("out/{}-0", cluster.node());
    let copy_in = format!("copy_in source=@/{folder}/result destination=$DW_JOB_scratch");
    let job = Job::submit(cluster, "chained", &[SCRATCH, &copy_in, COPY_OUT]);
    job.go(&["Proposal"]);
    cluster.write(&format!("{folder}/result"), "step 1");
    job.go(&Job::STATES[1..4]);
    fs::write(job.mount(&cluster.node(), "DW_JOB_scratch").join("result"), "step 2").unwrap();
    job.go(&Job::STATES[4..6]);
    job.finish();
    assert_eq!(result(cluster), "step 2");
}

pub fn the_computes_of_a_job_stay_together(cluster: &Cluster) {
    let computes = [("compute-00", "rabbit-0-0"), ("compute-02", "rabbit-1-0")];
    // Something arrives in the second compute's place only, while the job runs.
    let run = |arrival: &str| {
        cluster.empty_data();
        let job = Job::submit(
            cluster,
            "wide",
            &[SCRATCH, "copy_out source=$DW_JOB_scratch/ destination=@/out/"],
        );
        job.go(&["Proposal"]);
        job.run_on(&computes.map(|(compute, _)| compute));
        job.go(&Job::STATES[1..4]);
        for (compute, _) in computes {
            fs::write(job.mount(compute, "DW_JOB_scratch").join("result"), compute).unwrap();
        }
        cluster.write(&format!("out/rabbit-1-0/{arrival}"), "another job's");
        job.go(&["PostRun", "DataOut"]);
        let made = cluster
            .api
            .list("NnfDataMovement")
            .into_iter()
            .map(|it| it["spec"]["checkOnly"].to_string());
        assert_eq!(BTreeSet::from_iter(made), [json!(null).to_string()].into(), "no check is left");
        let last_words = job.go(&["Teardown"])["message"].take();
        cluster.api.delete(&job.path);
        assert_eq!(cluster.read(&format!("out/rabbit-1-0/{arrival}")), "another job's");
        last_words
    };

    assert_holds(
        run("result").as_str().unwrap(),
        &cluster.expand("the results are in @/out/job-1/"),
    );
    for (compute, folder) in computes {
        assert_eq!(cluster.read(&format!("out/job-1/{folder}/result")), compute);
    }
    assert!(!cluster.data("out/rabbit-0-0").exists());

    assert_eq!(run("unrelated"), json!(null));
    for (compute, folder) in computes {
        assert_eq!(cluster.read(&format!("out/{folder}/result")), compute);
    }
}
