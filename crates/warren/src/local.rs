//! `warren up` and `warren down`.

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use indicatif::ProgressBar;
use warren_local::{Event, Folder, Rack, Request};

use crate::arguments::{Down, Up};
use crate::terminal::{self, counted, quoted, say};

pub async fn up(arguments: Up) -> Result<()> {
    let folder = arguments.place.folder()?;
    let rack = arguments.storage_nodes.zip(arguments.computes);
    let rack = rack.map(|(storage_nodes, computes_each)| Rack { storage_nodes, computes_each });
    start(
        &folder,
        &Request { pool: arguments.pool, rack, globals: arguments.globals, ..Request::default() },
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
        settings.globals.join(", "),
    ));
    Ok(())
}

pub fn display() -> impl FnMut(Event) {
    let mut download = None::<ProgressBar>;
    move |event: Event| match event {
        Event::Downloading { package, received: 0, size } => {
            download = None;
            say(format_args!("Fetching {package} ({}) from conda-forge, once", ByteSize(size)));
            download = Some(terminal::bar(terminal::BYTES, "", size));
        }
        Event::Downloading { received, .. } => {
            download.iter().for_each(|bar| bar.set_position(received))
        }
        Event::Starting(what) => {
            download = None;
            say(format_args!("Starting {what}"));
        }
        Event::Notice(notice) => say(format_args!("Note: {notice}")),
    }
}

pub fn down(arguments: &Down) -> Result<()> {
    let folder = arguments.place.folder()?;
    let path = folder.path().display();
    match warren_local::down(&folder, arguments.purge)? {
        None => say(format_args!("There is no cluster in {path}")),
        Some(_) if arguments.purge => say("Stopped, and deleted"),
        Some(settings) => {
            let pool = settings.pool.folder.map(|pool| format!(" and {}", pool.display()));
            say(format_args!("Stopped. Its data stays in {path}{}", pool.unwrap_or_default()));
        }
    }
    Ok(())
}
