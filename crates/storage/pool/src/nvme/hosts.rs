//! Attaching a reservation's namespaces to this node and to its computes, and detaching them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use warren_api::nnf::BlockDevice;

use super::{Drives, sysfs};
use crate::device::{attribute, zero};
use crate::record::{Namespace, Stage};
use crate::{Connection, Error, Result};

impl Drives {
    pub(super) fn connect_hosts(
        &self,
        id: &str,
        hosts: &BTreeMap<String, usize>,
    ) -> Result<Connection> {
        let computes = Vec::from_iter(hosts.values().copied());
        let mut namespaces = self.namespaces(id)?;
        // A drive that has left the pool must not keep hosts from being detached from the rest.
        namespaces.retain(|namespace| self.member(&namespace.serial).is_ok());
        if namespaces.iter().any(|namespace| namespace.stage == Stage::Made) {
            self.zero_new(id, &namespaces)?;
        }
        let mut connection = Connection::default();
        // Every drive is tried, so that a host is cut off from all that can be reached.
        let each = namespaces.iter().map(|namespace| {
            let down = self.attach_only_to(namespace, &computes)?;
            let down = hosts.iter().filter(|(_, index)| down.contains(index));
            connection.unreachable.extend(down.map(|(host, _)| host.clone()));
            let controller = self.member(&namespace.serial)?.controller()?;
            let device = BlockDevice::default()
                .with_nqn(attribute(&controller.folder, "subsysnqn"))
                .with_namespace_id(namespace.id.to_string())
                .with_capacity_allocated(namespace.bytes)
                .with_serial_number(&namespace.serial)
                .with_guid(&namespace.guid);
            connection.devices.push(device);
            let path = sysfs::await_namespace(&namespace.serial, namespace.id)?;
            connection.paths.push(path.display().to_string());
            Ok(())
        });
        each.collect::<Vec<_>>().into_iter().collect::<Result<()>>()?;
        Ok(connection)
    }

    /// This node's devices for a reservation that is ready for use.
    pub(super) fn paths(&self, id: &str) -> Result<Vec<PathBuf>> {
        let each = self.namespaces(id)?.into_iter().map(|namespace| {
            if namespace.stage != Stage::Zeroed {
                return Err(Error::Device(format!("the namespaces of {id} are not ready")));
            }
            if sysfs::namespace(&namespace.serial, namespace.id).is_none() {
                self.member(&namespace.serial)?.controller()?;
            }
            sysfs::await_namespace(&namespace.serial, namespace.id)
        });
        each.collect()
    }

    /// Zeroes new namespaces, as no drive is trusted to have erased their blocks. All drives work at
    /// once, since one may have to write every block.
    fn zero_new(&self, id: &str, namespaces: &[Namespace]) -> Result<()> {
        let clear = |namespace: &Namespace| {
            self.attach_only_to(namespace, &[])?;
            zero(&sysfs::await_namespace(&namespace.serial, namespace.id)?)?;
            self.update_namespace(id, &namespace.serial, |own| Namespace {
                stage: Stage::Zeroed,
                ..own
            })
        };
        std::thread::scope(|scope| {
            let made = namespaces.iter().filter(|namespace| namespace.stage == Stage::Made);
            let threads: Vec<_> = made.map(|namespace| scope.spawn(|| clear(namespace))).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().map_err(|_| Error::Interrupted)?)
        })
    }

    /// Leaves `namespace` with this node and `computes`. Returns those whose link is down.
    fn attach_only_to(&self, namespace: &Namespace, computes: &[usize]) -> Result<Vec<usize>> {
        let drive = self.member(&namespace.serial)?;
        let controller = drive.controller()?;
        let mut wanted = BTreeSet::from([controller.id]);
        for &index in computes {
            wanted.insert(drive.controller_for(index).ok_or_else(|| {
                let serial = &drive.serial;
                Error::Unservable(format!(
                    "the drive {serial} has no controller for the compute with index {index}"
                ))
            })?);
        }
        let holders = controller.holders(namespace.id)?;
        let mut missing = &wanted - &holders;
        let mut down = BTreeSet::new();
        if missing.iter().any(|id| *id != controller.id) {
            let online = controller.online_siblings()?;
            if online.first().is_some_and(|lowest| Some(*lowest) < drive.first_controller) {
                return Err(Error::Unservable(format!(
                    "the drive {} has a controller that it did not list when it joined the pool, so the computes' indices are off; once it is empty, take it out of the pool and add it again",
                    drive.serial
                )));
            }
            down = &missing - &online;
            missing = &missing - &down;
        }
        let unwanted = &holders - &wanted;
        let is_touched =
            !missing.is_empty() || !unwanted.is_empty() || namespace.stage == Stage::Made;
        if is_touched && !namespace.is_intact(&controller)? {
            return Err(namespace.lost());
        }
        controller.detach(namespace.id, &unwanted)?;
        controller.attach(namespace.id, &missing)?;
        Ok(down.into_iter().filter_map(|id| drive.index_of(id)).collect())
    }
}
