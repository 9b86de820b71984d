//! An explanation as text.

use warren_insight::facts::Subject;
use warren_insight::text::moment;
use warren_insight::why::{Blocker, Branch};
use warren_insight::{Explanation, Health};

use super::paint::Screen;

const LABEL_WIDTH: usize = 12;

pub fn render(explanation: &Explanation, screen: &Screen) -> String {
    let mut lines = Vec::new();
    draw(&explanation.tree, ("", ""), screen, &mut lines);
    lines.push(String::new());
    if !explanation.facts.is_empty() {
        let facts = explanation.facts.iter().map(|fact| (fact.label, fact.lines.clone()));
        lines.extend(labelled(facts, screen).into_iter().chain([String::new()]));
    }
    let has_ended = matches!(explanation.subject, Subject::EndedJob(_));
    match &explanation.blocker {
        Some(blocker) => lines.extend(verdict(explanation, blocker, screen)),
        None if !explanation.is_current => {}
        None if has_ended => lines.push("Its storage and staging went well.".into()),
        None => lines.push("Nothing blocks it.".into()),
    }
    lines.extend(explanation.notes.iter().map(|note| screen.tinted(Health::Warning, note)));
    lines.into_iter().map(|line| line + "\n").collect()
}

/// `own` goes before the branch's line, and `inherited` before those beneath it.
fn draw(branch: &Branch, (own, inherited): (&str, &str), screen: &Screen, lines: &mut Vec<String>) {
    let (sign, name) = (screen.sign(branch.health), branch.object.to_string());
    let (name, mark) = match branch.is_blocker && !own.is_empty() {
        true => (screen.bold(&name), screen.bold("  ◀ blocker")),
        false => (name, String::new()),
    };
    let state = match branch.health {
        Health::Ready => screen.dim(&branch.state),
        health => screen.tinted(health, &branch.state),
    };
    lines.push(format!("{}{sign} {name}  {state}", screen.dim(own)).trim_end().to_owned() + &mark);

    let count = branch.children.len() + branch.omitted.len();
    let forks = |index: usize| match index + 1 == count {
        true => (format!("{inherited}└─ "), format!("{inherited}   ")),
        false => (format!("{inherited}├─ "), format!("{inherited}│  ")),
    };
    for (index, child) in branch.children.iter().enumerate() {
        let (own, inherited) = forks(index);
        draw(child, (&own, &inherited), screen, lines);
    }
    for (index, rest) in (branch.children.len()..).zip(&branch.omitted) {
        let (fork, sign) = (screen.dim(&forks(index).0), screen.sign(rest.health));
        let more = screen.dim(&format!("{} more of the kind {}", rest.count, rest.kind));
        lines.push(format!("{fork}{sign} {more}"));
    }
}

fn verdict(explanation: &Explanation, blocker: &Blocker, screen: &Screen) -> Vec<String> {
    let wrapped = |text: &str| screen.wrapped(text, LABEL_WIDTH);
    let mut advice = Vec::new();
    for step in &blocker.advice {
        advice.extend(wrapped(&step.text));
        advice.extend(step.command.iter().map(|command| format!("  {}", screen.bold(command))));
    }
    let said = &explanation.tree.message;
    let adds_more = !blocker.cause.contains(said);
    let relation = if blocker.health.is_problem() { "Blocked by" } else { "Waits for" };
    // Nothing holds up a job that has ended.
    let is_held_up = !matches!(explanation.subject, Subject::EndedJob(_));
    let is_by_another = blocker.object != explanation.tree.object;
    let since = blocker.since.filter(|_| is_held_up);
    let fields = [
        ("It says", if adds_more && is_held_up { wrapped(said) } else { Vec::new() }),
        (
            relation,
            Vec::from_iter((is_held_up && is_by_another).then(|| blocker.object.to_string())),
        ),
        ("Since", Vec::from_iter(since.map(|since| moment(since, explanation.time)))),
        ("Cause", wrapped(&blocker.cause)),
        ("What to do", advice),
    ];
    labelled(fields, screen)
}

fn labelled<'a>(
    fields: impl IntoIterator<Item = (&'a str, Vec<String>)>,
    screen: &Screen,
) -> Vec<String> {
    let mut lines = Vec::new();
    for (label, values) in fields {
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        let line = |(label, value): (&str, String)| {
            format!("{}{}{value}", screen.bold(label), " ".repeat(LABEL_WIDTH - label.len()))
        };
        lines.extend(labels.zip(values).map(line));
    }
    lines
}
