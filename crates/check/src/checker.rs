//! One run over several files.

use std::collections::BTreeMap;

use warren_api::dws::{self, DWDirectiveRule, RULE_NAMESPACE, Workflow};
use warren_directive::script::Script;
use warren_directive::submission::Submission;
use warren_directive::{Directives, shipped};
use warren_kit::Meta;

use crate::diagnostic::Diagnostic;
use crate::kinds::{Identity, Kinds};
use crate::report::{Report, Severity, Skipped};
use crate::source::{Body, Decoded, Source};
use crate::{directives, manifest, pods, suggest};

/// The most problems listed for one file. The rest are only counted.
const MAX_LISTED: usize = 1000;

pub struct Checker<'a> {
    kinds: &'a Kinds,
    namespace: &'a str,
    rule_sets: Vec<DWDirectiveRule>,
    skipped: BTreeMap<(String, String), usize>,
    report: Report,
}

impl<'a> Checker<'a> {
    pub fn new(kinds: &'a Kinds, sources: &[Source], namespace: &'a str) -> Self {
        let rule_sets = rule_sets(sources, namespace);
        Self { kinds, namespace, rule_sets, skipped: BTreeMap::new(), report: Report::default() }
    }

    pub fn check(mut self, sources: &[Source]) -> Report {
        for source in sources {
            let Decoded { text, body, mut diagnostics } = source.decode();
            match body {
                Body::Manifests => self.manifests(&text, &mut diagnostics),
                Body::Script(script) => self.script(&script, &text, &mut diagnostics),
                Body::Unreadable => {}
            }
            self.record(&source.name, &text, diagnostics);
        }
        let skipped = (self.skipped.into_iter()).map(|((api_version, kind), count)| Skipped {
            api_version,
            kind,
            count,
        });
        Report { skipped: skipped.collect(), files: sources.len(), ..self.report }
    }

    fn manifests(&mut self, text: &str, diagnostics: &mut Vec<Diagnostic>) {
        let manifests = manifest::read(text, diagnostics);
        if manifests.is_empty() && diagnostics.is_empty() {
            diagnostics.push(Diagnostic::warning("it holds no objects"));
        }
        for manifest in manifests {
            let findings = match self.kinds.identify(&manifest.api_version, &manifest.kind) {
                Identity::Ours(kind) => {
                    self.kinds.admit(kind, manifest.to_json(), self.namespace, &self.rule_sets)
                }
                Identity::Mistaken(finding) => vec![finding],
                Identity::Foreign
                    if let Some(found) = pods::findings(&manifest.to_json(), &self.rule_sets) =>
                {
                    found
                }
                Identity::Foreign => {
                    *self.skipped.entry((manifest.api_version, manifest.kind)).or_default() += 1;
                    continue;
                }
            };
            self.report.objects += 1;
            diagnostics.extend(findings.into_iter().map(|finding| manifest.locate(finding, text)));
        }
    }

    fn script(&mut self, script: &Script, text: &str, diagnostics: &mut Vec<Diagnostic>) {
        self.report.scripts += 1;
        if script.directives.is_empty() {
            diagnostics.push(Diagnostic::warning(
                "the script has no #DW lines, so its job gets no storage",
            ));
        }
        let lines = text.split_inclusive('\n').scan(0, |at, line| {
            let start = *at + line.len() - line.trim_start().len();
            *at += line.len();
            Some(start..start + line.trim().len())
        });
        let lines = Vec::from_iter(lines);
        let line_of = |directive: usize| lines[script.lines[directive] - 1].clone();
        for mistake in
            directives::mistakes(&self.rule_sets, &script.directives, Submission::of_any_job())
        {
            // A directive that was read from another spelling is marked as a whole.
            let line = line_of(mistake.directive);
            let start = text[line.clone()]
                .find(&script.directives[mistake.directive])
                .map(|at| line.start + at);
            let span =
                start.map_or(line, |start| start + mistake.span.start..start + mistake.span.end);
            diagnostics
                .push(Diagnostic::error(mistake.message).at(span).suggest(mistake.suggestion));
        }
        if let Some(line) = script.hidden_line {
            let diagnostic = Diagnostic::warning(
                "something invisible stands before this directive, so Slurm refuses the script",
            );
            diagnostics.push(
                diagnostic.at(lines[line - 1].clone()).suggest("type the start of the line again"),
            );
        }
        // Directives beyond the most that a job may have are not checked.
        let admitted = &script.directives[..script.directives.len().min(Workflow::MAX_DIRECTIVES)];
        let job = Directives::new(admitted.into(), Submission::of_any_job());
        for directive in job.copies_that_miss_results() {
            let diagnostic = Diagnostic::warning(
                "the job's copy_out saves this in a folder for each compute, so the next job will not find it here",
            );
            let advice = "use a checkpoint directive, or give the copy_out merge=true";
            diagnostics.push(diagnostic.at(line_of(directive)).suggest(advice));
        }
        for directive in job.copies_that_save_nothing() {
            let diagnostic = Diagnostic::warning(directives::SAVES_NOTHING);
            diagnostics
                .push(diagnostic.at(line_of(directive)).suggest("give a destination that lasts"));
        }
        for (span, meant) in directives::misspelt_variables(text, admitted) {
            let diagnostic =
                Diagnostic::warning(format_args!("no directive gives {}", &text[span.clone()]));
            diagnostics.push(diagnostic.at(span).suggest(suggest::did_you_mean(&meant)));
        }
    }

    fn record(&mut self, file: &str, text: &str, mut diagnostics: Vec<Diagnostic>) {
        let errors = diagnostics.iter().filter(|it| it.severity == Severity::Error).count();
        self.report.errors += errors;
        self.report.warnings += diagnostics.len() - errors;
        // If some have to be left out, those are warnings first.
        diagnostics.sort_by_key(|diagnostic| diagnostic.severity == Severity::Warning);
        diagnostics.truncate(MAX_LISTED);
        diagnostics.sort_by_key(|diagnostic| diagnostic.span.as_ref().map(|span| span.start));
        self.report.problems.extend(diagnostics.into_iter().map(|it| it.into_problem(file, text)));
    }
}

/// The rules that a cluster starts with, once the DWDirectiveRules among `sources` are applied.
fn rule_sets(sources: &[Source], namespace: &str) -> Vec<DWDirectiveRule> {
    const KIND: &str = <DWDirectiveRule as k8s_openapi::Resource>::KIND;
    let texts = sources.iter().map(Source::decode);
    let texts = texts.filter(|it| matches!(it.body, Body::Manifests) && it.text.contains(KIND));
    let given = texts
        .flat_map(|decoded| manifest::read(&decoded.text, &mut Vec::new()))
        .filter(|it| it.kind == KIND && it.api_version.split('/').next() == Some(dws::GROUP))
        .filter_map(|it| serde_json::from_value::<DWDirectiveRule>(it.to_json()).ok())
        .filter(|set| set.metadata.namespace.as_deref().unwrap_or(namespace) == RULE_NAMESPACE);
    let by_name =
        [shipped::rules()].into_iter().chain(given).map(|set| (set.name().to_owned(), set));
    BTreeMap::from_iter(by_name).into_values().collect()
}
