//! Takes a Markdown report apart into sentences, list items and table rows, each with its links.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, TextMergeWithOffset};
use regex::Regex;
use url::Url;

use super::facts::Fact;
use super::sentences::{self, LINK_END, LINK_START};
use crate::digest::link;

pub struct Claim {
    text: String,
    pub facts: Vec<Fact>,
    pub links: Vec<Url>,
    pub is_heading: bool,
    /// Where in the report a mark can follow it.
    pub end: usize,
}

impl Claim {
    /// Its words, without what is left of a bare link, such as `(source: )`.
    pub fn words(&self) -> String {
        static HUSK: LazyLock<Regex> = LazyLock::new(|| {
            let label = r"(?:(?:[Ss]ource|[Ll]ink|来源|出处|链接)[:：]?\s*)?";
            Regex::new(&format!(r"\s*[(（]?{label}{LINK_START}{label}{LINK_END}[)）]?"))
                .expect("a valid pattern")
        });
        HUSK.replace_all(&self.text, "").replace([LINK_START, LINK_END], "").trim().to_owned()
    }
}

/// Those that hold a fact or a link. Code blocks hold neither.
pub fn find(report: &str) -> Vec<Claim> {
    let (mut claims, mut block) = (Vec::new(), Block::default());
    let (mut items, mut quotes, mut is_code) = (0, 0, false);
    for (event, at) in
        TextMergeWithOffset::new(Parser::new_ext(report, Options::ENABLE_TABLES).into_offset_iter())
    {
        let shape = if items > 0 {
            Shape::Whole
        } else if quotes > 0 {
            Shape::Quotation
        } else {
            Shape::Prose
        };
        match event {
            Event::Text(_) if is_code => {}
            Event::Text(text) | Event::Code(text) => block.add_text(&text, at),
            Event::Html(html) => block.add_text(
                &crate::fetch::text_of(&html),
                at.start..at.start + html.trim_end().len(),
            ),
            Event::SoftBreak | Event::HardBreak | Event::End(TagEnd::TableCell) => {
                block.add_space()
            }
            Event::Start(Tag::Link { dest_url, .. }) => block.open_link(&dest_url, at.end),
            Event::End(TagEnd::Link) => block.close_link(),
            Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => is_code = !is_code,
            Event::Start(Tag::BlockQuote(_)) => quotes += 1,
            Event::End(TagEnd::BlockQuote(_)) => quotes -= 1,
            Event::Start(Tag::Item) => items += 1,
            Event::End(TagEnd::Paragraph) if items > 0 => block.add_space(),
            // An item without a link may have it in the first item below it.
            Event::Start(Tag::List(_)) if !block.links.is_empty() => {
                block.finish(shape, &mut claims)
            }
            Event::Start(Tag::List(_)) => block.add_space(),
            Event::End(TagEnd::Item) => {
                items -= 1;
                block.finish(Shape::Whole, &mut claims);
            }
            Event::End(TagEnd::Paragraph | TagEnd::HtmlBlock) => block.finish(shape, &mut claims),
            Event::End(TagEnd::TableRow) => block.finish(Shape::Whole, &mut claims),
            Event::End(TagEnd::Heading(_) | TagEnd::TableHead) => {
                block.finish(Shape::Heading, &mut claims)
            }
            _ => {}
        }
    }
    claims
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Prose,
    Whole,
    Quotation,
    Heading,
}

/// A paragraph or the like, as plain text.
#[derive(Default)]
struct Block {
    text: String,
    /// For each byte of the text, where in the report a mark could follow it.
    ends: Vec<usize>,
    /// Each with its place in the text.
    links: Vec<(usize, Url)>,
    /// The end in the report of the link whose words are being read.
    link_end: Option<usize>,
}

impl Block {
    fn push(&mut self, text: &str, end_of: impl Fn(usize) -> usize) {
        self.text += text;
        self.ends.extend((1..=text.len()).map(|length| self.link_end.unwrap_or(end_of(length))));
    }

    fn add_space(&mut self) {
        self.push(" ", |_| 0);
    }

    fn add_text(&mut self, text: &str, at: Range<usize>) {
        // An escape or an entity makes the text differ from the report's bytes.
        let end = |length| if text.len() == at.len() { at.start + length } else { at.end };
        let mut done = 0;
        for address in link::find(text) {
            self.push(&text[done..address.start], |length| end(done + length));
            if self.link_end.is_none() {
                self.open_link(&text[address.clone()], end(address.end));
                self.close_link();
            }
            done = address.end;
        }
        self.push(&text[done..], |length| end(done + length));
    }

    fn open_link(&mut self, address: &str, end: usize) {
        self.links.extend(link::parse(address, None).map(|link| (self.text.len(), link)));
        self.link_end = Some(end);
        self.push(&LINK_START.to_string(), |_| end);
    }

    fn close_link(&mut self) {
        self.push(&LINK_END.to_string(), |_| 0);
        self.link_end = None;
    }

    fn finish(&mut self, shape: Shape, claims: &mut Vec<Claim>) {
        /// Footnote marks, and the number of a heading or a step.
        static NUMBERING: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = format!(
                r"[\[【{LINK_START}]\^?[0-9]{{1,2}}[\]】{LINK_END}]|^\s*[(（]?[0-9]{{1,2}}(?:[)）、]|\.\s)"
            );
            Regex::new(&pattern).expect("a valid pattern")
        });
        let Self { text, ends, links, .. } = std::mem::take(self);
        let whole = std::iter::once(0..text.len());
        let parts = if shape == Shape::Prose { sentences::split(&text) } else { whole.collect() };
        for part in parts {
            let words = &text[part.clone()];
            let mut facts = Fact::all_in(&NUMBERING.replace_all(words, " "));
            if shape == Shape::Quotation && !words.contains(['"', '“', '「']) {
                let said = words.split([LINK_START, '—']).next().unwrap_or_default();
                facts.extend(Fact::quotation(said));
            }
            let own = links.iter().filter(|(at, _)| part.contains(at));
            let links: Vec<_> = own.map(|(_, link)| link.clone()).collect();
            if !facts.is_empty() || !links.is_empty() {
                let end = ends[part].iter().copied().max().unwrap_or(0);
                claims.push(Claim {
                    text: words.to_owned(),
                    facts,
                    links,
                    is_heading: shape == Shape::Heading,
                    end,
                });
            }
        }
    }
}
