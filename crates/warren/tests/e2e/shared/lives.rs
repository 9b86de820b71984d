//! What a shared file system outlasts.

use serde_json::{Value, json};

use super::{SCRATCH, USER, kill, placement, running, shell};
use crate::results::kept;
use crate::support::{Cluster, Job, assert_holds};

fn master_node(cluster: &Cluster) -> String {
    let servers = cluster.api.list("NnfNodeStorage");
    let is_master = |it: &&Value| it["spec"]["sharedServer"]["master"].is_object();
    servers.iter().find(is_master).unwrap()["metadata"]["namespace"].as_str().unwrap().into()
}

pub fn a_job_outlasts_its_agents_and_its_servers_and_its_results_are_kept(cluster: &Cluster) {
    let save = "copy_out source=$DW_JOB_scratch/out destination=@/";
    let (job, paths) = running(cluster, "hardy", &[SCRATCH, save], "DW_JOB_scratch");
    shell(USER, &paths, "mkdir $A/out; echo first >$A/out/result").ends(0);
    let (master, chunks) = cluster.shared_servers();
    cluster.kill(&format!("agent-{}", cluster.computes()[0]));
    cluster.kill(&format!("agent-{}", cluster.node()));
    shell(USER, &paths, "echo second >>$A/out/result").ends(0);
    assert_holds(&cluster.why(&job.path)["blocker"]["cause"].to_string(), "is not running");

    kill("mfsmaster", &master);
    chunks.iter().for_each(|volume| kill("mfschunkserver", volume));
    cluster.call(&["up"]).ends(0);
    shell(USER, &paths, "mkdir $A/after").ends(0);
    // What a long job leaves if the agent is away: a log that fills the master's volume.
    let fill = "for size in 16M 64K 4K; do while fallocate -l $size $(mktemp $A/changelog.XXXXXX); do :; done; done";
    cluster.kill(&format!("agent-{}", master_node(cluster)));
    let on_master = [master.clone(), master.clone()];
    shell(0, &on_master, fill).says("No space");
    cluster.call(&["up"]).ends(0);
    let await_trim =
        "timeout 60 sh -c 'while ls $A/changelog.??????; do sleep 0.2; done' >/dev/null";
    shell(0, &on_master, await_trim).ends(0);
    shell(USER, &paths, "rmdir $B/after; echo third >>$B/out/result").ends(0);

    job.go(&["PostRun"]);
    job.finish();
    let [kept] = <[_; 1]>::try_from(kept(cluster)).unwrap();
    cluster.call(&["release", "--stage-out", kept["name"].as_str().unwrap()]).ends(0);
    assert_eq!(cluster.read("out/result"), "first\nsecond\nthird\n");
    assert!(!master.exists() && !master.with_added_extension("net").exists());
}

pub fn a_storage_node_that_is_given_up_takes_no_result_that_has_two_copies(cluster: &Cluster) {
    let directives = [
        &format!("{SCRATCH} profile=twice"),
        "copy_out source=$DW_JOB_scratch/result destination=@/",
    ];
    let (job, paths) = running(cluster, "bereft", &directives, "DW_JOB_scratch");
    shell(USER, &paths, "echo twice >$A/result").ends(0);
    let (servers, spared) = (cluster.api.list("NnfNodeStorage"), master_node(cluster));
    let lost =
        &servers.iter().find(|it| it["metadata"]["namespace"] != spared).unwrap()["metadata"];
    let (node, id) =
        (lost["namespace"].as_str().unwrap(), format!("{}-0", lost["uid"].as_str().unwrap()));
    let volume =
        cluster.shared_servers().1.into_iter().find(|it| it.ends_with(format!("server-{id}")));
    cluster.kill(&format!("agent-{node}"));
    kill("mfschunkserver", &volume.unwrap());
    cluster.call(&["abandon", "--storage", "--yes", node]).ends(0);

    job.reach(&["PostRun", "DataOut"]);
    job.finish();
    assert_eq!(cluster.read("result"), "twice\n");
    cluster.call(&["up"]).ends(0);
    cluster
        .api
        .wait(&format!("NnfNode/{node}/nnf-nlc"), |it| it["status"]["unaccounted"].is_array());
    cluster.call(&["pool", node, "--free", &id, "--yes"]).ends(0);
    cluster.api.wait(&format!("Storage/default/{node}"), |it| it["status"]["status"] == "Ready");
}

pub fn persistent_storage_has_two_copies_and_outlasts_its_cluster(cluster: &Cluster) {
    let alone = |name, directive| {
        let job = Job::submit_as(cluster, name, USER, &[directive]);
        job.run_on_once_proposed(&[&cluster.computes()[0]]);
        job.go(&Job::STATES[1..6]);
        job.finish();
    };
    alone("make", "create_persistent type=shared capacity=64MiB name=corpus profile=twice");
    assert_eq!(placement(cluster, "corpus")[1]["allocationSize"], json!(64 << 20));
    let (job, paths) =
        running(cluster, "write", &["persistentdw name=corpus"], "DW_PERSISTENT_corpus");
    shell(USER, &paths, "echo lasting >$A/file").ends(0);
    job.finish();
    for volume in cluster.shared_servers().1 {
        shell(0, &[volume.clone(), volume], "grep -rq lasting $A/chunks").ends(0);
    }

    cluster.call(&["down"]).ends(0);
    assert_eq!(cluster.mounts(), [""; 0]);
    cluster.call(&["up"]).ends(0);
    let (job, paths) = running(
        cluster,
        "read",
        &["persistentdw name=corpus readonly=true"],
        "DW_PERSISTENT_corpus",
    );
    assert_eq!(shell(USER, &paths, "cat $B/file").ends(0).stdout, "lasting\n");
    shell(USER, &paths, "touch $B/more").ends(1).says("Read-only");
    job.finish();
    alone("destroy", "destroy_persistent name=corpus");
}
