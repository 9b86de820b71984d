//! `warren abandon` and `warren pool`.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Serialize;
use warren_api::nnf::UnaccountedData;
use warren_insight::{Source, Stay, Usage};

use crate::arguments::{Abandon, Pool};
use crate::inspect::site::observe;
use crate::target::Target;
use crate::terminal::{confirm, escape_controls, report, say};

pub async fn abandon(arguments: Abandon) -> Result<()> {
    let (target, compute) = (Target::find(&arguments.place).await?, &arguments.node);
    if arguments.storage {
        return abandon_storage(&target, &arguments).await;
    }
    let jobs =
        target.nodes().abandon(compute).await.with_context(|| format!("abandoning {compute}"))?;
    ensure!(!jobs.is_empty(), "no job is waiting for a compute called {compute} to unmount");
    say(format_args!("{compute} is cut off from the storage of: {}", jobs.join(", ")));
    Ok(())
}

async fn abandon_storage(target: &Target, Abandon { node, yes, .. }: &Abandon) -> Result<()> {
    say(format_args!(
        "Jobs that have storage on {node} will fail, and go on without what is there."
    ));
    ensure!(*yes || confirm("Give it up?"), "nothing was given up");
    let outcome = target.nodes().abandon_storage(node).await;
    outcome.with_context(|| format!("abandoning {node}"))?;
    say(format_args!(
        "{node} is given up. If it returns, `warren pool {}{node}` lists its data.",
        target.as_option()
    ));
    Ok(())
}

pub async fn pool(arguments: Pool) -> Result<()> {
    let target = Target::find(&arguments.place).await?;
    let mut nodes = target.nodes();
    let mut reports = nodes.reports().await?;
    if let Some(node) = &arguments.node {
        reports.retain(|report| report.spec.name == *node);
        ensure!(!reports.is_empty(), "there is no storage node called {node}");
    }
    if let (Some(node), Some(id)) = (&arguments.node, &arguments.free) {
        let mut items = reports.iter().flat_map(|it| &it.status).flat_map(|it| &it.unaccounted);
        if let Some(item) = items.find(|item| item.id == *id && !item.location.is_empty()) {
            say(format_args!("This deletes for good: {}", described(item)));
            ensure!(arguments.yes || confirm("Delete it?"), "nothing was deleted");
        }
        nodes.free(node, id).await?;
        say(format_args!("Freed {id} on {node}"));
        return Ok(());
    }
    // A node writes its own total less often than what it reserves.
    let usage =
        Usage::of(&observe(&arguments.place, &Source::of_space(), Stay::Once).await?.graph());
    let pools = Vec::from_iter(reports.iter().map(|report| {
        let status = report.status.clone().unwrap_or_default();
        let current = usage.nodes.iter().find(|node| node.name == report.spec.name);
        PoolReport {
            name: report.spec.name.clone(),
            state: current.map(|node| node.state.clone()),
            total_bytes: status.capacity.saturating_add(status.capacity_allocated),
            used_bytes: current.map_or(status.capacity_allocated, |node| node.space.used_bytes),
            unaccounted: status.unaccounted,
        }
    }));
    report(arguments.output, &pools, || {
        escape_controls(&String::from_iter(pools.iter().map(PoolReport::lines)))
    })?;
    let can_free = pools.iter().flat_map(|pool| &pool.unaccounted).any(|item| !item.id.is_empty());
    if can_free {
        say(format_args!("To delete one: warren pool {}NODE --free ID", target.as_option()));
    }
    Ok(())
}

fn described(item: &UnaccountedData) -> String {
    let place = if item.location.is_empty() { "with nothing in it" } else { &item.location };
    format!("{}, {} made for {}, {place}", item.id, ByteSize(item.bytes), item.object)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PoolReport {
    name: String,
    state: Option<String>,
    total_bytes: u64,
    used_bytes: u64,
    unaccounted: Vec<UnaccountedData>,
}

impl PoolReport {
    fn lines(&self) -> String {
        let (used, total) = (ByteSize(self.used_bytes), ByteSize(self.total_bytes));
        let items = self.unaccounted.iter().map(|item| match item.id.as_str() {
            "" => format!("  not on record: {}\n", item.location),
            _ => format!("  unaccounted: {}\n", described(item)),
        });
        let state = self.state.iter().filter(|it| *it != "Ready").map(|it| format!(" ({it})"));
        let (state, items) = (String::from_iter(state), String::from_iter(items));
        format!("{}: {used} of {total} in use{state}\n{items}", self.name)
    }
}
