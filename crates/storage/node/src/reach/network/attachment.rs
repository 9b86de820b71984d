//! The compute's half: connecting to an export, and leaving it without losing a write unnoticed.
//!
//! An unmount succeeds even if its last writes fail. So it counts only if the connection that the
//! job wrote through is still there afterwards, and that ends only once the unmount is on record.

use warren_api::dws::Mount;
use warren_api::nnf::FileSystemType;
use warren_api::site::{NvmeExport, Transport};
use warren_host::command::run_program;
use warren_pool::fabrics::host::Connection;
use warren_pool::fabrics::{Endpoint, tls};
use warren_pool::mount::MountSource;
use warren_pool::{Error as PoolError, NamedLock};

use crate::Error;
use crate::fabrics::knock;
use crate::reach::{Attached, Attachment, Place, Standing, content_of};

pub struct RemoteVolume<'a> {
    export: &'a NvmeExport,
    content: FileSystemType,
    place: &'a Place,
}

impl<'a> RemoteVolume<'a> {
    pub fn of(mount: &'a Mount, place: &'a Place) -> Option<Self> {
        Some(Self { export: mount.device.export.as_ref()?, content: content_of(mount), place })
    }

    fn connection(&self) -> Result<Option<Connection>, Error> {
        Ok(Connection::find(&Endpoint::of(self.export)?))
    }

    fn connect(&self) -> Result<Connection, Error> {
        let (export, endpoint) = (self.export, Endpoint::of(self.export)?);
        let sealed = Some(&export.sealed_secret).filter(|sealed| !sealed.is_empty());
        let secret = sealed
            .map(|it| self.place.fabrics.keys.open(it).ok_or(Error::NoSecret(export.node.clone())));
        let secret = secret.transpose()?;
        self.place.fabrics.load("nvme", endpoint.transport).map_err(PoolError::Device)?;
        // The kernel would try for minutes, and let no other job connect meanwhile. The socket is
        // kept for now, as the target logs an error for one that is closed before it is accepted.
        let answer = (endpoint.transport == Transport::Tcp).then(|| knock(&endpoint.address));
        let socket = answer.transpose().map_err(|_| self.link_down())?;
        // But with TLS, the target accepts no other until this one has spoken or closed.
        let _socket = socket.filter(|_| !endpoint.tls);
        Ok(Connection::make(&endpoint, secret.as_ref())?)
    }

    fn link_down(&self) -> Error {
        Error::LinkDown { node: self.export.node.clone(), address: self.export.address.clone() }
    }

    fn severed(&self) -> Error {
        Error::Severed(self.export.node.clone())
    }

    fn source_now(&self) -> Result<MountSource, Error> {
        let device = self.connection()?.and_then(|connection| connection.device());
        Ok(device.map_or(MountSource::Vanished(self.place.path.clone()), MountSource::Device))
    }

    /// Whether a new connection would hide that an earlier one has ended with writes on their way.
    fn was_connected(&self) -> Result<bool, Error> {
        let Place { path, standing, is_for_job, .. } = self.place;
        Ok(*is_for_job && *standing == Standing::Writing || self.source_now()?.is_at(path)?)
    }

    /// Takes a bare device from its job, even if that has it open. Once the connection has ended,
    /// another job's device can get the same number.
    fn take_back(&self) -> Result<(), Error> {
        if self.content == FileSystemType::Raw {
            self.source_now()?.unmount(&self.place.path).ok();
        }
        Ok(())
    }

    /// Ends the connection, unless another job on this machine is using it.
    fn disconnect(&self) -> Result<(), Error> {
        let source = self.source_now()?;
        for path in &self.place.neighbours {
            if source.is_at(path)? {
                return Ok(());
            }
        }
        self.connection()?.map(Connection::end).transpose()?;
        Ok(tls::remove_key(&Endpoint::of(self.export)?)?)
    }
}

impl Attachment for RemoteVolume<'_> {
    fn source(&self) -> Result<Option<MountSource>, Error> {
        self.source_now().map(Some)
    }

    fn attach(&self) -> Result<Attached, Error> {
        let connection = match self.connection()? {
            Some(connection) if !self.export.abandoned => connection,
            None if !self.export.abandoned && !self.was_connected()? => self.connect()?,
            lingering => {
                self.take_back()?;
                // The job's processes cannot even be killed while they wait for it.
                lingering.map(Connection::end).transpose()?;
                return Err(self.severed());
            }
        };
        let source = MountSource::Device(connection.await_device()?);
        // A mount would hang.
        if !connection.is_live() && !source.is_at(&self.place.path)? {
            return Err(self.link_down());
        }
        Ok(Attached { is_shared: true, ..Attached::new(source, self.content) })
    }

    fn prepare_to_unmount(&self) -> Result<(), Error> {
        let (source, connection) = (self.source_now()?, self.connection()?);
        let is_live = connection.as_ref().is_some_and(Connection::is_live);
        match (self.place.standing, &source) {
            (Standing::Writing, MountSource::Vanished(_)) => Err(self.severed()),
            (Standing::Writing, _) if !source.is_at(&self.place.path)? => Ok(()),
            (Standing::Writing, _) if !is_live => Err(self.link_down()),
            // No unmount writes out a bare device.
            (Standing::Writing, MountSource::Device(device))
                if self.content == FileSystemType::Raw =>
            {
                Ok(run_program("sync", &[device]).map(drop)?)
            }
            (Standing::Writing, _) => Ok(()),
            (Standing::Idle, _) if is_live => Ok(()),
            (Standing::Idle | Standing::CutOff, _) => {
                self.take_back()?;
                let _lock = self.lock();
                self.disconnect()
            }
        }
    }

    fn detach(&self) -> Result<(), Error> {
        if self.place.standing != Standing::Writing {
            return self.disconnect();
        }
        let connection = self.connection()?.ok_or_else(|| self.severed())?;
        match connection.is_claimed()? {
            true if connection.is_live() => Err(Error::StillMounted(self.place.path.clone())),
            true => Err(self.link_down()),
            // The file system may have let go because the connection had just ended.
            false => self.connection()?.map(drop).ok_or_else(|| self.severed()),
        }
    }

    fn lock(&self) -> Option<NamedLock> {
        Some(NamedLock::take(&self.export.id))
    }
}
