//! `warren abandon` and `warren pool`.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use warren_api::nnf::UnaccountedData;

use crate::arguments::{Abandon, Pool};
use crate::target::Target;
use crate::terminal::{confirm, escape_controls, print_text, say};

pub async fn abandon(arguments: Abandon) -> Result<()> {
    let (target, compute) = (Target::find(&arguments.place).await?, &arguments.compute);
    let jobs =
        target.nodes().abandon(compute).await.with_context(|| format!("abandoning {compute}"))?;
    ensure!(!jobs.is_empty(), "no job is waiting for a compute called {compute} to unmount");
    say(format_args!("{compute} is cut off from the storage of: {}", jobs.join(", ")));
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
    let (mut lines, mut can_free) = (String::new(), false);
    for report in reports {
        let status = report.status.clone().unwrap_or_default();
        let (used, total) =
            (status.capacity_allocated, status.capacity_allocated + status.capacity);
        lines +=
            &format!("{}: {} of {} in use\n", report.spec.name, ByteSize(used), ByteSize(total));
        for item in &status.unaccounted {
            can_free |= !item.id.is_empty();
            lines += &match item.id.as_str() {
                "" => format!("  not on record: {}\n", item.location),
                _ => format!("  unaccounted: {}\n", described(item)),
            };
        }
    }
    print_text(&escape_controls(&lines))?;
    if can_free {
        say(format_args!("To delete one: warren pool {}NODE --free ID", target.as_option()));
    }
    Ok(())
}

fn described(item: &UnaccountedData) -> String {
    let place = if item.location.is_empty() { "with nothing in it" } else { &item.location };
    format!("{}, {} made for {}, {place}", item.id, ByteSize(item.bytes), item.object)
}
