//! An overview as text.

use warren_insight::history::EndedJob;
use warren_insight::overview::Problem;
use warren_insight::rows::{Job, Lasting, Row, StorageNode};
use warren_insight::text::{age, counted, few, percent, quoted, size};
use warren_insight::{Health, Overview};

use super::paint::{Screen, aligned};

/// A title, and entries of which only the first few may fit.
struct Section {
    title: String,
    /// The lines that every entry takes.
    height: usize,
    entries: Vec<Entry>,
}

struct Entry {
    health: Health,
    /// A table's cells, or whole lines.
    parts: Vec<String>,
}

/// `option` is what `warren why` needs in order to reach the cluster.
pub fn render(overview: &Overview, option: &str, screen: &Screen) -> String {
    if let Some(outage) = &overview.outage {
        return screen.tinted(Health::Failed, outage) + "\n";
    }
    let painter = Painter { overview, screen };
    let mut sections =
        vec![painter.problems(), painter.nodes(), painter.jobs(), painter.ended_jobs()];
    sections.extend([
        painter.lasting("Kept results", true),
        painter.lasting("Persistent storage", false),
    ]);
    sections.extend(
        [
            ("Node features", &overview.features),
            ("GPUs", &overview.gpu),
            ("Machines", &overview.machines),
            ("TPUs", &overview.tpus),
        ]
        .map(|(title, rows)| painter.plain(title, rows)),
    );
    sections.retain(|section| !section.entries.is_empty());

    let mut head =
        Vec::from_iter(overview.notes.iter().map(|it| screen.tinted(Health::Warning, it)));
    let mut foot = Vec::new();
    match overview.problems.first() {
        Some(first) => {
            let command = format!("warren why {option}{}", quoted(&first.object.to_string()));
            foot.extend([String::new(), screen.dim(&format!("For more: {command}"))]);
        }
        None if overview.notes.is_empty() => head.push(screen.sign(Health::Ready) + " No problems"),
        None => head.push("No problems in what could be read".into()),
    }
    // One row is left for the prompt.
    let room = screen.size.map(|(rows, _)| rows.saturating_sub(head.len() + foot.len() + 1));
    let mut lines = head;
    for (section, shown) in sections.iter().zip(share_out(&sections, room)) {
        lines.extend((!lines.is_empty()).then(String::new));
        lines.extend(section.lines(shown, screen));
    }
    // The command is to be pasted, so it is not cut off.
    lines.iter().map(|line| screen.fitted(line)).chain(foot).map(|line| line + "\n").collect()
}

/// How many entries of each section fit in `room` lines. The sections take turns, first with
/// what is in trouble and then with the rest.
fn share_out(sections: &[Section], room: Option<usize>) -> Vec<usize> {
    let Some(room) = room else { return sections.iter().map(|it| it.entries.len()).collect() };
    let mut shown = vec![0; sections.len()];
    let mut room = room.saturating_sub(2 * sections.len());
    for least in [Health::Warning, Health::Ready] {
        let mut before = usize::MAX;
        while room < before {
            before = room;
            for (section, shown) in sections.iter().zip(&mut shown) {
                let is_due = section.entries[*shown..].iter().any(|entry| entry.health >= least);
                if is_due && section.height <= room {
                    (*shown, room) = (*shown + 1, room - section.height);
                }
            }
        }
    }
    shown
}

impl Section {
    fn lines(&self, shown: usize, screen: &Screen) -> Vec<String> {
        let (entries, hidden) = self.entries.split_at(shown);
        let more = match hidden.iter().filter(|entry| entry.health.is_problem()).count() {
            _ if hidden.is_empty() => String::new(),
            0 => format!("  ({} not shown)", hidden.len()),
            troubled => format!("  ({} not shown, {troubled} of them in trouble)", hidden.len()),
        };
        let parts = entries.iter().map(|entry| entry.parts.clone());
        let body = match self.height {
            1 => aligned(&Vec::from_iter(parts)),
            _ => parts.flatten().collect(),
        };
        [self.title.clone() + &screen.dim(&more)].into_iter().chain(body).collect()
    }
}

struct Painter<'a> {
    overview: &'a Overview,
    screen: &'a Screen,
}

