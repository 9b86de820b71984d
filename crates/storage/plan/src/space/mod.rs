//! Whose turn it is when jobs want more space than the pools have. All of it is pure.
//!
//! A job takes all of its space at once or none of it, so two jobs never each hold half of what the
//! other needs. Jobs that wait form one queue. A job may go ahead of another only into space that
//! the other will not need, so none starves. A job joins the queue only once its [`quota`] allows.

pub mod footprint;
mod holding;
pub mod limits;
pub mod quota;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use bytesize::ByteSize;
use jiff::Timestamp;
use warren_api::dws::{Blocker, Computes, Servers, Storage, Workflow, node_of_storage};
use warren_api::nnf::{FileSystemType, NnfStorage};
use warren_meta::{Key, Meta};

pub use self::holding::{Holding, Tenure, charged};
use crate::counts::some_of;
use crate::names::{FOR_SPACE, QUEUED_LABEL};
use crate::observed::Observed;
use crate::shares::shares;

/// Bytes, by storage node.
pub type Demand = BTreeMap<String, u64>;

/// Further back in the queue a job is told less, or each job that ends would cost a write for all.
const EXACT_PLACES: usize = 10;

/// What each pool holds, and who waits.
#[derive(Default)]
pub struct Ledger {
    pools: HashMap<String, Pool>,
    /// The first in line comes first.
    queue: Vec<Claim>,
    holdings: Vec<Holding>,
}

#[derive(Default)]
struct Pool {
    size: u64,
    device_unit: u64,
    /// What running jobs hold, and will give back.
    lent: u64,
    /// The part of that which jobs hold that have no computes yet, and their storage.
    early: u64,
    early_holders: Vec<Blocker>,
    /// What stays until somebody frees it, and the objects that hold it.
    lasting: u64,
    holders: Vec<(u64, Blocker)>,
    /// What idle datasets take of the space that counts as free.
    cached: u64,
}

/// A job's place in the queue.
#[derive(Clone, Debug)]
pub struct Claim {
    pub since: Timestamp,
    pub job: Key,
    pub user: u32,
    pub group: u32,
    pub demand: Demand,
    /// Whether it is known to keep computes from other jobs as it waits.
    pub has_computes: bool,
}

/// Why a job cannot have its space on `node` now.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    pub node: String,
    pub needed: ByteSize,
    pub size: ByteSize,
    pub obstacle: Obstacle,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// The pool is too small, even if it is empty.
    Size,
    /// No job's end would free enough. These hold the most.
    Lasting(Vec<Blocker>),
    /// It would take the end of jobs that still need computes, perhaps this job's. They have these.
    Unstarted(Vec<Blocker>),
    /// Running jobs hold it, and the job is the next to get it.
    Running { free: ByteSize },
    /// So many jobs came first, at least. The last of them is named if they are few.
    Queue { ahead: usize, last: Option<Key> },
}

impl Claim {
    /// The place that `workflow` has or would get: when it asked for its state.
    pub fn of(workflow: &Workflow, now: Timestamp) -> Self {
        let status =
            workflow.status.as_ref().filter(|it| it.state == Some(workflow.spec.desired_state));
        let since = status.and_then(|it| it.desired_state_change.as_ref()).map_or(now, |it| it.0);
        let demand = status.and_then(|it| it.warren.as_ref()).map(|it| it.demand.clone());
        let (user, group) =
            holding::charged(workflow, workflow.spec.user_id, workflow.spec.group_id);
        let demand = demand.unwrap_or_default();
        Self { since, job: workflow.key(), user, group, demand, has_computes: false }
    }

    fn is_ahead_of(&self, other: &Self) -> bool {
        self.job != other.job && self.place() < other.place()
    }

    fn place(&self) -> (Timestamp, &Key) {
        (self.since, &self.job)
    }
}

impl Ledger {
    pub fn of(observed: &dyn Observed) -> Self {
        let waiting = observed.labelled(QUEUED_LABEL, FOR_SPACE);
        let is_placed =
            |job: &Key| observed.get::<Computes>(job).is_none_or(|it| !it.data.is_empty());
        Self::new(&observed.all(), &observed.all(), |key| observed.get(key), is_placed, &waiting)
    }

