//! Getting a machine its one server.

use std::sync::Arc;

use serde_json::json;
use warren_api::tinkerbell::{MACHINE_FINALIZER, TinkerbellMachine};
use warren_kit::{Cache, Key, Meta};

use super::machine::Reconciler;
use super::report::{EarlyExit, Severity, invalid_spec};
use crate::affinity::Affinity;
use crate::foreign::Hardware;
use crate::server::{OWNER_NAME_LABEL, Unavailable};

/// Names the server that has been imaged. Unlike the status it survives `clusterctl move`, and
/// unlike the Hardware's annotation it survives the Hardware being recreated from an inventory.
pub const IMAGED_ANNOTATION: &str = "warren.internal/imaged";

impl Reconciler<'_> {
    /// The servers that have this machine's labels. There can be a second if a reply was lost.
    pub fn held(&self, cache: &Cache<Hardware>) -> Vec<Arc<Hardware>> {
        let mut held = cache.labelled(self.pass, OWNER_NAME_LABEL, self.machine.name());
        held.retain(|it| {
            it.owner() == Some(self.machine.key()) && it.namespace() == self.machine.namespace()
        });
        held
    }

    /// Whether the server has been imaged. Cluster API copies the provider ID to the Machine only
    /// then.
    pub fn has_been_imaged(&self) -> bool {
        let id = &self.machine.spec.provider_id;
        let is_copied =
            self.owner_chain.machine.as_ref().is_some_and(|it| it.spec.provider_id == *id);
        is_marked_as_imaged(&self.machine) || (is_copied && !id.is_empty())
    }

    /// Of the servers that the machine holds, the one that it is to keep.
    pub fn own_server(&self, cache: &Cache<Hardware>) -> Result<Option<Arc<Hardware>>, EarlyExit> {
        let named = named_server(&self.machine)?;
        Ok(self
            .held(cache)
            .into_iter()
            .find(|it| named.as_ref().is_none_or(|name| name == it.name())))
    }

    /// A server to claim. One that another machine names is not free, even without that machine's
    /// labels.
    pub fn free_server(&self, cache: &Cache<Hardware>) -> Result<Arc<Hardware>, EarlyExit> {
        let mut others = self.operator.machines.all(self.pass);
        others.retain(|it| {
            it.namespace() == self.machine.namespace()
                && it.uid() != self.machine.uid()
                && !it.is_deleting()
        });
        match named_server(&self.machine)? {
            Some(name) => self.named_if_free(cache, &name, &others),
            None => self.best(cache, &others),
        }
    }

    /// Claims a server, and returns it once the machine's spec names it.
    pub async fn claim(&mut self, cache: &Cache<Hardware>) -> Result<Arc<Hardware>, EarlyExit> {
        let (machines, key) = (&self.operator.machines, self.machine.key());
        self.machine = machines.add_finalizer(&self.machine, MACHINE_FINALIZER).await?;
        let server = match self.own_server(cache)? {
            Some(server) => cache.update(&server, |it| it.claim_for(&key)).await?,
            None => {
                let _guard = self.operator.choosing.lock().await;
                cache.update(&self.free_server(cache)?, |it| it.claim_for(&key)).await?
            }
        };
        let spec = &self.machine.spec;
        if spec.hardware_name.is_empty() || spec.provider_id.is_empty() {
            let spec = json!({ "hardwareName": server.name(), "providerID": server.provider_id() });
            self.machine = machines.merge(&self.machine, json!({ "spec": spec })).await?;
        }
        // Releases spare claims. A spare that has been imaged has to be powered off first, which
        // deletion does.
        for spare in
            self.held(cache).iter().filter(|it| it.name() != server.name() && !it.is_provisioned())
        {
            cache.update(spare, Hardware::release).await?;
        }
        Ok(server)
    }

    fn named_if_free(
        &self,
        cache: &Cache<Hardware>,
        name: &str,
        others: &[Arc<TinkerbellMachine>],
    ) -> Result<Arc<Hardware>, EarlyExit> {
        let key = Key::new(self.machine.namespace(), name);
        let wait = |why| {
            let message = format!("the Hardware {name} {why}");
            Severity::Waiting.exit("WaitingForHardware", message).blocked_by::<Hardware>(&key)
        };
        let server = cache.get(self.pass, &key);
        let server = server.ok_or_else(|| wait("does not exist".into()))?;
        let user =
            others.iter().find(|it| it.spec.hardware_name == name && is_marked_as_imaged(it));
        match (server.owner().or(user.map(|it| it.key())), server.why_not_claimable()) {
            (Some(owner), _) => Err(wait(format!("is claimed by the machine {owner}"))),
            (_, Some(Unavailable::Provisioned)) if self.has_been_imaged() => Ok(server),
            (_, Some(reason)) => Err(wait(format!("is {reason}"))),
            (_, None) => Ok(server),
        }
    }

    fn best(
        &self,
        cache: &Cache<Hardware>,
        others: &[Arc<TinkerbellMachine>],
    ) -> Result<Arc<Hardware>, EarlyExit> {
        let affinity = Affinity::of(&self.machine.spec.hardware_affinity);
        let affinity = affinity.map_err(invalid_spec)?;
        let (all, named) =
            (cache.all(self.pass), others.iter().map(|it| &*it.spec.hardware_name).collect());
        let here =
            all.iter().map(|it| &**it).filter(|it| it.namespace() == self.machine.namespace());
        let best = affinity
            .choose(here, &named)
            .map_err(|why| Severity::Waiting.exit("WaitingForHardware", why))?;
        Ok(Arc::new(best.clone()))
    }
}

fn is_marked_as_imaged(machine: &TinkerbellMachine) -> bool {
    let name = &machine.spec.hardware_name;
    machine.status.as_ref().is_some_and(|status| status.ready)
        || (!name.is_empty() && machine.annotation(IMAGED_ANNOTATION) == Some(name))
}

/// The server that the spec binds the machine to, by either field.
fn named_server(machine: &TinkerbellMachine) -> Result<Option<String>, EarlyExit> {
    let (name, id) = (&*machine.spec.hardware_name, &*machine.spec.provider_id);
    let start = format!("tinkerbell://{}/", machine.namespace());
    match id.strip_prefix(&start) {
        _ if id.is_empty() => Ok(Some(name.to_owned()).filter(|name| !name.is_empty())),
        Some(in_id) if name.is_empty() || name == in_id => Ok(Some(in_id.into())),
        // A Hardware of the same name in this namespace would be another server.
        _ => Err(invalid_spec(format!(
            "providerID is {id:?}, and not {start}{name}; a machine's Hardware has to be in its namespace"
        ))),
    }
}
