//! From all that is new to what goes in: filtered, merged, graded, and with its links checked.

use std::cmp::Reverse;

use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use http::HeaderMap;
use serde::Serialize;
use url::Url;

use super::item::Item;
use super::memory::Told;
use super::repeats::{Stories, Telling};
use super::sources::{self, Harvest};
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
    source_id: String,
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
    source_id: String,
    grade: Grade,
    /// Its place among its source's items, so that a busy source crowds out no other.
    place: usize,
    section: usize,
}

/// The items that tell it, best first.
type Story<'a> = Vec<Candidate<'a>>;

/// A story's best item whose link is not dead.
struct Lead<'a> {
    story: &'a [Candidate<'a>],
    /// How many before it were dead or private.
    at: usize,
    telling: Telling,
    reached: Url,
    has_answered: bool,
    /// Its redirects ended at a page that is not its own, such as a login.
    is_diverted: bool,
}

impl Candidate<'_> {
    fn telling(&self) -> Telling {
        Telling::new(&self.source_id, &self.item.title)
    }
}

impl Lead<'_> {
    fn is_redirected(&self) -> bool {
        link::key(self.story[self.at].link) != link::key(&self.reached)
    }

    /// Two short links may turn out to lead to one page. If their titles differ, though, that page
    /// stands in front of them both.
    fn join(mut self, leads: &mut Vec<Self>, past: &Stories<()>) -> bool {
        let page = link::key(&self.reached);
        let told = past.with_link(&page);
        let met: Vec<_> = leads.iter_mut().filter(|it| link::key(&it.reached) == page).collect();
        let is_retold = told.iter().any(|it| it.0.is_like(&self.telling))
            || met.iter().any(|it| !it.is_diverted && it.telling.is_like(&self.telling));
        if is_retold && !self.is_diverted {
            return false;
        }
        let own = link::key(self.story[self.at].link);
        let mut is_shared = !told.is_empty();
        for other in met.into_iter().filter(|it| link::key(it.story[it.at].link) != own) {
            other.is_diverted |= other.is_redirected();
            is_shared = true;
        }
        self.is_diverted |= is_shared && self.is_redirected();
        leads.push(self);
        true
    }
}

impl Section {
    pub fn cut_to_size(&mut self) {
        self.more += self.items.len().saturating_sub(self.limit);
        self.items.truncate(self.limit);
    }
}

impl Entry {
    pub fn told(&self, at: DateTime<Utc>) -> Told {
        Told {
            at,
            source: self.source_id.clone(),
            title: self.title.clone(),
            links: self.keys.clone(),
        }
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
            past.add(story.links.clone(), Telling::new(&story.source, &story.title), ());
        }
        let mut stories =
            merge(self.candidates(harvests, &layout, &mut left_out), &past, &mut left_out);
        stories.sort_by_key(|story| (story[0].grade, Reverse(story.len()), story[0].place));

        let (mut sections, mut leads) = (Vec::new(), Vec::new());
        for (at, config) in layout.into_iter().enumerate() {
            let limit = usize::from(config.limit.unwrap_or(self.config.limit));
            let own: Vec<_> = stories.iter().filter(|story| story[0].section == at).collect();
            let (full, mut tried) = (leads.len() + limit * spare, 0);
            // Only the links that would be published are checked, and more as some turn out dead.
            while let wanted @ 1.. = (full - leads.len()).min(own.len() - tried)
                && tried < limit * CHECKS_A_PLACE
            {
                for (lead, dead, private) in
                    join_all(own[tried..][..wanted].iter().map(|&story| self.lead(story))).await
                {
                    left_out.dead += dead;
                    left_out.private += private;
                    if lead.is_some_and(|lead| !lead.join(&mut leads, &past)) {
                        left_out.repeats += 1;
                    }
                }
                tried += wanted;
            }
            let more = own.len() - tried;
            sections.push(Section { name: config.name, items: Vec::new(), more, limit });
        }
        // Only now, since a later link can show that an earlier one was diverted.
        for lead in &leads {
            sections[lead.story[0].section].items.push(self.entry(lead));
        }
        for section in &mut sections {
            section.items.sort_by_key(|entry| entry.rank);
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
            let (first, source_id) = (candidates.len(), sources::id(source));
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
                        source_id: source_id.clone(),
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

    /// Also how many of the story's links were dead, and private.
    async fn lead<'a>(&self, story: &'a [Candidate<'a>]) -> (Option<Lead<'a>>, usize, usize) {
        let (mut dead, mut private) = (0, 0);
        for (at, candidate) in story.iter().enumerate().take(TRIES_A_STORY) {
            let visit =
                self.checker.fetcher.get(candidate.link, &HeaderMap::new(), Want::Answer).await;
            match &visit.outcome {
                Err(Error::Private) => private += 1,
                Err(error) if error.is_dead() => dead += 1,
                outcome => {
                    let mut reached =
                        link::parse(visit.url.as_str(), None).unwrap_or_else(|| visit.url.clone());
                    // As in a browser, the fragment outlives a redirect.
                    reached.set_fragment(visit.url.fragment().or(candidate.link.fragment()));
                    let lead = Lead {
                        story,
                        at,
                        telling: candidate.telling(),
                        is_diverted: link::is_turned_away(candidate.link, &reached),
                        reached,
                        has_answered: outcome.is_ok(),
                    };
                    return (Some(lead), dead, private);
                }
            }
        }
        (None, dead, private)
    }

    fn entry(&self, lead: &Lead<'_>) -> Entry {
        let candidate = &lead.story[lead.at];
        let link = match lead.is_diverted {
            true => candidate.link.clone(),
            false => link::destination(candidate.link, &lead.reached),
        };
        let rank =
            self.grade(candidate.source, &link).max(self.grade(candidate.source, &lead.reached));
        let links = [&link].into_iter().chain(lead.story.iter().map(|it| it.link));
        let mut keys: Vec<_> = links.take(20).map(link::key).collect();
        keys.dedup();
        Entry {
            title: candidate.item.title.clone(),
            link: link::printable(&link),
            grade: grade::word(rank, self.config.lang),
            source: candidate.source_name.to_owned(),
            checked: lead.has_answered && !lead.is_diverted,
            repeats: lead.story.len() - 1 - lead.at,
            summary: String::new(),
            text: candidate.item.summary.clone(),
            rank,
            source_id: candidate.source_id.clone(),
            keys,
        }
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
        let (key, telling) = (link::key(candidate.link), candidate.telling());
        if past.find(&key, &telling).is_some() {
            left_out.repeats += 1;
            continue;
        }
        let at = known.find(&key, &telling).unwrap_or_else(|| {
            stories.push(Story::new());
            stories.len() - 1
        });
        known.add(vec![key], telling, at);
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
