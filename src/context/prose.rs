//! Telling sentences apart by what they do, in Chinese and English, with no model.

use std::collections::HashSet;

use crate::memory::import::{is_lead_in, list_item};
use crate::tokens;

/// Marks, separated by `|`. An English one has to be whole words, unless it ends in `*`.
#[derive(Clone, Copy)]
pub struct Marks(pub &'static str);

const CONSTRAINT: Marks = Marks(
    "constraint*|must|never|always|only|do not|don't|don’t|should not|cannot|at most|at least|no \
     more than|without|avoid|keep|require*|deadline|from now on|instead of|约束|限制|要求|必须|务必|\
     不要|不得|不能|不许|不准|禁止|只能|只用|最多|至少|不超过|截止|一律|改用",
);
pub const TROUBLE: Marks = Marks(
    "error*|fail*|exception|crash*|bug|bugs|broke*|fix*|timed out|workaround|错误|报错|失败|异常|\
     崩溃|超时|修复|解决",
);
pub const UNFINISHED: Marks = Marks(
    "todo|remain*|pending|not yet|still need*|still to|left to|next|待办|待处理|尚未|还没|还需|未完成|\
     剩余|遗留|下一步",
);

impl Marks {
    pub fn are_in(self, text: &str) -> bool {
        let text = text.to_lowercase();
        self.0.split('|').any(|mark| occurrences(&text, mark).next().is_some())
    }

    pub fn open(self, text: &str) -> bool {
        let text = text.trim_start_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
        self.0.split('|').any(|mark| occurrences(&text, mark).next() == Some(0))
    }
}

fn occurrences<'a>(text: &'a str, mark: &'a str) -> impl Iterator<Item = usize> + 'a {
    let word = mark.trim_end_matches('*');
    let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.match_indices(word).map(|(at, _)| at).filter(move |&at| {
        let runs_on = word == mark && text[at + word.len()..].starts_with(is_letter);
        !word.is_ascii() || !(text[..at].ends_with(is_letter) || runs_on)
    })
}

/// The lines outside code blocks, without their bullets.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    let mut is_code = false;
    text.lines().map(str::trim).filter(move |line| {
        let is_fence = line.starts_with("```");
        is_code ^= is_fence;
        !is_code && !is_fence
    })
}

pub fn sentences(text: &str) -> impl Iterator<Item = &str> {
    lines(text).flat_map(|line| {
        let mut rest = list_item(line).unwrap_or(line);
        std::iter::from_fn(move || {
            let ends = rest.char_indices().map(|(at, c)| (c, at + c.len_utf8()));
            let is_end = |&(c, end): &(char, usize)| {
                "。！？".contains(c) || (".!?".contains(c) && rest[end..].starts_with(' '))
            };
            let end = { ends }.find(is_end).map_or(rest.len(), |(_, end)| end);
            let sentence;
            (sentence, rest) = (&rest[..end], rest[end..].trim_start());
            (!sentence.is_empty()).then_some(sentence)
        })
    })
}

/// Word for word: whatever stands under a heading such as `Constraints:`, each sentence that
/// sounds like one, and the list that such a sentence leads in to.
pub fn constraints(text: &str) -> Vec<&str> {
    const HEADING: Marks = Marks("constraint*|requirement*|rules|约束|限制|要求|注意");
    /// More lines than this with no bullet are likelier a pasted log than a list.
    const UNMARKED: usize = 10;
    let (mut found, mut has_items) = (Vec::new(), false);
    // In a list, how many more lines of it may lack a bullet.
    let mut list: Option<usize> = None;
    for line in lines(text) {
        let is_title = line.starts_with('#');
        let is_heading = is_title || is_lead_in(line);
        let is_binding = |text: &str| CONSTRAINT.are_in(text);
        if line.is_empty() {
            list = list.map(|unmarked| if has_items { 0 } else { unmarked });
        } else if let Some(item) = list.and(list_item(line)) {
            found.push(item);
            has_items = true;
        } else if is_heading && HEADING.open(line) {
            (list, has_items) = (Some(usize::MAX), false);
        } else if is_heading && (is_binding(line) || HEADING.are_in(line)) {
            // The items may mean the opposite without it.
            found.extend(sentences(line).filter(|it| is_binding(it) || line.ends_with(*it)));
            (list, has_items) = (Some(if is_title { 0 } else { UNMARKED }), false);
        } else if let Some(unmarked @ 1..) = list.filter(|_| !is_title) {
            found.push(line);
            (list, has_items) = (Some(unmarked - 1), true);
        } else if HEADING.open(line) {
            found.push(list_item(line).unwrap_or(line));
            list = None;
        } else {
            found.extend(sentences(line).filter(|it| is_binding(it)));
            list = None;
        }
    }
    distinct(found)
}

/// Paths and addresses, and then the other names: code spans and identifiers.
pub fn names(text: &str) -> (Vec<&str>, Vec<&str>) {
    let is_gap = |c: char| !c.is_ascii_graphic() || "`\"'()[]<>,;|*".contains(c);
    let words = text.split(is_gap).map(|word| word.trim_end_matches(['.', ':', '!', '?']));
    let is_file = |word: &&str| {
        let has_ending = word.rsplit_once('.').is_some_and(|(stem, ending)| {
            let is_ending = ending.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit());
            stem.len() > 1
                && (2..=4).contains(&ending.len())
                && is_ending
                && ending.starts_with(char::is_alphabetic)
        });
        has_ending || word.contains("://") || (word.starts_with(['/', '~']) && word.len() > 3)
    };
    let is_identifier = |word: &&str| {
        let has_hump = word.chars().skip(1).any(|c| c.is_ascii_uppercase());
        word.len() > 2 && word.starts_with(char::is_alphabetic) && (has_hump || word.contains('_'))
    };
    let spans = lines(text).flat_map(|line| line.split('`').skip(1).step_by(2));
    let others = spans.chain(words.clone().filter(is_identifier));
    let others = others.filter(|name| !name.is_empty() && name.len() <= 60 && !is_file(name));
    (distinct(words.filter(is_file)), distinct(others))
}

pub fn distinct<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    texts.into_iter().filter(|text| seen.insert(*text)).collect()
}

/// The text, or as much of it as fits and an ellipsis.
pub fn clipped(text: &str, room: usize) -> String {
    match tokens::opening(text, room) {
        whole if whole.len() == text.len() => whole.to_owned(),
        _ => format!("{}…", tokens::opening(text, room.saturating_sub(1)).trim_end()),
    }
}

/// Quoted line by line, so that there is no closing mark which a sender's text could imitate.
pub fn quoted(heading: &str, body: &str) -> String {
    body.lines().fold(format!("\n\n{heading}:"), |text, line| text + "\n> " + line)
}
