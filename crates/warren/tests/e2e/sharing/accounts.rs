//! `warren history`, `warren drain`, and the manual pages.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::support::{Cluster, Job, Place, Ran, SCRATCH, assert_holds};

pub fn each_job_leaves_a_record_and_the_oldest_go(cluster: &Cluster) {
    let staging = [
        SCRATCH,
        "copy_in source=@/input destination=$DW_JOB_scratch",
        "copy_out source=$DW_JOB_scratch/result destination=@/out/",
    ];
    cluster.run(&staging, "true").ends(1);
    cluster.write("input", vec![1; 3 << 20]);
    cluster.run(&staging, "head -c 1M input >result").ends(0);
    cluster.run(&[SCRATCH], "exit 3").ends(3);

    let jobs = cluster.report(&["history", "--last", "3"])["jobs"].take();
    assert_eq!([0, 1, 2].map(|at| &jobs[at]["outcome"]), ["CommandFailed", "Completed", "Failed"]);
    let (completed, failed) = (&jobs[1], &jobs[2]);
    let bytes = [
        &completed["storage"][0]["capacityBytes"],
        &completed["stagedIn"]["bytes"],
        &completed["stagedOut"]["bytes"],
    ];
    assert_eq!(bytes, [100 << 20, 3 << 20, 1 << 20]);
    assert!(completed["stagedIn"]["seconds"].as_f64() > Some(0.0), "{completed}");
    if warren_pool::obstacle_to_file_pool().is_none() {
        assert_eq!(completed["storage"][0]["peakBytes"].as_u64().unwrap() >> 20, 4);
    }
    assert_eq!([&failed["unfinishedState"], &failed["cause"]], ["DataIn", "SourceMissing"]);
    let [id, name] = ["jobId", "name"].map(|field| failed[field].as_str().unwrap());
    for words in [id, name, &format!("job/{name}")] {
        let text = cluster.call(&["why", words]).ends(0).stdout;
        assert!(text.starts_with("✗ JobRecord/") && text.contains("no such file"), "{text}");
    }
    let text = cluster.call(&["history", "--failed"]).ends(0).stdout;
    assert!(text.contains(name) && !text.contains(completed["name"].as_str().unwrap()), "{text}");
    // No test on this cluster runs a job as that user.
    assert_eq!(cluster.report(&["history", "--user", "54399"])["jobs"], json!([]));
    assert_holds(&cluster.call(&["status"]).ends(0).stdout, &format!("✗ {name}  failed"));

    cluster.restart("operator", &[("WARREN_HISTORY", "2")]);
    let record = failed["object"].as_str().unwrap();
    cluster.api.wait(record, |it| it.is_null());
    assert_eq!(cluster.report(&["history"])["jobs"][1]["name"], completed["name"]);
    cluster.call(&["why", id]).ends(1).says("`warren history` lists");
    cluster.restart("operator", &[]);
}

pub fn a_drain_names_what_keeps_the_node_and_waits_for_it(cluster: &Cluster) {
    let on_first = |line| cluster.call(&["run", "--node", "compute-00", "--dw", line]);
    on_first("create_persistent type=raw capacity=1MiB name=corpus").ends(0);
    let job = Job::submit(cluster, "running", &[SCRATCH]);
    job.go(&["Proposal"]);
    job.run_on(&["compute-01"]);
    job.go(&Job::STATES[1..4]);

    cluster.call(&["drain", "rabbit-0"]).ends(1).says("--reason");
    cluster
        .call(&["drain", "compute-00", "-r", "x"])
        .ends(1)
        .says("whose storage node is rabbit-0");
    let drained = cluster.report(&["drain", "rabbit-0", "--reason", "a new drive"]);
    let kinds = [0, 1].map(|at| &drained["holdings"][at]["kind"]);
    assert!(kinds == ["job", "persistent"] && drained["isEmpty"] == false, "{drained}");
    cluster.blames(
        "Storage/default/rabbit-0",
        ["Storage/", "drained it: a new drive", "--undo rabbit-0"],
    );
    on_first(SCRATCH).ends(1).says("rabbit-0 is Drained");
    cluster.run(&[SCRATCH], "true").ends(0);
    // Its data can still be copied off.
    on_first("persistentdw name=corpus").ends(0);
    cluster.call(&["drain", "rabbit-0", "--wait", "--timeout", "1s"]).ends(1).says("not empty yet");

    let mut wait = cluster.warren(&["drain", "rabbit-0", "--wait"]);
    let mut waiting = wait.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(waiting.stderr.take().unwrap()).lines().map_while(Result::ok);
    assert!(said.any(|line| line.contains("the job running")));
    job.finish();
    assert!(
        said.any(|line| line.starts_with("Waiting")) && said.next().unwrap().contains("corpus")
    );
    on_first("destroy_persistent name=corpus").ends(0);
    assert_holds(&Ran::from(waiting.wait_with_output().unwrap()).ends(0).stdout, "It is empty");

    assert_holds(
        &cluster.call(&["drain", "--undo", "rabbit-0"]).ends(0).stdout,
        "takes jobs again",
    );
    on_first(SCRATCH).ends(0);
}

pub fn each_command_has_a_manual_page() {
    let place = Place::new(None);
    place.call(&["man", "man1"]).ends(0);
    let help = place.call(&["--help"]).ends(0).stdout;
    let commands =
        help.lines().skip_while(|it| *it != "Commands:").skip(1).take_while(|it| !it.is_empty());
    for command in
        commands.filter_map(|line| line.split_whitespace().next()).filter(|it| *it != "help")
    {
        assert_holds(&place.read(&format!("man1/warren-{command}.1")), "Examples:");
    }
    assert!(!fs::exists(place.data("man1/warren-run-watchdog.1")).unwrap());
    place.call(&["man", "man1/warren.1"]).ends(1).says("cannot write the manual pages");
}
