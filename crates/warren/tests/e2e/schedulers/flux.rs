//! The calls of Flux's `coral2-dws`, in its order and with its habits.

use std::fs;

use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};

use super::versions::{DWS, NNF, url};
use crate::support::{Cluster, Job, Place, SCRATCH, assert_holds};

const FINALIZER: &str = "flux-framework.readthedocs.io/workflow";
const NAME: &str = "fluxjob-1";
const WORKFLOW: &str = "Workflow/default/fluxjob-1";
const COMPUTES: [&str; 3] = ["compute-00", "compute-01", "compute-02"];
const COPY_OUT: &str = "copy_out source=$DW_JOB_scratch/result destination=@/out/";
const OF_THE_JOB: &str = "labelSelector=dataworkflowservices.github.io/workflow.name%3Dfluxjob-1,dataworkflowservices.github.io/workflow.namespace%3Ddefault";

struct Flux<'a> {
    cluster: &'a Cluster,
    version: &'static str,
}

impl Flux<'_> {
    fn send(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        let reply = self.cluster.api.send(method, &url(DWS, self.version, path), body)?;
        Ok(serde_json::from_str(&reply).unwrap())
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.send("GET", path, Value::Null).unwrap()
    }

    #[track_caller]
    fn patch(&self, path: &str, fields: Value) {
        self.send("PATCH", path, fields).unwrap();
    }

    fn submit(&self, directives: &[&str]) -> Result<Value, String> {
        let lines =
            Vec::from_iter(directives.iter().map(|it| format!("#DW {}", self.cluster.expand(it))));
        let workflow = json!({
            "apiVersion": format!("{DWS}/{}", self.version),
            "kind": "Workflow",
            "metadata": { "name": NAME, "finalizers": [FINALIZER] },
            "spec": {
                "desiredState": "Proposal", "wlmID": "flux", "jobID": "ƒ2ZvC8Xk", "dwDirectives": lines,
                "userID": geteuid().as_raw(), "groupID": getegid().as_raw(),
            },
        });
        self.send("POST", "default/workflows", workflow)
    }

    fn ask(&self, state: &str) {
        self.patch("default/workflows/fluxjob-1", json!({ "spec": { "desiredState": state } }));
    }

    #[track_caller]
    fn wait(&self, state: &str) -> Value {
        let workflow = self.cluster.api.wait(WORKFLOW, |it| {
            let status = &it["status"];
            status["state"] == state && (status["ready"] == true || status["status"] == "Error")
        });
        assert_eq!(workflow["status"]["ready"], true, "{}", workflow["status"]["message"]);
        self.get("default/workflows/fluxjob-1")
    }

    #[track_caller]
    fn go(&self, states: &[&str]) {
        for state in states {
            // It repeats a patch whenever it sees an event again.
            (0..2).for_each(|_| self.ask(state));
            self.wait(state);
        }
    }

    fn name_computes(&self, workflow: &Value) {
        let name = workflow["status"]["computes"]["name"].as_str().unwrap();
        let data = COMPUTES.map(|name| json!({ "name": name }));
        self.patch(&format!("default/computes/{name}"), json!({ "data": data }));
    }

    /// With one entry for each compute, so that a storage node is listed twice.
    fn place(&self, workflow: &Value) {
        let name = workflow["status"]["directiveBreakdowns"][0]["name"].as_str().unwrap();
        let status = self.get(&format!("default/directivebreakdowns/{name}"))["status"].take();
        let set = &status["storage"]["allocationSets"][0];
        assert_eq!(
            (&status["ready"], &set["allocationStrategy"]),
            (&json!(true), &json!("AllocatePerCompute"))
        );
        let storage = ["rabbit-0", "rabbit-0", "rabbit-1"]
            .map(|name| json!({ "name": name, "allocationCount": 1 }));
        let sets = [
            json!({ "label": set["label"], "allocationSize": set["minimumCapacity"], "storage": storage }),
        ];
        let servers = status["storage"]["reference"]["name"].as_str().unwrap();
        self.patch(
            &format!("default/servers/{servers}"),
            json!({ "spec": { "allocationSets": sets } }),
        );
    }

    fn write_result(&self, compute: &str) {
        let mount = Job::existing(self.cluster, NAME).mount(compute, "DW_JOB_scratch");
        fs::write(mount.join("result"), compute).unwrap();
    }

    fn movements(&self, version: &str) -> Vec<Value> {
        let listing = url(NNF, version, &format!("nnfdatamovements?limit=10&{OF_THE_JOB}"));
        let listed = self.cluster.api.send("GET", &listing, Value::Null).unwrap();
        serde_json::from_str::<Value>(&listed).unwrap()["items"].as_array().unwrap().clone()
    }

    /// Writes back the finalizers of `stale`, less its own. Returns Teardown's message.
    fn finish(&self, stale: &Value) -> String {
        let mut finalizers = stale["metadata"]["finalizers"].as_array().unwrap().clone();
        finalizers.retain(|it| it != FINALIZER);
        let fields = json!({ "spec": { "desiredState": "Teardown" }, "metadata": { "finalizers": finalizers } });
        self.patch("default/workflows/fluxjob-1", fields);
        let words =
            self.wait("Teardown")["status"]["message"].as_str().unwrap_or_default().to_owned();
        self.cluster.api.delete(WORKFLOW);
        assert_holds(
            &self.send("DELETE", "default/workflows/fluxjob-1", json!({})).unwrap_err(),
            "not found",
        );
        words
    }
}

