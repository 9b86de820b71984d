//! NnfLustreMGT: handing out the names of one management server's file systems. The agent does
//! this for a server on its node, and the operator for one outside the cluster.

use std::sync::Arc;

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::ConfigMap;
use warren_api::dws::{Cause, ErrorType, Reason, Severity};
use warren_api::nnf::{FsNameClaim, NnfLustreMGT, NnfLustreMGTSpec, NnfLustreMGTStatus};
use warren_kit::{Cache, Cluster, Key, Meta, Pass, Result, Scope};
use warren_plan::names::finalizer;
use warren_plan::outcome::{Fault, Step};

use crate::status::publish;

const FIRST_NAME: &str = "aaaaaaaa";
const NEXT_NAME_KEY: &str = "NextFsName";

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("fsNameStartReference must refer to a ConfigMap")]
    NotConfigMap,
    #[error("the ConfigMap {0} does not exist")]
    NoConfigMap(Key),
    #[error("{0:?} cannot be the next file system name; it must be 8 letters from a to z")]
    BadName(String),
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        match self {
            Self::NotConfigMap => (ErrorType::User, Severity::Fatal),
            Self::NoConfigMap(_) => (ErrorType::Internal, Severity::Major),
            Self::BadName(_) => (ErrorType::Internal, Severity::Fatal),
        }
    }

    fn reason(&self) -> Reason {
        match self {
            Self::NoConfigMap(_) => Cause::ObjectMissing.into(),
            Self::NotConfigMap | Self::BadName(_) => Cause::InvalidSpec.into(),
        }
    }
}

pub struct Registrar {
    pub mgts: Cache<NnfLustreMGT>,
    config_maps: Cache<ConfigMap>,
}

impl Registrar {
    pub fn new(cluster: &mut Cluster, scope: Scope) -> Self {
        Self { mgts: cluster.cache(scope), config_maps: cluster.cache(Scope::Unwatched) }
    }

    /// `forget` makes the server forget a file system whose claim was withdrawn.
    pub async fn reconcile<F: Future<Output = Step>>(
        &self,
        pass: &Pass,
        mut mgt: Arc<NnfLustreMGT>,
        forget: impl Fn(FsNameClaim) -> F,
    ) -> Result<()> {
        let mut status = mgt.status.clone().unwrap_or_default();
        if !mgt.is_deleting() {
            mgt = self.mgts.add_finalizer(&mgt, finalizer::LUSTRE_MGT).await?;
        } else if status.claim_list.is_empty() || self.mgts.is_being_uninstalled().await? {
            // Not before, as a new object would hand out the names that are in use again.
            return self.mgts.remove_finalizer(&mgt, finalizer::LUSTRE_MGT).await.map(drop);
        }
        let mut outcome = self.grant(&mgt.spec, &mut status).await;
        for claim in status.claim_list.clone() {
            if !mgt.spec.claim_list.iter().any(|wanted| Some(wanted) == claim.reference.as_ref()) {
                let forgotten = forget(claim.clone()).await;
                status.claim_list.retain(|other| forgotten.is_err() || *other != claim);
                outcome = outcome.and(forgotten);
            }
        }
        if mgt.is_deleting() && status.claim_list.is_empty() {
            pass.retry();
        }
        publish(&self.mgts, pass, &mgt, outcome, |mgt, verdict| {
            mgt.status = Some(status.with_error(verdict.error));
        })
        .await
    }

    async fn grant(&self, spec: &NnfLustreMGTSpec, status: &mut NnfLustreMGTStatus) -> Step {
        let counter = match spec.fs_name_start_reference.as_ref().filter(|r| r.name.is_some()) {
            None => None,
            Some(other) if other.kind.as_deref() != Some(ConfigMap::KIND) => {
                return Err(Error::NotConfigMap.into());
            }
            Some(reference) => {
                let key = Key::from(reference);
                Some(self.config_maps.fetch(&key).await?.ok_or(Error::NoConfigMap(key))?)
            }
        };
        let stored = counter.as_ref().and_then(|map| map.data.as_ref()?.get(NEXT_NAME_KEY));
        let starts =
            [&*status.fs_name_next, stored.map_or("", |name| name.trim()), &spec.fs_name_start];
        let next = starts.into_iter().find(|name| !name.is_empty()).unwrap_or(FIRST_NAME);
        if next.len() != FIRST_NAME.len() || !next.bytes().all(|letter| letter.is_ascii_lowercase())
        {
            return Err(Error::BadName(next.into()).into());
        }
        let granted = assign(spec, status.clone().with_fs_name_next(next));
        // First, so that no name is in use that the counter has not passed.
        if let Some(counter) = &counter {
            let count = |map: &mut ConfigMap| {
                let next = granted.fs_name_next.clone();
                map.data.get_or_insert_default().insert(NEXT_NAME_KEY.into(), next);
            };
            self.config_maps.update(counter, count).await?;
        }
        *status = granted;
        Ok(())
    }
}

