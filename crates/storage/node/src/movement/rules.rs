//! A movement's rules for results and links in the engine's terms, and its decision in the API's.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use warren_api::nnf::{Diversion, DiversionCause, FollowedLinks, ResultRules};
use warren_mover::{Arrivals, Decision, Followed, ObstacleKind, Results};

/// A path has no limit of its own, but a status has.
const LONGEST_OBSTACLE: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} cannot be the name of a folder for results")]
pub struct NotAName(String);

pub fn of(rules: &ResultRules) -> Result<Results, NotAName> {
    let subfolder = Some(rules.subfolder.clone()).filter(|name| !name.is_empty());
    let is_diverting = rules.first_diversion > 0 || !rules.diversion_folder.is_empty();
    let names = subfolder.iter().chain(&rules.peers);
    names
        .chain(is_diverting.then_some(&rules.diversion_folder))
        .try_for_each(|it| check_name(it))?;
    let time = |time: &Option<MicroTime>| time.as_ref().map(|time| time.0.into());
    let replaceable = rules.replaceable.iter().map(|arrivals| Arrivals {
        path: arrivals.path.clone().into(),
        pattern: arrivals.pattern.clone(),
        from: time(&arrivals.from),
        until: time(&arrivals.until),
    });
    Ok(Results {
        subfolder,
        diversion_folder: rules.diversion_folder.clone(),
        diversion: rules.first_diversion,
        replaceable: replaceable.collect(),
        peers: rules.peers.clone(),
        own_since: None,
        first_round: time(&rules.first_round),
    })
}

pub fn check_name(name: &str) -> Result<(), NotAName> {
    match matches!(name, "" | "." | "..") || name.contains('/') {
        true => Err(NotAName(name.into())),
        false => Ok(()),
    }
}

pub fn followed(links: Option<FollowedLinks>) -> Followed {
    match links {
        Some(FollowedLinks::Files) => Followed::Files,
        Some(FollowedLinks::FilesAndFolders) => Followed::FilesAndFolders,
        _ => Followed::Nothing,
    }
}

/// The decision for a movement's status, which has none for the usual place.
pub fn diversion(decision: Decision) -> Option<Diversion> {
    let mut diversion = Diversion::default().with_number(decision.diversion);
    if let Some(obstacle) = decision.obstacle {
        diversion.obstacle =
            obstacle.path[..obstacle.path.floor_char_boundary(LONGEST_OBSTACLE)].into();
        diversion.cause = Some(match obstacle.kind {
            ObstacleKind::Collision => DiversionCause::Collision,
            ObstacleKind::Foreign => DiversionCause::ForeignFolder,
        });
    }
    (diversion.number > 0).then_some(diversion)
}
