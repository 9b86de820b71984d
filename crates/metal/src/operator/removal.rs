//! Releasing a deleted machine's server: first its Workflow, then its power, and last the claim.

use std::time::Duration;

use jiff::Timestamp;
use warren_kit::names::is_label_value;
use warren_kit::operands::shapes::digest;
use warren_kit::{Error, Key, Meta, Object, OptionalCache};

use super::machine::Reconciler;
use super::report::{EarlyExit, Severity, name_taken};
use super::required;
use crate::foreign::{BmcJob, BmcJobSpec, BmcTask, Hardware, Reference, Workflow};
use crate::server::held_by;

/// An administrator's assurance that the server is off, for when its BMC is dead.
const SKIP_ANNOTATION: &str = "warren.internal/skip-power-off";
const POWERING_OFF: &str = "powering off";
const POWER_OFF_TIMEOUT: Duration = Duration::from_secs(600);
const RETRIES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(300)];

impl Reconciler<'_> {
    pub async fn release_server(&self) -> Result<(), EarlyExit> {
        let key = self.machine.key();
        // An orphaned Workflow would still wipe the server, under its next machine.
        let name = &self.machine.spec.hardware_name;
        let is_orphan = |it: &Workflow| it.owners().is_empty() && it.spec.hardware_ref == *name;
        self.remove(&self.operator.workflows, &key, is_orphan).await?;
        self.remove(&self.operator.templates, &key, |_| false).await?;
        let cache = self.operator.hardware.get(self.pass).await?;
        if let Some(cache) = cache.filter(|_| is_label_value(&key.name)) {
            // The cache is read only to be woken by changes. It could miss a claim, or show an old
            // one.
            self.held(&cache);
            let mut servers = cache.fetch_all(&key.namespace, &held_by(&key), "").await?;
            if let Some(elsewhere) = self.server_elsewhere() {
                let mut held = cache.fetch_all(&elsewhere.namespace, &held_by(&key), "").await?;
                held.retain(|it| it.name() == elsewhere.name);
                if !held.is_empty() {
                    let theirs = Key::new(&elsewhere.namespace, &key.name);
                    self.remove(&self.operator.workflows, &theirs, |it| is_labelled_for(it, &key))
                        .await?;
                    self.remove(&self.operator.templates, &theirs, |it| is_labelled_for(it, &key))
                        .await?;
                }
                servers.extend(held);
            }
            for server in servers {
                self.operator.machines.confirm_unchanged(&self.machine).await?;
                if !server.spec.bmc_ref.name.is_empty()
                    && self.machine.annotation(SKIP_ANNOTATION) != Some("true")
                {
                    self.power_off(&server)
                        .await
                        .map_err(|it| it.blocked_by::<BmcJob>(&self.job_key()))?;
                } else {
                    self.remove_job().await?;
                }
                cache.update(&server, Hardware::release).await?;
            }
        }
        self.remove_job().await
    }

    /// Upstream's provider may have given the machine a server in another namespace.
    fn server_elsewhere(&self) -> Option<Key> {
        let path = self.machine.spec.provider_id.strip_prefix("tinkerbell://")?;
        let (namespace, name) = path.split_once('/')?;
        let is_elsewhere = namespace != self.machine.namespace() && is_label_value(namespace);
        (is_elsewhere && !namespace.is_empty()).then(|| Key::new(namespace, name))
    }

    async fn remove_job(&self) -> Result<(), EarlyExit> {
        self.remove(&self.operator.jobs, &self.job_key(), |it| it.owners().is_empty()).await
    }

    /// Deletes the machine's object of this kind, if it has one. It exits early until that has
    /// gone.
    async fn remove<K: Object>(
        &self,
        kind: &OptionalCache<K>,
        key: &Key,
        is_orphan: impl Fn(&K) -> bool,
    ) -> Result<(), EarlyExit> {
        let Some(cache) = kind.get(self.pass).await? else { return Ok(()) };
        let ours = || {
            cache
                .get(self.pass, key)
                .filter(|it| it.is_owned_by(self.machine.uid()) || is_orphan(it))
        };
        if let Some(object) = ours() {
            cache.delete(&object).await?;
        }
        match ours() {
            Some(_) => Err(Severity::Waiting
                .exit("Deleting", format!("the {} {} has yet to go", K::KIND, key.name))
                .blocked_by::<K>(key)),
            None => Ok(()),
        }
    }

    /// Runs the power-off Job. It exits early until the server is off.
    async fn power_off(&self, server: &Hardware) -> Result<(), EarlyExit> {
        let (jobs, wanted) =
            (required(&self.operator.jobs, self.pass).await?, self.job_for(server));
        let (name, way_out) =
            (server.name(), format!("if it is off, annotate this machine {SKIP_ANNOTATION}=true"));
        let warning = |what: String| {
            Severity::Warning
                .exit("PowerOffFailed", format!("{what}. It is tried again; {way_out}"))
        };
        let job = match jobs.get(self.pass, &wanted.key()) {
            Some(job) => job,
            None => match jobs.create(&wanted).await {
                // The Job is refused while the namespace is being deleted, for one. The machine and
                // the Hardware stay, since they are the last record of a server that is still
                // running.
                Err(Error::Refused { message }) => {
                    self.pass.retry();
                    return Err(warning(format!(
                        "the Hardware {name} is still running, and no Job can be made to power it off: {message}"
                    )));
                }
                created => created?,
            },
        };
        if job.owners().is_empty() {
            // There is no telling when an ownerless Job was created, or for which machine.
            jobs.delete(&job).await?;
            return Err(Severity::Normal.exit("PoweringOff", "an earlier Job is being replaced"));
        }
        if !job.is_owned_by(self.machine.uid()) {
            return Err(name_taken(&*job));
        }
        if job.spec.machine_ref != wanted.spec.machine_ref {
            self.pass.reset_clock(POWERING_OFF);
            jobs.delete(&job).await?;
        } else if job.has("Completed").is_some() {
            return Ok(());
        } else if let Some(cause) = job.has("Failed") {
            if self.pass.has_lasted("failed", self.retry_delay(&job)) {
                jobs.delete(&job).await?;
            }
            return Err(warning(format!("the Hardware {name} could not be powered off: {cause}")));
        } else if self.pass.has_lasted(POWERING_OFF, POWER_OFF_TIMEOUT) {
            self.pass.reset_clock(POWERING_OFF);
            jobs.delete(&job).await?;
            return Err(warning(format!("the Job {} did not finish", job.name())));
        }
        // A retry keeps the failure in the status, so that it does not flap.
        Err(match &*self.status.error_reason {
            "PowerOffFailed" => {
                Severity::Warning.exit("PowerOffFailed", &self.status.error_message)
            }
            _ => Severity::Normal.exit(
                "PoweringOff",
                format!("the Job {} is powering off the Hardware {name}", job.name()),
            ),
        })
    }

    /// The back-off is as long as the attempts have taken so far, so there is no count to store.
    fn retry_delay(&self, job: &BmcJob) -> Duration {
        let [began, made] =
            [&self.machine.metadata.deletion_timestamp, &job.metadata.creation_timestamp]
                .map(|time| time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0));
        Duration::try_from(made.duration_since(began))
            .unwrap_or_default()
            .clamp(RETRIES[0], RETRIES[1])
    }

    fn job_key(&self) -> Key {
        // Tinkerbell puts the name in a label.
        let name = self.machine.name();
        let short =
            || format!("{}-{}", name[..45].trim_end_matches('.'), &digest(&name.into())[..8]);
        let name = if name.len() > 54 { short() } else { name.into() };
        Key::new(self.machine.namespace(), name + "-poweroff")
    }

    fn job_for(&self, server: &Hardware) -> BmcJob {
        let machine_ref = Reference {
            name: server.spec.bmc_ref.name.clone(),
            namespace: server.namespace().into(),
        };
        let spec = BmcJobSpec { machine_ref, tasks: vec![BmcTask { power_action: "off".into() }] };
        let mut job = BmcJob { metadata: self.job_key().metadata(), spec, ..BmcJob::default() };
        // A deletion in the foreground would wait for each Job, and delete it.
        job.set_owner(self.machine.as_unblocked_controller());
        job
    }
}

/// How upstream's provider marks what it makes in another namespace, where no owner can be named.
fn is_labelled_for(object: &impl Object, machine: &Key) -> bool {
    object.label("capt.tinkerbell.org/machine-name") == Some(&machine.name)
        && object.label("capt.tinkerbell.org/machine-namespace") == Some(&machine.namespace)
}
