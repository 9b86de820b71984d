//! Jobs that go well.

use serde_json::{Value, json};

use super::site::{PAUSE, Site, TEAM, claim_spec, holds, job, on, with_claim};
use crate::kubelet::{NODE, SECOND, USER};
use crate::support::{Minio, assert_holds};

pub const SCRATCH: &str = "jobdw type=xfs capacity=100MiB name=scratch";
pub const SAVE: &str = "copy_out source=$DW_JOB_scratch/model destination=/srv/share/out/$JOB_ID/";
const EXAMPLE: &str = include_str!("../../../../../examples/kubernetes/job.yaml");

pub fn a_job_is_complete_once_its_results_are_safe(site: &Site) {
    let stage_in = "copy_in source=/srv/share/in/corpus destination=$DW_JOB_scratch";
    let work = "cd $DW_JOB_scratch; ! touch ../misspelt 2>/dev/null; mkdir model
        echo $(cat corpus first) $PLACE >model/weights; ln -s $DW_JOB_scratch/model/weights model/latest";
    let mut train = job(&[SCRATCH, stage_in, SAVE], work);
    let pod = &mut train["spec"]["template"]["spec"];
    pod["containers"][0]["env"] = json!([{ "name": "PLACE", "value": "$(DW_JOB_scratch)" }]);
    let (mut first, mut sidecar) = (pod["containers"][0].clone(), pod["containers"][0].clone());
    (first["name"], first["command"][2]) = (json!("first"), json!("cp $PLACE/corpus $PLACE/first"));
    (sidecar["name"], sidecar["command"][2]) =
        (json!("sidecar"), json!("trap exit TERM; sleep 600 & wait"));
    sidecar["restartPolicy"] = "Always".into();
    pod["initContainers"] = json!([sidecar, first]);
    // The grant's user stands in for the one that the pod does not name.
    pod["securityContext"]["runAsUser"] = Value::Null;
    train["spec"]["suspend"] = true.into();
    site.start("train", train);
    site.api.wait(&format!("Job/{TEAM}/train"), |it| holds(it, "Suspended"));
    assert_eq!(site.api.list("Workflow"), [] as [Value; 0]);

    site.api.patch(&format!("Job/{TEAM}/train"), json!({ "spec": { "suspend": false } })).unwrap();
    assert!(site.completes("train"));
    assert_eq!(site.read("out/train/model/latest"), "input input /mnt/dw/scratch\n");
    assert_eq!(site.node.sh("stat -c %u /srv/share/out/train/model/weights"), USER.to_string());
    assert_holds(&site.log("train", "warren-results"), "The results are safe.");
    site.await_event("Pod", "train", "ResultsSaved");
    assert_holds(&site.node.sh(&format!("warren why job/{TEAM}/train")), "complete");

    // The example is applied twice, as people do.
    site.write("example.yaml", EXAMPLE.replace("image: busybox", "image: localhost/busybox:test"));
    site.kubectl("apply -f /srv/share/example.yaml");
    site.kubectl("apply -f /srv/share/example.yaml");
    assert!(site.completes("count"));
    let read = with_claim(job(&[], "cat /data/runs/count/total"), "results");
    assert_eq!(site.run("read", read), "100000");
}

pub fn pods_go_where_their_storage_fits(site: &Site) {
    let large = || job(&["jobdw type=xfs capacity=1200MiB name=scratch"], PAUSE);
    // They are scheduled at once, and so perhaps to one node, whose pool has 2 GiB.
    ["one", "two", "three"].into_iter().for_each(|name| site.start(name, large()));
    let count = "kubectl -n team get pods --field-selector status.phase=Running -o name | wc -l";
    site.node.wait_until(&format!("[ $({count}) = 2 ]"));
    let pods = ["one", "two", "three"].map(|name| (name, site.pods_of(name).remove(0)));
    let (running, waiting): (Vec<_>, Vec<_>) =
        pods.iter().partition(|(_, it)| it["status"]["phase"] == "Running");
    assert_ne!(running[0].1["spec"]["nodeName"], running[1].1["spec"]["nodeName"]);
    let last = waiting[0].0;
    site.await_pod(last, |it| it["status"].to_string().contains("not have enough free storage"));
    assert_holds(
        &site.node.sh(&format!("warren why job/{TEAM}/{last} || true")),
        "not have enough free storage",
    );

    site.release(&site.await_pause(running[0].0));
    assert_eq!(site.await_pause(last)["spec"]["nodeName"], running[0].1["spec"]["nodeName"]);

    site.start("huge", job(&["jobdw type=xfs capacity=1TiB name=scratch", SAVE], ":"));
    assert!(!site.completes("huge"));
    assert_eq!(site.pods_of("huge").len(), 1);
    assert_holds(&site.await_event("Job", "huge", "StorageFailed"), "the largest pool has 2.0 GiB");
}

