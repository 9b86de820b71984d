//! Who may do what with persistent storage.

use bytesize::ByteSize;
use warren_api::dws::{
    Blocker, Cause, ErrorType, PersistentStorageInstance as Instance, Reason, Severity, Workflow,
};
use warren_directive::request::{NewStorage, Request};
use warren_meta::{Key, Meta};

use crate::names::workflow_of_consumer;
use crate::outcome::Fault;
use crate::wait::{MOST_NAMED, blocker, blocker_of_kind};

/// Who besides its creator may use it: `*`, or a list of `USERID` and `group:GROUPID`.
const SHARED_WITH: &str = "warren.internal/shared-with";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("there is no persistent storage called {} in the namespace {}", .0.name, .0.namespace)]
    Missing(Key),
    #[error("the persistent storage {0} has gone since the job was submitted")]
    Vanished(String),
    #[error("the persistent storage {0} is being destroyed")]
    Going(String),
    #[error("the persistent storage {0} has not been made yet; wait for the job that creates it")]
    NotMade(String),
    #[error("another job is creating persistent storage called {0}")]
    Contested(String),
    #[error("the persistent storage {name} belongs to user {owner}")]
    Anothers { name: String, owner: u32 },
    #[error(
        "the persistent storage {name} belongs to user {owner}, and its annotation {SHARED_WITH} does not list you"
    )]
    NotShared { name: String, owner: u32 },
    #[error(
        "the persistent storage {name} exists already, as {existing}; {} or use another name",
        if *.could_grow { "add grow=true to enlarge it," } else { "destroy it" }
    )]
    Different { name: String, existing: String, could_grow: bool },
    #[error("the persistent storage {name} is in use by {}", listed(.consumers))]
    InUse { name: String, consumers: Vec<Blocker> },
    #[error("the persistent storage {0} is only a Lustre management target, and cannot be mounted")]
    Standalone(String),
    #[error(
        "the persistent storage {0} is gfs2, which jobs share without readonly=true and cannot with it"
    )]
    NotForReading(String),
    #[error(
        "the last job that wrote to the persistent storage {0} did not unmount it; run one job without readonly=true, which repairs it"
    )]
    Unclean(String),
}

fn listed(consumers: &[Blocker]) -> String {
    Vec::from_iter(consumers.iter().map(Blocker::to_string)).join(", ")
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        let may_return = matches!(self, Self::Vanished(_));
        (ErrorType::User, if may_return { Severity::Major } else { Severity::Fatal })
    }

    fn reason(&self) -> Reason {
        let Self::InUse { consumers, .. } = self else { return Cause::StorageUnavailable.into() };
        let users = consumers.iter().take(MOST_NAMED).map(|it| match &*it.kind {
            "Workflow" => {
                blocker::<Workflow>(&workflow_of_consumer(&Key::new(&it.namespace, &it.name)))
            }
            _ => it.clone(),
        });
        Reason::from(Cause::StorageInUse).with_blocked_by(Vec::from_iter(users))
    }
}

pub fn check_owner(instance: &Instance, user: u32) -> Result<(), Error> {
    match instance.spec.user_id {
        owner if owner == user => Ok(()),
        owner => Err(Error::Anothers { name: instance.name().into(), owner }),
    }
}

pub fn check_user(instance: &Instance, user: u32, group: u32) -> Result<(), Error> {
    let accepted = ["*".to_owned(), user.to_string(), format!("group:{group}")];
    let mut listed = instance.annotation(SHARED_WITH).unwrap_or_default().split([',', ' ', '\n']);
    match instance.spec.user_id {
        owner
            if owner == user
                || listed.any(|word| accepted.iter().any(|own| own == word.trim())) =>
        {
            Ok(())
        }
        owner => Err(Error::NotShared { name: instance.name().into(), owner }),
    }
}

/// The capacity that the instance was made with, or has grown to.
pub fn capacity_of(instance: &Instance) -> Option<u64> {
    capacity_in(&instance.spec.dw_directive)
}

/// The capacity that an instance's `directive` asks for.
pub fn capacity_in(directive: &str) -> Option<u64> {
    match Request::alone(directive) {
        Ok(Request::Create(first) | Request::Scratch(first)) => first.bytes,
        _ => None,
    }
}

/// Creating what exists is no mistake, as long as it is the same thing or is to grow.
pub fn check_repeat(instance: &Instance, wanted: &NewStorage) -> Result<(), Error> {
    let (bytes, is_same_type) =
        (capacity_of(instance), instance.spec.fs_type == wanted.storage_type);
    let could_grow = is_same_type && bytes < wanted.bytes;
    if (is_same_type && bytes == wanted.bytes) || (could_grow && wanted.may_grow) {
        return Ok(());
    }
    let size = bytes.map(|bytes| format!(" of {}", ByteSize(bytes))).unwrap_or_default();
    let existing = format!("{}{size}", instance.spec.fs_type);
    Err(Error::Different { name: instance.name().into(), existing, could_grow })
}

pub fn check_unused(instance: &Instance) -> Result<(), Error> {
    let consumers = instance.spec.consumer_references.iter().map(|consumer| {
        blocker_of_kind(consumer.kind.as_deref().unwrap_or_default(), &Key::from(consumer))
    });
    match consumers.collect::<Vec<_>>() {
        consumers if consumers.is_empty() => Ok(()),
        consumers => Err(Error::InUse { name: instance.name().into(), consumers }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_creator_and_those_listed_may_use_it() {
        let cases = [
            ("", (7, 1), true),
            ("", (8, 7), false),
            ("*", (8, 1), true),
            ("9, 8\r\n", (8, 1), true),
            ("88,18", (8, 1), false),
            ("group:5", (8, 5), true),
            ("group:8", (8, 5), false),
            ("5", (8, 5), false),
        ];
        for (listed, (user, group), expected) in cases {
            let mut instance = Instance::new("ns", "ab");
            instance.spec.user_id = 7;
            instance.set_annotation(SHARED_WITH, listed);
            assert_eq!(check_user(&instance, user, group).is_ok(), expected, "{listed:?} {user}");
            assert_eq!(check_owner(&instance, user).is_ok(), user == 7);
        }
    }
}
