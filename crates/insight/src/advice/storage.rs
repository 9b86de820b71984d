//! Advice on jobs' storage, and on the nodes that hold it.

use warren_api::nnf::NODE_NAME;
use warren_api::node_namespace;

use super::{Case, Step, describe, edit, kubectl, run, say};
use crate::kind::Kind;
use crate::object::{Health, Object, Wait};
use crate::text::quoted;

impl Case<'_> {
    pub fn storage(&self) -> Vec<Step> {
        let (blocker, speaker, sufferer) = (self.blocker, self.speaker, self.chain.sufferer());
        let node = sufferer.node.as_deref().unwrap_or("that node");
        let job = self.link(Kind::Workflow);
        let mut steps = vec![match (sufferer.id.kind, &*speaker.reason) {
            (_, "OtherDriver") => {
                say("That driver is not warren's. Check that it is running, and read its log.")
            }
            (_, "ResultsKept" | "ResultsUnrouted") => return self.kept_results(),
            (_, "Outdated") => {
                run("Save your changes, before you replace it.", kubectl("get", speaker, "-o yaml"))
            }
            _ if blocker.id.kind == Kind::Workflow && blocker.id != sufferer.id => {
                say(format!("The job {} has to finish with the storage first.", blocker.id.short()))
            }
            (_, "Cancelled") => say(
                "Somebody set the copy's spec.cancel. Submit the job again if it is still wanted.",
            ),
            _ if blocker.reason == "JobProcesses" => say(format!(
                "End the processes on {}, or wait for them. The unmount follows at once.",
                blocker.node.as_deref().unwrap_or(node)
            )),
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

    /// The step that destroys the results comes last.
    fn kept_results(&self) -> Vec<Step> {
        let id = &self.speaker.id;
        let within = Some(&id.namespace)
            .filter(|it| *it != "default")
            .map(|it| format!("-n {} ", quoted(it)));
        let release = self.warren("release", &(within.unwrap_or_default() + &quoted(&id.name)));
        let as_asked = run(
            "Once the cause is mended, save them where the job asked.",
            format!("{release} --stage-out"),
        );
        let mut steps = Vec::from_iter((self.speaker.reason == "ResultsKept").then_some(as_asked));
        steps.push(run(
            "Save all that the storage holds to a folder.",
            format!("{release} --to FOLDER"),
        ));
        steps.push(run("If they are not wanted, delete them.", release));
        steps
    }

    pub fn storage_node(&self, node: &Object) -> Vec<Step> {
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
            "NodeDisabled" => {
                let (namespace, patch) =
                    (node_namespace(&node.id.name), r#"{"spec":{"state":"Enable"}}"#);
                let target =
                    format!("nnfnodes.nnf.cray.hpe.com/{NODE_NAME} -n {}", quoted(&namespace));
                let command = format!("kubectl patch {target} --type=merge -p '{patch}'");
                vec![run("Enable the node once it is fit for jobs.", command)]
            }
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

    /// Only for a compute that owes an unmount and does not answer.
    pub fn abandoning(&self) -> Option<Step> {
        let mount = self.link(Kind::ClientMount)?;
        if mount.reason == "JobProcesses" {
            return None;
        }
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
}
