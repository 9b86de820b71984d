//! JobRecord: keeps only the latest, so that their store is bounded.

use std::cmp::Reverse;

use warren_kit::{Pass, Result, finish_all};

use crate::Operator;

pub async fn reconcile(operator: &Operator, pass: &Pass) -> Result<()> {
    let mut records = operator.records.all(pass);
    // Nobody edits a record, so of two that were made in one second the later has the higher version.
    records.sort_by_cached_key(|record| {
        let version =
            record.metadata.resource_version.as_ref().and_then(|it| it.parse::<u64>().ok());
        Reverse((record.metadata.creation_timestamp.clone(), version))
    });
    let oldest = records.get(operator.settings.history..).unwrap_or_default();
    finish_all(oldest.iter().map(|record| operator.records.delete(record))).await.map(drop)
}
