//! A summary of earlier rounds, made of their own words.

use super::prose::{self, TROUBLE, UNFINISHED, clipped};
use super::thread::Said;
use crate::protocol::Status;
use crate::tokens::{self, count};

/// The most that one line of the summary takes, unless it is a constraint.
const LINE: usize = 50;
/// Of a longer message, such as a pasted log, only this much is searched.
const READ: usize = 4000;

/// Its items are in the order of their worth, which is mostly newest first.
struct Section {
    heading: &'static str,
    items: Vec<String>,
    /// Names go on one line.
    is_list_of_names: bool,
    kept: usize,
}

impl Section {
    fn new(heading: &'static str, items: Vec<(u16, &str)>, room: usize) -> Self {
        let mut seen = std::collections::HashSet::new();
        let items = items.into_iter().filter(|&(_, text)| seen.insert(text));
        let items = items.map(|(round, text)| format!("({round}) {}", clipped(text, room)));
        Self { heading, items: items.collect(), is_list_of_names: false, kept: 0 }
    }

    fn of_names(heading: &'static str, names: Vec<&str>) -> Self {
        let items = prose::distinct(names).into_iter().take(20).map(|name| clipped(name, LINE));
        Self { heading, items: items.collect(), is_list_of_names: true, kept: 0 }
    }

    /// Takes one more item, if there is one and it fits.
    fn grow(&mut self, room: &mut usize) -> bool {
        let Some(item) = self.items.get(self.kept) else { return false };
        let heading = if self.kept == 0 { count(self.heading) + 10 } else { 0 };
        // Each line will also have a quotation mark, a bullet and a line end.
        let Some(left) = room.checked_sub(heading + count(item) + 3 * item.lines().count()) else {
            return false;
        };
        (*room, self.kept) = (left, self.kept + 1);
        true
    }

    /// Takes as many items as fit, and gives what they cost.
    fn fill(&mut self, room: usize) -> usize {
        let mut left = room;
        while self.grow(&mut left) {}
        room - left
    }

    fn text(&self) -> Option<String> {
        let kept: Vec<_> = self.items[..self.kept].iter().rev().map(String::as_str).collect();
        let heading = match self.items.len() - self.kept {
            0 => self.heading.to_owned(),
            left_out => format!("{} ({left_out} more left out)", self.heading),
        };
        (self.kept > 0).then(|| match self.is_list_of_names {
            true => format!("{heading}: {}", kept.join(", ")),
            false => format!("{heading}:\n- {}", kept.join("\n- ")),
        })
    }
}

fn newest_first<'a>(earlier: &[&'a Said<'a>]) -> Vec<(&'a Said<'a>, &'a str)> {
    earlier.iter().rev().map(|&said| (said, tokens::opening(&said.text, READ))).collect()
}

fn constraints_in(messages: &[(&Said, &str)]) -> Section {
    let asked: Vec<_> = messages.iter().copied().filter(|(said, _)| said.is_handoff()).collect();
    Section::new("The sender's constraints", each(&asked, prose::constraints), LINE * 3)
}

/// What the sender's constraints take of a summary, up to `most`.
pub fn cost_of_constraints(earlier: &[&Said], most: usize) -> usize {
    constraints_in(&newest_first(earlier)).fill(most)
}

/// At most `room` tokens once it is quoted, of which constraints have the first `owed`. Each item
/// starts with its round.
pub fn extract(earlier: &[&Said], mut room: usize, owed: usize) -> String {
    let newest_first = newest_first(earlier);
    let (asked, reports): (Vec<_>, Vec<_>) =
        newest_first.iter().copied().partition(|(said, _)| said.is_handoff());
    let (last, older) = reports.split_at(reports.len().min(1));
    let (done, undone): (Vec<_>, Vec<_>) =
        older.iter().copied().partition(|(said, _)| said.entry.status() == Status::Done);
    let marked = |marks: prose::Marks| {
        move |text| prose::sentences(text).filter(|it| marks.are_in(it)).take(3).collect()
    };
    let first = |text| prose::sentences(text).take(1).collect();
    let attached = newest_first.iter().filter_map(|(said, _)| said.entry.file.message());
    let attached = attached.flat_map(|message| message.files()).map(|file| file.name());
    let (files, concepts): (Vec<_>, Vec<_>) =
        newest_first.iter().map(|(_, text)| prose::names(text)).unzip();
    let lines = |heading, items| Section::new(heading, items, LINE);
    let unconstrained = |text| {
        let constraints = prose::constraints(text);
        let others =
            prose::sentences(text).filter(|it| !constraints.iter().any(|c| c.contains(it)));
        others.take(1).collect()
    };
    let mut troubles = [each(&undone, first), each(older, marked(TROUBLE))].concat();
    troubles.sort_by_key(|&(round, _)| std::cmp::Reverse(round));
    let mut solved = each(&done, first);
    solved.retain(|item| !troubles.contains(item));

    let mut sections = [
        Section::of_names("Key concepts", concepts.concat()),
        Section::of_names("Files", attached.chain(files.concat()).collect()),
        lines("Errors and fixes", troubles),
        lines("Solved", solved),
        lines("The sender's messages", each(&asked, unconstrained)),
        constraints_in(&newest_first),
        lines("Pending", each(last, marked(UNFINISHED))),
        Section::new("Current work", each(last, |text| vec![text]), room / 4),
    ];
    let [.., constraints, _, current] = &mut sections;
    room -= constraints.fill(owed.min(room));
    current.grow(&mut room);
    // A constraint binds however old it is, so these may take up to two thirds of what is left.
    room -= constraints.fill(room * 2 / 3);
    while sections.iter_mut().rev().map(|it| it.grow(&mut room)).filter(|&grew| grew).count() > 0 {}
    sections.iter().filter_map(Section::text).collect::<Vec<_>>().join("\n")
}

/// What `pick` finds in each message, newest first, with the message's round.
fn each<'a>(
    messages: &[(&Said, &'a str)],
    pick: impl Fn(&'a str) -> Vec<&'a str>,
) -> Vec<(u16, &'a str)> {
    let of_one = |&(said, text): &(&Said, &'a str)| {
        let round = said.round();
        pick(text).into_iter().rev().map(move |item| (round, item))
    };
    messages.iter().flat_map(of_one).collect()
}