impl Painter<'_> {
    fn section(
        &self,
        title: &str,
        summary: String,
        entries: impl Iterator<Item = Entry>,
    ) -> Section {
        let title = format!("{}  {summary}", self.screen.bold(title));
        Section { title, height: 1, entries: entries.collect() }
    }

    /// The cells that every table has, with `own` before the last.
    fn entry(&self, row: &Row, own: &[String]) -> Entry {
        let state = match row.health.is_problem() {
            true => self.screen.tinted(row.health, &row.state),
            false => row.state.clone(),
        };
        let start = [format!("{} {}", self.screen.sign(row.health), row.name), state];
        Entry { health: row.health, parts: [&start, own, &[self.screen.dim(&row.detail)]].concat() }
    }

    fn problems(&self) -> Section {
        let (screen, problems) = (self.screen, &self.overview.problems);
        let entry = |Problem { object, blocker, affects }: &Problem| {
            let mut facts = vec![age(blocker.since, self.overview.time)];
            facts.extend((!affects.is_empty()).then(|| format!("holds up {}", few(affects))));
            facts.retain(|fact| !fact.is_empty());
            let name =
                screen.tinted(blocker.health, &format!("{} {object}", blocker.health.sign()));
            let first = format!("{name}  {}", screen.dim(&facts.join(", ")));
            let parts = vec![first.trim_end().into(), format!("  {}", blocker.cause)];
            Entry { health: blocker.health, parts }
        };
        let section =
            self.section("Problems", problems.len().to_string(), problems.iter().map(entry));
        Section { height: 2, ..section }
    }

    fn nodes(&self) -> Section {
        let nodes = &self.overview.nodes;
        let sum = |of: fn(&StorageNode) -> u64| nodes.iter().map(of).fold(0, u64::saturating_add);
        let (used, free) =
            (size(sum(|it| it.space.used_bytes)), size(sum(|it| it.space.free_bytes)));
        let mut summary = ready(nodes.iter().map(|it| &it.row));
        if nodes.iter().any(|it| it.space.total_bytes > 0) {
            summary += &format!(", {used} used, {free} free");
        }
        let entry = |node: &StorageNode| {
            let computes = match node.computes_down.len() {
                0 => counted(node.computes, "compute"),
                down => format!("{down} of {} down", counted(node.computes, "compute")),
            };
            let computes = match (node.remote_computes.len(), node.links_down.len()) {
                (0, _) => computes,
                (remote, 0) => format!("{computes}, {remote} over the network"),
                (remote, down) => format!("{computes}, {remote} over the network ({down} down)"),
            };
            let (used, total) = (node.space.used_bytes, node.space.total_bytes);
            if total == 0 {
                return self.entry(&node.row, &[String::new(), "use unknown".into(), computes]);
            }
            let bar = self.screen.bar(percent(used, total));
            let space = format!("{} of {} used", size(used), size(total));
            self.entry(&node.row, &[bar, space, computes])
        };
        self.section("Storage nodes", summary, nodes.iter().map(entry))
    }

    fn jobs(&self) -> Section {
        let jobs = &self.overview.jobs;
        let entry = |job: &Job| {
            let copy = job.copy.as_ref().map(ToString::to_string);
            let age = age(job.row.since, self.overview.time);
            let mut entry =
                self.entry(&job.row, &[age, job.owner.to_string(), held(job.held_bytes)]);
            // The job's detail would only say that it waits for the copy.
            if let Some(copy) = copy.filter(|_| !job.row.health.is_problem()) {
                entry.parts.pop();
                entry.parts.push(copy);
            }
            entry
        };
        let summary = match jobs.iter().filter(|job| job.waits_for.is_some()).count() {
            0 => jobs.len().to_string(),
            waiting => format!("{}, {waiting} waiting for space or quota", jobs.len()),
        };
        self.section("Jobs", summary, jobs.iter().map(entry))
    }

    fn ended_jobs(&self) -> Section {
        let entry = |job: &EndedJob| {
            let entry = self.entry(
                &job.row,
                &[age(job.ended, self.overview.time) + " ago", job.owner.to_string()],
            );
            // What is over gives way to what is not, on a small screen.
            Entry { health: Health::Ready, ..entry }
        };
        self.section("Ended", "the latest jobs".into(), self.overview.ended_jobs.iter().map(entry))
    }

    fn lasting(&self, title: &str, is_kept: bool) -> Section {
        let all = self.overview.persistent_storage.iter();
        let own = Vec::from_iter(all.filter(|it| it.kept_from.is_some() == is_kept));
        let entry = |it: &&Lasting| {
            let users = match &it.kept_from {
                Some(job) => format!("from {}", job.name),
                None if it.used_by.is_empty() => "not in use".into(),
                None => format!("used by {}", few(&it.used_by)),
            };
            let capacity =
                format!("{} {}", it.storage_type, it.capacity_bytes.map(size).unwrap_or_default());
            let mut entry = self.entry(
                &it.row,
                &[it.owner.to_string(), capacity, format!("holds {}", held(it.held_bytes)), users],
            );
            // The problem that it is has said the same.
            entry.parts.truncate(
                entry.parts.len() - usize::from(is_kept && it.row.health == Health::Warning),
            );
            entry
        };
        let held = held(own.iter().try_fold(0, |sum, it| Some(it.held_bytes?.saturating_add(sum))));
        self.section(title, format!("{}, holding {held}", own.len()), own.iter().map(entry))
    }

    fn plain(&self, title: &str, rows: &[Row]) -> Section {
        self.section(title, ready(rows.iter()), rows.iter().map(|row| self.entry(row, &[])))
    }
}

fn held(bytes: Option<u64>) -> String {
    bytes.map_or("?".into(), size)
}

fn ready<'a>(rows: impl ExactSizeIterator<Item = &'a Row>) -> String {
    let all = rows.len();
    format!("{} of {all} ready", rows.filter(|row| row.health == Health::Ready).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sections_take_turns_at_the_lines_that_a_screen_has() {
        let section = |(height, count)| {
            let entry = |_| Entry { health: Health::Failed, parts: vec!["line".into(); height] };
            Section { title: "Title".into(), height, entries: (0..count).map(entry).collect() }
        };
        let mut sections = [(2, 50), (1, 700), (1, 2)].map(section);
        assert_eq!(share_out(&sections, None), [50, 700, 2]);
        assert_eq!(share_out(&sections, Some(23)), [5, 5, 2]);
        assert_eq!(share_out(&sections, Some(1)), [0, 0, 0]);
        sections[2].entries[1].health = Health::Ready;
        assert_eq!(share_out(&sections, Some(23)), [5, 6, 1]);
        let lines = sections[1].lines(1, &Screen::default());
        assert_eq!(lines, ["Title  (699 not shown, 699 of them in trouble)", "line"]);
    }
}
