//! What to do about the object at the end of a chain. All of it is pure.

use serde::Serialize;

use crate::blame::Chain;
use crate::kind::Kind;
use crate::object::{Health, Object, Wait};
use crate::text::quoted;

/// What a TPU's message has in it.
const SIGN_IN_FAILURES: [&str; 4] =
    ["connect failed", "cannot sign", "UNAUTHENTICATED", "PERMISSION_DENIED"];
const PASSING_FAILURES: [&str; 4] = ["UNAVAILABLE", "INTERNAL", "DEADLINE_EXCEEDED", "ABORTED"];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Step {
    pub text: String,
    /// For a shell, with objects' names quoted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

fn say(text: impl Into<String>) -> Step {
    Step { text: text.into(), command: None }
}

fn run(text: impl Into<String>, command: String) -> Step {
    Step { text: text.into(), command: Some(command) }
}

fn kubectl(verb: &str, object: &Object, rest: &str) -> String {
    let (id, address) = (&object.id, object.id.kind.address());
    let resource = match address.group_and_version().0 {
        "" => address.plural.into(),
        group => format!("{}.{group}", address.plural),
    };
    let within =
        if id.namespace.is_empty() { "".into() } else { format!(" -n {}", quoted(&id.namespace)) };
    let target = quoted(&format!("{resource}/{}", id.name));
    format!("kubectl {verb} {target}{within} {rest}").trim_end().into()
}

fn edit(text: &str, object: &Object) -> Step {
    run(text, kubectl("edit", object, ""))
}

fn describe(text: &str, object: &Object) -> Step {
    run(text, kubectl("describe", object, ""))
}

struct Case<'a> {
    chain: &'a Chain<'a>,
    blocker: &'a Object,
    speaker: &'a Object,
    option: &'a str,
}

/// At least one step, the likeliest first. `option` is what a `warren` command needs in order to
/// reach the cluster.
pub fn advise(chain: &Chain, option: &str) -> Vec<Step> {
    let case = Case { chain, blocker: chain.blocker(), speaker: chain.speaker(), option };
    let sufferer = chain.sufferer();
    let mut steps = match sufferer.id.kind {
        Kind::Process | Kind::Lease | Kind::Node => case.absence(),
        Kind::Storage | Kind::NnfNode => case.storage_node(sufferer),
        Kind::Job | Kind::MPIJob | Kind::Deployment | Kind::DaemonSet | Kind::Pod => {
            case.workload()
        }
        _ if sufferer.reason == "Unseen" => vec![say(
            "If this lasts, check that warren's operator is running and that its --families has this one.",
        )],
        Kind::NodeFeatureDiscovery | Kind::NodeFeatureRule | Kind::NodeFeature => case.features(),
        Kind::ClusterPolicy => case.policy(),
        Kind::TinkerbellCluster
        | Kind::TinkerbellMachine
        | Kind::Hardware
        | Kind::Template
        | Kind::Imaging
        | Kind::PowerJob => case.machine(),
        Kind::Tpu | Kind::ProviderConfig => case.tpu(),
        _ => case.storage(),
    };
    steps.extend(case.upgrade());
    steps.extend(case.abandoning());
    steps
}

