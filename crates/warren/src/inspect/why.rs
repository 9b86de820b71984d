//! An explanation as text.

use warren_insight::text::moment;
use warren_insight::why::{Blocker, Branch};
use warren_insight::{Explanation, Health};

use super::paint::Screen;

const LABEL_WIDTH: usize = 12;

pub fn render(explanation: &Explanation, screen: &Screen) -> String {
    let mut lines = Vec::new();
    draw(&explanation.tree, ("", ""), screen, &mut lines);
    lines.push(String::new());
    match &explanation.blocker {
        Some(blocker) => lines.extend(verdict(explanation, blocker, screen)),
        None => lines.push("Nothing blocks it.".into()),
    }
    lines.extend(explanation.notes.iter().map(|note| screen.tinted(Health::Warning, note)));
    lines.into_iter().map(|line| line + "\n").collect()
}

/// `own` goes before the branch's line, and `inherited` before those beneath it.
fn draw(branch: &Branch, (own, inherited): (&str, &str), screen: &Screen, lines: &mut Vec<String>) {
    let (sign, name) = (screen.sign(branch.health), branch.object.to_string());
    let (name, mark) = match branch.is_blocker {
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
    let fields = [
        ("It says", if adds_more { wrapped(said) } else { Vec::new() }),
        (relation, vec![blocker.object.to_string()]),
        ("Since", Vec::from_iter(blocker.since.map(|since| moment(since, explanation.time)))),
        ("Cause", wrapped(&blocker.cause)),
        ("What to do", advice),
    ];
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
