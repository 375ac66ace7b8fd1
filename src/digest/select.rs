//! From all that is new to what goes in: filtered, merged, graded, and with its links checked.

use std::cmp::Reverse;

use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use http::HeaderMap;
use serde::Serialize;
use url::Url;

use super::item::Item;
use super::memory::Told;
use super::repeats::{Headline, Stories};
use super::sources::Harvest;
use super::{Desk, grade, link};
use crate::fetch::{Error, Want};
use crate::home::{Grade, SectionConfig, Source};

/// A section gives up after checking this many links for each place in it.
const CHECKS_A_PLACE: usize = 8;
/// How many reports of one story are tried for a link that works.
const TRIES_A_STORY: usize = 3;

#[derive(Serialize)]
pub struct Section {
    name: String,
    pub items: Vec<Entry>,
    /// The stories that it had no room for.
    more: usize,
    #[serde(skip)]
    limit: usize,
}

/// A story as the digest tells it.
#[derive(Clone, Serialize)]
pub struct Entry {
    pub title: String,
    link: String,
    grade: String,
    source: String,
    /// Whether its link answered. If not, the site turned the checker away.
    checked: bool,
    /// How many other items told the same story.
    repeats: usize,
    /// The writer's.
    pub summary: String,
    /// The source's own summary.
    #[serde(skip)]
    pub text: String,
    #[serde(skip)]
    rank: Grade,
    #[serde(skip)]
    keys: Vec<String>,
}

/// How many items were left out, by cause.
#[derive(Default, Serialize)]
pub struct LeftOut {
    dead: usize,
    private: usize,
    unlinked: usize,
    unsupported: usize,
    repeats: usize,
    filtered: usize,
}

struct Candidate<'a> {
    item: &'a Item,
    link: &'a Url,
    source: &'a Source,
    source_name: &'a str,
    grade: Grade,
    /// Its place among its source's items, so that a busy source crowds out no other.
    place: usize,
    section: usize,
}

/// The items that tell it, best first.
type Story<'a> = Vec<Candidate<'a>>;

impl Section {
    pub fn cut_to_size(&mut self) {
        self.more += self.items.len().saturating_sub(self.limit);
        self.items.truncate(self.limit);
    }
}

impl Entry {
    pub fn told(&self, at: DateTime<Utc>) -> Told {
        Told { at, title: self.title.clone(), links: self.keys.clone() }
    }
}

