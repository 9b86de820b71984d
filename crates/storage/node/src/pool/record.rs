//! The pool's own account of what it holds. It, and not the cluster, is the authority.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use warren_api::nnf::FileSystemType;

use super::nvme::{Members, Namespace};
use super::{Dataset, Kind, Logical, Wish};
use crate::Error;
use crate::mount::Medium;

/// Version 1 had only XFS, and so none of the fields that have a default. Version 2 had no `user`
/// and no `seal`.
pub const VERSION: u32 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub kind: Kind,
    pub size: u64,
    /// The local cluster that the pool was last given to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The drives of an `nvme` pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<Members>,
    /// By the UID of the NnfNodeBlockStorage and the allocation's position in it.
    pub reservations: BTreeMap<String, Reservation>,
    /// By the UID of the NnfNodeStorage and the file system's position in it.
    pub volumes: BTreeMap<String, Volume>,
}

/// Space that is promised to a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    /// The namespace and name of the object that asked for it.
    pub object: String,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<Namespace>,
    /// The index that each attached compute had when it was attached. It keeps that, whatever the
    /// layout says later, as a change would hand its data to another machine.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hosts: BTreeMap<String, usize>,
    /// Set once a volume has been removed from the namespaces, and has left its bytes there.
    #[serde(default, rename = "soiled", skip_serializing_if = "std::ops::Not::not")]
    pub is_soiled: bool,
}

/// One device or folder, within a reservation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    /// The namespace and name of the object that asked for it.
    pub object: String,
    pub reservation: String,
    pub bytes: u64,
    /// Set once a job may have been given it. Until then it holds nothing worth keeping.
    #[serde(rename = "ready")]
    pub is_ready: bool,
    #[serde(default = "xfs")]
    pub content: FileSystemType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dataset: Option<Dataset>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logical: Option<Logical>,
    /// Whose it is, for a listing that has no cluster to ask.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<u32>,
    /// Once this is set, no job is given the volume for writing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<Seal>,
}

/// How far the sealing of a volume has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Seal {
    /// It may have given space back to the disk, and is still accounted in full.
    Begun,
    /// Its file system is whole, and `bytes` is what it still takes up.
    Done,
}

/// The Lustre target on a volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// Where it is mounted while it runs.
    pub path: PathBuf,
    pub mgs_address: String,
    pub file_system: String,
}

fn xfs() -> FileSystemType {
    FileSystemType::Xfs
}

impl Reservation {
    /// One that is only accounted, with its id.
    pub fn plain(wish: &Wish) -> (String, Self) {
        let bytes = wish.each.saturating_mul(wish.count);
        (wish.id.clone(), Self { object: wish.object.clone(), bytes, ..Self::default() })
    }
}

impl Target {
    /// The file system as its clients mount it.
    pub fn clients(&self) -> Medium {
        Medium::lustre(&self.mgs_address, &self.file_system)
    }
}

impl Record {
    pub fn new(kind: Kind, size: u64) -> Self {
        let (reservations, volumes) = Default::default();
        Self { kind, size, owner: None, members: None, reservations, volumes }
    }

    /// A reservation counts for what was promised, or for its volumes once their file systems'
    /// overhead has made them larger.
    pub fn used(&self) -> u64 {
        let mut held = BTreeMap::<&str, u64>::new();
        for volume in self.volumes.values() {
            let held = held.entry(&volume.reservation).or_default();
            *held = held.saturating_add(volume.bytes);
        }
        let each = self
            .reservations
            .iter()
            .map(|(id, promised)| promised.bytes.max(held.get(id.as_str()).copied().unwrap_or(0)));
        each.fold(0, u64::saturating_add)
    }

    /// Whether `owner` may have the pool, which it may unless another has data in it.
    pub fn is_open_to(&self, owner: &str) -> bool {
        self.reservations.is_empty() || self.owner.as_deref() == Some(owner)
    }

    /// Makes all of the reservations that are missing, or none.
    pub fn reserve(
        &mut self,
        wanted: impl IntoIterator<Item = (String, Reservation)>,
    ) -> Result<(), Error> {
        self.grow(0, |record| {
            for (id, reservation) in wanted {
                record.reservations.entry(id).or_insert(reservation);
            }
        })
    }

    pub fn add_volume(&mut self, id: &str, volume: &Volume) -> Result<(), Error> {
        let promised = self.reservations.get(&volume.reservation);
        let promised =
            promised.ok_or_else(|| Error::Lost(format!("the space for {}", volume.object)))?;
        self.grow(promised.bytes, |record| drop(record.volumes.insert(id.into(), volume.clone())))
    }