impl Case<'_> {
    fn warren(&self, command: &str, rest: &str) -> String {
        format!("warren {command} {}{rest}", self.option).trim_end().into()
    }

    fn link(&self, kind: Kind) -> Option<&Object> {
        self.chain.links().iter().copied().find(|link| link.id.kind == kind)
    }

    fn says(&self, words: &str) -> bool {
        self.speaker.cause.contains(words)
    }

    /// A process, the operator's Lease, or a Node.
    fn absence(&self) -> Vec<Step> {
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
    fn upgrade(&self) -> Vec<Step> {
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

    /// Only for a compute that owes an unmount and does not answer.
    fn abandoning(&self) -> Option<Step> {
        let mount = self.link(Kind::ClientMount)?;
        let is_owed = mount.state == "unmounting" || !mount.held_by.is_empty();
        let is_silent =
            mount.is_waiting() && self.chain.links().iter().any(|it| it.health.is_problem());
        let is_on_compute =
            !mount.id.name.ends_with("-servers") && self.link(Kind::NnfAccess).is_some();
        let node = mount.node.as_deref().filter(|_| is_owed && is_silent && is_on_compute)?;
        Some(run(
            format!(
                "If {node} will not come back, power it off and give it up. What it had not synced is lost."
            ),
            self.warren("abandon", &quoted(node)),
        ))
    }

    fn storage_node(&self, node: &Object) -> Vec<Step> {
        let switch = |state| {
            kubectl(
                "patch",
                node,
                &format!(r#"--type=merge -p '{{"spec":{{"state":"{state}"}}}}'"#),
            )
        };
        let name = quoted(&node.id.name);
        match &*node.reason {
            _ if node.id.kind == Kind::NnfNode => {
                vec![describe("See the drives, and replace any that is failing.", node)]
            }
            "Disabled" => vec![run("Enable the node once it is fit for jobs.", switch("Enabled"))],
            "Degraded" => vec![
                run("Reboot the node, and disable it.", switch("Disabled")),
                run("Once its status says Disabled, enable it.", switch("Enabled")),
            ],
            "Drained" => {
                let taint =
                    quoted(&format!("{}-", node.cause.rsplit(' ').next().unwrap_or_default()));
                vec![run(
                    "Remove the taint once the node is fit for jobs.",
                    format!("kubectl taint node {name} {taint}"),
                )]
            }
            "Unaccounted" => {
                vec![run(
                    "See where the data is, save it, and free it.",
                    self.warren("pool", &name),
                )]
            }
            "ComputesOffline" => {
                vec![say("Check those computes, and their links to the storage node.")]
            }
            "NotPresent" => vec![say(
                "Start warren's agent on that node, or take the node out of the SystemConfiguration.",
            )],
            _ => vec![say("Check the node, and read the log of its agent.")],
        }
    }

    fn workload(&self) -> Vec<Step> {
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

    fn features(&self) -> Vec<Step> {
        let speaker = self.speaker;
        vec![match (speaker.id.kind, &*speaker.reason) {
            (Kind::NodeFeatureRule, _) => edit("Mend the rule. The others still apply.", speaker),
            (Kind::NodeFeature, _) | (_, "ScanFailed" | "TopologyFailed") => run(
                "Mend what the cause names, or turn that source off in workerConfig. On that node, this repeats the scan.",
                "warren discover".into(),
            ),
            (_, "Conflict") => edit(
                "Delete the older one, or give this one a namespace and an instance of its own.",
                speaker,
            ),
            (_, "ApplyFailed") => {
                say("Remove the object that is in the way, or mend the field that was refused.")
            }
            (_, "AwaitingAgents") => {
                say("Start warren's agents on the nodes, with features among their --families.")
            }
            (_, "StoppingMaster" | "Pruning" | "RollingOut") => {
                say("It goes on by itself once those pods have started or gone.")
            }
            _ => edit("Mend the field that the cause names.", speaker),
        }]
    }

    fn policy(&self) -> Vec<Step> {
        let policy = self.speaker;
        vec![match &*policy.reason {
            "Ignored" => say("Only one policy is in force. Delete the one that you do not want."),
            "NFDLabelsMissing" | "OSLabelsMissing" => say(
                "Apply a NodeFeatureDiscovery, and see that it labels every node that has a GPU.",
            ),
            "DriverOutdated" if self.says("autoUpgrade") => run(
                "Delete the driver's pod when the node is idle, or let warren take the nodes in turn, which ends their GPU work.",
                kubectl(
                    "patch",
                    policy,
                    r#"--type=merge -p '{"spec":{"driver":{"upgradePolicy":{"autoUpgrade":true}}}}'"#,
                ),
            ),
            "DriverOutdated" => {
                say("Remove what the cause names, and the node's driver is replaced in its turn.")
            }
            "InvalidSpec" | "ApplyFailed" => edit("Mend the field that the cause names.", policy),
            _ => say("It goes on by itself once the programs' pods are ready."),
        }]
    }

    fn machine(&self) -> Vec<Step> {
        let machine = self.link(Kind::TinkerbellMachine).unwrap_or(self.speaker);
        let again = |text: &str| {
            let [name, namespace] = [&machine.id.name, &machine.id.namespace].map(|it| quoted(it));
            run(text, format!("kubectl delete workflows.tinkerbell.org {name} -n {namespace}"))
        };
        vec![match &*machine.reason {
            "Paused" => {
                say("Remove the annotation cluster.x-k8s.io/paused, or spec.paused of its Cluster.")
            }
            "NotInstalled" => say("Install Cluster API and Tinkerbell."),
            "WaitingForHardware" => say(
                "Add a Hardware that fits in its namespace, free one, or loosen its hardwareAffinity.",
            ),
            "WaitingForMachine" | "WaitingForBootstrapData" | "WaitingForCluster" => say(
                "Cluster API makes what it waits for. If this lasts, read the logs of Cluster API's controllers.",
            ),
            "NoEndpoint" => {
                say("Set controlPlaneEndpoint on the Cluster or the TinkerbellCluster.")
            }
            "WorkflowFailed" | "WorkflowTimedOut" => {
                again("Mend what made the action fail, and image the server again.")
            }
            "InvalidTemplate" => {
                again("Mend templateOverride, delete the Template, and image the server again.")
            }
            "WorkflowNotStarted" => say(
                "Check that the server is on, and that it boots from the network into Tinkerbell.",
            ),
            "PowerOffFailed" => run(
                "It is tried again. For a dead BMC, turn the server off yourself, and say so.",
                kubectl("annotate", machine, "warren.internal/skip-power-off=true"),
            ),
            "NameTaken" => say("Remove the object that has its name, or give the machine another."),
            _ if machine.health == Health::Working => {
                say("It goes on by itself once Tinkerbell has done its part.")
            }
            _ => say("Mend what the cause names. The machine then goes on by itself."),
        }]
    }

    fn tpu(&self) -> Vec<Step> {
        let tpu = self.chain.sufferer();
        let annotate = |text: &str, annotation| run(text, kubectl("annotate", tpu, annotation));
        let config = tpu.needs.first().map(|it| quoted(&it.name)).unwrap_or_default();
        vec![match &*tpu.reason {
            _ if tpu.id.kind == Kind::ProviderConfig => {
                say("Delete the TPUs that use it. Keep its Secret until they have gone.")
            }
            "ReconcilePaused" => annotate("Let it go on.", "crossplane.io/paused-"),
            "Unavailable" if self.says("PREEMPTED") || self.says("TERMINATED") => annotate(
                "Have it deleted, with its disks, and made again.",
                "warren.internal/recreate-when-preempted=true",
            ),
            "ReconcileError" if self.says("somebody else's") || self.says("was not recorded") => {
                say(
                    "If that TPU is yours, import it with the annotation crossplane.io/external-name. Otherwise choose another name.",
                )
            }
            "ReconcileError" if self.says("belongs to something else") => {
                edit("Name another Secret in writeConnectionSecretToRef.", tpu)
            }
            "ReconcileError" if self.says("RESOURCE_EXHAUSTED") => say(
                "It is tried again. If this lasts, ask Google for more quota, or use another zone.",
            ),
            "ReconcileError" if SIGN_IN_FAILURES.iter().any(|words| self.says(words)) => run(
                "Mend the credentials, which have to be the JSON key of a service account that may manage TPUs.",
                format!("kubectl edit providerconfigs.gcp.jet.crossplane.io {config}"),
            ),
            "ReconcileError" if PASSING_FAILURES.iter().any(|words| self.says(words)) => {
                say("The call to Google is tried again by itself.")
            }
            "ReconcileError" => edit(
                "Mend the field that the cause names, if it names one. The call is tried again.",
                tpu,
            ),
            _ if tpu.health == Health::Working => {
                say("It goes on by itself once Google has done its part.")
            }
            _ => say("See what Google Cloud's console says of this TPU."),
        }]
    }

    fn storage(&self) -> Vec<Step> {
        let (blocker, speaker, sufferer) = (self.blocker, self.speaker, self.chain.sufferer());
        let node = sufferer.node.as_deref().unwrap_or("that node");
        let job = self.link(Kind::Workflow);
        let mut steps = vec![match (sufferer.id.kind, &*speaker.reason) {
            (_, "OtherDriver") => {
                say("That driver is not warren's. Check that it is running, and read its log.")
            }
            (_, "ResultsKept") => run(
                "Copy the results out with a job that has `#DW persistentdw`, and then free the storage.",
                self.warren(
                    "run",
                    &format!(
                        "--dw {}",
                        quoted(&format!("destroy_persistent name={}", speaker.id.name))
                    ),
                ),
            ),
            _ if blocker.id.kind == Kind::Workflow && blocker.id != sufferer.id => {
                say(format!("The job {} has to finish with the storage first.", blocker.id.short()))
            }
            (_, "Cancelled") => say(
                "Somebody set the copy's spec.cancel. Submit the job again if it is still wanted.",
            ),
            (Kind::ClientMount, _) if self.says("is in use") => say(format!(
                "End the processes on {node} that are using it. The unmount is tried again by itself."
            )),
            _ if self.says("was stopped after") => say(format!(
                "A command hangs on {node}, so read its kernel's log. It is tried again by itself."
            )),
            _ if self.says("and its data with it") => say(
                "Nothing is made in its place. Destroy the storage, make it again, and restore its data.",
            ),
            _ if self.says("ask for less") => run(
                "Ask for less, or wait for other jobs to end. This shows how full the pools are.",
                self.warren("pool", ""),
            ),
            _ if self.says("is not mounted") => {
                say(format!("Mount the global file system on {node}."))
            }
            _ if self.says("mpi-operator") => say("Install Kubeflow's mpi-operator."),
            (Kind::NnfPortManager, _) => {
                say("List more ports in the SystemConfiguration's spec.ports.")
            }
            _ if self.says("too few ports") => say(
                "List more ports in the SystemConfiguration's spec.ports, or lower the profile's numPorts.",
            ),
            (Kind::LustreFileSystem, _) => say(
                "Make the namespace that it names, or read the log of the operator that holds it.",
            ),
            (Kind::NnfDataMovement, _) if sufferer.health == Health::Failed => say(
                "Check the copy's two paths, their free space, and that the job's user may read the one and write the other.",
            ),
            (Kind::NnfSystemStorage | Kind::SystemConfiguration, _)
                if sufferer.health == Health::Failed =>
            {
                edit("Mend the field that the cause names.", sufferer)
            }
            _ if self.says("outcome is unknown") => say("Tear the job down, and submit it again."),
            _ if self.says("cannot be run") => say("Mend the profile, and submit the job again."),
            (_, "User") => say(
                "Mend the directive or the profile that the cause names, and submit the job again.",
            ),
            _ if self.says("waiting for the scheduler") => {
                say("The scheduler has to fill that in. If this lasts, read its log.")
            }
            (_, "WLM") => say(
                "The scheduler has to mend the job's Servers or Computes. The job then goes on by itself.",
            ),
            _ if sufferer.is_waiting()
                && sufferer.node.is_some()
                && sufferer.wait != Wait::Long =>
            {
                say(format!(
                    "If this lasts, check that warren's agent is running on {node}, and read its log."
                ))
            }
            _ if sufferer.is_waiting() => {
                say("It goes on by itself once what it waits for is there.")
            }
            (Kind::Workflow, _) if sufferer.health == Health::Warning => {
                say("The state has ended, but not as usual. Nothing waits for this.")
            }
            _ if sufferer.node.is_some() => say(format!(
                "Mend what the cause names, and read the agent's log on {node}. It is tried again by itself."
            )),
            _ => say("Mend what the cause names. It is tried again by itself."),
        }];
        let is_stranded = |job: &&Object| job.state == "DataOut" && job.health == Health::Failed;
        if let Some(job) = job.filter(is_stranded).filter(|job| job.id.namespace == "default") {
            steps.push(run(
                "Once that is mended, and unless a scheduler has the job, stage out again and tear it down.",
                self.warren("release", &format!("--stage-out {}", quoted(&job.id.name))),
            ));
        }
        steps
    }
}
