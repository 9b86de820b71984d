//! Choosing a profile.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use warren_api::dws::{ErrorType, Severity};
use warren_api::nnf::{
    CommandLines, NnfContainerProfile, NnfDataMovementProfile, NnfStorageProfile, PROFILE_NAMESPACE,
};
use warren_kit::{Cache, Key, Meta, Object, Pass};
use warren_plan::outcome::{Fault, Step};

pub trait Profile: Object {
    fn is_default(&self) -> bool;
    fn is_pinned(&self) -> bool;
    fn pin(&mut self);
}

macro_rules! profile {
    ($kind:ty) => {
        impl Profile for $kind {
            fn is_default(&self) -> bool {
                self.data.default
            }

            fn is_pinned(&self) -> bool {
                self.data.pinned
            }

            fn pin(&mut self) {
                (self.data.pinned, self.data.default) = (true, false);
            }
        }
    };
}

profile!(NnfStorageProfile);
profile!(NnfDataMovementProfile);

impl Profile for NnfContainerProfile {
    fn is_default(&self) -> bool {
        false
    }

    fn is_pinned(&self) -> bool {
        self.data.pinned
    }

    fn pin(&mut self) {
        self.data.pinned = true;
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no {kind} in {PROFILE_NAMESPACE} is named {name:?}; {}", choices(.known))]
    Unknown { kind: &'static str, name: String, known: Vec<String> },
    #[error("no {0} in {PROFILE_NAMESPACE} is the default; name one with profile=")]
    NoDefault(&'static str),
    #[error("the {0} {1} is not pinned, and has the name that this job's pinned copy needs")]
    InTheWay(&'static str, Key),
    #[error("the {0} {1} does not exist")]
    Missing(&'static str, Key),
    #[error("the profile's reference has to have the kind {0}")]
    WrongKind(&'static str),
    #[error("more than one {kind} is the default ({}); name one with profile=", .names.join(", "))]
    SeveralDefaults { kind: &'static str, names: Vec<String> },
    #[error(
        "the storage profile's lvCreate asks for redundancy, and is not run without a vgCreate; add \
         that line, or remove lvCreate"
    )]
    RedundancyUnheeded,
}

fn choices(known: &[String]) -> String {
    if known.is_empty() {
        "there is none".into()
    } else {
        format!("use one of: {}", known.join(", "))
    }
}

impl Fault for Error {
    fn class(&self) -> (ErrorType, Severity) {
        let is_users = matches!(self, Self::Unknown { .. });
        (if is_users { ErrorType::User } else { ErrorType::Internal }, Severity::Fatal)
    }
}

/// The profiles that a directive can choose from.
pub fn on_offer<P: Profile>(cache: &Cache<P>, pass: &Pass) -> Vec<Arc<P>> {
    let mut profiles = cache.all(pass);
    profiles.retain(|profile| profile.namespace() == PROFILE_NAMESPACE && !profile.is_pinned());
    profiles
}

pub fn choose<P: Profile>(offered: &[Arc<P>], name: Option<&str>) -> Result<Arc<P>, Error> {
    let names = |profiles: &[Arc<P>]| profiles.iter().map(|p| p.name().to_owned()).collect();
    let fits = |profile: &&Arc<P>| name.map_or(profile.is_default(), |name| profile.name() == name);
    let fitting: Vec<_> = offered.iter().filter(fits).cloned().collect();
    match (fitting.as_slice(), name) {
        ([only], _) => Ok(only.clone()),
        (_, Some(name)) => {
            Err(Error::Unknown { kind: P::KIND, name: name.into(), known: names(offered) })
        }
        ([], None) => Err(Error::NoDefault(P::KIND)),
        (_, None) => Err(Error::SeveralDefaults { kind: P::KIND, names: names(&fitting) }),
    }
}

/// The profile that `reference` names, pinned or not. If it is empty, the default that is `offered`.
pub async fn referred_to<P: Profile>(
    anywhere: &Cache<P>,
    offered: &Cache<P>,
    pass: &Pass,
    reference: Option<&ObjectReference>,
) -> Step<Arc<P>> {
    let Some(reference) = reference.filter(|named| !Key::from(*named).name.is_empty()) else {
        return Ok(choose(&on_offer(offered, pass), None)?);
    };
    if reference.kind.as_deref().is_some_and(|kind| !kind.is_empty() && kind != P::KIND) {
        return Err(Error::WrongKind(P::KIND).into());
    }
    let mut key = Key::from(reference);
    if key.namespace.is_empty() {
        key.namespace = PROFILE_NAMESPACE.into();
    }
    Ok(anywhere.get_or_fetch(pass, &key).await?.ok_or(Error::Missing(P::KIND, key))?)
}

/// Storage that was meant to outlive a drive must not be built without that. A pool takes its
/// built-in lines unless there is a `vgCreate`.
pub fn check_redundancy(lines: &CommandLines) -> Result<(), Error> {
    match asks_for_redundancy(lines) && lines.vg_create.trim().is_empty() {
        true => Err(Error::RedundancyUnheeded),
        false => Ok(()),
    }
}

pub fn asks_for_redundancy(lines: &CommandLines) -> bool {
    let text =
        format!(" {}", lines.lv_create).replace(['=', '"', '\'', '\n'], " ").replace(" -m", " -m ");
    let words = Vec::from_iter(text.split_whitespace());
    words.windows(2).any(|pair| match pair {
        ["--type", kind] => {
            *kind == "mirror" || (kind.starts_with("raid") && !kind.starts_with("raid0"))
        }
        ["-m" | "--mirrors", count] => *count != "0",
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redundancy_that_no_pool_would_build_is_refused() {
        for (lv_create, vg_create, is_refused) in [
            ("--type raid5 --name $LV_NAME $VG_NAME", "", true),
            ("--zero n --type='raid1' $VG_NAME", " ", true),
            ("-m1 $VG_NAME", "", true),
            ("--zero n -m 2 $VG_NAME", "", true),
            ("--mirrors=1 $VG_NAME", "", true),
            ("--type raid5 $VG_NAME", "$VG_NAME $DEVICE_LIST", false),
            ("--type raid0 --mirrors 0 --monitor n $VG_NAME", "", false),
            ("--stripes $DEVICE_NUM $VG_NAME", "", false),
            ("", "", false),
        ] {
            let lines = CommandLines::default().with_lv_create(lv_create).with_vg_create(vg_create);
            assert_eq!(check_redundancy(&lines).is_err(), is_refused, "{lv_create}");
        }
    }

    #[test]
    fn a_name_wins_and_otherwise_there_must_be_exactly_one_default() {
        let offer = |defaults: [bool; 2]| {
            let profile = |(name, default)| {
                let mut profile = NnfStorageProfile::new(PROFILE_NAMESPACE, name);
                profile.data.default = default;
                Arc::new(profile)
            };
            ["big", "fast"].into_iter().zip(defaults).map(profile).collect::<Vec<_>>()
        };
        let cases = [
            ([false, true], None, "fast"),
            ([true, true], Some("big"), "big"),
            (
                [false, false],
                None,
                "Internal error: no NnfStorageProfile in nnf-system is the default",
            ),
            (
                [true, true],
                None,
                "Internal error: more than one NnfStorageProfile is the default (big, fast)",
            ),
            (
                [true, false],
                Some("slow"),
                "User error: no NnfStorageProfile in nnf-system is named \"slow\"; use one of: big, fast",
            ),
        ];
        for (defaults, name, expected) in cases {
            let outcome = choose(&offer(defaults), name)
                .map_or_else(|error| error.report().driver_message(), |found| found.name().into());
            assert!(outcome.starts_with(expected), "{outcome}");
        }
    }
}
