//! `warren history`.

use anyhow::Result;
use warren_insight::history::EndedJob;
use warren_insight::text::{age, size};
use warren_insight::{Health, History, Source, Stay};

use super::paint::Screen;
use super::site::observe;
use crate::arguments::inspect::ShowHistory;
use crate::terminal::report;

const HEADINGS: [&str; 10] =
    ["JOB", "ID", "USER", "OUTCOME", "ENDED", "TOOK", "ASKED", "PEAK", "IN", "OUT"];

pub async fn show(ShowHistory { place, user, failed, last, output }: ShowHistory) -> Result<()> {
    let mut history =
        History::of(&observe(&place, &Source::of_history(), Stay::Once).await?.graph());
    history.jobs.retain(|job| {
        user.is_none_or(|user| job.owner.user_id == user)
            && (!failed || job.row.health != Health::Ready)
    });
    history.jobs.truncate(last);
    report(output, &history, || {
        let screen = Screen::of_stdout();
        let table =
            screen.table(&HEADINGS, history.jobs.iter().map(|job| row(job, &history, &screen)));
        let causes = [""].into_iter().chain(history.jobs.iter().map(|job| &*job.row.detail));
        let lines = table.into_iter().zip(causes).flat_map(|(line, cause)| {
            [line].into_iter().chain((!cause.is_empty()).then(|| format!("  {cause}")))
        });
        let lines = Vec::from_iter(lines.map(|line| screen.fitted(&line)));
        screen.page(
            &history.notes,
            [if lines.is_empty() { vec!["No such job has ended".into()] } else { lines }],
        )
    })
}

fn row(job: &EndedJob, history: &History, screen: &Screen) -> Vec<String> {
    let storage = || job.used.storage.iter();
    let sum = |each: &mut dyn Iterator<Item = u64>| {
        each.reduce(u64::saturating_add).map_or("-".into(), size)
    };
    vec![
        format!("{} {}", screen.sign(job.row.health), job.row.name),
        job.job_id.clone(),
        job.owner.to_string(),
        screen.tinted(job.row.health, &job.row.state),
        age(job.ended, history.time) + " ago",
        job.ended.map(|ended| age(job.submitted, ended)).unwrap_or_default(),
        sum(&mut storage().map(|it| it.capacity_bytes)),
        sum(&mut storage().filter_map(|it| it.peak_bytes)),
        size(job.used.staged_in.bytes),
        size(job.used.staged_out.bytes),
    ]
}
