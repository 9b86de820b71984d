//! What a pool keeps through crashes, restarts, a lost API server and an uninstall.

use std::fs;

use serde_json::{Value, json};
use warren_api::node_namespace;

use crate::persistent::run;
use crate::support::{self, Cluster, Job, SCRATCH, assert_holds};

fn shell(cluster: &Cluster, name: &str, script: &str) -> String {
    let (directive, script) =
        (format!("persistentdw name={name}"), format!("cd $DW_PERSISTENT_{name}; {script}"));
    cluster.call(&["run", "--dw", &directive, "--", "sh", "-ec", &script]).ends(0).stdout
}

fn unaccounted(cluster: &Cluster, count: usize) -> Vec<Value> {
    let path = format!("NnfNode/{}/nnf-nlc", node_namespace(&cluster.node()));
    let items =
        |node: &Value| node["status"]["unaccounted"].as_array().cloned().unwrap_or_default();
    items(&cluster.api.wait(&path, |node| items(node).len() == count))
}

pub fn persistent_data_survives_crashes_and_a_restart() {
    let cluster = Cluster::start(&["--pool", &support::pool()]);
    for name in ["first", "second"] {
        run(&cluster, &format!("create_persistent type=xfs capacity=10KiB name={name}"));
        shell(&cluster, name, &format!("echo {name} > file"));
    }
    let check = || {
        // In the other order, so that devices which were detached come back under other numbers.
        for name in ["second", "first"] {
            assert_eq!(shell(&cluster, name, "cat file"), format!("{name}\n"));
        }
    };
    cluster.kill("operator");
    cluster.kill(&format!("agent-{}", cluster.node()));
    cluster.call(&["up"]).ends(0);
    check();
    cluster.call(&["down"]).ends(0);
    assert_eq!((cluster.loop_devices().len(), cluster.mounts().len()), (0, 0));
    cluster.call(&["up"]).ends(0);
    check();

    // Storage that is lost says so, and is not made afresh.
    let made = format!("NnfNodeStorage/{}/default-first-xfs-0", node_namespace(&cluster.node()));
    cluster.api.delete(&made);
    let storage = cluster.api.wait("NnfStorage/default/first", |s| s["status"]["ready"] != true);
    assert_holds(
        storage["status"]["error"]["userMessage"].as_str().unwrap(),
        "and its data with it",
    );
    cluster.api.wait("Servers/default/first", |servers| servers["status"]["ready"] == false);
    cluster.blames(
        "persistent/first",
        ["NnfStorage/default/first", "and its data with it", "restore"],
    );
    cluster.call(&["run", "--dw", "persistentdw name=first"]).ends(1).says("and its data with it");
    run(&cluster, "destroy_persistent name=first");

    // Uninstalling destroys nothing, even if a kind is soon back.
    let job = Job::submit(
        &cluster,
        "unsaved",
        &[SCRATCH, "copy_out source=$DW_JOB_scratch destination=@/out"],
    );
    job.go(&Job::STATES[..5]);
    let instances = "persistentstorageinstances.dataworkflowservices.github.io";
    cluster.administer(&["delete", "crd", instances, "--timeout=100s"]);
    let orphan = cluster.api.get("NnfStorage/default/second")["metadata"].take();
    assert!(
        orphan["ownerReferences"].is_null() && orphan["deletionTimestamp"].is_null(),
        "{orphan}"
    );
    let kinds = ["nnfstorages", "nnfnodestorages", "nnfnodeblockstorages"];
    for kind in kinds {
        cluster.administer(&[
            "delete",
            "crd",
            &format!("{kind}.nnf.cray.hpe.com"),
            "--timeout=100s",
        ]);
    }
    let left = unaccounted(&cluster, 2);
    for name in ["second", "unsaved-0"] {
        let object = made.replace("NnfNodeStorage/", "").replace("first", name);
        assert!(left.iter().any(|item| item["object"] == object), "{left:?}");
    }
    assert_eq!(cluster.volumes().len(), 2);
}

pub fn an_empty_api_server_frees_only_what_was_half_made() {
    let cluster = Cluster::start(&["--pool", &support::pool()]);
    run(&cluster, "create_persistent type=raw capacity=1MiB name=disk");
    let write = "printf precious | dd of=$DW_PERSISTENT_disk conv=notrunc,fsync";
    cluster.call(&["run", "--dw", "persistentdw name=disk", "--", "sh", "-c", write]).ends(0);
    Job::submit(&cluster, "half", &[SCRATCH]).go(&["Proposal", "Setup"]);
    cluster.call(&["down"]).ends(0);

    // As if the agent had died just before it could note that the job's volume was ready.
    let pool = cluster.dir().join("pool");
    let mut record: Value =
        serde_json::from_slice(&fs::read(pool.join("pool.json")).unwrap()).unwrap();
    for volume in record["volumes"].as_object_mut().unwrap().values_mut() {
        volume["ready"] = json!(volume["content"] == "raw");
    }
    fs::write(pool.join("pool.json"), record.to_string()).unwrap();
    let stranger = pool.join("volumes/stranger.img");
    fs::write(&stranger, "not ours").unwrap();
    fs::remove_dir_all(cluster.dir().join("etcd")).unwrap();
    cluster.call(&["up"]).ends(0);

    let items = unaccounted(&cluster, 2);
    let [id, location] = ["id", "location"].map(|field| items[0][field].as_str().unwrap());
    assert!(fs::read(location).unwrap().starts_with(b"precious"));
    assert_eq!(cluster.volumes().len(), 2);
    let listing = cluster.call(&["pool"]).ends(0).stdout;
    assert_holds(&listing, ": 1.0 MiB of 2.0 GiB in use");
    assert_holds(&listing, &format!("unaccounted: {id}, 1.0 MiB made for"));
    assert_holds(&listing, &format!("not on record: {}", stranger.display()));

    let node = cluster.node();
    cluster
        .call(&["pool", &node, "--free", "stranger.img"])
        .ends(1)
        .says("has no unaccounted data");
    cluster.call(&["pool", &node, "--free", id]).ends(0);
    assert_eq!(cluster.volumes(), std::slice::from_ref(&stranger));
    assert_holds(&cluster.call(&["pool", &node]).ends(0).stdout, ": 0 B of");
    fs::remove_file(stranger).unwrap();
}