/// Any of these, in any event, would have made Flux kill the job.
#[track_caller]
fn assert_never_alarming(cluster: &Cluster, created: &Value) {
    for workflow in [created.clone()].into_iter().chain(cluster.api.history(WORKFLOW, created)) {
        let status = &workflow["status"];
        assert!(status["ready"].is_boolean() && status["state"].is_string(), "{status}");
        assert!(["DriverWait", "Completed"].iter().any(|it| status["status"] == *it), "{status}");
    }
}

pub fn release_0_21_takes_a_job_through(cluster: &Cluster) {
    let flux = Flux { cluster, version: "v1alpha2" };
    let layout = flux.get("default/systemconfigurations/default");
    assert_eq!(layout["spec"]["storageNodes"][1]["computesAccess"][0]["name"], "compute-02");
    for storage in flux.get("default/storages")["items"].as_array().unwrap() {
        let status = &storage["status"];
        assert_eq!([&status["status"], &status["access"]["computes"][1]["status"]], ["Ready"; 2]);
    }

    let created = flux.submit(&[SCRATCH, COPY_OUT]).unwrap();
    assert_eq!(created["status"]["ready"], false);
    let proposed = flux.wait("Proposal");
    flux.name_computes(&proposed);
    flux.place(&proposed);
    flux.go(&["Setup", "DataIn", "PreRun"]);
    COMPUTES.iter().for_each(|compute| flux.write_result(compute));
    flux.go(&["PostRun", "DataOut"]);
    let movements = flux.movements("v1alpha4");
    assert!(movements.len() == 3 && movements.iter().all(|it| it["status"]["status"] == "Success"));
    assert_never_alarming(cluster, &created);

    // Its copy may be from before any of warren's finalizers, and they have to hold nonetheless.
    flux.finish(&json!({ "metadata": { "finalizers": [FINALIZER] } }));
    let results = ["0-0", "0-1", "1-0"].map(|it| cluster.read(&format!("out/rabbit-{it}/result")));
    assert_eq!(results, COMPUTES);
}

/// A set with a count goes to the storage node with the most computes, and any other is split by computes.
pub fn shared_storage_is_placed_as_lustre_is(cluster: &Cluster) {
    let flux = Flux { cluster, version: "v1alpha7" };
    let scratch = "jobdw type=shared capacity=96MiB name=scratch";
    let created = flux.submit(&[scratch, COPY_OUT]).unwrap();
    let proposed = flux.wait("Proposal");
    let wanted = flux.get("default/directivebreakdowns/fluxjob-1-0")["status"]["storage"].take();
    let sets = wanted["allocationSets"].as_array().unwrap().iter().map(|set| {
        assert_eq!(set["allocationStrategy"], "AllocateAcrossServers");
        let bytes = set["minimumCapacity"].as_u64().unwrap();
        let (size, nodes): (_, &[_]) = match set["constraints"]["count"].as_u64() {
            Some(count) => (bytes.div_ceil(count), &[("rabbit-0", count)]),
            None => (bytes.div_ceil(3), &[("rabbit-0", 2), ("rabbit-1", 1)]),
        };
        let storage =
            nodes.iter().map(|(name, count)| json!({ "name": name, "allocationCount": count }));
        json!({ "label": set["label"], "allocationSize": size, "storage": Vec::from_iter(storage) })
    });
    flux.patch(
        "default/servers/fluxjob-1-0",
        json!({ "spec": { "allocationSets": Vec::from_iter(sets) } }),
    );
    flux.name_computes(&proposed);
    flux.go(&["Setup", "DataIn", "PreRun"]);
    COMPUTES.iter().for_each(|compute| flux.write_result(compute));
    flux.go(&["PostRun", "DataOut"]);
    assert_never_alarming(cluster, &created);
    flux.finish(&proposed);
    assert_eq!(cluster.read("out/result"), COMPUTES[2]);
}

