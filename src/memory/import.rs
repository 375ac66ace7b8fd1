//! Reads the `MEMORY.md` of another agent.
//!
//! Hermes puts a `§` line between entries. WorkBuddy writes free Markdown: headings over lists,
//! tables and paragraphs. CodeBuddy's is a list of links, each to a file with one entry.

use serde::{Deserialize, Serialize};

use crate::protocol::{Header, Memory, normalise};

/// The longest paragraph, in bytes, that is repeated in front of each item of its list.
const LEAD_IN_LIMIT: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    pub text: String,
    pub about: Option<String>,
}

/// `linked` gives the text of a file that lies beside this one. Nothing is left out but the
/// title, rules and comments, and an item that is too long for one entry becomes several.
pub fn read(text: &str, mut linked: impl FnMut(&str) -> Option<String>) -> Vec<Item> {
    let text = normalise(text);
    let lines: Vec<_> = text.lines().map(str::trim_end).collect();
    let is_divider = |line: &&str| line.trim() == "§";
    let texts = match lines.iter().any(is_divider) {
        true => lines.split(is_divider).map(|entry| entry.join("\n")).collect(),
        false => blocks(without_header(&text).1),
    };
    let item = |text: String| {
        followed(&text, &mut linked).unwrap_or(Item { text: text.trim().to_owned(), about: None })
    };
    texts.into_iter().map(item).flat_map(split).collect()
}

/// The body of a file, and the description in its front matter.
fn without_header(text: &str) -> (Option<String>, &str) {
    // Text between two rules is front matter only if it starts like it.
    let has_key = text.lines().nth(1).and_then(|line| line.split_once(':'));
    let has_key = has_key.is_some_and(|(key, _)| key.bytes().all(|b| b.is_ascii_graphic()));
    match Header::split(text) {
        Ok((header, body)) if has_key => (header.optional("description").unwrap_or_default(), body),
        _ => (None, text),
    }
}

/// The entry that an index line such as `[Title](file.md) — summary` stands for.
fn followed(line: &str, linked: impl FnOnce(&str) -> Option<String>) -> Option<Item> {
    let (before, rest) = line.split_once("](")?;
    let (file, summary) = rest.split_once(')')?;
    let title = before.rsplit_once('[')?.1;
    let is_neighbour = file.ends_with(".md") && !file.contains(['/', '\\', ':']);
    let summary = summary.trim_start().strip_prefix(['—', '–', '-']).filter(|_| is_neighbour)?;
    let text = normalise(&linked(file)?);
    let (about, body) = without_header(&text);
    let about = about.unwrap_or_else(|| format!("{title}:{summary}"));
    Some(Item { text: body.trim().to_owned(), about: Some(about) })
        .filter(|item| !item.text.is_empty())
}

/// Each list item, table row and paragraph, behind its headings and its list's lead-in, without
/// which `Port: 4000` would mean nothing and `make reset` the opposite.
fn blocks(text: &str) -> Vec<String> {
    let read = |has_begun| {
        let mut reader = Blocks { has_begun, ..Blocks::default() };
        text.lines().map(str::trim_end).for_each(|line| reader.take(line));
        reader.close();
        reader
    };
    // The first of several top headings is a section like the others, and no title.
    let titled = read(false);
    if titled.top_headings > 1 { read(true).done } else { titled.done }
}

#[derive(Default)]
struct Blocks<'a> {
    done: Vec<String>,
    open: Vec<&'a str>,
    is_item: bool,
    /// Those that we are under, outermost first, each with its level.
    headings: Vec<(usize, &'a str)>,
    top_headings: usize,
    /// Of the list or table that we are in.
    lead_in: Option<String>,
    has_begun: bool,
    columns: Option<Vec<&'a str>>,
    /// What ends the code block or the comment that we are in.
    until: Option<&'static str>,
    /// Only an indented line or a code block continues an item past a blank line.
    after_blank: bool,
}

