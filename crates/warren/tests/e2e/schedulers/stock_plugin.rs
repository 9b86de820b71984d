//! The stock DWS plugin fits neither of Debian's Slurms. So Slurm runs hooks that do nothing, and
//! warren's prologs and epilog, while the test makes the plugin's calls of kubectl.

use std::fs;

use serde_json::{Value, json};

use super::site::{NOBODY, Site};
use crate::support::{Cluster, Ran, SCRATCH, assert_holds};

const KIND: &str = "workflows.dataworkflowservices.github.io";
const HOOKS: &str = "pools job_process setup data_in test_data_in real_size paths pre_run post_run data_out test_data_out job_teardown get_status";

struct Plugin<'a> {
    site: &'a Site<'a>,
    cluster: &'a Cluster,
    name: String,
}

impl<'a> Plugin<'a> {
    fn job_process(
        site: &'a Site<'a>,
        cluster: &'a Cluster,
        id: &str,
        directives: &[&str],
    ) -> Self {
        let name = format!("bb{id}");
        let lines =
            Vec::from_iter(directives.iter().map(|it| format!("#DW {}", cluster.expand(it))));
        let workflow = json!({
            "apiVersion": "dataworkflowservices.github.io/v1alpha2",
            "kind": "Workflow",
            "metadata": { "name": name, "labels": { "origin": "burst_buffer.lua" } },
            "spec": {
                "desiredState": "Proposal", "wlmID": "slurm", "jobID": id,
                "userID": NOBODY, "groupID": NOBODY, "dwDirectives": lines,
            },
        });
        cluster.write("workflow.yaml", workflow.to_string());
        cluster.administer(&["apply", "-f", cluster.data("workflow.yaml").to_str().unwrap()]);
        Self { site, cluster, name }
    }

    fn query(&self, path: &str) -> Ran {
        self.cluster.kubectl(&["get", KIND, &self.name, "-o", &format!("jsonpath={path}")])
    }

    fn ask(&self, spec: serde_json::Value) {
        let patch = json!({ "spec": spec }).to_string();
        self.cluster.administer(&["patch", KIND, &self.name, "--type=merge", "--patch", &patch]);
    }

    /// Returns the status that ended the wait.
    #[track_caller]
    fn wait(&self) -> String {
        let mut outcome = String::new();
        self.site.until("the state", || {
            let answer =
                self.query("{.spec.desiredState} {.status.state} {.status.status}").ends(0);
            let [wanted, state, status] =
                Vec::from_iter(answer.stdout.split(' ')).try_into().unwrap();
            // The plugin fails on any other gap.
            let is_fresh = (wanted, state, status) == ("Proposal", "", "");
            assert!(
                is_fresh || [state, status].iter().all(|it| it.starts_with(char::is_uppercase))
            );
            outcome = status.into();
            status == "Error" || (wanted == state && status == "Completed")
        });
        outcome
    }

    #[track_caller]
    fn go(&self, states: &[&str]) {
        for state in states {
            self.ask(json!({ "desiredState": state }));
            assert_eq!(self.wait(), "Completed", "{}", self.query("{.status.message}").stdout);
        }
    }

    fn delete(&self) {
        self.cluster.administer(&["delete", KIND, &self.name]);
        self.query("{.spec}").ends(1).says(&format!("\"{}\" not found", self.name));
        self.cluster.assert_nothing_left();
    }
}

