//! What managed clusters and immutable systems ask of an installation. The lab's API server has
//! GKE's rule for critical pods in every test.

use serde_json::json;

use super::jobs::scratch_of;
use super::{Lab, NODE};
use crate::support::{Job, SCRATCH, assert_holds};

pub fn a_job_runs_on_a_tainted_node_with_other_mounts_and_ports(lab: &Lab) {
    lab.install();
    let options = "--mounts /var/mnt/nnf --webhook-port 10250";
    lab.node.sh(&format!(
        "{} {options} | kubectl apply -f -
        kubectl -n warren-system rollout status deployment/warren-operator
        kubectl taint node {NODE} nvidia.com/gpu=present:NoSchedule
        kubectl -n warren-system delete pod -l app.kubernetes.io/name=warren-agent",
        lab.manifests()
    ));
    lab.await_service();
    let job = lab.submit("job", &[SCRATCH]);
    let scratch = scratch_of(&job.go(&Job::STATES[..4]));
    assert_holds(&lab.node.sh(&format!("findmnt -no TARGET,FSTYPE {scratch}")), "/var/mnt/nnf/");
    job.finish();
    lab.node.sh(&format!("kubectl taint node {NODE} nvidia.com/gpu-"));
    lab.apply(&lab.manifests());
    lab.assert_clean();
}

pub fn the_hooks_of_an_operator_that_ran_by_hand_give_way(lab: &Lab) {
    lab.install();
    let path = "MutatingWebhookConfiguration//warren";
    let installed = lab.api.get(path)["webhooks"].take();
    let mut hooks = installed.as_array().unwrap().clone();
    hooks.push(hooks[0].clone());
    hooks[0]["name"] = json!("another-family.warren.internal");
    hooks
        .iter_mut()
        .for_each(|hook| hook["clientConfig"] = json!({ "url": "https://127.0.0.1:1" }));
    let unapplied = json!({ "annotations": null });
    lab.api.patch(path, json!({ "metadata": unapplied, "webhooks": hooks })).unwrap();

    lab.apply(&lab.manifests());
    let hooks = lab.api.get(path)["webhooks"].take();
    assert_eq!(hooks.as_array().unwrap().len(), installed.as_array().unwrap().len());
}

pub fn slurms_credentials_outlast_the_cap_on_tokens(lab: &Lab) {
    lab.install();
    let said = lab.node.sh(&lab.expand(
        "cd @/; echo ClusterName=test >slurm.conf; ln -s /bin/true squeue
        PATH=$PWD:$PATH warren slurm install --user root $PWD 2>&1",
    ));
    assert_holds(&said, "They last until that is deleted");
    assert!(lab.read("warren.kubeconfig").contains(
        &lab.node.sh("kubectl get secret warren-slurm -o 'jsonpath={.data.token}' | base64 -d")
    ));
    lab.node.sh(&lab.expand(
        "kubectl --kubeconfig=@/warren.kubeconfig get workflows
        kubectl delete serviceaccount,role,rolebinding warren-slurm
        kubectl delete clusterrole,clusterrolebinding warren-slurm-default",
    ));
}
