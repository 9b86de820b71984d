//! The operator's two replicas.

use serde_json::Value;

use super::Lab;
use super::installed::LEASE;
use crate::support::SCRATCH;

pub fn both_admit_with_certificates_that_they_replace(lab: &Lab) {
    lab.install();
    lab.node.sh("cp /tmp/trusted /tmp/trusted-once");
    for replica in lab.replicas() {
        // 60 is curl's status for a certificate that it does not trust.
        let old = replica.admission_call_trusting("/tmp/trusted-once");
        lab.node.wait_until(&format!("set +e; {old}; [ ${{PIPESTATUS[0]}} = 60 ]"));
        lab.node.wait_until(&replica.admission_call());
        let is_news = |line: &Value| line["message"] == "the webhook has a new certificate";
        assert_eq!(replica.log().into_iter().find(is_news).unwrap()["level"], "INFO");
    }
    let job = lab.submit("job", &[SCRATCH]);
    job.go(&["Proposal"]);
    job.finish();
    lab.assert_clean();
}

pub fn a_frozen_leader_writes_no_more_and_a_stopped_one_hands_over(lab: &Lab) {
    lab.install();
    let job = lab.submit("job", &[SCRATCH]);
    job.go(&["Proposal"]);
    let (first, second) = lab.leader_and_standby();
    let losses = |line: &Value| line["message"].to_string().contains("no longer leading");
    let losses = || first.log().into_iter().filter(losses).count();
    let earlier = losses();

    first.signal("STOP");
    job.go(&["Setup"]);
    assert!(second.holds(&lab.api.get(LEASE)));
    // It wakes to a backlog of changes, and to one that nobody has acted on.
    lab.empty_audit();
    job.ask("DataIn");
    first.signal("CONT");
    job.go(&["DataIn", "PreRun"]);
    assert_eq!((losses(), first.metric("leader ")), (earlier + 1, 0.0));
    let writes_by = |pod: &str| {
        let is_work = |event: &&Value| {
            event["user"]["extra"]["authentication.kubernetes.io/pod-name"][0] == pod
                && ["create", "patch", "delete"].iter().any(|verb| event["verb"] == *verb)
                && event["objectRef"]["resource"] != "mutatingwebhookconfigurations"
                && event["objectRef"]["resource"] != "leases"
        };
        lab.audit().iter().filter(is_work).count()
    };
    assert!(writes_by(&second.name) > 0);
    assert_eq!(writes_by(&first.name), 0);

    let holders = "kubectl -n warren-system get lease warren-operator --watch \
                   -o 'jsonpath=<{.spec.holderIdentity}>{\"\\n\"}'";
    let holders = lab.node.spawn("holders", holders);
    holders.wait_for(&second.name);
    second.signal("TERM");
    holders.wait_for("<>");
    job.go(&["PostRun"]);
    let end = |pod: &Value| {
        let state = &pod["status"]["containerStatuses"][0]["lastState"]["terminated"];
        state["containerID"].as_str().is_some_and(|id| second.ran_in(id)).then(|| state.clone())
    };
    assert_eq!(
        end(&lab.api.wait(&second.path(), |pod| end(pod).is_some())).unwrap()["exitCode"],
        0
    );
    job.finish();
    // A new pod, since the kubelet waits ever longer to restart a container.
    lab.api.delete(&second.path());
    lab.await_service();
    lab.assert_clean();
}
