//! `warren kept`, and what `warren run` and `warren release` say of results that were not saved.

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;
use warren_client::kept::Kept;
use warren_host::identity::{Identity, describe_user};

use crate::arguments::{ListKept, Listing};
use crate::target::Target;
use crate::terminal::{self, counted, escape_controls, quoted, say};

pub async fn list(arguments: ListKept) -> Result<()> {
    let target = Target::find(&arguments.place).await?.within(arguments.namespace);
    let (mut all, own) = (target.kept().await?.all(), Identity::own().user);
    let total = all.len();
    all.retain(|kept| arguments.all || own == 0 || kept.user == own);
    match arguments.output {
        Listing::Json => {
            let listed = json!(Vec::from_iter(all.iter().map(|kept| as_json(&target, kept))));
            terminal::print(|out| writeln!(out, "{listed:#}"))?;
        }
        Listing::Text if all.is_empty() => say("No results are kept for you"),
        Listing::Text => {
            let each =
                all.iter().map(|kept| format!("{}\n{}\n", summary(kept), advice(&target, kept)));
            terminal::print_text(&escape_controls(&Vec::from_iter(each).join("\n")))?;
        }
    }
    if total > all.len() {
        let others = counted(total - all.len(), "kept result");
        say(format_args!("Other users have {others}; see them with --all"));
    }
    Ok(())
}

fn as_json(target: &Target, kept: &Kept) -> serde_json::Value {
    let (mut fields, results) = (json!(kept), &kept.results);
    (fields["workflow"], fields["jobID"]) = (json!(results.workflow), json!(results.job_id));
    (fields["reason"], fields["message"]) = (json!(results.reason), json!(results.message));
    fields["saveCommand"] = saving_command(target, kept).into();
    fields
}

/// Whose the results are, and why they are kept.
pub fn summary(kept: &Kept) -> String {
    let user = describe_user(kept.user);
    let size = kept.capacity.map(|bytes| format!(", up to {}", ByteSize(bytes)));
    let since = kept.since.as_ref().map(|time| format!(", since {time}"));
    let until = kept.expires.as_ref().map(|time| format!(", until {time}"));
    let details = String::from_iter([size, since, until].into_iter().flatten());
    let (name, job, why) = (&kept.name, &kept.results.workflow, kept.why());
    format!("{name}: the results of {job}, for {user}{details}\n  Kept because {why}")
}

/// What to do about kept results. The commands that save them come before the one that deletes.
pub fn advice(target: &Target, kept: &Kept) -> String {
    let release = target.command("release", &kept.name);
    let save = saving_command(target, kept);
    let mut steps = vec![match kept.results.needs_destination() {
        true => format!("To save all that the storage holds:\n    {save}"),
        false => format!(
            "To save them where the job asked, once the cause is mended:\n    {save}\n  To save all that the storage holds somewhere else:\n    {release} --to FOLDER"
        ),
    }];
    if !kept.mount_paths.is_empty() {
        // Without root the mount is a link, and without the dot only the link would be copied.
        let copy = |path| format!("\n    warren copy {} NEW-FOLDER", quoted(format!("{path}/.")));
        let copies = String::from_iter(kept.mount_paths.iter().map(copy));
        steps.push(format!("To take the files yourself, on the storage node:{copies}"));
    }
    steps.push(format!("To delete them, and free the storage:\n    {release}"));
    format!("  {}", steps.join("\n  "))
}

fn saving_command(target: &Target, kept: &Kept) -> String {
    let option = if kept.results.needs_destination() { "--to FOLDER" } else { "--stage-out" };
    format!("{} {option}", target.command("release", &kept.name))
}

/// Tells the user of what has been kept under `name`, and returns whether anything was found.
pub async fn explain(target: &Target, name: &str) -> bool {
    let Ok(storage) = target.kept().await else { return false };
    let found = storage.await_ready(name).await;
    for kept in &found {
        let (name, advice) = (&kept.name, advice(target, kept));
        say(format_args!("\nNothing is lost: the results are kept as {name}.\n{advice}"));
    }
    !found.is_empty()
}
