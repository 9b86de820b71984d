//! How much one rule may cost. Work is counted and not timed, so a busy node gets the same labels.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Error;

/// The cost of one small step, where reading or making a byte costs 1.
pub const STEP: usize = 32;
const PER_RULE: usize = 16 << 20;

/// What a rule has spent. Clones share the count.
#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

impl Budget {
    pub fn spend(&self, cost: usize) -> Result<(), Error> {
        let spent = self.0.load(Relaxed).saturating_add(cost);
        self.0.store(spent, Relaxed);
        if spent > PER_RULE { Err(Error::Budget) } else { Ok(()) }
    }
}
