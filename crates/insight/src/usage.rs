//! The space that each user, group and node holds, beside its limits. Its JSON is a promise to users.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;
use warren_api::dws::node_of_storage;
use warren_api::site::{StorageQuota, StorageQuotaSpec};
use warren_plan::space::limits::{Account, bytes};

use crate::chain::Chain;
use crate::graph::Graph;
pub use crate::holdings::{Held, Holder, Holding, Space};
use crate::kind::Kind;
use crate::object::{Details, Health, Id, Object};
use crate::text::natural;

#[derive(Debug, Serialize)]
pub struct Usage {
    pub time: Timestamp,
    /// Those who hold or wait for space, or have limits of their own. The largest comes first.
    pub users: Vec<AccountUsage>,
    pub groups: Vec<AccountUsage>,
    pub nodes: Vec<NodeUsage>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AccountUsage {
    pub id: u32,
    pub name: Option<String>,
    pub used_bytes: u64,
    #[serde(flatten)]
    pub held: Held,
    pub waiting_jobs: usize,
    pub limits: Limits,
    pub holdings: Vec<Holding>,
}

/// `None` where there is no limit.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    pub job_bytes: Option<u64>,
    pub total_bytes: Option<u64>,
    pub lasting_bytes: Option<u64>,
    /// On the largest pool, if it is a share.
    pub lasting_per_node_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeUsage {
    pub object: Id,
    pub name: String,
    pub health: Health,
    pub state: String,
    pub drain_reason: Option<String>,
    #[serde(flatten)]
    pub space: Space,
    pub holdings: Vec<Holding>,
}

impl Usage {
    pub fn of(graph: &Graph) -> Self {
        let mut nodes =
            Vec::from_iter(graph.of_kind(Kind::Storage).map(|it| NodeUsage::of(graph, it)));
        nodes.sort_by_cached_key(|node| natural(&node.name));
        let quota = match graph
            .get(&Id::new(Kind::StorageQuota, "", StorageQuota::NAME))
            .map(|it| &it.details)
        {
            Some(Details::Quota(quota)) => quota,
            _ => &StorageQuotaSpec::default(),
        };
        let holders = graph
            .holdings
            .all()
            .filter(|it| it.kind != Holder::System)
            .map(|it| (it.user_id, it.group_id));
        let waiting =
            graph.of_kind(Kind::Workflow).filter(|it| it.is_queued()).map(|it| (it.user, it.group));
        let mut accounts = BTreeSet::from_iter(holders.chain(waiting).flat_map(accounts_of));
        accounts.extend(quota.users.keys().filter_map(|id| id.parse().ok()).map(Account::User));
        accounts.extend(quota.groups.keys().filter_map(|id| id.parse().ok()).map(Account::Group));

        let (mut users, mut groups) = (Vec::new(), Vec::new());
        for account in accounts {
            let usage = AccountUsage::of(graph, account, Limits::of(account, quota, &nodes));
            if matches!(account, Account::User(_)) { &mut users } else { &mut groups }.push(usage);
        }
        [&mut users, &mut groups]
            .into_iter()
            .for_each(|all| all.sort_by_key(|it| Reverse(it.used_bytes)));
        Self { time: graph.now, users, groups, nodes, notes: graph.notes() }
    }
}

fn accounts_of((user, group): (Option<u32>, Option<u32>)) -> impl Iterator<Item = Account> {
    user.map(Account::User).into_iter().chain(group.map(Account::Group))
}

impl AccountUsage {
    fn of(graph: &Graph, account: Account, limits: Limits) -> Self {
        let is_own = |owners| accounts_of(owners).any(|it| it == account);
        let own = graph
            .holdings
            .all()
            .filter(|it| it.kind != Holder::System && is_own((it.user_id, it.group_id)));
        let mut holdings = Vec::from_iter(own.cloned());
        holdings.sort_by_key(|holding| Reverse(holding.bytes));
        let (id, names) = match account {
            Account::User(id) => (id, &graph.names.users),
            Account::Group(id) => (id, &graph.names.groups),
        };
        let waiting = graph
            .of_kind(Kind::Workflow)
            .filter(|it| it.is_queued() && is_own((it.user, it.group)));
        let (name, held) = (names.get(&id).cloned().flatten(), Held::by(&holdings));
        Self {
            id,
            name,
            used_bytes: held.total(),
            held,
            waiting_jobs: waiting.count(),
            limits,
            holdings,
        }
    }
}

impl Limits {
    fn of(account: Account, quota: &StorageQuotaSpec, nodes: &[NodeUsage]) -> Self {
        let (limits, sizes) =
            (account.limits(quota), nodes.iter().map(|node| node.space.total_bytes));
        let (all, largest) = (sizes.clone().fold(0, u64::saturating_add), sizes.max().unwrap_or(0));
        Self {
            job_bytes: bytes(&limits.job, all),
            total_bytes: bytes(&limits.total, all),
            lasting_bytes: bytes(&limits.lasting, all),
            lasting_per_node_bytes: bytes(&limits.lasting_per_node, largest),
        }
    }
}

impl NodeUsage {
    fn of(graph: &Graph, storage: &Object) -> Self {
        let name = node_of_storage(&storage.id.name);
        Self {
            object: storage.id.clone(),
            name: name.into(),
            health: Chain::from(graph, storage).map_or(storage.health, |it| it.health(graph.now)),
            state: storage.state.clone(),
            drain_reason: match &storage.details {
                Details::StorageNode { drain_reason, .. } => drain_reason.clone(),
                _ => None,
            },
            space: graph.holdings.of_node(graph, storage),
            holdings: graph.holdings.on(name),
        }
    }
}
