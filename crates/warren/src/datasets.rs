//! `warren dataset`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use warren_api::site::PublishedDatasetSpec;
use warren_client::datasets::{Copy, Datasets};
use warren_directive::{DATASET, MARKER, paths, words};
use warren_host::identity::{self, Identity};
use warren_insight::text::{size, user};
use warren_kit::Meta;
use warren_mover::s3;

use crate::arguments::datasets::{Command, List, Publish, Remove, Source, Warm};
use crate::arguments::{Listing, Place};
use crate::inspect::paint::Screen;
use crate::run::{self, JobRequest};
use crate::target::Target;
use crate::terminal::{self, counted, say};

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Warm(arguments) => return warm(arguments).await,
        Command::List(arguments) => list(arguments).await?,
        Command::Drop(arguments) => remove(arguments).await?,
        Command::Publish(Publish { of: Source { place, source }, owner }) => {
            let spec = PublishedDatasetSpec::default().with_source(normal(&source)?);
            let spec = spec.with_user_id(owner.user).with_group_id(owner.group);
            follow(&place).await?.publish(spec).await?;
            say(format_args!(
                "The members of {} now share their copies of {source}",
                group(owner.group)
            ));
        }
        Command::Unpublish(Source { place, source }) => {
            let count = follow(&place).await?.withdraw(&normal(&source)?).await?;
            ensure!(count > 0, "{source} is not published");
            say(format_args!("{source} is no longer published"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn follow(place: &Place) -> Result<Datasets> {
    Ok(Datasets::follow(Target::find(place).await?.client()).await?)
}

/// `source` as a directive's is recorded.
fn normal(source: &str) -> Result<String> {
    if s3::is_address(source) {
        s3::Address::parse(source).map_err(|error| anyhow::anyhow!("{source} {error}"))?;
        return Ok(source.trim_end_matches('/').into());
    }
    let path = std::path::absolute(source)?;
    let path = path
        .to_str()
        .and_then(paths::normalise)
        .with_context(|| format!("{source} is no usable path"))?;
    Ok(path.trim_end_matches('/').into())
}

fn group(id: u32) -> String {
    format!("group {}", identity::group_name(id).unwrap_or(id.to_string()))
}

/// It runs a job that has the dataset and no command.
async fn warm(
    Warm { of: Source { place, source }, keys, user, computes, nodes }: Warm,
) -> Result<ExitCode> {
    let identity = user.unwrap_or_else(Identity::own);
    let line = format!(
        "{MARKER} {DATASET} name=warm source={} {}",
        words::quoted(&normal(&source)?),
        keys.join(" ")
    );
    let (directives, mut target) = (vec![line.trim_end().to_owned()], Target::find(&place).await?);
    let computes = target.choose_computes(computes, nodes.get(), &directives, identity).await?;
    let request =
        JobRequest { identity, directives, computes, command: None, waits_for_space: true };
    Ok(run::execute(&target, request).await?.into())
}

async fn list(List { place, output }: List) -> Result<()> {
    let copies = follow(&place).await?.copies();
    if let Listing::Json = output {
        let all = Value::from_iter(copies.iter().map(|it| {
            let Copy { storage, record } = it;
            json!({
                "source": record.source,
                "node": it.node(),
                "namespace": storage.namespace(),
                "userId": storage.spec.user_id,
                "publishedTo": record.group,
                "files": record.files,
                "bytes": record.bytes,
                "filled": record.is_filled,
                "jobs": record.jobs,
                "lastUsed": record.last_used,
            })
        }));
        return Ok(terminal::print(|out| writeln!(out, "{all:#}"))?);
    }
    let row = |it: &Copy| {
        let (record, id) = (&it.record, it.storage.spec.user_id);
        let state = match (record.jobs.len(), &record.last_used) {
            _ if !record.is_filled => "being fetched".into(),
            (0, Some(time)) => format!("last used {}", time.0.strftime("%F %T UTC")),
            (jobs, _) => format!("used by {}", counted(jobs, "job")),
        };
        let whose =
            record.group.map_or_else(|| user(id, identity::user_name(id).as_deref()), group);
        let source = terminal::escape_controls(&record.source);
        vec![source, it.node().into(), whose, record.files.to_string(), size(record.bytes), state]
    };
    let headings = ["SOURCE", "NODE", "FOR", "FILES", "SIZE", "STATE"];
    let lines = Screen::of_stdout().table(&headings, copies.iter().map(row));
    if copies.is_empty() {
        say("No dataset is cached");
    }
    Ok(terminal::print(|out| lines.iter().try_for_each(|line| writeln!(out, "{line}")))?)
}

async fn remove(Remove { place, source, node, .. }: Remove) -> Result<()> {
    let (datasets, own) = (follow(&place).await?, Identity::own().user);
    let wanted = source.as_deref().map(normal).transpose()?;
    let is_meant = |it: &Copy| {
        let is_of = |source: &String| {
            let pattern = it.record.source.strip_prefix(source).and_then(|it| it.strip_prefix('/'));
            it.record.source == *source
                || pattern.is_some_and(|it| {
                    it.split('/').next().is_some_and(|it| it.contains(['*', '?', '[']))
                })
        };
        wanted.as_ref().is_none_or(is_of)
            && node.as_ref().is_none_or(|node| node == it.node())
            && (own == 0 || it.storage.spec.user_id == own)
    };
    let meant = datasets.copies().into_iter().filter(is_meant);
    let (idle, used): (Vec<_>, Vec<_>) = meant.partition(|it| it.record.jobs.is_empty());
    ensure!(
        source.is_none() || idle.len() + used.len() > 0,
        "no such copy is cached; see `warren dataset list`"
    );
    datasets.remove(&idle).await?;
    say(format_args!(
        "Dropped {} from the cache",
        size(idle.iter().map(|it| it.record.bytes).sum())
    ));
    let jobs = Vec::from_iter(used.iter().flat_map(|it| &it.record.jobs).map(String::as_str));
    ensure!(
        used.is_empty(),
        "the rest stays, as it is in use by {}",
        warren_insight::text::few(jobs)
    );
    Ok(())
}
