//! Taking warren away, and bringing it back.

use std::process::Command;

use serde_json::json;

use super::installed::{NAMESPACE, POOL};
use super::jobs::scratch_of;
use super::{Lab, WARREN_IMAGE, helm};
use crate::chart::CHART;
use crate::pods::site::{self, claim_spec, with_claim};
use crate::support::{Job, Ran, SCRATCH, assert_holds};

const GUARD: &str = "kubectl get validatingadmissionpolicybindings -o name | grep in-use";

fn call_helm(lab: &Lab, arguments: &[&str]) {
    let mut helm = Command::new(helm());
    helm.args(arguments).args(["--namespace", NAMESPACE]);
    helm.env("KUBECONFIG", lab.dir().join("kubeconfig")).env("HELM_CACHE_HOME", lab.data("helm"));
    Ran::from_running(&mut helm).ends(0);
}

fn await_no_pods(lab: &Lab) {
    lab.node
        .wait_until(&format!(r#"pods=$(kubectl -n {NAMESPACE} get pods -o name); [ -z "$pods" ]"#));
}

fn run(lab: &Lab, directive: &str, script: &str) -> String {
    let job = lab.submit("other", &[directive]);
    let status = job.go(&Job::STATES[..4]);
    let folder = status["env"]["DW_PERSISTENT_kept"].as_str().unwrap_or("/");
    let output = lab.node.sh(&format!("cd {folder}; {script}"));
    job.go(&["PostRun", "DataOut"]);
    job.finish();
    output
}

fn run_pod(lab: &Lab, script: &str) -> String {
    lab.api.create("Job/default/pod", with_claim(site::job(&[], script), "data")).unwrap();
    lab.api.wait("Job/default/pod", |it| it["status"]["succeeded"] == 1);
    lab.node.sh("kubectl logs job/pod; kubectl delete job/pod --cascade=foreground >&2")
}

pub fn neither_kubectl_nor_helm_takes_users_data(lab: &Lab) {
    lab.install();
    run(lab, "create_persistent type=xfs capacity=100MiB name=kept", ":");
    run(lab, "persistentdw name=kept", "echo lasting >file");
    let job = lab.submit("job", &[SCRATCH]);
    let scratch = scratch_of(&job.go(&Job::STATES[..4]));
    lab.node.sh(&format!("echo running >{scratch}/file"));

    lab.api
        .create("PersistentVolumeClaim/default/data", json!({ "spec": claim_spec("10Mi") }))
        .unwrap();
    run_pod(lab, "echo claimed >/data/file");

    let uninstall = format!("{} | kubectl delete --ignore-not-found -f -", lab.manifests());
    lab.node
        .try_sh(&uninstall)
        .ends(1)
        .says("since warren has jobs, volumes, datasets or persistent storage");
    await_no_pods(lab);
    assert_eq!(lab.node.sh(&format!("cat {scratch}/file")), "running");

    let early = lab.api.create("Workflow/default/early", Job::manifest(&[]));
    assert_holds(&early.unwrap_err(), "install warren first");

    lab.write("values", json!({ "image": WARREN_IMAGE, "pool": POOL }).to_string());
    let values = lab.expand("--values=@/values");
    call_helm(lab, &["install", "warren", CHART, &values, "--take-ownership"]);
    lab.await_service();
    job.go(&["PostRun", "DataOut"]);
    job.finish();
    call_helm(lab, &["uninstall", "warren"]);
    await_no_pods(lab);

    lab.node.sh(&format!("{} | kubectl apply -f -", lab.manifests()));
    lab.await_service();
    // Pods that outlived their roles were refused.
    lab.empty_audit();
    assert_eq!(run(lab, "persistentdw name=kept", "cat file"), "lasting");
    run(lab, "destroy_persistent name=kept", ":");
    assert_eq!(run_pod(lab, "cat /data/file"), "claimed");
    lab.node.sh("kubectl delete pvc data");
    lab.node.wait_until(r#"left=$(kubectl get pv -o name); [ -z "$left" ]"#);
    lab.assert_clean();

    lab.node.wait_until(&format!("! {{ {GUARD}; }}"));
    // Until the API server has taken in that the guard has gone.
    lab.node.wait_until(&format!("kubectl delete namespace {NAMESPACE} --dry-run=server"));
    lab.node.sh(&uninstall);
    let kinds = "crds,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,\
                 validatingadmissionpolicies,validatingadmissionpolicybindings,namespaces";
    lab.node.wait_until(&format!(
        "all=$(kubectl get {kinds} -o name); ! grep -E 'warren|^customresource' <<<$all"
    ));
}
