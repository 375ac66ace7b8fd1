//! Takes out the grades that an author wrote, which a reader would take for the checker's.

use std::sync::LazyLock;

use clap::ValueEnum;
use pulldown_cmark::{Event, Parser, Tag};
use regex::Regex;

use crate::digest::grade;
use crate::home::Grade;
use crate::store::Language;

/// Code and the words of a link stay as they are.
pub fn strip(report: &str) -> String {
    static LAST_MARK: LazyLock<Regex> = LazyLock::new(|| {
        let words = Grade::value_variants()
            .iter()
            .flat_map(|&it| [Language::En, Language::Zh].map(|language| grade::word(it, language)));
        let words = words.collect::<Vec<_>>().join("|");
        Regex::new(&format!(r"(?i) ?\\?[\[【［][ *_]*(?:{words})[ *_]*\\?[\]】］]$"))
            .expect("a valid pattern")
    });
    let is_exempt = |event: &Event| {
        matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_) | Tag::Link { .. }))
    };
    let events = Parser::new(report).into_offset_iter();
    let mut exempt = events.filter(|(event, _)| is_exempt(event)).map(|(_, at)| at).peekable();
    let mut kept = String::new();
    // From the end of what is kept, so that taking one mark out cannot leave another.
    for (at, c) in report.char_indices() {
        kept.push(c);
        while exempt.next_if(|span| span.end <= at).is_some() {}
        if matches!(c, ']' | '】' | '］')
            && exempt.peek().is_none_or(|span| at < span.start)
            && let Some(start) = LAST_MARK.find(&kept).map(|mark| mark.start())
        {
            kept.truncate(start);
        }
    }
    kept
}