    /// `placement` gives the Servers of an NnfStorage.
    pub fn new(
        nodes: &[Arc<Storage>],
        storages: &[Arc<NnfStorage>],
        placement: impl Fn(&Key) -> Option<Arc<Servers>>,
        has_computes: impl Fn(&Key) -> bool,
        waiting: &[Arc<Workflow>],
    ) -> Self {
        let pools = nodes.iter().filter_map(|node| {
            let status = node.status.as_ref().filter(|it| it.capacity > 0)?;
            let (size, device_unit, lasting) =
                (status.capacity, status.device_unit, status.unaccounted_bytes);
            let holders = Vec::from_iter((lasting > 0).then(|| (lasting, Blocker::of(&**node))));
            Some((
                node_of_storage(node.name()).to_owned(),
                Pool { size, device_unit, lasting, holders, ..Pool::default() },
            ))
        });
        let mut ledger = Self { pools: pools.collect(), ..Self::default() };
        for storage in storages {
            let bytes = ledger.held_by(storage, placement(&storage.key()).as_deref());
            ledger.enter(Holding::of(storage, bytes, &has_computes));
        }
        let claims = waiting.iter().filter(|it| !it.is_deleting());
        ledger.queue.extend(claims.map(|it| Claim::of(it, Timestamp::MAX)));
        ledger.queue.sort_by(|one, other| one.place().cmp(&other.place()));
        ledger
    }

    fn held_by(&self, storage: &NnfStorage, servers: Option<&Servers>) -> Demand {
        let mut reported = Demand::new();
        let sets = servers
            .and_then(|it| it.status.as_ref())
            .into_iter()
            .flat_map(|it| &it.allocation_sets);
        for (node, held) in sets.flat_map(|set| &set.storage) {
            add(&mut reported, node_of_storage(node), held.allocation_size);
        }
        let mut held = self.demand_of([storage]);
        for (node, expected) in &mut held {
            // Sealed storage gives back what it does not use, and a file system may have had to grow.
            *expected = match reported.get(node) {
                Some(&bytes) if storage.spec.sealed => bytes,
                bytes => bytes.copied().unwrap_or(0).max(*expected),
            };
        }
        held
    }

    fn enter(&mut self, holding: Holding) {
        for (node, &bytes) in &holding.bytes {
            let Some(pool) = self.pools.get_mut(node) else { continue };
            if holding.tenure.is_lent() {
                pool.lent = pool.lent.saturating_add(bytes);
            } else if holding.tenure == Tenure::Cached {
                pool.cached = pool.cached.saturating_add(bytes);
            } else {
                pool.lasting = pool.lasting.saturating_add(bytes);
                pool.holders.push((bytes, holding.holder.clone()));
            }
            if holding.tenure == Tenure::Unstarted {
                pool.early = pool.early.saturating_add(bytes);
                pool.early_holders.push(holding.holder.clone());
            }
        }
        self.holdings.push(holding);
    }

    /// The bytes that a volume takes on `node`.
    pub fn footprint(&self, node: &str, content: FileSystemType, capacity: u64) -> u64 {
        footprint::of_volume(content, capacity, self.pools.get(node).map_or(0, |it| it.device_unit))
    }