pub fn the_prologs_supply_nodes_and_variables(cluster: &Cluster) {
    let mut site = Site::prepare(cluster, "stock");
    let idle = HOOKS
        .split(' ')
        .map(|hook| format!("function slurm_bb_{hook}() return slurm.SUCCESS end\n"));
    fs::write(site.folder.join("burst_buffer.lua"), String::from_iter(idle)).unwrap();
    fs::write(site.folder.join("burst_buffer.conf"), "Directive=DW\n").unwrap();
    site.configure("BurstBufferType=burst_buffer/lua\n");
    site.configure(&site.install(&["--stock-plugin"]).ends(0).stdout);
    site.launch();
    let plain = site.submit(&[], &[], "true");
    site.await_shown(&plain, &["JobState=COMPLETED"]);

    // Whichever storage node warren guesses, one of the computes is on the other.
    cluster.write("input", "data");
    let body = "echo $DW_JOB_scratch; srun printenv DW_JOB_scratch; touch @/running
        until [ -e @/go ]; do sleep 0.1; done";
    let id = site.submit(&["--hold", "--nodelist=compute-[01-02]"], &["something"], body);
    let directives = [
        SCRATCH,
        "copy_in source=@/input destination=$DW_JOB_scratch",
        "copy_out source=$DW_JOB_scratch/input destination=@/out/",
    ];
    let plugin = Plugin::job_process(&site, cluster, &id, &directives);
    assert_eq!(plugin.wait(), "Completed");
    plugin.go(&["Setup", "DataIn"]);
    site.call(&["scontrol", "release", &id]).ends(0);
    plugin.go(&["PreRun"]);
    site.until("the job to run", || cluster.data("running").exists());
    let path = plugin.query("{.status.env.DW_JOB_scratch}").ends(0).stdout;
    assert_eq!(cluster.read(&format!("{id}.out")), format!("{path}\n").repeat(3));
    let name = path.rsplit('/').next().unwrap();
    for compute in ["compute-01", "compute-02"] {
        assert_holds(&cluster.mounts().concat(), &format!("/{compute}/{name} "));
    }
    cluster.write("go", "");
    site.await_shown(&id, &["JobState=COMPLETING", "BurstBufferState=complete"]);
    plugin.go(&["PostRun", "DataOut"]);
    site.await_end(&id, "COMPLETED");
    plugin.go(&["Teardown"]);
    plugin.delete();
    assert_eq!(["0", "1"].map(|n| cluster.read(&format!("out/rabbit-{n}-0/input"))), ["data"; 2]);

    let run = |directives: &[&str], body: &str| {
        let id = site.submit(&["--hold", "--nodelist=compute-01"], &["something"], body);
        let plugin = Plugin::job_process(&site, cluster, &id, directives);
        assert_eq!(plugin.wait(), "Completed");
        plugin.go(&["Setup", "DataIn"]);
        site.call(&["scontrol", "release", &id]).ends(0);
        plugin.go(&["PreRun"]);
        (id, plugin)
    };
    let fail = |directives: &[&str]| {
        let (id, plugin) = run(directives, "false");
        let is_marked =
            |it: &Value| it["metadata"]["annotations"]["warren.internal/failed"].is_string();
        cluster.api.wait(&format!("Workflow/default/bb{id}"), is_marked);
        plugin.go(&["PostRun", "DataOut", "Teardown"]);
        cluster.administer(&["delete", KIND, &plugin.name]);
        id
    };
    let creation = format!("create_persistent {}", SCRATCH.trim_start_matches("jobdw "));
    let plugin = Plugin::job_process(&site, cluster, "898", &[&creation]);
    assert_eq!(plugin.wait(), "Completed");
    plugin.go(&["Setup", "Teardown"]);
    cluster.administer(&["delete", KIND, &plugin.name]);
    fail(&["destroy_persistent name=scratch"]);
    assert_eq!(cluster.volumes().len(), 1);
    cluster.api.delete("PersistentStorageInstance/default/scratch");

    cluster.write("input", "worse");
    let id = fail(&directives);
    assert_eq!(cluster.read("out/rabbit-0-0/input"), "data");
    assert_eq!(cluster.read(&format!("out/job-{id}/rabbit-0-0/input")), "worse");

    // The plugin passes on Slurm's hurry, which a plain cancel of a requeued job has too.
    let (id, plugin) = run(&directives, "true");
    let next = site.submit(&[&format!("--dependency=afterok:{id}")], &[], "true");
    site.await_shown(&id, &["JobState=COMPLETING"]);
    plugin.go(&["PostRun"]);
    plugin.ask(json!({ "desiredState": "Teardown", "hurry": true }));
    assert_eq!(plugin.wait(), "Completed");
    cluster.administer(&["delete", KIND, &plugin.name]);
    site.await_shown(&next, &["Priority=0 ", "were not saved"]);
    cluster.call(&["release", &plugin.name, "--yes"]).ends(0).says("exist nowhere else");

    let barred = "copy_out source=$DW_JOB_scratch destination=@/input/under-a-file";
    let plugin = Plugin::job_process(&site, cluster, "899", &[SCRATCH, barred]);
    assert_eq!(plugin.wait(), "Completed");
    plugin.ask(json!({ "desiredState": "Setup" }));
    assert_eq!(plugin.wait(), "Error");
    assert_holds(&plugin.query("{.status.drivers[*].error}").stdout, "cannot write");
    plugin.delete();

    // An error ends the plugin's wait for Teardown too, so it deletes before that has begun.
    let missing = "copy_in source=@/missing destination=$DW_JOB_scratch";
    let plugin = Plugin::job_process(&site, cluster, "900", &[SCRATCH, missing]);
    assert_eq!(plugin.wait(), "Completed");
    plugin.go(&["Setup"]);
    plugin.ask(json!({ "desiredState": "DataIn" }));
    assert_eq!(plugin.wait(), "Error");
    let errors = plugin
        .query(r#"{range .status.drivers[?(@.status=="Error")]}{.watchState}: {.error}{end}"#);
    assert!(
        errors.stdout.starts_with("DataIn: ") && errors.stdout.contains("missing"),
        "{errors:?}"
    );
    plugin.delete();

    let plugin = Plugin::job_process(&site, cluster, "901", &[SCRATCH]);
    assert_eq!(plugin.wait(), "Completed");
    plugin.go(&["Setup"]);
    plugin.ask(json!({ "desiredState": "Teardown", "hurry": true }));
    plugin.delete();
}
