//! The commands that only look at a cluster: `status`, `why`, `usage`, `history` and `dashboard`.

mod history;
pub mod paint;
pub mod site;
mod status;
mod usage;
mod watch;
mod why;

use anyhow::{Context, Result};
use warren_host::signals::Signals;
use warren_insight::why::Detail;
use warren_insight::{Dashboard, Overview, Site, Source, Stay, explain};

use self::paint::Screen;
use self::site::observe;
use crate::arguments::inspect::{Command, Serve, Status, Why};
use crate::terminal::{print_text, report, say};

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Status(arguments) => status(arguments).await,
        Command::Why(arguments) => why(arguments).await,
        Command::Usage(arguments) => usage::show(arguments).await,
        Command::History(arguments) => history::show(arguments).await,
        Command::Dashboard(arguments) => dashboard(arguments).await,
    }
}

async fn status(Status { place, watch, output }: Status) -> Result<()> {
    let stay = if watch { Stay::Watching } else { Stay::Once };
    let observer = observe(&place, &Source::everything(), stay).await?;
    if watch {
        return watch::watch(&observer, output).await;
    }
    let overview = Overview::of(&observer.graph());
    report(output, &overview, || {
        status::render(&overview, observer.site().option(), &Screen::of_stdout())
    })
}

async fn why(Why { place, object: mut query, namespace, all, output }: Why) -> Result<()> {
    query.namespace = query.namespace.or(namespace);
    let observer = observe(&place, &Source::around(query.kinds()), Stay::Once).await?;
    let graph = observer.graph();
    let object = query.find(&graph, &observer.namespace)?;
    let explanation = explain(&graph, object, if all { Detail::Whole } else { Detail::Folded });
    report(output, &explanation, || why::render(&explanation, &Screen::of_stdout()))
}

async fn dashboard(Serve { place, port }: Serve) -> Result<()> {
    let port = port.unwrap_or(0);
    let dashboard = Dashboard::listen(port).await;
    let dashboard = dashboard.with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?;
    let observer = observe(&place, &Source::everything(), Stay::Watching).await?;
    let mut signals = Signals::listen()?;
    say("Open this address, and keep it to yourself. Ctrl-C stops the page.");
    print_text(&(dashboard.url() + "\n"))?;
    tokio::select! {
        outcome = dashboard.serve(observer) => Ok(outcome?),
        _ = signals.next() => Ok(()),
    }
}
