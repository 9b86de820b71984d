//! Whom a job's command and its copies run as.

use std::ffi::{CString, OsString};
use std::io;
use std::str::FromStr;

use nix::unistd::{
    Gid, Group, User, getegid, geteuid, getgrouplist, setgroups, setresgid, setresuid,
};

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Identity {
    pub user: u32,
    pub group: u32,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{} is not a valid user or group id", u32::MAX)]
    Invalid,
    #[error("warren runs here as user {own}, and only root can act as user {wanted}")]
    NotRoot { own: u32, wanted: u32 },
}

/// All that it takes to become a user, looked up beforehand.
#[derive(Clone)]
pub struct Credentials {
    /// The ids and groups to take, or nothing if this process can only stay as it is.
    change: Option<(Identity, Vec<Gid>)>,
    /// Whether the name service does not know the user, who then has only their primary group.
    pub lacks_other_groups: bool,
}

pub fn user_name(user: u32) -> Option<String> {
    Some(User::from_uid(user.into()).ok()??.name)
}

pub fn group_name(group: u32) -> Option<String> {
    Some(nix::unistd::Group::from_gid(group.into()).ok()??.name)
}

/// A user's name, or else `user <id>`.
pub fn describe_user(user: u32) -> String {
    user_name(user).unwrap_or_else(|| format!("user {user}"))
}

/// A user's home folder, if the name service knows the user.
pub fn home_of(user: u32) -> Option<String> {
    User::from_uid(user.into()).ok()??.dir.into_os_string().into_string().ok()
}

impl Identity {
    pub fn own() -> Self {
        Self { user: geteuid().as_raw(), group: getegid().as_raw() }
    }

    /// The variables by which programs know whose they are.
    pub fn environment(self) -> [(&'static str, OsString); 3] {
        let (name, home) = match User::from_uid(self.user.into()) {
            Ok(Some(known)) => (known.name, known.dir),
            _ => (self.user.to_string(), "/".into()),
        };
        [("USER", name.clone().into()), ("LOGNAME", name.into()), ("HOME", home.into())]
    }

    pub fn credentials(self) -> Result<Credentials, Error> {
        self.credentials_with(|| {
            let name = CString::new(User::from_uid(self.user.into()).ok()??.name).ok()?;
            let groups = getgrouplist(&name, self.group.into()).ok()?;
            Some(groups.iter().map(|id| id.as_raw()).collect())
        })
    }

    /// `look_up` gives the user's groups, or nothing for a user who is not known.
    pub fn credentials_with(
        self,
        look_up: impl FnOnce() -> Option<Vec<u32>>,
    ) -> Result<Credentials, Error> {
        // To the kernel this id means "stay as you are", which would be root.
        if self.user == u32::MAX || self.group == u32::MAX {
            return Err(Error::Invalid);
        }
        match Self::own().user {
            0 => {}
            own if own == self.user => {
                return Ok(Credentials { change: None, lacks_other_groups: false });
            }
            own => return Err(Error::NotRoot { own, wanted: self.user }),
        }
        let others = look_up();
        let lacks_other_groups = others.is_none();
        let others = others.into_iter().flatten().filter(|id| *id != self.group);
        let groups = [self.group].into_iter().chain(others).map(Gid::from_raw).collect();
        Ok(Credentials { change: Some((self, groups)), lacks_other_groups })
    }
}

impl Credentials {
    /// Sets the real, effective and saved ids of the whole process, for good. It makes system
    /// calls and nothing else, so it may run between `fork` and `exec`.
    pub fn assume(&self) -> io::Result<()> {
        if let Some((identity, groups)) = &self.change {
            let (user, group) = (identity.user.into(), identity.group.into());
            setgroups(groups)?;
            setresgid(group, group, group)?;
            setresuid(user, user, user)?;
        }
        Ok(())
    }

    /// Runs `work` on a thread that has become the user. The process stays as it is.
    pub fn lend<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        use rustix::thread::{self, set_thread_groups, set_thread_res_gid, set_thread_res_uid};
        let as_user = || {
            if let Some((identity, groups)) = &self.change {
                let (user, group) =
                    (thread::Uid::from_raw(identity.user), thread::Gid::from_raw(identity.group));
                let groups = groups.iter().map(|group| thread::Gid::from_raw(group.as_raw()));
                set_thread_groups(&groups.collect::<Vec<_>>())?;
                set_thread_res_gid(group, group, group)?;
                set_thread_res_uid(user, user, user)?;
            }
            Ok(work())
        };
        let outcome = std::thread::scope(|scope| scope.spawn(as_user).join());
        outcome.map_err(|_| io::Error::other("the thread panicked"))?
    }
}

impl FromStr for Identity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (user, group) =
            text.split_once(':').map_or((text, None), |(user, group)| (user, Some(group)));
        let number = |text: &str| text.parse::<u32>().ok();
        let known =
            number(user).map_or_else(|| User::from_name(user), |id| User::from_uid(id.into()));
        let (user, primary_group) = match (known, number(user)) {
            (Ok(Some(known)), _) => (known.uid.as_raw(), known.gid.as_raw()),
            (_, Some(id)) => (id, id),
            _ => return Err(format!("there is no user {user:?}")),
        };
        let by_name = |name| Some(Group::from_name(name).ok()??.gid.as_raw());
        let group = group
            .map(|g| number(g).or_else(|| by_name(g)).ok_or(format!("there is no group {g:?}")));
        Ok(Self { user, group: group.transpose()?.unwrap_or(primary_group) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_and_groups_are_read_by_name_or_number() {
        let identity = |user, group| Ok(Identity { user, group });
        assert_eq!("root".parse(), identity(0, 0));
        assert_eq!("54321".parse(), identity(54321, 54321));
        assert_eq!("54321:root".parse(), identity(54321, 0));
        assert_eq!("no one".parse::<Identity>(), Err("there is no user \"no one\"".into()));
    }

    #[test]
    fn the_id_that_would_leave_a_copy_running_as_root_is_refused() {
        assert_eq!(Identity { user: u32::MAX, group: 0 }.credentials().err(), Some(Error::Invalid));
    }
}
