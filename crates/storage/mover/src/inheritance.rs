//! What results take from the folder that they land in, as if the job had written them there.
//!
//! The job's own modes stay the upper limit. A file that it kept private cannot be told from one
//! that its umask did, so neither is opened up.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use rustix::fs::{Gid, Mode, getxattr};
use rustix::process::{getegid, geteuid, getgroups};

use crate::inode::{Status, path_to};

pub const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
pub const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";

const ACL_HEADER_BYTES: usize = 4;
const OWNING_GROUP: u16 = 4;
const NAMED_USER: u16 = 2;
const NAMED_GROUP: u16 = 8;

/// What one folder at the destination gives to the things that are made in it.
#[derive(Clone, Copy)]
pub struct Inheritance {
    pub has_default_acl: bool,
    is_setgid: bool,
    /// Permissions that new entries must not have.
    withheld: Mode,
}

impl Inheritance {
    pub fn of(folder: &OwnedFd, status: &Status) -> Self {
        let length = getxattr(path_to(folder), DEFAULT_ACL, &mut [0_u8; 0]);
        let (has_default_acl, is_setgid) = (length.is_ok(), status.mode.contains(Mode::SGID));
        Self { has_default_acl, is_setgid, withheld: Mode::empty() }
    }

    /// For a folder that exists and keeps its mode: whoever its `original` shut out is denied the
    /// things that are put in it instead.
    pub fn restricted_like(mut self, original: &Status, existing: &Status) -> Self {
        for (search, all) in [(Mode::XGRP, Mode::RWXG), (Mode::XOTH, Mode::RWXO)] {
            if existing.mode.contains(search) && !original.mode.contains(search) {
                self.withheld |= all;
            }
        }
        self
    }

    /// The permissions to create the copy of `original` with, for a default ACL to narrow.
    pub fn creation_mode(self, original: &Status) -> Mode {
        original.permissions() - self.withheld
    }

    /// What the copy of `original` should end up as, given what it was `born` as.
    pub fn wanted(self, original: &Status, born: &Status) -> Status {
        let others = Mode::RWXG | Mode::RWXO;
        let mut wanted = Status { mode: original.mode - self.withheld, ..original.clone() };
        if self.has_default_acl {
            wanted.mode -= others - born.mode;
        }
        if self.is_setgid || born.group != getegid() {
            wanted.group = born.group;
            if born.group != original.group {
                wanted.mode -= Mode::SGID;
            }
        }
        if self.is_setgid && born.is_folder() {
            // Any change of mode by somebody outside the group would clear the bit.
            wanted.mode =
                if may_keep_setgid(born.group) { wanted.mode | Mode::SGID } else { born.mode };
        }
        wanted
    }
}

fn may_keep_setgid(group: Gid) -> bool {
    geteuid().is_root() || getegid() == group || getgroups().is_ok_and(|all| all.contains(&group))
}

/// The `inherited` list, with the job's `own` entries set on top of it as `setfacl -m` would.
pub fn merge_acls(inherited: &[u8], own: &[u8]) -> Vec<u8> {
    let mut merged: BTreeMap<_, _> = acl_entries(inherited).collect();
    for (key @ (tag, _), permissions) in acl_entries(own) {
        match tag {
            NAMED_USER | NAMED_GROUP => drop(merged.insert(key, permissions)),
            OWNING_GROUP => drop(merged.entry(key).and_modify(|given| *given &= permissions)),
            _ => {}
        }
    }
    let entries = merged.into_iter().flat_map(|((tag, id), permissions)| {
        tag.to_le_bytes().into_iter().chain(permissions.to_le_bytes()).chain(id.to_le_bytes())
    });
    inherited.iter().copied().take(ACL_HEADER_BYTES).chain(entries).collect()
}

/// Each tag and id, with its permissions.
fn acl_entries(list: &[u8]) -> impl Iterator<Item = ((u16, u32), u16)> {
    let (entries, _) = list.get(ACL_HEADER_BYTES..).unwrap_or_default().as_chunks();
    entries.iter().map(|&[t0, t1, p0, p1, id @ ..]: &[u8; 8]| {
        ((u16::from_le_bytes([t0, t1]), u32::from_le_bytes(id)), u16::from_le_bytes([p0, p1]))
    })
}