pub fn the_pods_of_a_job_share_a_scratch(site: &Site) {
    let directives = [
        "jobdw type=shared capacity=100MiB name=work",
        "copy_in source=/srv/share/in/corpus destination=$DW_JOB_work",
        "copy_out source=$DW_JOB_work/ destination=/srv/share/out/$JOB_ID/",
        SCRATCH,
        "copy_out source=$DW_JOB_scratch/own destination=/srv/share/out/$JOB_ID/",
    ];
    // The first two wait for each other, and the third starts only when one of them has ended.
    let work = "cd $DW_JOB_work; echo $JOB_COMPLETION_INDEX >$DW_JOB_scratch/own
        cp corpus part-$JOB_COMPLETION_INDEX; until [ -e part-0 -a -e part-1 ]; do sleep 0.1; done";
    let mut parts = job(&directives, work);
    let spec = &mut parts["spec"];
    (spec["completions"], spec["parallelism"], spec["completionMode"]) =
        (json!(3), json!(2), json!("Indexed"));
    let apart = json!({ "labelSelector": { "matchLabels": { "job-name": "parts" } }, "topologyKey": "kubernetes.io/hostname" });
    spec["template"]["spec"]["affinity"] =
        json!({ "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [apart] } });
    site.start("parts", parts);
    assert!(site.completes("parts"));
    for index in 0..3 {
        assert_eq!(site.read(&format!("out/parts/part-{index}")), "input\n");
        assert_eq!(site.read(&format!("out/parts/index-{index}/own")), format!("{index}\n"));
    }
    let pods = site.pods_of("parts");
    assert!(
        [NODE, SECOND].iter().all(|node| pods.iter().any(|it| it["spec"]["nodeName"] == *node))
    );
    let uid = site.api.get(&format!("Job/{TEAM}/parts"))["metadata"]["uid"].take();
    let shared = format!("parts-{}", &uid.as_str().unwrap()[..8]);
    site.api.await_any("JobRecord", |it| {
        it["spec"]["workflow"] == shared && it["spec"]["outcome"] == "Completed"
    });
    assert_eq!(
        site.api.list("JobRecord").iter().filter(|it| it["spec"]["workflow"] == shared).count(),
        1
    );
}

pub fn paths_lie_in_claims_and_in_persistent_storage(site: &Site) {
    site.api
        .create(
            &format!("PersistentVolumeClaim/{TEAM}/data"),
            json!({ "spec": claim_spec("10Mi") }),
        )
        .unwrap();
    site.start(
        "make",
        on(SECOND, job(&["create_persistent type=xfs capacity=10MiB name=corpus"], ":")),
    );
    site.run(
        "fill",
        on(SECOND, with_claim(job(&[], "mkdir /data/in; echo claimed >/data/in/text"), "data")),
    );
    assert!(site.completes("make"));

    let directives = [
        "persistentdw name=corpus",
        "jobdw type=shared capacity=100MiB name=work",
        "copy_in source=/data/in/ destination=$DW_PERSISTENT_corpus",
        "copy_out source=$DW_JOB_work/sum destination=/data/out/",
    ];
    site.run(
        "use",
        with_claim(job(&directives, "cp $DW_PERSISTENT_corpus/text $DW_JOB_work/sum"), "data"),
    );
    site.start("read", with_claim(job(&[], "cat /data/out/sum"), "data"));
    // Nothing but the storage tells the scheduler of the node.
    let again = job(
        &["persistentdw name=corpus readonly=true"],
        "cd $DW_PERSISTENT_corpus; ! touch x 2>&-; cat text",
    );
    assert_eq!(site.run("again", again), "claimed");
    let pod = site.pods_of("again").remove(0);
    assert_holds(&pod["spec"]["affinity"].to_string(), &warren_api::node_namespace(SECOND));
    assert!(site.completes("read"));
    assert_eq!(site.log("read", "work"), "claimed");
    site.run("destroy", job(&["destroy_persistent name=corpus"], ":"));
    assert_eq!(site.api.list("PersistentStorageInstance"), [] as [Value; 0]);
}

pub fn a_secret_opens_an_object_store_and_a_dataset_stays_on_the_node(site: &Site) {
    // It listens on the first node's loopback.
    let store = Minio::start();
    store.put("set/a", "object");
    let spec = json!({ "url": format!("http://{}", store.address) });
    site.api.create("ObjectStore//test", json!({ "spec": spec })).unwrap();
    let keys = Value::from_iter(Minio::keys_as_variables());
    site.api.create(&format!("Secret/{TEAM}/keys"), json!({ "stringData": keys })).unwrap();
    let directives = [
        SCRATCH,
        "dataset name=set source=s3://bucket/set",
        "dataset name=files source=/srv/share/in",
        "copy_out source=$DW_JOB_scratch/model destination=s3://bucket/$JOB_ID/",
    ];
    let work = "cat $DW_DATASET_set/a $DW_DATASET_files/corpus >$DW_JOB_scratch/model
        if touch $DW_DATASET_set/b || env | grep AWS; then exit 9; fi";
    let mut train = on(NODE, job(&directives, work));
    train["spec"]["template"]["metadata"]["annotations"]["warren.internal/s3-secret"] =
        "keys".into();
    site.run("train", train);
    assert_eq!(store.read("train/model"), "objectinput\n");

    // This pod may go to either node.
    assert_eq!(site.run("again", job(&directives[2..3], "cat $DW_DATASET_files/corpus")), "input");
    assert_eq!(site.pods_of("again")[0]["spec"]["nodeName"], NODE);
    site.node.wait_until(r#"left=$(kubectl get workflows -A -o name); [ -z "$left" ]"#);
    assert_eq!(site.api.list("NnfStorage").len(), 2);
    site.node.sh("warren dataset drop --all");
    site.api.delete("ObjectStore//test");
    site.api.delete(&format!("Secret/{TEAM}/keys"));
}
