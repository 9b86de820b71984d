//! `warren up` and `warren down`.

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use indicatif::ProgressBar;
use warren_api::tpu;
use warren_host::identity::describe_user;
use warren_local::{Event, Folder, Rack, Request, Survey, Valuable};

use crate::arguments::{Down, Up};
use crate::terminal::{self, confirm, counted, quoted, say};

pub async fn up(arguments: Up) -> Result<()> {
    let folder = arguments.place.folder()?;
    let rack = arguments.storage_nodes.zip(arguments.computes);
    let rack = rack.map(|(storage_nodes, computes_each)| Rack { storage_nodes, computes_each });
    let Up { pool, globals, object_stores, forgotten_mounts, .. } = arguments;
    start(
        &folder,
        &Request { pool, rack, globals, object_stores, forgotten_mounts, ..Request::default() },
    )
    .await?;
    say("To look at it with kubectl:");
    writeln!(std::io::stdout(), "export KUBECONFIG={}", quoted(folder.kubeconfig())).ok();
    Ok(())
}

pub async fn start(folder: &Folder, request: &Request) -> Result<()> {
    let warren = std::env::current_exe().context("cannot find this program's own file")?;
    let began = Instant::now();
    let settings = warren_local::up(&warren, folder, request, &mut display()).await?;

    let nodes = settings.rack.map_or("one node".into(), |rack| {
        let (storage, each) = (rack.storage_nodes, rack.computes_each);
        format!("{} of {}", counted(storage, "storage node"), counted(each, "compute"))
    });
    say(format_args!(
        "Ready in {:.1} s: {nodes}, {} pool, staging from and to {}",
        began.elapsed().as_secs_f64(),
        settings.pool.kind,
        [&settings.globals[..], &request.object_stores].concat().join(", "),
    ));
    Ok(())
}

pub fn display() -> impl FnMut(Event) {
    let mut download = None::<ProgressBar>;
    move |event: Event| match event {
        Event::Fetching(package) => {
            download = None;
            say(format_args!("Fetching {package}, once"));
        }
        Event::Received { received, size } => {
            let bar = download.get_or_insert_with(|| terminal::bar(terminal::BYTES, "", size));
            bar.set_position(received);
        }
        Event::Starting(what) => {
            download = None;
            say(format_args!("Starting {what}"));
        }
        Event::Notice(notice) => say(format_args!("Note: {notice}")),
    }
}

pub async fn down(arguments: &Down) -> Result<()> {
    let folder = arguments.place.folder()?;
    let path = folder.path().display();
    match folder.settings_if_there()? {
        None => say(format_args!("There is no cluster in {path}")),
        Some(settings) if arguments.purge => {
            if list_losses(&Survey::take(&folder, &settings).await?) {
                let is_sure = arguments.yes || confirm("Delete all of that?");
                ensure!(is_sure, "nothing was stopped or deleted");
            }
            warren_local::purge(&folder)?;
            say("Stopped, and deleted");
        }
        Some(settings) => {
            warren_local::down(&folder).await?;
            let pool = settings.pool.folder.map(|pool| format!(" and {}", pool.display()));
            say(format_args!("Stopped. Its data stays in {path}{}", pool.unwrap_or_default()));
        }
    }
    Ok(())
}

/// Says what a purge would take from the cluster's users, and returns whether there is anything.
fn list_losses(Survey { valuables, live_jobs, tpus }: &Survey) -> bool {
    if !valuables.is_empty() {
        say("This deletes for good:");
    }
    for Valuable { content, user, bytes } in valuables {
        let owner = user.map_or("an unknown user".into(), describe_user);
        say(format_args!("  {content}: {}, owned by {owner}", ByteSize(*bytes)));
    }
    if !live_jobs.is_empty() {
        say("These are still running, and lose their storage:");
    }
    live_jobs.iter().for_each(|job| say(format_args!("  {job}")));
    if !tpus.is_empty() {
        say("These TPUs stay in the cloud, and are billed, unless their Nodes are deleted first:");
    }
    tpus.iter().for_each(|node| say(format_args!("  kubectl delete nodes.{}/{node}", tpu::GROUP)));
    !(valuables.is_empty() && live_jobs.is_empty() && tpus.is_empty())
}
