//! Promising space, attaching it to hosts, and giving it back.

use std::collections::BTreeMap;

use crate::{Connection, DriveReport, Pool, Reservation, Result, SpaceRequest};

impl Pool {
    /// The pool's size, and how much of it is used.
    pub fn usage(&self) -> Result<(u64, u64)> {
        self.store.read(|record| (record.size, record.used()))
    }

    /// Asks each drive for its health, which takes a few commands.
    pub fn inspect_drives(&self) -> Result<DriveReport> {
        self.backend.inspect_drives()
    }

    pub fn reservation(&self, id: &str) -> Result<Option<Reservation>> {
        self.store.read(|record| record.reservations.get(id).cloned())
    }

    pub fn reserve(&self, requests: &[SpaceRequest]) -> Result<()> {
        self.backend.reserve(&self.store, requests)
    }

    /// Leaves a reservation attached to this node and to `hosts`, each given with its index.
    pub fn connect(&self, id: &str, hosts: &BTreeMap<String, usize>) -> Result<Connection> {
        if self.reservation(id)?.is_some_and(|reservation| reservation.hosts != *hosts) {
            self.store.amend_reservation(id, |own| own.hosts.clone_from(hosts))?;
        }
        self.backend.connect(id, hosts)
    }

    pub fn release(&self, ids: &[String]) -> Result<()> {
        self.store.read(|record| ids.iter().try_for_each(|id| record.check_vacant(id)))??;
        ids.iter().try_for_each(|id| self.backend.release(id))?;
        self.store.write(|record| ids.iter().try_for_each(|id| record.release(id)))
    }
}
