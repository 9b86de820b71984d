//! A cluster as the release 4d24e0d left it, carried on by this build.
//!
//! The folder beside this file was taken from that program in the middle of its work. It has the
//! objects as they were stored, `cluster.json`, the pool's record, and an archive of the volumes and
//! of the global file system. `@ROOT@` stands for the folder that held them.
//!
//! | Name | As it was left |
//! |---|---|
//! | `corpus` | Persistent storage |
//! | `kept-597b13c8-0` | The results of a scheduler's job, kept for seven days |
//! | `run-2b037bc277` | A whole job, kept by `warren run` |
//! | `running` | A job in PreRun, with `$`, `%`, `*` and `'` in its paths |
//! | `copying` | A job whose agent was killed halfway through a large file |

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::results::kept;
use crate::support::{Api, Cluster, Job, SCRATCH, assert_holds};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/upgrade/4d24e0d");
const KEPT: &str = "kept-597b13c8-0";
const KEPT_BY_RUN: &str = "run-2b037bc277";

/// What `seq FIRST 9000` prints.
fn numbers(first: u32) -> String {
    (first..=9000).map(|number| format!("{number}\n")).collect()
}

pub fn what_the_last_release_left_carries_on_with_every_byte() {
    let cluster = restored();
    let Cluster { api, .. } = &cluster;

    let copying = Job::existing(&cluster, "copying");
    copying.go(&["DataOut"]);
    copying.finish();
    let copied = |name: &str| cluster.read(&format!("copied/rabbit-0-0/results/{name}"));
    assert_eq!(["1", "2", "3"].map(copied), [1, 2, 3].map(numbers));
    assert!(copied("large") == "0123456789abcde\n".repeat(10 << 20), "the large file differs");

    let running = Job::existing(&cluster, "running");
    let read =
        |variable, name| fs::read_to_string(running.mount("compute-00", variable).join(name));
    assert_eq!(read("DW_PERSISTENT_corpus", "numbers").unwrap(), numbers(1000));
    assert_eq!(read("DW_JOB_scratch", "*it's").unwrap(), numbers(4000));
    running.go(&["PostRun", "DataOut"]);
    running.finish();
    assert_eq!(cluster.read("$USER-%j/rabbit-0-0/*it's"), numbers(4000));

    // Its seven days were over before the upgrade.
    assert_eq!(
        json!(Vec::from_iter(kept(&cluster).iter().map(|it| [&it["name"], &it["expires"]]))),
        json!([[KEPT, null]])
    );
    cluster.call(&["release", KEPT, "--stage-out"]).ends(1).says("give a destination");
    cluster.call(&["release", KEPT, "--to", "rescued"]).ends(0);
    assert_eq!(cluster.read("rescued/rabbit-0-0/result"), numbers(2000));

    cluster.kubectl(&["delete", "--cascade=foreground", "workflow", KEPT_BY_RUN]).ends(0);
    fs::remove_file(cluster.data("blocked")).unwrap();
    cluster.call(&["release", KEPT_BY_RUN, "--stage-out"]).ends(0);
    assert_eq!(cluster.read("blocked/run/rabbit-0-0/result"), numbers(3000));

    // The rules were as shipped, so they now take what this release has added.
    let (rules, optional) = (
        "DWDirectiveRule/dws-system/nnf",
        "copy_in source=@/no destination=$DW_JOB_scratch optional=true",
    );
    cluster.run(&[&SCRATCH.replace("100MiB", "0.1G"), optional], "true").ends(0);
    cluster.call(&["run", "--dw", "destroy_persistent name=corpus"]).ends(0);
    cluster.assert_nothing_left();

    // Had they been edited, they would have been left, and reported.
    let mut edited =
        objects(&cluster).into_iter().find(|it| it["kind"] == "DWDirectiveRule").unwrap();
    edited["spec"].as_array_mut().unwrap().pop();
    let unmarked = json!({ "annotations": { "warren.internal/shipped": null } });
    api.patch(rules, json!({ "metadata": unmarked, "spec": edited["spec"] })).unwrap();
    cluster.kill("operator");
    cluster.call(&["up"]).ends(0);
    assert_eq!(api.get(rules)["spec"], edited["spec"]);
    assert_holds(&cluster.call(&["status"]).stdout, "it has been edited, so it was not updated");
    cluster
        .run(&[SCRATCH, optional], "true")
        .ends(1)
        .says("ask an administrator about the DWDirectiveRules");
}

fn sample(cluster: &Cluster, name: &str) -> String {
    let text = fs::read_to_string(Path::new(SAMPLE).join(name)).unwrap();
    text.replace("@ROOT@", cluster.root.to_str().unwrap())
}

fn objects(cluster: &Cluster) -> Vec<Value> {
    sample(cluster, "objects.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Only the keys and the control plane are new. warren's own processes start on the sample.
fn restored() -> Cluster {
    let cluster =
        Cluster::start(&["--pool", "file,size=2GiB", "--storage-nodes", "1", "--computes", "1"]);
    ["operator", "agent-rabbit-0", "agent-compute-00"]
        .into_iter()
        .for_each(|name| cluster.kill(name));

    let archive = fs::File::open(Path::new(SAMPLE).join("files.tar.zst")).unwrap();
    tar::Archive::new(zstd::Decoder::new(archive).unwrap()).unpack(&cluster.root).unwrap();
    fs::write(cluster.dir().join("pool/rabbit-0/pool.json"), sample(&cluster, "pool.json"))
        .unwrap();
    let path = cluster.dir().join("cluster.json");
    let own: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let mut settings: Value = serde_json::from_str(&sample(&cluster, "cluster.json")).unwrap();
    settings["ports"] = own["ports"].clone();
    fs::write(path, settings.to_string()).unwrap();

    store(&cluster, &own["ports"]["etcd"]);
    cluster.api.wait("Workflow/default/running", Value::is_object);
    cluster.call(&["up"]).ends(0);
    cluster
}

/// Puts the objects straight into etcd, as the API server would give them new UIDs.
fn store(cluster: &Cluster, port: &Value) {
    let (crds, pki) = (warren_api::crds(), cluster.dir().join("pki"));
    let puts = objects(cluster).into_iter().map(|mut object| {
        if object["metadata"]["name"] == KEPT {
            object["metadata"]["annotations"]["warren.internal/expires"] =
                json!("2020-01-01T00:00:00Z");
        }
        let [kind, version, namespace, name] =
            ["/kind", "/apiVersion", "/metadata/namespace", "/metadata/name"]
                .map(|pointer| object.pointer(pointer).unwrap().as_str().unwrap());
        let mut specs = crds.iter().map(|crd| &crd.spec);
        let spec =
            specs.find(|it| it.names.kind == kind && version.starts_with(&it.group)).unwrap();
        let key = format!("/registry/{}/{}/{namespace}/{name}", spec.group, spec.names.plural);
        let [key, value] = [key, object.to_string()].map(|text| BASE64_STANDARD.encode(text));
        json!({ "requestPut": { "key": key, "value": value } })
    });
    let server = json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority": pki.join("inner-ca.crt") });
    let user = json!({ "client-certificate": pki.join("apiserver-client.crt"), "client-key": pki.join("apiserver-client.key") });
    let kubeconfig = cluster.root.join("etcd.kubeconfig");
    fs::write(&kubeconfig, warren_kit::kubeconfig::single(server, "test", user).to_string())
        .unwrap();
    // In one step, or Kubernetes would collect an object whose owner is not there yet.
    Api::connect(&kubeconfig)
        .send("POST", "/v3/kv/txn", json!({ "success": Vec::from_iter(puts) }))
        .unwrap();
}
