//! From a new machine to one whose server has been imaged.

use std::sync::Arc;
use std::time::Duration;

use warren_api::tinkerbell::{
    MachineAddress, TinkerbellCluster, TinkerbellMachineStatus as Status,
};
use warren_kit::names::is_label_value;
use warren_kit::text::given;
use warren_kit::{Cache, Key, Meta};

use super::claim::IMAGED_ANNOTATION;
use super::machine::Work;
use super::report::{Halt, Report, Tone, in_the_way, invalid_spec, not_installed};
use super::{owners, required};
use crate::foreign::{Hardware, MachineV2, Template, Workflow};
use crate::{admission, boot};

/// For a Secret that lacks Cluster API's label, and so is not watched.
const LOOK_AGAIN: Duration = Duration::from_secs(300);
/// Tinkerbell has a time limit only for a Workflow that has begun.
const LONGEST_BOOT: Duration = Duration::from_secs(1800);

impl Work<'_> {
    pub async fn provision(&mut self) -> Result<Report, Halt> {
        let cache = required(&self.operator.hardware, self.pass).await?;
        // Once a server runs, it no longer matters what has become of the rest.
        let own = self.own_server(&cache)?;
        let is_imaged =
            self.has_been_imaged() || own.as_ref().is_some_and(|it| it.is_provisioned());
        // Many may be waiting, and each change wakes them all. They need not read their Secrets.
        let is_unclaimed = !is_imaged && own.is_none();
        let is_checked_first = self.secret_key().is_ok_and(|key| self.is_watched(&key));
        if is_unclaimed && is_checked_first {
            self.check_choice(&cache).await?;
        }
        let bootstrap = match self.bootstrap_data().await {
            Err(Halt::Because(_)) if is_imaged => None,
            other => Some(other?),
        };
        if is_unclaimed && !is_checked_first {
            self.check_choice(&cache).await?;
        } else if !is_imaged {
            self.check()?;
        }

        let mut server = self.claim(&cache).await?;
        let address =
            MachineAddress::default().with_kind("InternalIP").with_address(server.address());
        self.status.addresses = Vec::from_iter(Some(address).filter(|it| !it.address.is_empty()));
        if let Some(data) = &bootstrap {
            let data = data.replace("PROVIDER_ID", &server.provider_id());
            server = cache.update(&server, |it| it.spec.user_data = Some(data)).await?;
        }
        if !self.has_been_imaged() && !server.is_provisioned() {
            self.image(&cache, &server).await?;
        }
        cache.update(&server, Hardware::mark_provisioned).await?;
        let note = |it: &mut _| Meta::set_annotation(it, IMAGED_ANNOTATION, server.name());
        self.machine = self.operator.machines.update(&self.machine, note).await?;
        (self.status.ready, self.status.instance_status) = (true, Some(Status::SUCCESS));
        Ok(Tone::Well
            .report("Provisioned", format!("the Hardware {} has been imaged", server.name())))
    }

    fn owner(&self) -> Result<&MachineV2, Halt> {
        match (&self.lineage.machine, owners::owner::<MachineV2>(&*self.machine)) {
            (Some(owner), _) => Ok(owner),
            _ if !self.lineage.is_installed => Err(not_installed::<MachineV2>()),
            (_, Some(name)) => Err(Tone::Waiting
                .halt("WaitingForMachine", format!("the Machine {name} does not exist"))),
            (_, None) => Err(Tone::Waiting.halt("WaitingForMachine", "no Machine owns it yet")),
        }
    }

    fn secret_key(&self) -> Result<Key, Halt> {
        match &*self.owner()?.spec.bootstrap.data_secret_name {
            "" => {
                Err(Tone::Waiting
                    .halt("WaitingForBootstrapData", "its Machine names no Secret yet"))
            }
            name => Ok(Key::new(self.machine.namespace(), name)),
        }
    }

    fn is_watched(&self, secret: &Key) -> bool {
        self.operator.secret_outlines.get(self.pass, secret).is_some()
    }

    async fn bootstrap_data(&self) -> Result<String, Halt> {
        let (key, wait) =
            (self.secret_key()?, |why| Tone::Waiting.halt("WaitingForBootstrapData", why));
        let is_watched = self.is_watched(&key);
        let secret = self.operator.secrets.fetch(&key).await?;
        let value = secret
            .as_ref()
            .and_then(|it| it.data.as_ref()?.get("value"))
            .filter(|it| !it.0.is_empty());
        match (is_watched, value.is_some() || self.status.ready) {
            (true, _) => {}
            (false, true) => self.pass.wake_in(LOOK_AGAIN),
            (false, false) => self.pass.retry(),
        }
        let why =
            if secret.is_some() { "has nothing under the key value" } else { "does not exist" };
        let value = value.ok_or_else(|| wait(format!("the Secret {} {why}", key.name)))?;
        String::from_utf8(value.0.clone()).map_err(|_| {
            Tone::Trouble.halt(
                "InvalidBootstrapData",
                format!("the Secret {} is not text; turn off its compression", key.name),
            )
        })
    }

    pub fn cluster(&self) -> Result<Arc<TinkerbellCluster>, Halt> {
        let wait = |why| Tone::Waiting.halt("WaitingForCluster", why);
        let theirs = self.lineage.cluster.as_ref();
        let name = &theirs
            .ok_or_else(|| wait("its Machine names no Cluster that exists".to_owned()))?
            .spec
            .infrastructure_ref
            .name;
        let ours = self.operator.clusters.get(self.pass, &Key::new(self.machine.namespace(), name));
        let ours =
            ours.ok_or_else(|| wait(format!("the TinkerbellCluster {name:?} does not exist")))?;
        match ours.status.as_ref().is_some_and(|status| status.ready) {
            true => Ok(ours),
            false => Err(wait(format!("the TinkerbellCluster {name} is not ready"))
                .blocked_by::<TinkerbellCluster>(&ours.key())),
        }
    }

    /// That of Kubernetes.
    pub fn version(&self) -> Result<&str, Halt> {
        given(&self.owner()?.spec.version)
            .ok_or_else(|| invalid_spec("its Machine has no spec.version"))
    }

    /// So that no server is claimed for a machine that could not use it.
    async fn check_choice(&self, hardware: &Cache<Hardware>) -> Result<(), Halt> {
        self.check()?;
        self.check_template(&*self.free_server(hardware)?).await
    }

    fn check(&self) -> Result<(), Halt> {
        let mut mistakes = admission::mistakes(&self.machine.spec);
        if !is_label_value(self.machine.name()) {
            mistakes.push(
                "its name has over 63 characters, and has to fit in a label of the Hardware".into(),
            );
        }
        match mistakes.is_empty() {
            true => self.cluster().and(self.version()).map(drop),
            false => Err(invalid_spec(mistakes.join("; "))),
        }
    }

    /// Returns once the Workflow has succeeded.
    async fn image(&mut self, hardware: &Cache<Hardware>, server: &Hardware) -> Result<(), Halt> {
        let workflows = required(&self.operator.workflows, self.pass).await?;
        let workflow = match workflows.get(self.pass, &self.machine.key()) {
            Some(workflow) => workflow,
            None => {
                self.status.instance_status = None;
                workflows.create(&self.prepare(hardware, server).await?).await?;
                // The next pass has it, and starts its clock.
                return Err(imaging(server));
            }
        };
        if !workflow.is_owned_by(self.machine.uid()) || workflow.spec.hardware_ref != server.name()
        {
            return Err(in_the_way(&*workflow));
        }
        let progress = boot::progress(&workflow);
        if progress == Status::PENDING && self.is_default_overridden(server).await? {
            // It has not touched a disk yet. The next pass makes the one that was asked for.
            workflows.confirm_unchanged(&workflow).await?;
            workflows.delete(&workflow).await?;
            return Err(imaging(server));
        }
        self.status.instance_status = Some(progress);
        let (name, action) = (workflow.name(), workflow.action());
        let failed = |reason, verb| {
            let at = if action.is_empty() { String::new() } else { format!(" at {action:?}") };
            let advice = "delete it to try again";
            Tone::Trouble
                .halt(reason, format!("the Workflow {name} {verb}{at}; {advice}"))
                .blocked_by::<Workflow>(&workflow.key())
        };
        Err(match progress {
            Status::SUCCESS => return Ok(()),
            Status::FAILED => failed("WorkflowFailed", "failed"),
            Status::PENDING if let Some(cause) = workflow.rendering_failure() => Tone::Trouble.halt(
                "InvalidTemplate",
                format!("Tinkerbell cannot use the Template {name}: {cause}; mend what it came from, and delete it and then the Workflow"),
            ).blocked_by::<Template>(&workflow.key()),
            Status::TIMEOUT => failed("WorkflowTimedOut", "timed out"),
            Status::PENDING if self.pass.has_lasted("booting", LONGEST_BOOT) => Tone::Trouble.halt(
                "WorkflowNotStarted",
                format!("the Hardware {} has not begun its Workflow; check that it boots into Tinkerbell", server.name()),
            ).blocked_by::<Hardware>(&server.key()),
            _ => imaging(server),
        })
    }

    /// Makes the Template, and returns the Workflow that will wipe the server.
    async fn prepare(
        &self,
        hardware: &Cache<Hardware>,
        server: &Hardware,
    ) -> Result<Workflow, Halt> {
        let machine = &self.machine;
        if let Some(obstacle) = server.obstacle_to_imaging() {
            return Err(Tone::Trouble
                .halt("UnusableHardware", format!("the Hardware {} is {obstacle}", server.name()))
                .blocked_by::<Hardware>(&server.key()));
        }
        let workflow = boot::workflow(machine, server).map_err(invalid_spec)?;
        self.settle_template(server).await?;
        self.operator.clusters.confirm_unchanged(&*self.cluster()?).await?;
        hardware.confirm_unchanged(server).await?;
        self.operator.machines.confirm_unchanged(machine).await?;
        Ok(workflow)
    }
}

fn imaging(server: &Hardware) -> Halt {
    Tone::Well
        .halt("Provisioning", format!("its Workflow is imaging the Hardware {}", server.name()))
}
