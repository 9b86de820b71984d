//! `warren drain`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use warren_api::dws::{ResourceStatus, node_of_storage};
use warren_insight::text::size;
use warren_insight::usage::{Holder, Holding, NodeUsage};
use warren_insight::{Health, Source, Stay, Usage};

use crate::arguments::Drain;
use crate::inspect::site::observe;
use crate::target::Target;
use crate::terminal::{escape_controls, quoted, report, say};

const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    node: NodeUsage,
    is_empty: bool,
}

pub async fn drain(arguments: Drain) -> Result<()> {
    let Drain { place, node, reason, wait, timeout, undo, output } = arguments;
    let (target, node) = (Target::find(&place).await?, node_of_storage(&node));
    let mut nodes = target.nodes();
    let reason = match reason.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()) {
        None if undo => None,
        None => Some(nodes.drain_reason(node).await?.context("say why, with --reason TEXT")?),
        given => given,
    };
    let status = nodes.set_drain(node, reason.as_deref()).await?.status.clone().unwrap_or_default();
    let headline = match (&reason, status.status) {
        (Some(reason), _) => format!("{node} takes no new jobs: {reason}"),
        (None, Some(ResourceStatus::Ready)) => format!("{node} takes jobs again"),
        (None, _) => {
            format!("{node} is no longer drained, but still takes no jobs: {}", status.message)
        }
    };

    let stay = if wait { Stay::Watching } else { Stay::Once };
    let observer = observe(&place, &Source::of_space(), stay).await?;
    let (began, mut shown) = (Instant::now(), String::new());
    let (result, is_late) = loop {
        let graph = observer.graph();
        let Usage { nodes, notes, .. } = Usage::of(&graph);
        let found = nodes.into_iter().find(|it| it.name == node);
        // What cannot be seen is not known to be empty.
        ensure!(
            graph.shows_all_space() || (wait && !graph.is_current()),
            "{headline}. Cannot tell what it holds: {}",
            notes.join(" ")
        );
        let is_late = timeout.is_some_and(|timeout| began.elapsed() >= timeout);
        let awaited = match found.filter(|_| graph.is_current()) {
            Some(node) => {
                ensure!(
                    !wait || node.drain_reason.is_some(),
                    "somebody has put {} back into service",
                    node.name
                );
                let is_empty = node.holdings.is_empty() && node.space.unaccounted_bytes == 0;
                let result = Report { node, is_empty };
                if is_empty || is_late || !wait {
                    break (result, is_late && !is_empty);
                }
                format!("Waiting. {}", contents(&result.node, &target))
            }
            None if graph.is_current() => bail!("the storage node {node} has gone"),
            None if is_late => bail!("{}", notes.join(" ")),
            None => notes.join(" "),
        };
        if awaited != shown {
            say(&awaited);
            shown = awaited;
        }
        tokio::time::sleep(LOOK_EVERY).await;
    };
    // A node goes on saying that it is ready when its agent has stopped.
    let headline = match result.node.health {
        Health::Failed if undo => {
            format!("{node} is no longer drained, but takes no jobs: {}", result.node.state)
        }
        _ => headline,
    };
    report(output, &result, || {
        let rest = if undo { String::new() } else { contents(&result.node, &target) + "\n" };
        escape_controls(&format!("{headline}\n{rest}"))
    })?;
    ensure!(!is_late, "{node} is not empty yet, and stays drained");
    Ok(())
}

/// What keeps the node from being empty, and how each of those goes.
fn contents(node: &NodeUsage, target: &Target) -> String {
    let line = |holding: &Holding| {
        let name = quoted(&holding.object.name);
        let end = match holding.kind {
            Holder::Job => "goes when the job ends".into(),
            Holder::Kept => format!(
                "stays until it is saved or deleted; see `{}`",
                target.command("why", &name)
            ),
            Holder::Persistent => {
                format!("stays until its owner runs `#DW destroy_persistent name={name}`")
            }
            Holder::Cached => "goes when no job uses it".into(),
            Holder::System => "stays until the node is excluded in its NnfSystemStorage".into(),
        };
        format!("\n  {holding}, which {end}")
    };
    let unaccounted = (node.space.unaccounted_bytes > 0).then(|| {
        let (bytes, command) =
            (size(node.space.unaccounted_bytes), target.command("pool", &quoted(&node.name)));
        format!("\n  {bytes} that no object accounts for; see `{command}`")
    });
    match String::from_iter(node.holdings.iter().map(line).chain(unaccounted)) {
        none if none.is_empty() => "It is empty.".into(),
        lines => format!("It still holds:{lines}"),
    }
}
