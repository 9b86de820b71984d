//! Advice on what should be running: processes, Nodes and pods.

use super::{Case, Step, describe, kubectl, run, say};
use crate::kind::Kind;
use crate::object::{Health, Wait};
use crate::text::quoted;

impl Case<'_> {
    /// A process, the operator's Lease, or a Node.
    pub fn absence(&self) -> Vec<Step> {
        let (blocker, sufferer) = (self.blocker, self.chain.sufferer());
        match (sufferer.id.kind, &*sufferer.reason) {
            (Kind::Process, _) => vec![run("Start it again.", self.warren("up", ""))],
            (Kind::Lease, _) => {
                let namespace = quoted(&blocker.id.namespace);
                let command =
                    format!("kubectl describe deployments/warren-operator -n {namespace}");
                vec![run("See why the operator is not running.", command)]
            }
            (_, "") => vec![describe("Bring the node and its kubelet back.", sufferer)],
            // `upgrade` has the advice for this.
            (_, "upgrade-failed") => Vec::new(),
            _ => vec![say(
                "The driver's upgrade goes on by itself. To hurry it, end the pod that it waits for, or relax that pod's disruption budget.",
            )],
        }
    }

    /// For a driver's upgrade that has failed, whichever pod is to blame.
    pub fn upgrade(&self) -> Vec<Step> {
        let Some(node) = self.link(Kind::Node).filter(|it| it.reason == "upgrade-failed") else {
            return Vec::new();
        };
        vec![
            say(
                "If the new driver does not work, mend the policy or take the edit back. The node then goes on by itself.",
            ),
            run(
                "If a pod could not be evicted, remove it or allow that, and ask again.",
                kubectl("annotate", node, "nvidia.com/gpu-driver-upgrade-requested=true"),
            ),
        ]
    }

    pub fn workload(&self) -> Vec<Step> {
        let blocker = self.blocker;
        let mut steps = match (blocker.id.kind, blocker.health) {
            (_, Health::Working) if blocker.wait == Wait::Long => {
                vec![describe(
                    "Its containers have to end first. See what they are doing.",
                    blocker,
                )]
            }
            (Kind::Pod, _) if self.says(" exited with ") || self.says("keeps restarting") => {
                vec![run("Read the pod's log.", kubectl("logs", blocker, "--all-containers"))]
            }
            (Kind::Pod, Health::Warning) => {
                vec![describe("Make room for the pod, or have it ask for less.", blocker)]
            }
            (Kind::Job, Health::Failed) => {
                vec![run("Read its pods' logs.", kubectl("logs", blocker, ""))]
            }
            _ if !blocker.held_by.is_empty() || blocker.state == "being deleted" => {
                vec![describe(
                    "It has to go first. If it stays, check its node's kubelet.",
                    blocker,
                )]
            }
            _ => vec![describe(
                "Read its Events, which say what Kubernetes is waiting for.",
                blocker,
            )],
        };
        if self.link(Kind::Workflow).is_some_and(|job| job.health == Health::Failed) {
            steps.push(say(
                "Mend the container or its NnfContainerProfile, and submit the job again.",
            ));
        }
        steps
    }
}
