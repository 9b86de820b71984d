//! NnfDataMovements made by hand, as a site's own service would make them.

use std::cell::RefCell;
use std::path::PathBuf;

use serde_json::{Value, json};
use warren_api::node_namespace;

use super::{Cluster, Job, SCRATCH};

/// A job whose storage its storage node has mounted, and whatever is made beside it.
pub struct Copies<'a> {
    cluster: &'a Cluster,
    job: Option<Job<'a>>,
    /// The spec of the job's own `copy_in`, which has a reference to each file system.
    model: Value,
    made: RefCell<Vec<String>>,
}

impl<'a> Copies<'a> {
    pub const USER: u32 = 54_321;

    pub fn new(cluster: &'a Cluster) -> Self {
        cluster.write("seed/a", "seed");
        let directives = [SCRATCH, "copy_in source=@/seed/ destination=$DW_JOB_scratch"];
        let job = Job::submit_as(cluster, "host", Self::USER, &directives);
        job.go(&Job::STATES[..3]);
        let model = cluster.api.list("NnfDataMovement")[0]["spec"].take();
        Self { cluster, job: Some(job), model, made: RefCell::default() }
    }

    /// `@` stands for the global file system, and `%` for the job's storage.
    pub fn path(&self, path: &str) -> PathBuf {
        match path.strip_prefix('%') {
            Some(rest) => format!("{}{rest}", self.model["destination"]["path"].as_str().unwrap()),
            None => self.cluster.expand(path),
        }
        .into()
    }

    /// Returns the `spec` that makes a copy follow it.
    pub fn profile(&self, name: &str, data: Value) -> Value {
        self.create(format!("NnfDataMovementProfile/nnf-system/{name}"), json!({ "data": data }));
        json!({ "profileReference": { "kind": "NnfDataMovementProfile", "namespace": "nnf-system", "name": name } })
    }

    pub fn start(&self, source: &str, destination: &str, spec: &Value) -> String {
        let mut spec = spec.clone();
        for (field, path) in [("source", source), ("destination", destination)] {
            let like = if path.starts_with('%') { "destination" } else { "source" };
            spec[field] = json!({ "path": self.path(path), "storageReference": self.model[like]["storageReference"] });
        }
        (spec["userId"], spec["groupId"]) = (json!(Self::USER), json!(Self::USER));
        let (namespace, number) = (node_namespace(&self.cluster.node()), self.made.borrow().len());
        self.create(format!("NnfDataMovement/{namespace}/copy-{number}"), json!({ "spec": spec }))
    }

    /// Returns the last status.
    #[track_caller]
    pub fn outcome(&self, copy: &str) -> Value {
        let status =
            self.cluster.api.wait(copy, |copy| copy["status"]["state"] == "Finished")["status"]
                .take();
        assert!(status["endTime"].is_string(), "{status}");
        status
    }

    /// Makes a copy that has to end as `result`.
    #[track_caller]
    pub fn expect(&self, result: &str, source: &str, destination: &str, spec: &Value) -> Value {
        let status = self.outcome(&self.start(source, destination, spec));
        assert_eq!(status["status"], result, "{source} to {destination}: {status}");
        status
    }

    fn create(&self, path: String, object: Value) -> String {
        self.cluster.api.create(&path, object).unwrap();
        self.made.borrow_mut().push(path.clone());
        path
    }
}

impl Drop for Copies<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.made.borrow().iter().for_each(|path| self.cluster.api.delete(path));
            self.job.take().unwrap().finish();
        }
    }
}
