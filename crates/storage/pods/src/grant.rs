//! As whom a pod's job runs, and what its namespace's StorageGrant lets it reach.
//!
//! A pod's author can name any user. That is harmless for scratch and for the namespace's own claims,
//! which the pod could reach as that user anyway. All else takes a grant.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{PodSpec, SecurityContext};
use warren_api::dws::{KeptResults, PersistentStorageInstance as Instance, StorageType};
use warren_api::lustre::LustreFileSystem;
use warren_api::site::StorageGrantSpec;
use warren_directive::Directives;
use warren_directive::pod::PodTerms;
use warren_directive::request::Request;
use warren_directive::submission::Submission;
use warren_plan::global;
use warren_plan::kept::KUBERNETES;
use warren_plan::names::NOBODY;

use crate::names::RESULTS;
use crate::request::{Part, PodRequest, Problem};

/// What the cluster holds for one namespace.
pub struct Site<'a> {
    pub namespace: &'a str,
    pub grant: &'a StorageGrantSpec,
    pub file_systems: &'a [Arc<LustreFileSystem>],
    /// The namespace's persistent storage, by name.
    pub instance: &'a dyn Fn(&str) -> Option<Arc<Instance>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub user: u32,
    pub group: u32,
    pub other_groups: Vec<u32>,
    /// Whether the grant has all of these.
    pub is_granted: bool,
    /// Whether the pod has only scratch, and so may have any users. They share it through `group`.
    pub is_open: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error(
        "the pod's containers run as different {0}s, so it is unclear whose its files are; give them the same"
    )]
    Mixed(&'static str),
    #[error("{0} is not a valid user or group id")]
    Invalid(i64),
    #[error(
        "{need}, and the namespace {namespace} has not been granted {what}; an administrator can add that to the StorageGrant {namespace}"
    )]
    Ungranted { need: String, namespace: String, what: String },
    #[error("{0} is neither in a claim that the pod mounts, nor in a global file system")]
    Nowhere(String),
    #[error("{}", Problem::Raw)]
    Raw,
}