pub fn release_0_36_takes_a_job_through(cluster: &Cluster) {
    let flux = Flux { cluster, version: "v1alpha7" };
    for probed in ["storages", "systemstatuses", "systemconfigurations"] {
        assert_eq!(flux.get(&format!("default/{probed}"))["apiVersion"], format!("{DWS}/v1alpha7"));
    }
    flux.patch(
        "default/systemstatuses/default",
        json!({ "data": { "nodes": { "compute-00": "Enabled" } } }),
    );
    let refusal = flux.submit(&["jobdw type=xfs name=scratch"]).unwrap_err();
    assert!(refusal.contains("code: 403") && refusal.contains("capacity"), "{refusal}");

    let created = flux.submit(&[&format!("{SCRATCH} requires=copy-offload"), COPY_OUT]).unwrap();
    let proposed = flux.wait("Proposal");
    assert_eq!(proposed["status"]["requires"], json!(["copy-offload"]));
    flux.place(&proposed);
    flux.go(&["Setup"]);
    let servers = flux.get(&format!("default/servers?{OF_THE_JOB}"))["items"][0].take();
    assert_eq!(servers["spec"]["allocationSets"][0]["storage"].as_array().unwrap().len(), 3);
    let is_all_ready = |it: &Value| {
        ["rabbit-0", "rabbit-1"]
            .iter()
            .all(|node| it["status"]["allocationSets"][0]["storage"][node]["ready"] == true)
    };
    cluster.api.wait("Servers/default/fluxjob-1-0", is_all_ready);
    flux.ask("DataIn");
    flux.name_computes(&proposed);
    flux.wait("DataIn");
    flux.go(&["PreRun"]);
    let mounts = flux.get(&format!("clientmounts?{OF_THE_JOB}"))["items"].take();
    let is_a_computes =
        |it: &&Value| it["metadata"]["name"].as_str().unwrap().ends_with("-computes");
    let mounted = mounts.as_array().unwrap().iter().filter(is_a_computes).map(|it| {
        assert_eq!(it["status"]["mounts"], json!([{ "state": "mounted", "ready": true }]));
        &it["spec"]["node"]
    });
    assert_eq!(Vec::from_iter(mounted), COMPUTES);
    COMPUTES.iter().for_each(|compute| flux.write_result(compute));
    flux.go(&["PostRun", "DataOut"]);
    assert_eq!(flux.movements("v1alpha11").len(), 3);
    assert_never_alarming(cluster, &created);
    flux.finish(&proposed);
}

pub fn release_0_36_goes_on_without_dead_nodes(cluster: &Cluster) {
    let flux = Flux { cluster, version: "v1alpha7" };
    flux.submit(&[SCRATCH, COPY_OUT]).unwrap();
    let proposed = flux.wait("Proposal");
    flux.place(&proposed);
    cluster.kill("agent-rabbit-1");
    flux.ask("Setup");
    let readiness = |it: &Value, node: &str| {
        it["status"]["allocationSets"][0]["storage"][node]["ready"].clone()
    };
    let servers =
        cluster.api.wait("Servers/default/fluxjob-1-0", |it| readiness(it, "rabbit-0") == true);
    assert_eq!(readiness(&servers, "rabbit-1"), false);
    flux.patch("default/workflows/fluxjob-1", json!({ "spec": { "forceReady": true } }));
    flux.wait("Setup");

    let survivors = json!({ "data": [{ "name": "compute-00" }, { "name": "compute-01" }] });
    flux.ask("DataIn");
    flux.patch("default/computes/fluxjob-1", survivors);
    assert_eq!(flux.wait("DataIn")["spec"]["forceReady"], false);
    flux.go(&["PreRun"]);
    flux.write_result("compute-00");
    flux.write_result("compute-01");

    // A compute that Flux has given up on is not waited for, and its results are saved.
    cluster.kill("agent-compute-01");
    let standing = |word: Value| {
        flux.patch(
            "default/systemstatuses/default",
            json!({ "data": { "nodes": { "compute-01": word } } }),
        )
    };
    standing(json!("Disabled"));
    flux.go(&["PostRun", "DataOut"]);
    assert_eq!(cluster.read("out/rabbit-0-1/result"), "compute-01");
    standing(Value::Null);
    cluster.call(&["up"]).ends(0);
    flux.finish(&proposed);
    cluster.api.wait("ClientMount/compute-01/default-fluxjob-1-0-computes", Value::is_null);
}

