//! The metrics of this node's copies.

use std::sync::LazyLock;

use warren_api::nnf::NnfDataMovement;
use warren_kit::metrics::{self, Counters};

use super::ends::is_global;

static COPIES: LazyLock<Counters> =
    LazyLock::new(|| metrics::register("copies", "Copies that have ended"));
static BYTES: LazyLock<Counters> =
    LazyLock::new(|| metrics::register("staged_bytes", "What the built-in engine has copied"));

pub fn count(ended: &NnfDataMovement) {
    let Some(status) = &ended.status else { return };
    let (source, destination) = (ended.spec.source.as_ref(), ended.spec.destination.as_ref());
    let direction = match (is_global(source), is_global(destination)) {
        (true, false) => ("direction", "in"),
        (false, true) => ("direction", "out"),
        _ => ("direction", "other"),
    };
    let result = ("result", status.status.map_or("", |result| result.as_str()));
    COPIES.get_or_create(&vec![direction, result]).inc();
    // The node that finishes a shared copy reports the whole of it again.
    let is_share = ended.spec.part.as_ref().is_some_and(|part| part.share.is_some());
    // A profile's own command reports no bytes as found.
    if let Some(figures) =
        status.command_status.as_ref().filter(|it| !is_share && it.bytes_found > 0)
    {
        BYTES.get_or_create(&vec![direction]).inc_by(figures.bytes_copied);
    }
}
