//! The folder `examples`, applied as it is, and the manifests in the manual.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use warren_install::Family;
use warren_pool::obstacle_to_file_pool;

use super::{folder_with, report, repository};
use crate::support::google::{Google, SECRET};
use crate::support::{Cluster, assert_holds};

/// The Markdown files in `folder` and its subfolders.
fn pages(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(pages(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            found.push(path);
        }
    }
    found
}

pub fn they_and_the_manuals_manifests_pass_the_check() {
    for family in Family::ALL {
        let report = report(&repository("examples"), &["--strict", &family.to_string()], 0);
        assert!(report["objects"] != 0 && report["skipped"][0].is_null(), "{report}");
    }
    assert_eq!(report(&repository("examples"), &["--strict", "kubernetes"], 0)["objects"], 1);

    // From a line that starts an object to the end of its block or here-document.
    let manifest = regex_lite::Regex::new(r"(?ms)^ *apiVersion: .*?^ *(```|END$)").unwrap();
    let mut files = Vec::new();
    for page in pages(&repository("docs")) {
        let text = fs::read_to_string(&page).unwrap();
        for found in manifest.find_iter(&text) {
            let name = format!("{}-{}.yaml", page.file_name().unwrap().display(), files.len());
            files.push((name, found.as_str().rsplit_once('\n').unwrap().0.to_owned()));
        }
    }
    let folder = folder_with(&Vec::from_iter(files.iter().map(|(name, text)| (&**name, &**text))));
    assert!(report(folder.path(), &["--strict", "."], 0)["objects"].as_u64() > Some(10));
}

/// Applies a family's folder for as long as `then` takes.
fn applying(cluster: &Cluster, family: &str, then: impl FnOnce()) {
    let folder = repository("examples").join(family);
    cluster.administer(&["apply", "-f", folder.to_str().unwrap()]);
    then();
    cluster.administer(&["delete", "--timeout=120s", "-f", folder.to_str().unwrap()]);
}

pub fn storage_runs_its_job_and_its_profiles(cluster: &Cluster) {
    let script = fs::read_to_string(repository("examples/storage/job.sh")).unwrap();
    cluster.write("job.sh", cluster.expand(&script.replace("/data", "@")));
    cluster.write("input/empty", "");
    applying(cluster, "storage", || {
        cluster.api.wait("Workflow/default/example", |it| it["status"]["ready"] == true);
        cluster.call(&["run", "job.sh"]).ends(0);
        let sum = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        assert_eq!(crate::run::result(cluster), format!("{sum}  input/empty\n"));

        // The profiles' lines need a device, and root.
        if obstacle_to_file_pool().is_none() {
            let directives = [
                "jobdw type=xfs capacity=100MiB name=scratch profile=roomy",
                "copy_in source=@/input destination=$DW_JOB_scratch profile=rsync",
            ];
            assert_eq!(
                cluster.run(&directives, "ls -d input/* tmp").ends(0).stdout,
                "input/empty\ntmp\n"
            );
        }
    });
}

pub fn features_label_the_node_and_the_gpu_policy_turns_ready(cluster: &Cluster) {
    // An earlier test may have shown it a made-up machine.
    cluster.restart(&format!("agent-{}", cluster.node()), &[]);
    let node = format!("Node//{}", cluster.node());
    let kernel = |node: &Value| node["metadata"]["labels"]["example.com/kernel"].clone();
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    applying(cluster, "features", || {
        cluster.api.wait(&node, |it| kernel(it) == release.split('.').next().unwrap());
        let is_sound = |it: &Value| it["status"]["conditions"][0]["reason"] == "Labelling";
        cluster.api.wait("NodeFeatureDiscovery/default/features", is_sound);
        applying(cluster, "gpu", || {
            let policy =
                cluster.api.wait(crate::gpu::POLICY, |it| it["status"]["state"] == "ready");
            let mut conditions = policy["status"]["conditions"].as_array().unwrap().iter();
            assert!(
                conditions.all(|it| it["type"] == "Ready" || it["status"] == "False"),
                "{policy}"
            );
        });
    });
    assert_eq!(kernel(&cluster.api.get(&node)), Value::Null);
}

pub fn metal_waits_for_cluster_api(cluster: &Cluster) {
    applying(cluster, "metal", || {
        let has_state = |it: &Value| it["status"]["instanceState"].is_string();
        let machine = cluster.api.wait("TinkerbellMachine/default/login", has_state);
        // Which, depends on whether an earlier test has had Cluster API's kinds installed.
        assert_holds(
            "NotInstalled WaitingForMachine",
            machine["status"]["instanceState"].as_str().unwrap(),
        );
    });
}

pub fn tpu_makes_one_in_the_simulation(cluster: &Cluster) {
    let google = Google::on(cluster, "1");
    applying(cluster, "tpu", || {
        let node = google.await_reason("trainer", "Available", "");
        let made = "projects/my-project/locations/us-central1-b/nodes/trainer";
        assert_eq!(node["status"]["atProvider"]["id"], made);
        cluster.api.wait("Secret/default/trainer", |it| it["data"]["endpoint"].is_string());
    });
    assert!(google.cloud.world().tpus.is_empty());
    cluster.api.delete(SECRET);
    cluster.restart("operator", &[]);
}
