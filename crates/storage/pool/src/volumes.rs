//! A volume's life in the pool. Each step goes by the record alone.

use std::path::PathBuf;

use warren_host::files::remove_if_empty;
use warren_host::process::Signal;

use crate::content::is_bare;
use crate::mount::MountSource;
use crate::{Error, Kind, Pool, Result, Seal, Volume, WORK};

impl Pool {
    /// Unmounts and detaches every volume. Their data stays.
    pub fn shut_down(&self) -> Result<()> {
        let volumes = self.snapshot()?.volumes;
        // A client that outlived its servers would hang.
        let servers = volumes.values().filter_map(|volume| volume.server.as_ref());
        let mut outcomes: Vec<_> =
            servers.map(|it| unmount_everywhere(&it.client_source())).collect();
        // One busy volume is no reason to leave the rest mounted.
        outcomes.extend(volumes.iter().map(|(id, volume)| {
            self.unmount(id)?;
            volume.dataset.iter().try_for_each(|dataset| dataset.export())?;
            self.backend.detach(id, volume)
        }));
        outcomes.into_iter().collect()
    }

    /// Wherever on this machine a volume is mounted, or a job-wide file system that one serves.
    pub fn mount_points(&self) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for (id, volume) in self.snapshot()?.volumes {
            let source =
                volume.server.map_or_else(|| self.source(&id), |it| Ok(it.client_source()))?;
            paths.extend(source.mount_points()?);
        }
        Ok(paths)
    }

    /// Takes the volume from wherever on this machine it is mounted, and from computes that have
    /// left their exports.
    pub fn unmount(&self, id: &str) -> Result<()> {
        self.withdraw_deserted(id)?;
        self.known(id)?.server.map_or(Ok(()), |server| server.stop(Signal::TERM))?;
        unmount_everywhere(&self.source(id)?)
    }

    pub fn round_up(&self, bytes: u64) -> u64 {
        self.backend.round_up(bytes)
    }

    pub fn volume(&self, id: &str) -> Result<Option<Volume>> {
        self.store.read(|record| record.volumes.get(id).cloned())
    }

    /// Records the volume, makes it, and attaches it. Its `logical` is the one that its profile
    /// describes, which only some kinds of pool go by.
    pub fn create(&self, id: &str, volume: &Volume) -> Result<MountSource> {
        let logical = self.backend.logical(id, volume.logical.clone());
        self.store.write(|record| {
            record.add_volume(id, &Volume { logical, ..volume.clone() })?;
            self.backend.complete_entry(record, id)
        })?;
        // Each of these steps may settle its name or its size.
        self.backend.create(id, &self.known(id)?)?;
        self.backend.attach(id, &self.known(id)?)
    }

    pub fn mark_ready(&self, id: &str) -> Result<()> {
        let volume = self.known(id)?;
        if volume.seal.is_none() {
            self.backend.reallocate(id, &volume)?;
        }
        self.detach_if_idle(id)?;
        self.amend(id, |volume| volume.is_ready = true)
    }

    /// Makes the volume at least `bytes` large. Unless it `may_be_mounted`, this fails while it is. An
    /// attempt that fails before the volume has changed gives the space back, and leaves it fit for jobs.
    pub fn grow(&self, id: &str, bytes: u64, may_be_mounted: bool) -> Result<()> {
        let volume = self.known(id)?;
        self.source(id)?.unmount(&self.work_path(id))?;
        // LVM adds what others have written, and that is zeroed only once it is part of the device.
        let would_leak = self.kind() == Kind::Lvm && is_bare(volume.content);
        let check =
            || if may_be_mounted && !would_leak { Ok(()) } else { self.check_unmounted(id) };
        check()?;
        let from = volume.growing_from.map_or_else(|| self.backend.size(id, &volume), Ok)?;
        if from >= bytes && volume.growing_from.is_none() {
            return Ok(());
        }
        let account = |bytes, growing_from| {
            self.store.write(|record| {
                record.resize(id, bytes)?;
                record.volumes.entry(id.into()).and_modify(|it| it.growing_from = growing_from);
                Ok(())
            })
        };
        account(bytes.max(volume.bytes), Some(from))?;
        let wanted = self.known(id)?;
        // A mount may have begun before the record said so.
        let grown = check().and_then(|()| self.backend.grow(id, &wanted, from));
        let size = self.backend.size(id, if grown.is_ok() { &wanted } else { &volume })?;
        if grown.is_ok() || size <= from {
            // Evening out its stripes may have taken more than the pool's limit leaves.
            account(size, None).or_else(|_| account(wanted.bytes, None))?;
        }
        grown
    }

    /// Notes that the volume is sealed, and fails while it is mounted. A loop device is given up,
    /// since only a new one passes discards on.
    pub fn begin_seal(&self, id: &str) -> Result<()> {
        self.amend(id, |volume| volume.seal = Some(Seal::Begun))?;
        self.source(id)?.unmount(&self.work_path(id))?;
        self.check_unmounted(id)?;
        match self.kind() {
            Kind::File => self.backend.detach(id, &self.known(id)?),
            _ => Ok(()),
        }
    }

    /// Accounts a sealed volume at what it still takes up. If that is not to be found out, it
    /// keeps all that it had.
    pub fn finish_seal(&self, id: &str) -> Result<()> {
        let volume = self.known(id)?;
        let bytes = self.backend.measure(id, &volume).unwrap_or_else(|error| {
            tracing::warn!("{id} keeps all of its space: {error}");
            volume.bytes
        });
        self.detach_if_idle(id)?;
        self.store.amend(|record| record.finish_seal(id, bytes))
    }

    pub fn set_user(&self, id: &str, user: u32) -> Result<()> {
        self.amend(id, |volume| volume.user = Some(user))
    }

    /// Lets go of a volume that is mounted nowhere on this machine, so that another may take it.
    pub fn detach_if_idle(&self, id: &str) -> Result<()> {
        self.volume(id)?.map_or(Ok(()), |volume| self.backend.detach_if_idle(id, &volume))
    }

    /// Notes that the volume's removal has begun.
    pub fn mark_retired(&self, id: &str) -> Result<()> {
        self.amend(id, |volume| volume.is_ready = false)
    }

    /// What the volume is now, without attaching it.
    pub fn source(&self, id: &str) -> Result<MountSource> {
        let volume = self.known(id)?;
        match &volume.dataset {
            Some(dataset) => Ok(MountSource::Named(dataset.path())),
            None => self.backend.source(id, &volume),
        }
    }

    pub fn attach(&self, id: &str) -> Result<MountSource> {
        let volume = self.known(id)?;
        let Some(dataset) = &volume.dataset else { return self.backend.attach(id, &volume) };
        dataset.import(&self.backend.devices(id, &volume)?)?;
        Ok(MountSource::Named(dataset.path()))
    }

    pub fn devices(&self, id: &str) -> Result<Vec<PathBuf>> {
        self.backend.devices(id, &self.known(id)?)
    }

    /// Where the storage node mounts a volume while it prepares or retires it.
    pub fn work_path(&self, id: &str) -> PathBuf {
        self.folder.join(WORK).join(id)
    }

    /// Undoes whatever is on record for `id`. It fails while a job has the volume mounted.
    pub fn discard(&self, id: &str) -> Result<()> {
        let Some(volume) = self.volume(id)? else { return Ok(()) };
        let source = self.source(id)?;
        source.unmount(&self.work_path(id))?;
        if let Some(server) = &volume.server {
            server.client_source().unmount(&self.work_path(id))?;
            server.stop(Signal::KILL)?;
            source.unmount(&server.path)?;
        }
        self.remove(id)
    }

    pub(crate) fn remove(&self, id: &str) -> Result<()> {
        let volume = self.known(id)?;
        self.check_unmounted(id)?;
        volume.dataset.iter().try_for_each(|dataset| dataset.destroy())?;
        self.backend.detach(id, &volume)?;
        self.backend.remove(id, &volume)?;
        self.store.amend(|record| drop(record.volumes.remove(id)))
    }

    pub fn location(&self, id: &str, volume: &Volume) -> String {
        self.backend.location(id, volume)
    }

    /// The location of whatever looks like a volume and is not on record.
    pub fn unrecorded(&self) -> Result<Vec<String>> {
        // A volume that comes or goes meanwhile is on record before or after the listing.
        let before = self.snapshot()?;
        let mut found = self.backend.contents()?;
        for (id, volume) in before.volumes.iter().chain(&self.snapshot()?.volumes) {
            let known = self.location(id, volume);
            found.retain(|location| *location != known);
        }
        found.sort();
        Ok(found)
    }

    fn check_unmounted(&self, id: &str) -> Result<()> {
        self.check_unexported(id)?;
        match self.source(id)?.mount_points()?.pop() {
            Some(path) => Err(Error::StillNeeded(format!("the mount at {}", path.display()))),
            None => Ok(()),
        }
    }

    pub(crate) fn known(&self, id: &str) -> Result<Volume> {
        self.volume(id)?.ok_or_else(|| Error::Lost(id.into()))
    }

    pub(crate) fn amend(&self, id: &str, change: impl FnOnce(&mut Volume)) -> Result<()> {
        self.store.write(|record| {
            change(record.volumes.get_mut(id).ok_or_else(|| Error::Lost(id.into()))?);
            Ok(())
        })
    }
}

fn unmount_everywhere(source: &MountSource) -> Result<()> {
    for path in source.mount_points()? {
        source.unmount(&path)?;
        // A storage node keeps a job's mounts in a folder named for the job.
        if let Some(parent) = path.parent().filter(|parent| !parent.ends_with(WORK)) {
            remove_if_empty(parent)?;
        }
    }
    Ok(())
}