impl Desk<'_> {
    /// Each section gets up to `spare` times its limit.
    pub(super) async fn select(
        &self,
        harvests: &[Harvest],
        told: &[Told],
        spare: usize,
    ) -> (Vec<Section>, LeftOut) {
        let unsupported = harvests.iter().map(|harvest| harvest.unsupported).sum();
        let (mut left_out, layout) = (LeftOut { unsupported, ..LeftOut::default() }, self.layout());
        let mut past = Stories::new();
        for story in told {
            story.links.iter().for_each(|link| past.add_link(link.clone(), ()));
            past.add_headline(Headline::of(&story.title), ());
        }
        let mut stories =
            merge(self.candidates(harvests, &layout, &mut left_out), &past, &mut left_out);
        stories.sort_by_key(|story| (story[0].grade, Reverse(story.len()), story[0].place));

        let mut sections = Vec::new();
        for (at, config) in layout.into_iter().enumerate() {
            let limit = usize::from(config.limit.unwrap_or(self.config.limit));
            let own: Vec<_> = stories.iter().filter(|story| story[0].section == at).collect();
            let (mut items, mut tried) = (Vec::<Entry>::new(), 0);
            // Only the links that would be published are checked, and more as some turn out dead.
            while let wanted @ 1.. = (limit * spare - items.len()).min(own.len() - tried)
                && tried < limit * CHECKS_A_PLACE
            {
                for (entry, dead, private) in
                    join_all(own[tried..][..wanted].iter().map(|story| self.lead(story))).await
                {
                    left_out.dead += dead;
                    left_out.private += private;
                    // Two short links may turn out to lead to one page.
                    match entry {
                        Some(entry) if past.with_link(&entry.keys[0]).is_some() => {
                            left_out.repeats += 1
                        }
                        Some(entry) => {
                            past.add_link(entry.keys[0].clone(), ());
                            items.push(entry);
                        }
                        None => {}
                    }
                }
                tried += wanted;
            }
            items.sort_by_key(|entry| entry.rank);
            sections.push(Section { name: config.name, items, more: own.len() - tried, limit });
        }
        sections.retain(|section| !section.items.is_empty());
        (sections, left_out)
    }

    /// The configured sections, then any that only a source names. With none configured, there is
    /// one without a name for everything else.
    fn layout(&self) -> Vec<SectionConfig> {
        let mut layout = self.config.sections.clone();
        let named = self.config.sources.iter().filter_map(|source| source.section.as_deref());
        for name in named.chain(self.config.sections.is_empty().then_some("")) {
            if !layout.iter().any(|section| section.name == name) {
                layout.push(SectionConfig { name: name.to_owned(), ..SectionConfig::default() });
            }
        }
        layout
    }

    fn candidates<'a>(
        &'a self,
        harvests: &'a [Harvest],
        layout: &[SectionConfig],
        left_out: &mut LeftOut,
    ) -> Vec<Candidate<'a>> {
        let mut candidates = Vec::new();
        for (source, harvest) in self.config.sources.iter().zip(harvests) {
            let is_open = |at: usize| match &source.section {
                Some(name) => layout[at].name == *name,
                None => at < self.config.sections.len() || layout[at].name.is_empty(),
            };
            let mut items: Vec<_> = harvest.items.iter().collect();
            items.sort_by_key(|item| Reverse(item.published));
            let first = candidates.len();
            for item in items {
                let text = format!("{} {}", item.title, item.summary).to_lowercase();
                let section =
                    (0..layout.len()).find(|&at| is_open(at) && takes(&layout[at], &text));
                match (section, &item.link) {
                    (None, _) => left_out.filtered += 1,
                    (_, None) => left_out.unlinked += 1,
                    (Some(section), Some(link)) => candidates.push(Candidate {
                        item,
                        link,
                        source,
                        source_name: &harvest.health.name,
                        grade: self.grade(source, link),
                        place: candidates.len() - first,
                        section,
                    }),
                }
            }
        }
        candidates
    }

    fn grade(&self, source: &Source, link: &Url) -> Grade {
        source.grade.unwrap_or_else(|| self.checker.grades.of(link))
    }

    /// The story's best report whose link is not dead, and how many were dead, and private.
    async fn lead(&self, story: &Story<'_>) -> (Option<Entry>, usize, usize) {
        let (mut dead, mut private) = (0, 0);
        for candidate in story.iter().take(TRIES_A_STORY) {
            let visit =
                self.checker.fetcher.get(candidate.link, &HeaderMap::new(), Want::Answer).await;
            match &visit.outcome {
                Err(Error::Private) => private += 1,
                Err(error) if error.is_dead() => dead += 1,
                outcome => {
                    let link = link::destination(candidate.link, &visit.url);
                    let rank = self.grade(candidate.source, &link);
                    let links = [&link].into_iter().chain(story.iter().map(|it| it.link));
                    let mut keys: Vec<_> = links.take(20).map(link::key).collect();
                    keys.dedup();
                    let entry = Entry {
                        title: candidate.item.title.clone(),
                        link: link::printable(&link),
                        grade: grade::word(rank, self.config.lang),
                        source: candidate.source_name.to_owned(),
                        checked: outcome.is_ok(),
                        repeats: story.len() - 1 - dead - private,
                        summary: String::new(),
                        text: candidate.item.summary.clone(),
                        rank,
                        keys,
                    };
                    return (Some(entry), dead, private);
                }
            }
        }
        (None, dead, private)
    }
}

fn merge<'a>(
    mut candidates: Vec<Candidate<'a>>,
    past: &Stories<()>,
    left_out: &mut LeftOut,
) -> Vec<Story<'a>> {
    candidates.sort_by_key(|candidate| (candidate.grade, candidate.place));
    let (mut stories, mut known) = (Vec::<Story>::new(), Stories::new());
    for candidate in candidates {
        let (key, headline) = (link::key(candidate.link), Headline::of(&candidate.item.title));
        if past.find(&key, &headline).is_some() {
            left_out.repeats += 1;
            continue;
        }
        let at = known.find(&key, &headline).unwrap_or_else(|| {
            known.add_headline(headline, stories.len());
            stories.push(Story::new());
            stories.len() - 1
        });
        known.add_link(key, at);
        stories[at].push(candidate);
    }
    stories
}

fn takes(section: &SectionConfig, text: &str) -> bool {
    let has_any =
        |words: &[String]| words.iter().any(|word| mentions(text, &word.trim().to_lowercase()));
    (section.include.is_empty() || has_any(&section.include)) && !has_any(&section.exclude)
}

/// `AI` is in `AI芯片` and `AIs`, but not in `said`. Chinese has no such edges.
fn mentions(text: &str, word: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_alphabetic();
    !word.is_empty()
        && text.match_indices(word).any(|(at, _)| {
            let after = &text[at + word.len()..];
            let runs_on = after.strip_prefix('s').unwrap_or(after).starts_with(is_letter);
            !(word.starts_with(is_letter) && text[..at].ends_with(is_letter)
                || word.ends_with(is_letter) && runs_on)
        })
}