/// Where a server that is built for the storage with this `uid` starts to count. A node cannot hold
/// or mount two file systems of one name, even from different servers, so each has its own start.
pub fn first_name(uid: &str) -> String {
    let digits = uid.chars().filter_map(|digit| digit.to_digit(16));
    let number = digits.fold(0_u128, |number, digit| number << 4 | u128::from(digit));
    let rests = std::iter::successors(Some(number), |rest| Some(rest / 26));
    rests.take(FIRST_NAME.len()).map(|rest| char::from(b'a' + (rest % 26) as u8)).collect()
}

/// Gives each new claim the next name that is neither forbidden nor in use.
fn assign(spec: &NnfLustreMGTSpec, mut status: NnfLustreMGTStatus) -> NnfLustreMGTStatus {
    let skip_taken = |status: &mut NnfLustreMGTStatus| {
        while spec.fs_name_black_list.contains(&status.fs_name_next)
            || status.claim_list.iter().any(|claim| claim.fsname == status.fs_name_next)
        {
            status.fs_name_next = successor(&status.fs_name_next);
        }
    };
    skip_taken(&mut status);
    for wanted in &spec.claim_list {
        if !status.claim_list.iter().any(|claim| claim.reference.as_ref() == Some(wanted)) {
            let claim = FsNameClaim::default().with_reference(wanted.clone());
            status.claim_list.push(claim.with_fsname(&status.fs_name_next));
            skip_taken(&mut status);
        }
    }
    status
}

fn successor(name: &str) -> String {
    let stem = name.trim_end_matches('z');
    let mut next: Vec<u8> = stem.into();
    next.last_mut().into_iter().for_each(|last| *last += 1);
    next.resize(name.len(), b'a');
    String::from_utf8_lossy(&next).into()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use warren_api::nnf::NnfStorage;

    use super::*;

    #[test]
    fn names_count_in_base_26_and_wrap() {
        let cases = [("aaaaaaaa", "aaaaaaab"), ("aaaaaaaz", "aaaaaaba"), ("zzzzzzzz", "aaaaaaaa")];
        for (name, expected) in cases {
            assert_eq!(successor(name), expected);
        }
    }

    proptest! {
        #[test]
        fn each_storage_starts_at_a_valid_name_of_its_own(
            uids in prop::collection::hash_set("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", 20),
        ) {
            let names: HashSet<_> = uids.iter().map(|uid| first_name(uid)).collect();
            prop_assert_eq!(names.len(), uids.len());
            prop_assert!(names.iter().all(|it| it.len() == 8 && it.bytes().all(|b| b.is_ascii_lowercase())));
        }

        #[test]
        fn no_name_is_forbidden_or_given_twice_even_across_the_wrap(
            forbidden in prop::collection::vec("(zzzzzzz[x-z]|aaaaaaa[a-d])", 0..4),
            (start, held, claims) in ("zzzzzzz[x-z]", "aaaaaaa[a-c]", 1..8usize),
        ) {
            let claim = |n: usize| Key::new("ns", n.to_string()).reference::<NnfStorage>();
            let spec = NnfLustreMGTSpec::default()
                .with_fs_name_black_list(forbidden.clone())
                .with_claim_list((0..claims).map(claim).collect::<Vec<_>>());
            let old = FsNameClaim::default().with_reference(claim(0)).with_fsname(held);
            let before = NnfLustreMGTStatus::default().with_fs_name_next(start).with_claim_list([old.clone()]);
            let after = assign(&spec, before);

            let names: HashSet<_> = after.claim_list.iter().map(|claim| &claim.fsname).collect();
            prop_assert_eq!((names.len(), &after.claim_list[0]), (claims, &old));
            prop_assert!(after.claim_list[1..].iter().all(|claim| !forbidden.contains(&claim.fsname)));
            prop_assert_eq!(assign(&spec, after.clone()), after);
        }
    }
}