impl<'a> Blocks<'a> {
    fn take(&mut self, line: &'a str) {
        const COMMENT_END: &str = "-->";
        let content = line.trim_start();
        if let Some(end) = self.until {
            self.open.extend((end != COMMENT_END).then_some(line));
            self.until = Some(end).filter(|end| !content.contains(end));
            return;
        }
        let after_blank = std::mem::replace(&mut self.after_blank, content.is_empty());
        self.columns.take_if(|_| !content.starts_with('|'));
        let heading = Some(line.trim_start_matches('#')).filter(|rest| rest.len() < line.len());
        let is_indented = line.starts_with("  ") || line.starts_with('\t');
        if content.is_empty() {
            return;
        } else if content.starts_with("<!--") {
            self.until = Some(COMMENT_END).filter(|end| !content.contains(end));
            return;
        } else if let Some(fence) = ["```", "~~~"].into_iter().find(|&f| content.starts_with(f)) {
            self.open.push(line);
            self.until = Some(fence).filter(|_| content.matches(fence).count() == 1);
        } else if content.contains(['-', '*', '_', '='])
            && content.chars().all(|c| "-*_=|: ".contains(c))
        {
            self.close();
            self.lead_in.take_if(|_| self.columns.is_none());
        } else if is_indented && !self.open.is_empty() {
            self.open.push(line);
        } else if let Some(heading) = heading.filter(|rest| rest.starts_with(char::is_whitespace)) {
            self.close();
            self.take_heading(line.len() - heading.len(), heading.trim());
        } else if content.starts_with('|') {
            self.close_before_item();
            self.take_row(content);
        } else if let Some(item) = list_item(content) {
            self.close_before_item();
            self.open.push(item);
            self.is_item = true;
        } else {
            if after_blank || is_bold(content) || (self.is_item && is_lead_in(content)) {
                self.close();
            }
            self.lead_in.take_if(|_| !self.is_item);
            self.open.push(content);
        }
        self.has_begun = true;
    }

    fn take_heading(&mut self, level: usize, heading: &'a str) {
        self.lead_in = None;
        self.top_headings += usize::from(level == 1);
        self.headings.retain(|&(outer, _)| outer < level);
        let is_title = !self.has_begun && level == 1;
        self.headings.extend((!is_title).then_some((level, heading)));
    }

    /// A paragraph that leads in to the item goes in front of it, and of those after it.
    fn close_before_item(&mut self) {
        if self.is_item || !self.open.last().is_some_and(|line| is_lead_in(line)) {
            return self.close();
        }
        let paragraph = self.open.join(" ").replace("**", "");
        let mut lead_in = paragraph.as_str();
        if paragraph.len() > LEAD_IN_LIMIT {
            self.close();
            let sentences = lead_in.rsplit(". ").flat_map(|part| part.rsplit('。'));
            lead_in = { sentences }.find(|it| !it.is_empty()).unwrap_or(lead_in);
        }
        self.open.clear();
        self.lead_in = Some(lead_in.to_owned());
    }

    fn take_row(&mut self, row: &'a str) {
        let cells = row.trim_matches('|').split('|').map(str::trim);
        let Some(columns) = &self.columns else { return self.columns = Some(cells.collect()) };
        let names = columns.iter().copied().chain(std::iter::repeat(""));
        let cells = names.zip(cells).filter(|(_, cell)| !cell.is_empty());
        let named = |(name, cell): (&str, &str)| match name {
            "" => cell.to_owned(),
            _ => format!("{name}: {cell}"),
        };
        self.add(&cells.map(named).collect::<Vec<_>>().join("; "));
    }

    fn close(&mut self) {
        let text = std::mem::take(&mut self.open).join("\n");
        self.add(&text);
        self.is_item = false;
    }

    fn add(&mut self, text: &str) {
        let path = self.headings.iter().map(|it| it.1).chain(self.lead_in.as_deref());
        let path = path.map(|step| step.trim_end_matches([':', '：'])).chain([text]);
        let entry = path.collect::<Vec<_>>().join(": ");
        self.done.extend((!text.is_empty()).then_some(entry));
    }
}

/// Whether the line announces what follows it.
pub fn is_lead_in(line: &str) -> bool {
    line.trim_end_matches('*').ends_with([':', '：']) || is_bold(line)
}

fn is_bold(line: &str) -> bool {
    let inside = line.strip_prefix("**").and_then(|rest| rest.strip_suffix("**"));
    inside.is_some_and(|inside| !inside.contains("**"))
}

/// The line without its bullet or number, if it has one.
pub fn list_item(line: &str) -> Option<&str> {
    let numbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest = match numbered.len() < line.len() {
        true if numbered.starts_with('、') => return numbered.strip_prefix('、'),
        true => numbered.strip_prefix(['.', ')'])?,
        false => line.strip_prefix(['-', '*', '+', '•'])?,
    };
    rest.starts_with(char::is_whitespace).then(|| rest.trim_start())
}

fn split(item: Item) -> Vec<Item> {
    let (mut items, mut rest) = (Vec::new(), item.text.as_str());
    while !rest.is_empty() {
        let room = &rest[..rest.floor_char_boundary(Memory::TEXT_LIMIT)];
        let after = |mark: &str| room.rfind(mark).map(|at| at + mark.len());
        let pause = ["\n", "。", ". ", " "].into_iter().filter_map(after);
        let pause = { pause }.find(|&end| end > room.len() / 2 && room.len() < rest.len());
        let (text, tail) = rest.split_at(pause.unwrap_or(room.len()));
        items.push(Item { text: text.trim().to_owned(), about: item.about.clone() });
        rest = tail.trim_start();
    }
    items
}
