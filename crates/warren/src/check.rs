//! `warren check`: the report, for a person or as JSON.

use std::io::{self, Write};
use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use anyhow::{Result, ensure};
use warren_check::{Place, Problem, Report, Severity};

use crate::arguments::{Check, Listing};
use crate::terminal::{self, counted, escape_controls};

pub fn check(arguments: &Check) -> Result<ExitCode> {
    let sources = Vec::from_iter(arguments.files.iter().flat_map(|path| warren_check::read(path)));
    let report = warren_check::check(&sources, &arguments.namespace)?;
    terminal::print(|out| match arguments.output {
        Listing::Text => describe(&report, out),
        Listing::Json => writeln!(out, "{:#}", serde_json::json!(report)),
    })?;
    // A wrong folder or an empty pipe must not pass for a clean result.
    let found = report.objects + report.scripts + report.skipped.len() + report.errors;
    ensure!(found > 0, "there is no manifest or job script to check");
    let has_failed = report.errors > 0 || (arguments.strict && report.warnings > 0);
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn describe(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let renderer = if terminal::has_colour() { Renderer::styled() } else { Renderer::plain() };
    for problem in &report.problems {
        writeln!(out, "{}\n", renderer.render(&[layout(problem)]))?;
    }
    for skipped in &report.skipped {
        let kind = escape_controls(&format!("{} ({})", skipped.kind, skipped.api_version));
        writeln!(out, "Skipped {} {kind}, which warren does not serve", skipped.count)?;
    }
    let verdict = match (report.errors, report.warnings) {
        (0, 0) => "no problems".into(),
        (errors, warnings) => {
            format!("{}, {}", counted(errors, "error"), counted(warnings, "warning"))
        }
    };
    let rest = match report.errors + report.warnings - report.problems.len() {
        0 => String::new(),
        unlisted => format!("; {unlisted} not shown"),
    };
    let (objects, scripts) = (counted(report.objects, "object"), counted(report.scripts, "script"));
    let files = counted(report.files, "file");
    writeln!(out, "Checked {objects} and {scripts} in {files}: {verdict}{rest}")
}

fn layout(problem: &Problem) -> Group<'_> {
    let level = match problem.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
    };
    let title = level.primary_title(escape_controls(&problem.message));
    let file = escape_controls(&problem.file);
    let group = match &problem.place {
        None => title.element(Origin::path(file)),
        Some(place) => {
            let Place { line, column, excerpt, marked } = place;
            let parts = [0..marked.start, marked.clone(), marked.end..excerpt.len()];
            let [before, culprit, after] = parts.map(|part| escape_controls(&excerpt[part]));
            let mark = AnnotationKind::Primary.span(before.len()..before.len() + culprit.len());
            let mark = mark
                .label(problem.object.as_deref().map(|it| format!("in {}", escape_controls(it))));
            let has_true_column = before.chars().count() + 1 == *column;
            let snippet =
                Snippet::source(before + &culprit + &after).line_start(*line).annotation(mark);
            match has_true_column {
                true => title.element(snippet.path(file)),
                false => title
                    .element(Origin::path(file).line(*line).char_column(*column))
                    .element(snippet),
            }
        }
    };
    group.elements(
        problem.suggestion.iter().map(|advice| Level::HELP.message(escape_controls(advice))),
    )
}
