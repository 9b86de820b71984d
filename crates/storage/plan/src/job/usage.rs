//! Telling a job how much of its scratch it has used, so that the next can ask for the right amount.

use bytesize::{ByteSize, MIB};
use warren_api::dws::ClientMount;
use warren_directive::copy::Direction;
use warren_directive::request::NewStorage;

use super::accesses::{self, Clients};
use super::context::Job;
use super::staging::copies_of;

/// XFS refuses a write while it still shows a little space as free.
const AS_GOOD_AS_NONE: u64 = MIB;

pub struct Usage {
    pub peak: u64,
    pub ran_full: bool,
    pub text: String,
}

/// That of the `jobdw` with this index, if its computes could measure it and have unmounted.
pub fn of(job: Job<'_>, index: usize, scratch: &NewStorage) -> Option<Usage> {
    let clients = job.children::<ClientMount>(&*accesses::find(job, index, Clients::Computes)?);
    let measured = clients.iter().filter_map(|client| {
        let usage = client.status.as_ref()?.usage.as_ref()?;
        Some((usage.free_at_first.saturating_sub(usage.least_free?), usage.least_free?))
    });
    let (growth, least_free) = measured.max_by_key(|(growth, _)| *growth)?;
    let input = job
        .directives
        .copies(Direction::In)
        .filter(|(_, it)| it.destination.directive() == Some(index));
    let staged = input.filter_map(|(index, _)| {
        let copies = copies_of(job, index);
        copies
            .iter()
            .filter_map(|it| Some(it.status.as_ref()?.command_status.as_ref()?.bytes_copied))
            .max()
    });
    let (name, peak) = (&scratch.name, ByteSize(staged.fold(growth, u64::saturating_add)));
    let asked = ByteSize(scratch.bytes?);
    let whose = if clients.len() > 1 { " on the fullest compute" } else { "" };
    let ran_full = least_free < AS_GOOD_AS_NONE;
    let text = match ran_full {
        true => format!("{name} ran full{whose}, at {peak}; ask for more than {asked}"),
        false => format!("{name} held at most {peak} of its {asked}{whose}"),
    };
    Some(Usage { peak: peak.0, ran_full, text })
}
