//! `warren status`, `why` and `dashboard`.

mod paint;
mod status;
mod watch;
mod why;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use warren_host::signals::Signals;
use warren_insight::why::Detail;
use warren_insight::{Dashboard, Observer, Overview, Source, Stay, explain};
use warren_local::{Folder, Settings};

use self::paint::Screen;
use crate::arguments::inspect::{Command, Serve, Status, Why};
use crate::arguments::{Listing, Place};
use crate::target::Target;
use crate::terminal::{print_text, say};

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Status(arguments) => status(arguments).await,
        Command::Why(arguments) => why(arguments).await,
        Command::Dashboard(arguments) => dashboard(arguments).await,
    }
}

async fn status(Status { place, watch, output }: Status) -> Result<()> {
    let stay = if watch { Stay::Watching } else { Stay::Once };
    let observed = observe(&place, &Source::everything(), stay).await?;
    if watch {
        return watch::watch(&observed, output).await;
    }
    let overview = Overview::of(&observed.observer.graph());
    Ok(print_text(&match output {
        Listing::Text => status::render(&overview, &observed.option, &Screen::of_stdout()),
        Listing::Json => serde_json::to_string_pretty(&overview)? + "\n",
    })?)
}

async fn why(Why { place, object: mut query, namespace, all, output }: Why) -> Result<()> {
    query.namespace = query.namespace.or(namespace);
    let observed = observe(&place, &Source::around(query.kinds()), Stay::Once).await?;
    let graph = observed.observer.graph();
    let object = query.find(&graph, &observed.namespace)?;
    let explanation = explain(&graph, object, if all { Detail::Whole } else { Detail::Folded });
    Ok(print_text(&match output {
        Listing::Text => why::render(&explanation, &Screen::of_stdout()),
        Listing::Json => serde_json::to_string_pretty(&explanation)? + "\n",
    })?)
}

async fn dashboard(Serve { place, port }: Serve) -> Result<()> {
    let port = port.unwrap_or(0);
    let dashboard = Dashboard::listen(port).await;
    let dashboard = dashboard.with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
    let observed = observe(&place, &Source::everything(), Stay::Watching).await?;
    let mut signals = Signals::listen()?;
    say("Open this address, and keep it to yourself. Ctrl-C stops the page.");
    print_text(&(dashboard.url() + "\n"))?;
    tokio::select! {
        outcome = dashboard.serve(observed.observer, observed.name) => Ok(outcome?),
        _ = signals.next() => Ok(()),
    }
}

/// A cluster, once it has been listed.
struct Observed {
    observer: Observer,
    /// The cluster's folder, or its API server's host.
    name: String,
    namespace: String,
    /// See [`Place::as_option`].
    option: String,
}

async fn observe(place: &Place, sources: &[Source], stay: Stay) -> Result<Observed> {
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
    Ok(Observed { observer, name, namespace: client.default_namespace().into(), option })
}

fn stopped_processes(folder: &Folder, settings: &Settings) -> Vec<String> {
    let computes = settings.computes(folder);
    let each = computes.iter().flat_map(|it| folder.stopped_processes(settings, Some(it)));
    Vec::from_iter(BTreeSet::from_iter(each))
}