/// Flux never hurries. After an error, or a timeout of its own, it goes straight to Teardown.
pub fn release_0_36_loses_nothing_by_giving_up(cluster: &Cluster) {
    let flux = Flux { cluster, version: "v1alpha7" };
    let begin = |copy_out: &str| {
        flux.submit(&[SCRATCH, copy_out]).unwrap();
        let proposed = flux.wait("Proposal");
        flux.name_computes(&proposed);
        flux.place(&proposed);
        proposed
    };
    cluster.write("file", "");
    let proposed = begin("copy_out source=$DW_JOB_scratch/result destination=@/file/out/");
    assert_holds(&Job::existing(cluster, NAME).fail("Setup"), "could not save the results");
    flux.finish(&proposed);
    cluster.assert_nothing_left();

    let proposed = begin("copy_out source=$DW_JOB_scratch/result destination=@/$JOB_ID/");
    flux.go(&["Setup", "DataIn", "PreRun"]);
    COMPUTES.iter().for_each(|compute| flux.write_result(compute));
    let words = flux.finish(&proposed);
    let kept = cluster.api.list("PersistentStorageInstance")[0]["metadata"]["name"].take();
    let saving = format!("save_kept name={}", kept.as_str().unwrap());
    assert_holds(&words, &format!("Save them with `flux run -N1 -S dw='#DW {saving}' true`"));

    flux.submit(&[&saving]).unwrap();
    let proposed = flux.wait("Proposal");
    let elsewhere = json!({ "data": [{ "name": "compute-03" }] });
    flux.patch("default/computes/fluxjob-1", elsewhere);
    flux.go(&["Setup", "DataIn", "PreRun", "PostRun", "DataOut"]);
    flux.finish(&proposed);
    let saved =
        ["0-0", "0-1", "1-0"].map(|it| cluster.read(&format!("ƒ2ZvC8Xk/rabbit-{it}/result")));
    assert_eq!(saved, COMPUTES);
}

/// From 0.32, Flux leaves out of a job any host that has the name of a storage node.
pub fn a_machine_that_is_its_own_storage_node_can_have_two_names() {
    let mut place = Place::new(None);
    place.environment.push(("WARREN_FLUX", "true".into()));
    let cluster = &Cluster::start_at(place, &["--pool", &crate::support::pool()]);
    let flux = Flux { cluster, version: "v1alpha7" };
    let listed = flux.get("default/systemconfigurations/default")["spec"]["storageNodes"][0].take();
    let host = listed["computesAccess"][0]["name"].as_str().unwrap();
    let name = format!("{host}.flash-pool");
    assert_eq!(listed["name"], name);
    let storages = flux.get("default/storages")["items"].take();
    assert_eq!((&storages[0]["metadata"]["name"], &storages[1]), (&json!(name), &Value::Null));
    assert_eq!(storages[0]["status"]["access"]["computes"][0]["name"], host);

    let job = Job::submit(cluster, "job", &[SCRATCH, COPY_OUT]);
    job.go(&["Proposal"]);
    job.run_on(&[host]);
    job.place(1 << 28, &[(&name, 1)]);
    job.go(&["Setup", "DataIn", "PreRun"]);
    cluster.api.wait("Servers/default/job-0", |it| {
        it["status"]["allocationSets"][0]["storage"][&name]["ready"] == true
    });
    fs::write(job.mount(host, "DW_JOB_scratch").join("result"), "saved").unwrap();

    // The name can change under a running job, and a disabled node stays so.
    let switch = |name: &str, state| {
        flux.patch(&format!("default/storages/{name}"), json!({ "spec": { "state": state } }))
    };
    switch(&name, "Disabled");
    cluster.restart("operator", &[("WARREN_FLUX", "false")]);
    cluster.api.wait(&format!("Storage/default/{name}"), Value::is_null);
    cluster.api.wait(&format!("Storage/default/{host}"), |it| it["status"]["status"] == "Disabled");
    switch(host, "Enabled");
    job.go(&["PostRun", "DataOut"]);
    job.finish();
    assert_eq!(cluster.read(&format!("out/{host}-0/result")), "saved");

    cluster.restart("operator", &[]);
    for directive in
        ["create_persistent type=xfs capacity=1MiB", "persistentdw", "destroy_persistent"]
    {
        cluster.call(&["run", "--dw", &format!("{directive} name=data")]).ends(0);
    }
    cluster.assert_nothing_left();
}
