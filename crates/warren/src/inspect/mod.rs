//! `warren status`, `why` and `dashboard`.

mod paint;
mod status;
mod watch;
mod why;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use warren_host::signals::Signals;
use warren_insight::why::Detail;
use warren_insight::{Dashboard, Observer, Overview, Query, Source, Stay, explain};
use warren_local::{Folder, Settings};

use self::paint::Screen;
use crate::arguments::{Listing, Place};
use crate::target::Target;
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, jobs, GPUs, machines and TPUs on one screen, problems first
    Status(Status),
    /// Show what lies beneath an object, what blocks it, and what to do
    Why(Why),
    /// Serve a live, read-only page of the cluster to a browser on this machine
    Dashboard(Serve),
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    place: Place,
    /// Keep showing it as it changes; as JSON, one line for each change
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, value_enum, default_value_t = Listing::Text)]
    output: Listing,
}

#[derive(Args)]
pub struct Why {
    #[command(flatten)]
    place: Place,
    /// KIND/NAME or KIND/NAMESPACE/NAME. KIND is as for kubectl, or one of job, persistent, copy,
    /// features, gpu, machine and tpu
    #[arg(value_name = "KIND/NAME")]
    object: Query,
    /// Where to look [default: the kubeconfig's namespace, or else any]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Show every object, and not only the worst few of each kind
    #[arg(long)]
    all: bool,
    #[arg(short, long, value_enum, default_value_t = Listing::Text)]
    output: Listing,
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    place: Place,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Status(arguments) => status(arguments).await?,
        Command::Why(arguments) => why(arguments).await?,
        Command::Dashboard(arguments) => dashboard(arguments).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn status(Status { place, watch, output }: Status) -> Result<()> {
    let stay = if watch { Stay::Watching } else { Stay::Once };
    let seen = observe(&place, &Source::everything(), stay).await?;
    if watch {
        return watch::watch(&seen, output).await;
    }
    let overview = Overview::of(&seen.observer.graph());
    print(match output {
        Listing::Text => status::render(&overview, &seen.option, &Screen::of_stdout()),
        Listing::Json => serde_json::to_string_pretty(&overview)? + "\n",
    })
}

async fn why(Why { place, object: mut query, namespace, all, output }: Why) -> Result<()> {
    query.namespace = query.namespace.or(namespace);
    let seen = observe(&place, &Source::around(query.kinds()), Stay::Once).await?;
    let graph = seen.observer.graph();
    let object = query.find(&graph, &seen.namespace)?;
    let explanation = explain(&graph, object, if all { Detail::Whole } else { Detail::Folded });
    print(match output {
        Listing::Text => why::render(&explanation, &Screen::of_stdout()),
        Listing::Json => serde_json::to_string_pretty(&explanation)? + "\n",
    })
}

async fn dashboard(Serve { place, port }: Serve) -> Result<()> {
    let port = port.unwrap_or(0);
    let dashboard = Dashboard::listen(port).await;
    let dashboard = dashboard.with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
    let seen = observe(&place, &Source::everything(), Stay::Watching).await?;
    let mut signals = Signals::listen()?;
    terminal::say("Open this address, and keep it to yourself. Ctrl-C stops the page.");
    print(dashboard.url() + "\n")?;
    tokio::select! {
        outcome = dashboard.serve(seen.observer, seen.name) => Ok(outcome?),
        _ = signals.next() => Ok(()),
    }
}

fn print(text: String) -> Result<()> {
    Ok(terminal::print_text(&text)?)
}

/// A cluster, once it has been listed.
struct Seen {
    observer: Observer,
    /// Its folder, or its API server's host.
    name: String,
    namespace: String,
    /// See [`Place::as_option`].
    option: String,
}

async fn observe(place: &Place, sources: &[Source], stay: Stay) -> Result<Seen> {
    let folder = place.folder()?;
    let (settings, option) = (folder.settings()?, place.as_option(&folder));
    let stopped = settings.as_ref().map(|settings| stopped_processes(&folder, settings));
    let client = match stopped {
        // Other commands refuse such a cluster, but these are there to explain it.
        Some(stopped)
            if stopped.iter().filter(|name| !name.starts_with("agent-")).eq(["operator"]) =>
        {
            warren_kit::connect(Some(&folder.kubeconfig())).await?
        }
        _ => Target::find(place).await?.client(),
    };
    let name = match settings {
        Some(_) => folder.path().display().to_string(),
        None => {
            warren_kit::configuration(None).await?.cluster_url.host().unwrap_or_default().into()
        }
    };
    let stopped = move || settings.iter().flat_map(|it| stopped_processes(&folder, it)).collect();
    let observer = Observer::start(&client, sources, stay, &option, Box::new(stopped)).await;
    if let Some(reason) = observer.graph().outage() {
        bail!("cannot read the cluster at {name}: {reason}");
    }
    Ok(Seen { observer, name, namespace: client.default_namespace().into(), option })
}

fn stopped_processes(folder: &Folder, settings: &Settings) -> Vec<String> {
    let computes = settings.computes(folder);
    let each = computes.iter().flat_map(|it| folder.stopped_processes(settings, Some(it)));
    Vec::from_iter(BTreeSet::from_iter(each))
}
