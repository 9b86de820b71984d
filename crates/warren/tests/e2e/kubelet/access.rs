//! What warren's own credentials allow.

use serde_json::{Value, json};
use warren_api::node_namespace;
use warren_kit::certificates;

use super::{Lab, NODE};
use crate::support::{Api, assert_holds};

const UNIT: &str = include_str!("../../../../../deploy/warren-agent.service");
const REFUSAL: &str = "may change only its own node's objects";
const READ_KEY: &str = "auth can-i get secret/nnf-dm-manager-controller-manager -n nnf-dm-system";

fn touch(api: &Api, path: &str) -> Result<Value, String> {
    api.patch(path, json!({ "metadata": { "annotations": { "touched": "yes" } } }))
}

fn nnf_node(node: &str) -> String {
    format!("NnfNode/{}/nnf-nlc", node_namespace(node))
}

/// A client with the token that `command` prints. Its kubeconfig is the data file `name`.
fn bearing(lab: &Lab, name: &str, command: &str) -> Api {
    let file = lab.data(name);
    lab.node.sh(&format!(
        "token=$({command}); kubectl config view --flatten >{0}; export KUBECONFIG={0}
        kubectl config set-credentials bearer --token=$token
        kubectl config set-context --current --user=bearer",
        file.display()
    ));
    Api::connect(&file)
}

pub fn an_agent_can_change_only_its_own_nodes_objects(lab: &Lab) {
    lab.install();
    lab.api.create("Namespace//other", json!({})).unwrap();
    lab.api.create(&nnf_node("other"), json!({ "spec": { "state": "Disable" } })).unwrap();
    let token = "root/run/secrets/kubernetes.io/serviceaccount/token";
    let pod = bearing(lab, "pod", &format!("cat /proc/{}/{token}", lab.agent().process()));
    let unbound = bearing(lab, "unbound", "kubectl -n warren-system create token warren-agent");

    touch(&pod, &nnf_node(NODE)).unwrap();
    assert_holds(&touch(&pod, &nnf_node("other")).unwrap_err(), REFUSAL);
    assert_holds(&pod.create("Namespace//third", json!({})).unwrap_err(), REFUSAL);
    assert_holds(&touch(&pod, &format!("Node//{NODE}")).unwrap_err(), "cannot patch");
    assert_holds(&touch(&unbound, &nnf_node(NODE)).unwrap_err(), "name no node");
    lab.node.sh(&lab.expand(&format!("kubectl --kubeconfig=@/pod {READ_KEY}")));

    for replica in lab.replicas() {
        let process = format!("/proc/{}", replica.process());
        assert_eq!(lab.node.sh(&format!("stat -c %u {process}")), "65534");
        assert_holds(&lab.node.sh(&format!("grep ' / overlay ' {process}/mounts")), " ro,");
    }
    lab.api.delete(&nnf_node("other"));
    lab.api.start_deleting("Namespace//other");
}

pub fn a_compute_joins_with_the_units_command(lab: &Lab) {
    lab.install();
    let compute = "compute-7.example.org";
    lab.node.sh(&lab.expand(&format!(
        "warren kubeconfig {compute} >@/compute; install -D -m 600 @/compute /etc/warren/kubeconfig"
    )));
    let setting = |name| UNIT.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let (environment, command) = (setting("Environment="), setting("ExecStart="));
    let script = format!(
        "export {environment}; exec {command} --node {compute} --register-node --offload-socket @{compute}"
    );
    let agent = lab.node.spawn("agent", &script);
    agent.wait_for("is running as the agent");
    lab.node.sh(&format!("kubectl wait --for=condition=Ready node/{compute}"));

    let api = Api::connect(&lab.data("compute"));
    for other in [nnf_node(NODE), format!("Lease/kube-node-lease/{NODE}")] {
        assert_holds(&touch(&api, &other).unwrap_err(), REFUSAL);
    }
    assert_holds(&api.create("Node//another", json!({})).unwrap_err(), REFUSAL);
    let read = lab.node.try_sh(&format!("kubectl --kubeconfig=/etc/warren/kubeconfig {READ_KEY}"));
    assert_eq!(read.stdout, "no\n");

    agent.signal("TERM");
    let log = agent.finish().ends(0).stdout;
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
    lab.node.sh(&format!(
        "kubectl delete node {compute}
        kubectl -n warren-system delete pod --force --field-selector spec.nodeName={compute}"
    ));
    retire(lab, compute);
}

/// Takes a compute whose agent has stopped out of the derived SystemConfiguration.
fn retire(lab: &Lab, compute: &str) {
    let home = node_namespace(compute);
    lab.node.sh(&format!("kubectl -n {home} delete nvmehost nvme"));
}

pub fn a_listed_compute_renews_its_certificate(lab: &Lab) {
    lab.install();
    let compute = "compute-8";
    // The signer dates a certificate five minutes back, so one for ten is due at once.
    let (key, mut request) = certificates::request_for(compute).unwrap();
    request.spec.expiration_seconds = Some(600);
    lab.write("request", json!(request).to_string());
    lab.write("key", key);
    lab.node.sh(&lab.expand(&format!(
        "cd @/; kubectl create -f request; kubectl certificate approve -f request
        kubectl wait -f request --for='jsonpath={{.status.certificate}}'
        kubectl get -f request -o 'jsonpath={{.status.certificate}}' | base64 -d >certificate
        warren kubeconfig {compute} >compute
        kubectl --kubeconfig=compute config set-credentials {compute} --embed-certs \
            --client-certificate=certificate --client-key=key"
    )));
    let lasts_longer = lab.expand(
        "kubectl --kubeconfig=@/compute config view --raw \
            -o 'jsonpath={.users[0].user.client-certificate-data}' |
            base64 -d | openssl x509 -noout -checkend 601",
    );
    let list = |name| {
        let spec = json!({ "spec": { "externalComputeNodes": [{ "name": name }] } });
        lab.api.patch("SystemConfiguration/default/default", spec).unwrap();
    };
    // Until an administrator has edited it, it lists every agent that reports in.
    list("another");
    let options =
        format!("--compute-only --pool nvme --node {compute} --offload-socket @{compute}");
    let command =
        format!("exec warren agent --kubeconfig {} {options}", lab.data("compute").display());
    let agent = lab.node.spawn("renewing", &command);

    lab.node.wait_until(&format!(
        "grep -r '{compute} is not in the SystemConfiguration' /var/log/pods/*warren-operator*"
    ));
    lab.node.try_sh(&lasts_longer).ends(1);
    list(compute);
    lab.node.wait_until(
        "sed -n '/starting again with a new certificate/,$p' /var/log/daemons/test-renewing |
            grep 'is running as the agent'",
    );
    lab.node.sh(&lasts_longer);
    assert_eq!(lab.node.sh(&lab.expand("stat -c %a @/compute")), "600");
    let identity = lab.node.sh(&lab.expand("kubectl --kubeconfig=@/compute auth whoami"));
    assert_holds(&identity, &format!("warren:node:{compute}"));

    agent.signal("TERM");
    agent.finish().ends(0);
    retire(lab, compute);
    // The operator derives another.
    lab.node.sh("kubectl delete systemconfiguration default");
    lab.await_service();
}