    /// Ends the sealing of the volume `id`, which now takes up `bytes`. Its reservation gives up
    /// just what the volume does, since it may also stand for others.
    pub fn finish_seal(&mut self, id: &str, bytes: u64) {
        let Some(volume) = self.volumes.get_mut(id) else { return };
        // A figure of 0 in a status means that the space has not been reserved yet.
        let spared = volume.bytes.saturating_sub(bytes.max(1));
        (volume.bytes, volume.seal) = (volume.bytes - spared, Some(Seal::Done));
        if let Some(reservation) = self.reservations.get_mut(&volume.reservation) {
            reservation.bytes = reservation.bytes.saturating_sub(spared).max(volume.bytes);
        }
    }

    pub fn check_vacant(&self, reservation: &str) -> Result<(), Error> {
        match self.volumes.values().find(|volume| volume.reservation == reservation) {
            Some(held) => Err(Error::StillNeeded(format!("the NnfNodeStorage {}", held.object))),
            None => Ok(()),
        }
    }

    pub fn release(&mut self, id: &str) -> Result<(), Error> {
        self.check_vacant(id)?;
        self.reservations.remove(id);
        Ok(())
    }

    /// `own` is what the asker holds already, so that a refusal can speak of its whole need.
    fn grow(&mut self, own: u64, change: impl FnOnce(&mut Self)) -> Result<(), Error> {
        let mut grown = self.clone();
        change(&mut grown);
        let (before, after) = (self.used(), grown.used());
        if after > before && after > self.size {
            return Err(Error::NoRoom {
                asked: ByteSize((after - before).saturating_add(own)),
                free: ByteSize(self.size.saturating_sub(before) + own),
                size: ByteSize(self.size),
            });
        }
        *self = grown;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn promise(id: &str, bytes: u64) -> (String, Reservation) {
        (id.into(), Reservation { object: "ns/block".into(), bytes, ..Reservation::default() })
    }

    fn volume(reservation: &str, bytes: u64) -> Volume {
        Volume {
            object: "ns/fs".into(),
            reservation: reservation.into(),
            bytes,
            ..Volume::default()
        }
    }

    #[test]
    fn overhead_counts_and_a_refusal_changes_nothing() {
        let mut record = Record::new(Kind::File, 100);
        record.reserve([promise("a-0", 60)]).unwrap();
        record.add_volume("v-0", &volume("a-0", 35)).unwrap();
        assert_eq!(record.used(), 60);
        record.add_volume("v-1", &volume("a-0", 35)).unwrap();
        assert_eq!(record.used(), 70);

        let before = record.clone();
        let refusal = record.reserve([promise("b-0", 20), promise("b-1", 20)]).unwrap_err();
        assert!(
            refusal
                .to_string()
                .starts_with("the job needs 40 B but the pool has 30 B free of 100 B")
        );
        assert!(matches!(record.release("a-0"), Err(Error::StillNeeded(_))));
        assert_eq!(record, before);
    }

    #[test]
    fn a_sealed_volume_gives_up_only_its_own_part_of_a_shared_reservation() {
        let mut record = Record::new(Kind::File, 100);
        record.reserve([promise("a-0", 90)]).unwrap();
        for id in ["v-0", "v-1"] {
            record.add_volume(id, &volume("a-0", 30)).unwrap();
        }
        for (id, bytes, used) in [("v-0", 10, 70), ("v-0", 10, 70), ("v-1", 500, 70)] {
            record.finish_seal(id, bytes);
            assert_eq!(record.used(), used);
        }
        record.reserve([promise("a-0", 90), promise("b-0", 30)]).unwrap();
        record.add_volume("v-2", &volume("a-0", 30)).unwrap();
        assert_eq!(record.used(), 100);
    }

    proptest! {
        #[test]
        fn no_order_of_requests_overcommits_the_pool(
            steps in prop::collection::vec((0..5u8, 0..4u8, 0..4u8, 1..70u64), 0..40),
        ) {
            let mut record = Record::new(Kind::File, 100);
            for (action, owner, index, bytes) in steps {
                let (id, volume_id) = (format!("{owner}-0"), format!("{owner}-{index}"));
                match action {
                    0 => drop(record.reserve([promise(&id, bytes)])),
                    1 => drop(record.add_volume(&volume_id, &volume(&id, bytes))),
                    2 => drop(record.volumes.remove(&volume_id)),
                    3 => record.finish_seal(&volume_id, bytes),
                    _ => drop(record.release(&id)),
                }
                prop_assert!(record.used() <= 100);
                prop_assert!(record.volumes.values().map(|v| v.bytes).sum::<u64>() <= 100);
                prop_assert!(record.reservations.values().map(|r| r.bytes).sum::<u64>() <= 100);
            }
        }
    }
}
