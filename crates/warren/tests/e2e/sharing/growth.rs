//! Enlarging persistent storage. The `lvm` pool's growth is tested in the guest.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Cluster, Job, Place, Ran, assert_holds};

fn create(cluster: &Cluster, words: &str) -> Ran {
    cluster.call(&["run", "--dw", &format!("create_persistent name=corpus {words}")])
}

fn within(cluster: &Cluster, shell: &str) -> Ran {
    let shell = format!("cd $DW_PERSISTENT_corpus; {shell}");
    cluster.call(&["run", "--dw", "persistentdw name=corpus", "--", "sh", "-ec", &shell])
}

pub fn storage_grows_between_jobs_and_keeps_its_data(cluster: &Cluster) {
    create(cluster, "type=xfs capacity=100MiB").ends(0);
    within(cluster, "echo precious >text").ends(0);
    for (words, complaint) in [
        ("type=xfs capacity=900MiB", "add grow=true"),
        ("type=xfs capacity=50MiB grow=true", "exists already, as xfs of 100.0 MiB"),
        ("type=raw capacity=900MiB grow=true", "exists already, as xfs"),
        ("type=xfs capacity=3GiB grow=true", "corpus cannot grow, since that needs another"),
    ] {
        create(cluster, words).ends(1).says(complaint);
    }

    let user = Job::submit(cluster, "user", &["persistentdw name=corpus"]);
    user.go(&["Proposal"]);
    user.run_on(&[&cluster.node()]);
    user.go(&Job::STATES[1..4]);
    let grower = Job::submit(
        cluster,
        "grower",
        &["create_persistent name=corpus type=xfs capacity=900MiB grow=true"],
    );
    grower.go(&["Proposal"]);
    grower.ask("Setup");
    grower.hear("the job user to finish with corpus");
    user.finish();
    grower.reach(&["Setup"]);
    grower.finish();

    let drain = |option| cluster.call(&["drain", &cluster.node(), option]).ends(0);
    drain("--reason=fan");
    create(cluster, "type=xfs capacity=950MiB grow=true").ends(1).says("cannot grow while");
    drain("--undo");

    cluster.restart(&format!("agent-{}", cluster.node()), &[]);
    assert_eq!(within(cluster, "fallocate -l 899MiB all; cat text").ends(0).stdout, "precious\n");
    create(cluster, "type=xfs capacity=900MiB").ends(0);
    let shown = cluster.report(&["why", "corpus"])["subject"].take();
    assert!(
        shown["capacityBytes"] == 900 << 20 && shown["heldBytes"].as_u64() >= Some(900 << 20),
        "{shown}"
    );
    cluster.call(&["run", "--dw", "destroy_persistent name=corpus"]).ends(0);
}

pub fn a_disk_that_is_too_full_leaves_the_storage_as_it_was() {
    let place = Place::new(None);
    let disk = place.root.join("disk");
    fs::create_dir(&disk).unwrap();
    Ran::from_running(
        Command::new("mount").args(["-t", "tmpfs", "-o", "size=700m", "none"]).arg(&disk),
    )
    .ends(0);
    let cluster =
        &Cluster::start_at(place, &["--pool", &format!("file:{}/pool,size=2GiB", disk.display())]);
    create(cluster, "type=xfs capacity=100MiB").ends(0);
    within(cluster, "echo precious >text").ends(0);

    // This job stays in Setup, as it would under a scheduler that is slow to give up.
    let greedy = ["create_persistent name=corpus type=xfs capacity=900MiB grow=true"];
    let greedy = Job::submit(cluster, "greedy", &greedy);
    greedy.go(&["Proposal"]);
    assert_holds(&greedy.fail("Setup"), "has no room for");
    assert_eq!(within(cluster, "cat text").ends(0).stdout, "precious\n");
    assert_eq!(cluster.report(&["pool"])[0]["usedBytes"], 300 << 20);
    cluster.blames(
        "PersistentStorageInstance/default/corpus",
        ["NnfNodeStorage/", "has no room for", "tried again"],
    );

    // Asking for less takes the first request back.
    create(cluster, "type=xfs capacity=400MiB grow=true").ends(0);
    greedy.hear("a later job has asked for less");
    greedy.finish();
    assert_eq!(within(cluster, "fallocate -l 399MiB all; cat text").ends(0).stdout, "precious\n");
    assert_eq!(cluster.report(&["status"])["problems"], json!([]));
}

pub fn it_cuts_nothing_off_and_counts_against_the_storages_own_group() {
    let cluster = &Cluster::start(&["--pool", "dir"]);
    let on_file = |shell| {
        let shell = format!("{shell} $DW_PERSISTENT_corpus");
        cluster.call(&["run", "--dw", "persistentdw name=corpus", "--", "sh", "-ec", &shell])
    };
    create(cluster, "type=raw capacity=16MiB").ends(0);
    on_file("truncate -s 40M").ends(0);
    create(cluster, "type=raw capacity=32MiB grow=true").ends(0);
    assert_eq!(on_file("stat -Lc %s").ends(0).stdout, format!("{}\n", 40 << 20));

    let limits = json!({ "spec": { "groups": { "0": { "lasting": "64MiB" } } } });
    cluster.api.patch("StorageQuota//default", limits).unwrap();
    let larger = "create_persistent name=corpus type=raw capacity=128MiB grow=true";
    cluster.call(&["run", "--user=0:77", "--dw", larger]).ends(1).says("the quota of group 0");
}
