//! What a copy on Lustre does next, and what it reports, going by its parts.
//!
//! The shares come first. The last part then goes over the whole copy and makes up for any share
//! that failed, so its readiness is the copy's.
//!
//! Where results land is decided once. The first share begins alone and records the decision as it
//! starts running, and every later part is given that decision.

use std::sync::Arc;

use warren_api::dws::ErrorType;
use warren_api::nnf::{
    CommandStatus, Diversion, MovementResult, NnfDataMovement, NnfDataMovementStatus,
};
use warren_kit::time;
use warren_mover::Totals;
use warren_plan::nodes::{OnNode, from_node};
use warren_storage_common::figures;

#[derive(Debug, PartialEq)]
pub enum Next<'a> {
    /// Make the first parts, or those of them that are missing.
    Begin,
    Wait,
    CallOff,
    /// Make the last part, beside this share.
    Finish(&'a NnfDataMovement),
    /// Make one part that does everything, beside this share, which ended before it had decided.
    Undivided(&'a NnfDataMovement),
    /// End as this part did.
    Adopt(&'a NnfDataMovement),
    Cancelled,
}

pub fn next(is_cancelled: bool, parts: &[Arc<NnfDataMovement>]) -> Next<'_> {
    let are_over = parts.iter().all(|part| part.is_finished());
    let last = parts.iter().find(|part| share_of(part).is_none());
    // A node that is not fit to copy needs an administrator, who should hear of it.
    let unfit = parts.iter().find(|part| is_unfit(part));
    let expected =
        parts.first().and_then(|part| part.spec.part.as_ref()).map_or(1, |role| role.shares);
    let undecided =
        first_share(parts).filter(|first| first.spec.results.is_some() && !has_run(first));
    match (last.or(unfit), are_over) {
        (_, false) if is_cancelled || unfit.is_some() => Next::CallOff,
        (Some(_), false) => Next::Wait,
        (Some(decisive), true) => Next::Adopt(decisive),
        (None, true) if is_cancelled => Next::Cancelled,
        (None, true) if let Some(first) = undecided => Next::Undivided(first),
        (None, false) if undecided.is_some() => Next::Wait,
        (None, _) if parts.len() < expected as usize => Next::Begin,
        (None, false) => Next::Wait,
        (None, true) => parts
            .iter()
            .min_by_key(|part| share_of(part))
            .map_or(Next::Begin, |first| Next::Finish(first)),
    }
}

/// Where the first share has decided that the results land, unless that is the usual place.
pub fn diversion(parts: &[Arc<NnfDataMovement>]) -> Option<&Diversion> {
    first_share(parts)?.status.as_ref()?.diversion.as_ref()
}

fn first_share(parts: &[Arc<NnfDataMovement>]) -> Option<&NnfDataMovement> {
    parts.iter().find(|part| share_of(part) == Some(0)).map(|part| &**part)
}

fn has_run(part: &NnfDataMovement) -> bool {
    part.status.as_ref().is_some_and(|status| status.command_status.is_some())
}

fn share_of(part: &NnfDataMovement) -> Option<u32> {
    part.spec.part.as_ref()?.share
}

fn is_unfit(part: &NnfDataMovement) -> bool {
    part.status.as_ref().is_some_and(|status| {
        status.status == Some(MovementResult::Invalid)
            && status.error.as_ref().is_some_and(|error| error.error_type == ErrorType::Internal)
    })
}

pub fn adopt(
    status: &mut NnfDataMovementStatus,
    part: &NnfDataMovement,
    all: &[Arc<NnfDataMovement>],
) {
    let began = status.start_time.take();
    *status = part.status.clone().unwrap_or_default();
    status.start_time = began.or(status.start_time.take());
    status.restarts = restarts(all);
    // The last part was only told where to go, and not why.
    if status.diversion.as_ref().is_some_and(|own| own.cause.is_none()) {
        status.diversion = diversion(all).cloned().or(status.diversion.take());
    }
    if let Some(error) = &mut status.error {
        *error = from_node(part.node(), error);
        status.message = error.user_message.clone();
    }
}

/// The shares' sum, or the figures of a part that copies alone.
pub fn gather_progress(status: &mut NnfDataMovementStatus, parts: &[Arc<NnfDataMovement>]) {
    status.restarts = restarts(parts);
    let diversions = parts.iter().filter_map(|part| part.status.as_ref()?.diversion.as_ref());
    status.diversion = diversions.max_by_key(|it| (it.number, it.cause.is_some())).cloned();
    let figures = |part: &Arc<NnfDataMovement>| part.status.as_ref()?.command_status.clone();
    if let [alone] = parts {
        status.command_status = figures(alone);
        return;
    }
    let shares: Vec<_> =
        parts.iter().filter(|p| share_of(p).is_some()).filter_map(figures).collect();
    let (Some(first), Some(began)) = (shares.first(), &status.start_time) else { return };
    // The last part counts everything again, and adds what no share takes.
    let last = parts.iter().find(|part| share_of(part).is_none()).and_then(figures);
    let most = |of: fn(&CommandStatus) -> u64| {
        last.as_ref().map_or(0, of).max(shares.iter().map(of).sum())
    };
    let totals = Totals {
        bytes_copied: most(|figures| figures.bytes_copied),
        bytes_found: most(|figures| figures.bytes_found),
        is_listing: shares.len() < parts.iter().filter_map(|part| share_of(part)).count()
            || shares.iter().any(|figures| figures.listing),
        ..Totals::default()
    };
    let shown =
        status.command_status.as_ref().map(|it| (it.bytes_copied, it.bytes_found, it.listing));
    if shown != Some((totals.bytes_copied, totals.bytes_found, totals.is_listing)) {
        let blank = CommandStatus::default().with_command(&first.command);
        status.command_status =
            Some(figures::progress(blank, &totals, time::between(began, &time::now())));
    }
}

fn restarts(parts: &[Arc<NnfDataMovement>]) -> u32 {
    parts.iter().filter_map(|part| part.status.as_ref()).map(|status| status.restarts).sum()
}

#[cfg(test)]
mod tests {
    use warren_api::nnf::MovementPart;
    use warren_kit::Meta;
    use warren_storage_common::ending::{Ending, Failure};

    use super::*;

    /// A share's number or `L` for the last part, and then how it stands.
    fn part(sketch: &str) -> Arc<NnfDataMovement> {
        let mut part = NnfDataMovement::new("node", sketch);
        let mut role = MovementPart::default().with_shares(2_u32);
        role.share = sketch[..1].parse().ok();
        part.spec.part = Some(role);
        let failed = |failure| Some(Ending::Failed(failure, String::new()));
        let ending = match &sketch[1..] {
            "done" => Some(Ending::Skipped(String::new())),
            "cancelled" => Some(Ending::Cancelled),
            "failed" => failed(Failure::Incomplete),
            "missing" => failed(Failure::SourceMissing),
            "unfit" => failed(Failure::Unprepared),
            _ => None,
        };
        if let Some(ending) = ending {
            ending.record(part.status.get_or_insert_default());
        }
        part.into()
    }

    #[test]
    fn no_other_share_begins_until_the_first_has_decided_where_results_land() {
        let first = |sketch, has_run: bool| {
            let mut part = Arc::unwrap_or_clone(part(sketch));
            part.spec.results = Some(Default::default());
            part.status.get_or_insert_default().command_status = has_run.then(Default::default);
            [Arc::new(part)]
        };
        assert_eq!(next(false, &first("0waiting", false)), Next::Wait);
        assert_eq!(next(false, &first("0running", true)), Next::Begin);
        assert_eq!(next(false, &first("0done", true)), Next::Begin);
        let missing = first("0missing", false);
        assert_eq!(next(false, &missing), Next::Undivided(&missing[0]));
        assert_eq!(next(true, &missing), Next::Cancelled);
    }

    #[test]
    fn a_copy_ends_only_when_no_part_is_running() {
        let cases = [
            ("", "Begin", "Cancelled"),
            ("1done", "Begin", "Cancelled"),
            ("0done 1running", "Wait", "CallOff"),
            ("1failed 0done", "Finish 0done", "Cancelled"),
            ("0missing 1cancelled", "Finish 0missing", "Cancelled"),
            ("0running 1unfit", "CallOff", "CallOff"),
            ("0cancelled 1unfit", "Adopt 1unfit", "Adopt 1unfit"),
            ("0done Lrunning", "Wait", "CallOff"),
            ("0failed 1done Ldone", "Adopt Ldone", "Adopt Ldone"),
        ];
        for (sketches, wanted, cancelled) in cases {
            let parts: Vec<_> = sketches.split_whitespace().map(part).collect();
            let outcomes = [false, true].map(|is_cancelled| match next(is_cancelled, &parts) {
                Next::Finish(part) => format!("Finish {}", part.name()),
                Next::Adopt(part) => format!("Adopt {}", part.name()),
                other => format!("{other:?}"),
            });
            assert_eq!(outcomes, [wanted, cancelled], "{sketches}");
        }
    }
}
