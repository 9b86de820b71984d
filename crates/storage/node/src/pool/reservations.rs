//! Promising space, attaching it to hosts, and giving it back.

use std::collections::BTreeMap;

use warren_api::nnf::BlockDevice;

use super::{Pool, Reservation, Survey};
use crate::Error;

/// A reservation that is asked for.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub id: String,
    /// The namespace and name of the object that asks.
    pub object: String,
    /// It has to hold `count` volumes of `each` bytes.
    pub count: u64,
    pub each: u64,
    /// The smallest device that is of use to them, if they are spread over several.
    pub smallest_piece: u64,
}

/// How a reservation stands with its hosts. There is nothing to say where all are this machine.
#[derive(Debug, Default)]
pub struct Connection {
    pub devices: Vec<BlockDevice>,
    /// The same devices, as this node has them.
    pub paths: Vec<String>,
    /// The indices of the computes that were skipped because their link is down.
    pub unreachable: Vec<usize>,
}

impl Pool {
    /// The pool's size, and how much of it is used.
    pub(crate) fn usage(&self) -> Result<(u64, u64), Error> {
        self.ledger.read(|record| (record.size, record.used()))
    }

    /// Runs a few commands for each drive.
    pub(crate) fn survey(&self) -> Result<Survey, Error> {
        self.backend.survey()
    }

    pub(crate) fn reservation(&self, id: &str) -> Result<Option<Reservation>, Error> {
        self.ledger.read(|record| record.reservations.get(id).cloned())
    }

    pub(crate) fn reserve(&self, wishes: &[Wish]) -> Result<(), Error> {
        self.backend.reserve(&self.ledger, wishes)
    }

    /// Leaves a reservation attached to this node and to `hosts`, each given with its index.
    pub(crate) fn connect(
        &self,
        id: &str,
        hosts: &BTreeMap<String, usize>,
    ) -> Result<Connection, Error> {
        if self.reservation(id)?.is_some_and(|reservation| reservation.hosts != *hosts) {
            self.ledger.amend(|record| {
                record.reservations.entry(id.into()).and_modify(|own| own.hosts.clone_from(hosts));
            })?;
        }
        self.backend.connect(id, &hosts.values().copied().collect::<Vec<_>>())
    }

    pub(crate) fn release(&self, ids: &[String]) -> Result<(), Error> {
        self.ledger.read(|record| ids.iter().try_for_each(|id| record.check_vacant(id)))??;
        ids.iter().try_for_each(|id| self.backend.release(id))?;
        self.ledger.write(|record| ids.iter().try_for_each(|id| record.release(id)))
    }
}