    pub fn demand_of<'a>(&self, storages: impl IntoIterator<Item = &'a NnfStorage>) -> Demand {
        let mut demand = Demand::new();
        for storage in storages {
            for share in shares(storage).unwrap_or_default() {
                let each =
                    self.footprint(share.node, storage.spec.file_system_type, share.capacity());
                add(&mut demand, share.node, each.saturating_mul(share.count as u64));
            }
        }
        demand
    }

    /// The bytes that are held in all the pools, in one of the ways that are counted.
    pub fn held(&self, is_counted: impl Fn(Tenure) -> bool) -> u64 {
        let counted = self.holdings.iter().filter(|it| is_counted(it.tenure));
        counted.map(|it| total(&it.bytes)).fold(0, u64::saturating_add)
    }

    /// The bytes of idle datasets that have to go for all other storage on `node` to fit, if it then would.
    pub fn to_evict(&self, node: &str) -> u64 {
        let pool = self.pools.get(node);
        let free = pool.and_then(|it| it.size.checked_sub(it.lent.saturating_add(it.lasting)));
        pool.zip(free).map_or(0, |(pool, free)| pool.cached.saturating_sub(free))
    }

    /// The bytes of `node` that no storage holds and no waiting job needs. It may be negative.
    pub fn spare(&self, node: &str) -> i128 {
        self.spare_besides(node, |_| true)
    }

    /// The same as the job of `claim` has it, to which later jobs give way.
    pub fn spare_for(&self, claim: &Claim, node: &str) -> i128 {
        self.spare_besides(node, |other| other.is_ahead_of(claim))
    }

    fn spare_besides(&self, node: &str, is_counted: impl Fn(&Claim) -> bool) -> i128 {
        let Some(pool) = self.pools.get(node) else { return 0 };
        let claims = self.queue.iter().filter(|it| it.demand.contains_key(node) && is_counted(it));
        let claims = claims.filter(|it| self.check_lasting(&it.demand).is_ok());
        let claimed = claims.filter_map(|it| it.demand.get(node));
        let taken = claimed.chain([&pool.lent, &pool.lasting]).copied().map(i128::from);
        i128::from(pool.size) - taken.sum::<i128>()
    }

    /// Succeeds if the job of `claim` may take its space now. A node that has not reported its size
    /// is left to say for itself.
    pub fn check(&self, claim: &Claim) -> Result<(), Shortage> {
        self.check_lasting(&claim.demand)?;
        let earlier = self.queue.iter().filter(|it| it.is_ahead_of(claim));
        let earlier = Vec::from_iter(earlier.filter(|it| self.check_lasting(&it.demand).is_ok()));
        for (node, needed, pool) in self.pools_of(&claim.demand) {
            let free = pool.size.saturating_sub(pool.lasting).saturating_sub(pool.lent);
            let ahead = Vec::from_iter(earlier.iter().filter(|it| it.demand.contains_key(node)));
            if ahead.iter().map(|it| it.demand[node]).fold(needed, u64::saturating_add) <= free {
                continue;
            }
            let obstacle = match ahead.len() {
                _ if claim.has_computes
                    && needed
                        > pool.size.saturating_sub(pool.lasting).saturating_sub(pool.early) =>
                {
                    Obstacle::Unstarted(pool.early_holders.clone())
                }
                0 => Obstacle::Running { free: ByteSize(free) },
                few @ ..EXACT_PLACES => {
                    Obstacle::Queue { ahead: few, last: ahead.last().map(|it| it.job.clone()) }
                }
                many => Obstacle::Queue { ahead: 10_usize.pow(many.ilog10()), last: None },
            };
            return Err(pool.shortage(node, needed, obstacle));
        }
        Ok(())
    }

    /// Succeeds if `demand` would fit once every job had ended.
    pub fn check_lasting(&self, demand: &Demand) -> Result<(), Shortage> {
        if let Some((node, needed, pool)) =
            self.pools_of(demand).find(|(_, needed, pool)| *needed > pool.size)
        {
            return Err(pool.shortage(node, needed, Obstacle::Size));
        }
        let mut pools = self.pools_of(demand);
        let short =
            pools.find(|(_, needed, pool)| *needed > pool.size.saturating_sub(pool.lasting));
        short.map_or(Ok(()), |(node, needed, pool)| {
            let mut holders = pool.holders.clone();
            holders.sort_by(|one, other| (other.0, &one.1.name).cmp(&(one.0, &other.1.name)));
            let holders = holders.into_iter().map(|(_, holder)| holder).collect();
            Err(pool.shortage(node, needed, Obstacle::Lasting(holders)))
        })
    }

    fn pools_of<'a>(
        &'a self,
        demand: &'a Demand,
    ) -> impl Iterator<Item = (&'a str, u64, &'a Pool)> {
        demand.iter().filter_map(|(node, needed)| Some((&**node, *needed, self.pools.get(node)?)))
    }
}

impl Pool {
    fn shortage(&self, node: &str, needed: u64, obstacle: Obstacle) -> Shortage {
        Shortage {
            node: node.into(),
            needed: ByteSize(needed),
            size: ByteSize(self.size),
            obstacle,
        }
    }
}

pub fn total(demand: &Demand) -> u64 {
    demand.values().copied().fold(0, u64::saturating_add)
}

fn add(demand: &mut Demand, node: &str, bytes: u64) {
    let sum = demand.entry(node.into()).or_default();
    *sum = sum.saturating_add(bytes);
}

/// This completes "waiting for".
impl fmt::Display for Shortage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, needed, size, obstacle } = self;
        write!(formatter, "{needed} of the {size} on {node}")?;
        match obstacle {
            Obstacle::Size => Ok(()),
            Obstacle::Unstarted(holders) => {
                let names = Vec::from_iter(holders.iter().map(|it| it.name.clone()));
                write!(formatter, ", where jobs that have yet to start hold {}", some_of(&names))
            }
            Obstacle::Lasting(holders) if holders.iter().all(|it| it.kind == "Storage") => {
                write!(formatter, ", which data that no object accounts for takes up")
            }
            Obstacle::Lasting(holders) => {
                let names = Vec::from_iter(holders.iter().map(|it| it.name.clone()));
                let names = some_of(&names);
                write!(formatter, ", which needs kept or persistent storage to be freed: {names}")
            }
            Obstacle::Running { free } => {
                write!(formatter, ", where running jobs leave {free} free; this job is next")
            }
            Obstacle::Queue { ahead: 1, .. } => write!(formatter, ", behind 1 other job"),
            Obstacle::Queue { ahead, last: Some(_) } => {
                write!(formatter, ", behind {ahead} other jobs")
            }
            Obstacle::Queue { ahead, last: None } => {
                write!(formatter, ", behind at least {ahead} other jobs")
            }
        }
    }
}

#[cfg(test)]
mod tests;