impl Site<'_> {
    /// The user and the group of a pod that names none.
    pub fn usual_ids(&self) -> (u32, u32) {
        let user = self.grant.user_ids.first().copied().unwrap_or(NOBODY);
        (user, self.grant.group_ids.first().copied().unwrap_or(user))
    }

    /// The pod's identity, or else the directive that is refused and why.
    pub fn authorize(
        &self,
        request: &PodRequest,
        spec: &PodSpec,
    ) -> Result<Identity, (usize, Denial)> {
        let first_with_files = request.parts().find_map(|part| {
            let is_scratch = |index: &usize| part.directives.is_scratch(*index);
            (0..part.places.len()).find(|it| !is_scratch(it)).map(|it| part.places[it])
        });
        let Some(first) = first_with_files else {
            let (user, _) = self.usual_ids();
            let is_granted = self.grant.user_ids.contains(&user);
            return Ok(Identity {
                user,
                group: NOBODY,
                other_groups: Vec::new(),
                is_granted,
                is_open: true,
            });
        };
        let identity = self.identity_in(spec).map_err(|denial| (first, denial))?;
        if identity.user == 0 && !self.grant.user_ids.contains(&0) {
            return Err((
                first,
                self.ungranted("the pod runs as root".into(), "the user 0".into()),
            ));
        }
        request.parts().try_for_each(|part| self.check(part, &identity, spec))?;
        Ok(identity)
    }

    /// `terms` with what the grant allows `identity`.
    pub fn complete(&self, terms: PodTerms, identity: &Identity) -> PodTerms {
        let file_systems =
            if identity.is_granted { self.grant.file_systems.clone() } else { Vec::new() };
        PodTerms { file_systems, groups: identity.other_groups.clone(), ..terms }
    }

    fn identity_in(&self, spec: &PodSpec) -> Result<Identity, Denial> {
        let pod = spec.security_context.clone().unwrap_or_default();
        let id = |id: i64| {
            u32::try_from(id).ok().filter(|it| *it != u32::MAX).ok_or(Denial::Invalid(id))
        };
        let only = |what, of_pod: Option<i64>, field: fn(&SecurityContext) -> Option<i64>| {
            let own = spec.containers.iter().filter(|it| it.name != RESULTS);
            let named =
                own.filter_map(|it| it.security_context.as_ref().and_then(field).or(of_pod));
            match Vec::from_iter(BTreeSet::from_iter(named))[..] {
                [] => Ok(None),
                [one] => id(one).map(Some),
                _ => Err(Denial::Mixed(what)),
            }
        };
        let user =
            only("user", pod.run_as_user, |it| it.run_as_user)?.unwrap_or(self.usual_ids().0);
        let group = only("group", pod.run_as_group, |it| it.run_as_group)?;
        let group = group.or(self.grant.group_ids.first().copied()).unwrap_or(user);
        let others = pod.fs_group.into_iter().chain(pod.supplemental_groups.into_iter().flatten());
        let other_groups = others.map(id).collect::<Result<_, _>>()?;
        let identity = Identity { user, group, other_groups, is_granted: false, is_open: false };
        Ok(Identity { is_granted: self.first_ungranted(&identity).is_none(), ..identity })
    }

    fn first_ungranted(&self, identity: &Identity) -> Option<String> {
        if !self.grant.user_ids.contains(&identity.user) {
            return Some(format!("the user {}", identity.user));
        }
        let mut groups = [&identity.group].into_iter().chain(&identity.other_groups);
        groups.find(|it| !self.grant.group_ids.contains(it)).map(|it| format!("the group {it}"))
    }

    /// They have the pod's storage mounted too, although nothing is copied as their users.
    fn ungranted_in_init_containers(&self, spec: &PodSpec) -> Option<String> {
        let pod = spec.security_context.clone().unwrap_or_default();
        let is_in = |ids: &[u32], id: i64| id.try_into().is_ok_and(|id| ids.contains(&id));
        spec.init_containers.iter().flatten().find_map(|container| {
            let own = container.security_context.clone().unwrap_or_default();
            let user =
                own.run_as_user.or(pod.run_as_user).filter(|it| !is_in(&self.grant.user_ids, *it));
            let group = own
                .run_as_group
                .or(pod.run_as_group)
                .filter(|it| !is_in(&self.grant.group_ids, *it));
            let what =
                user.map(|it| format!("user {it}")).or(group.map(|it| format!("group {it}")))?;
            Some(format!("the {what} of the container {}", container.name))
        })
    }

    fn check(
        &self,
        part: &Part,
        identity: &Identity,
        spec: &PodSpec,
    ) -> Result<(), (usize, Denial)> {
        let terms = self.complete(part.terms(), identity);
        let require = |need: String| match self.first_ungranted(identity) {
            Some(what) => Err(self.ungranted(need, what)),
            None => Ok(()),
        };
        for it in
            part.outside_paths().into_iter().filter(|it| terms.claim_holding(&it.path).is_none())
        {
            let check = || {
                let holding = global::holding(self.file_systems, &it.path);
                let root = &holding.map_err(|_| Denial::Nowhere(it.path.clone()))?.spec.mount_root;
                let need = format!("{} is in a global file system", it.path);
                require(need.clone())?;
                if terms.may_use(root) { Ok(()) } else { Err(self.ungranted(need, root.clone())) }
            };
            check().map_err(|denial| (it.directive, denial))?;
        }

        let named = part.directives.all().filter_map(|(index, request)| match request {
            Request::Use(it) => Some((index, it.name.clone())),
            Request::Create(it) => Some((index, it.name.clone())),
            Request::Destroy { name } => Some((index, name.clone())),
            _ => None,
        });
        for (index, name) in named.chain(part.saving().map(|it| (0, it.name))) {
            let (instance, directive) = ((self.instance)(&name), part.places[index]);
            let is_used = matches!(part.directives.request(index), Ok(Request::Use(_)));
            if is_used && instance.as_ref().is_some_and(|it| it.spec.fs_type == StorageType::Raw) {
                return Err((directive, Denial::Raw));
            }
            // What the namespace's own pods have left is no more than their scratch was, unless it
            // is to be saved into other persistent storage. The first line is for the kept storage.
            let kept = instance.as_ref().and_then(|it| it.spec.kept.as_ref());
            let repeats_copies = part.saving().is_some_and(|it| it.destination.is_none());
            let reaches_further = |kept: &KeptResults| {
                let owed = Directives::submitted(kept.directives.clone(), Submission::default());
                repeats_copies && owed.all().skip(1).any(|(_, it)| matches!(it, Request::Use(_)))
            };
            if kept.is_none_or(|it| it.wlm_id != KUBERNETES || reaches_further(it)) {
                let need = || "persistent storage belongs to a user".to_owned();
                require(need()).map_err(|it| (directive, it))?;
                if let Some(what) = self.ungranted_in_init_containers(spec) {
                    return Err((directive, self.ungranted(need(), what)));
                }
            }
        }
        Ok(())
    }

    fn ungranted(&self, need: String, what: String) -> Denial {
        Denial::Ungranted { need, namespace: self.namespace.into(), what }
    }
}
