//! `warren usage`.

use anyhow::{Result, ensure};
use warren_insight::text::{few, percent, size, user};
use warren_insight::usage::{AccountUsage, Holding, Limits, NodeUsage};
use warren_insight::{Source, Stay, Usage};

use super::paint::Screen;
use super::site::observe;
use crate::arguments::inspect::ShowUsage;
use crate::terminal::report;

pub async fn show(ShowUsage { place, user, node, output }: ShowUsage) -> Result<()> {
    let graph = observe(&place, &Source::of_space(), Stay::Once).await?.graph();
    let mut usage = Usage::of(&graph);
    ensure!(!graph.hides_holdings(), "cannot tell who holds what. {}", usage.notes.join(" "));
    if let Some(node) = &node {
        usage.nodes.retain(|it| it.name == *node);
        ensure!(!usage.nodes.is_empty(), "there is no storage node called {node}");
        usage.users.clear();
        usage.groups.clear();
    }
    if let Some(user) = user {
        usage.users.retain(|it| it.id == user);
        usage.groups.retain(|group| group.holdings.iter().any(|it| it.user_id == Some(user)));
        usage.nodes.clear();
    }
    let screen = Screen::of_stdout();
    let chosen =
        usage.users.iter().map(|it| &it.holdings).chain(usage.nodes.iter().map(|it| &it.holdings));
    let chosen = chosen.flatten().filter(|_| user.is_some() || node.is_some());
    let nothing = (usage.users.is_empty() && node.is_none()).then(|| {
        if user.is_some() { "That user holds no space" } else { "No user holds any space" }.into()
    });
    // A group matters only if it has limits, as most sites give each user a group of their own.
    let groups = usage.groups.iter().filter(|group| group.limits != Limits::default());
    let blocks = [
        Vec::from_iter(nothing),
        accounts("user", usage.users.iter(), &screen),
        accounts("group", groups, &screen),
        nodes(&usage.nodes, &screen),
        holdings(chosen, &screen),
    ];
    report(output, &usage, || screen.page(&usage.notes, blocks))
}

fn accounts<'a>(
    kind: &str,
    all: impl Iterator<Item = &'a AccountUsage>,
    screen: &Screen,
) -> Vec<String> {
    let row =
        |AccountUsage { id, name, used_bytes, held, waiting_jobs, limits, .. }: &AccountUsage| {
            let each = [
                (limits.total_bytes, "in all"),
                (limits.job_bytes, "a job"),
                (limits.lasting_bytes, "lasting"),
                (limits.lasting_per_node_bytes, "lasting on a node"),
            ];
            let each = each
                .into_iter()
                .filter_map(|(limit, scope)| Some(format!("{} {scope}", size(limit?))));
            let limits = Some(Vec::from_iter(each).join(", ")).filter(|it| !it.is_empty());
            let sizes =
                [*used_bytes, held.job_bytes, held.persistent_bytes, held.kept_bytes].map(size);
            let name = name.clone().unwrap_or_else(|| format!("{kind} {id}"));
            [
                &[name],
                &sizes[..],
                &[
                    if_any(held.cached_bytes),
                    waiting_jobs.to_string(),
                    limits.unwrap_or("none".into()),
                ],
            ]
            .concat()
        };
    screen.table(
        &[
            &kind.to_uppercase(),
            "USED",
            "JOBS",
            "PERSISTENT",
            "KEPT",
            "CACHED",
            "WAITING",
            "LIMITS",
        ],
        all.map(row),
    )
}

/// A column that is empty in every row is left out.
fn if_any(bytes: u64) -> String {
    if bytes > 0 { size(bytes) } else { String::new() }
}

fn nodes(all: &[NodeUsage], screen: &Screen) -> Vec<String> {
    let row = |NodeUsage { name, health, state, space, .. }: &NodeUsage| {
        let (held, used) = (space.held, percent(space.used_bytes, space.total_bytes));
        let sizes = [
            space.free_bytes,
            space.total_bytes,
            held.job_bytes,
            held.persistent_bytes,
            held.kept_bytes,
        ];
        let rare = [held.cached_bytes, held.system_bytes, space.unaccounted_bytes].map(if_any);
        let start = [
            name.clone(),
            screen.tinted(*health, state),
            format!("{} ({used}%)", size(space.used_bytes)),
        ];
        [&start[..], &sizes.map(size), &rare].concat()
    };
    let headings = [
        "NODE",
        "STATE",
        "USED",
        "FREE",
        "SIZE",
        "JOBS",
        "PERSISTENT",
        "KEPT",
        "CACHED",
        "SYSTEM",
        "UNACCOUNTED",
    ];
    screen.table(&headings, all.iter().map(row))
}

fn holdings<'a>(all: impl Iterator<Item = &'a Holding>, screen: &Screen) -> Vec<String> {
    let row = |it: &Holding| {
        let owner = it.user_id.map(|id| user(id, it.user_name.as_deref())).unwrap_or_default();
        vec![
            it.source.clone().unwrap_or(it.object.short()),
            it.kind.word().into(),
            owner,
            size(it.bytes),
            few(it.nodes.keys()),
        ]
    };
    screen.table(&["NAME", "KIND", "USER", "HOLDS", "ON"], all.map(row))
}
