//! The rule that every fact has a link which bears it out, and a grade.

mod claims;
mod facts;
mod marks;
pub(super) mod numerals;
pub(super) mod sentences;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use http::HeaderMap;
use url::Url;

pub(super) use facts::{Fact, Record};

use self::claims::Claim;
use super::grade::{self, Grades};
use super::link;
use crate::board::Task;
use crate::fetch::{self, Fetcher, Resolver, SystemResolver, Want};
use crate::home::{DigestConfig, Source};
use crate::mailbox::Mailbox;
use crate::protocol::{Label, Terms, decode};
use crate::store::Language;

pub(super) const RESEARCH_ROLE: &str = "research";
/// So many of a report's pages are read.
const MAX_LINKS: usize = 100;

/// Whether a report on these terms has to pass [`Checker::review`].
pub fn is_required(terms: &Terms) -> bool {
    terms.evidence || terms.role.as_ref().map(Label::as_str) == Some(RESEARCH_ROLE)
}

/// Tells an agent of the check beforehand, if there will be one.
pub fn add_rule(terms: &Terms, instructions: &mut String) {
    if is_required(terms) {
        let rule = include_str!("../../../templates/evidence.md");
        *instructions = format!("{instructions} {rule}").trim().to_owned();
    }
}

/// The same check for a report that is given by hand or from a chat: the first that fails is
/// refused with the reasons, and the next goes out with its gaps marked.
pub async fn vet_reply(mailbox: &Mailbox, task: &Task, report: String) -> Result<String> {
    let is_ours = task.is_open() && task.assignee().is_none_or(|agent| agent == mailbox.me());
    let Some(handoff) = task.handoff().filter(|_| is_ours && is_required(task.terms())) else {
        return Ok(report);
    };
    let question = mailbox.whole_text(&handoff.file).await?;
    let review = Checker::new(&mailbox.view().config.digest).review(&report, &question).await;
    match review.objections() {
        Some(objections)
            if mailbox.is_first_time(&format!("objection {}", handoff.file.name))? =>
        {
            bail!("nothing was sent. {objections}")
        }
        _ => Ok(review.marked()),
    }
}

pub struct Checker {
    pub(super) fetcher: Fetcher,
    pub(super) grades: Grades,
    language: Language,
}

pub(super) struct Finding {
    pub claim: Claim,
    pub verdict: Verdict,
}

pub(super) enum Verdict {
    /// By the page at this address.
    Supported(Url),
    /// It has nothing to look for, and its link could not be checked.
    Unverified,
    Gap(String),
}

/// A report, and what its claims came to.
pub struct Review {
    report: String,
    pub(super) findings: Vec<Finding>,
    /// Of the pages that were read, where they have one.
    pub(super) titles: HashMap<Url, String>,
    /// What follows each finding in the marked report.
    marks: Vec<String>,
}

/// Where a link led.
struct Page {
    url: Url,
    /// Its words, if it is text.
    record: Option<Record>,
    title: Option<String>,
}

type Reading = Result<Page, fetch::Error>;

impl Checker {
    pub fn new(config: &DigestConfig) -> Self {
        Self::with_resolver(config, Arc::new(SystemResolver))
    }

    pub fn with_resolver(config: &DigestConfig, resolver: Arc<dyn Resolver>) -> Self {
        let sources = config.sources.iter().filter_map(Source::url).filter_map(Url::host_str);
        let allowed = sources.chain(config.allow_hosts.iter().map(|host| host.0.as_str()));
        Self {
            fetcher: Fetcher::new(allowed.map(str::to_owned).collect(), config.timeout, resolver),
            grades: Grades::new(config),
            language: config.lang,
        }
    }

    /// Checks each claim of a report that answers `question`.
    pub async fn review(&self, report: &str, question: &str) -> Review {
        // Inside a code fence, nothing would be a claim.
        let report = marks::strip(&crate::protocol::normalise(report));
        let claims = claims::find(&report);
        let mut links: Vec<&Url> = Vec::new();
        for link in claims.iter().flat_map(|claim| &claim.links) {
            if links.len() < MAX_LINKS && !links.contains(&link) {
                links.push(link);
            }
        }
        let readings = join_all(links.iter().map(|link| self.read(link))).await;
        let pages: HashMap<_, _> = links.into_iter().cloned().zip(readings).collect();
        let mut findings: Vec<_> = claims
            .into_iter()
            .map(|claim| Finding { verdict: self.judge(&claim, &pages), claim })
            .collect();

        // A heading may repeat the question, or what is shown below it.
        let is_shown = |finding: &&Finding| matches!(finding.verdict, Verdict::Supported(_));
        let shown: Vec<_> = findings.iter().filter(is_shown).map(|it| it.claim.words()).collect();
        let known = Record::of(&format!("{question}\n{}", shown.join("\n")));
        findings.retain(|Finding { claim, .. }| {
            !(claim.is_heading
                && claim.links.is_empty()
                && claim.facts.iter().all(|it| known.has(it)))
        });
        let marks = findings.iter().map(|finding| self.mark(&finding.verdict)).collect();
        let titles = pages.into_values().flatten().filter_map(|it| Some((it.url, it.title?)));
        Review { report, findings, titles: titles.collect(), marks }
    }

    async fn read(&self, link: &Url) -> Reading {
        let visit = self.fetcher.get(link, &HeaderMap::new(), Want::Body).await;
        let page = visit.outcome?;
        if link::is_turned_away(link, &visit.url) {
            return Err(fetch::Error::Other("a login or a front page is in the way".to_owned()));
        }
        let kind = page.headers.get(http::header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let kind = kind.unwrap_or("html").to_ascii_lowercase();
        let words = tokio::task::spawn_blocking(move || match kind {
            _ if kind.contains("html") || kind.contains("xml") || page.body.starts_with(b"<") => {
                let html = decode(&page.body);
                (Some(Record::of(&fetch::text_of(&html))), fetch::title_of(&html))
            }
            _ if kind.starts_with("text/") || kind.contains("json") => {
                (Some(Record::of(&decode(&page.body))), None)
            }
            _ => (None, None),
        });
        let (record, title) = words.await.unwrap_or_default();
        Ok(Page { url: link::destination(link, &visit.url), record, title })
    }

    fn judge(&self, claim: &Claim, pages: &HashMap<Url, Reading>) -> Verdict {
        let (mut records, mut trouble) = (Vec::new(), "it has no link of its own".to_owned());
        for link in &claim.links {
            match pages.get(link) {
                Some(Ok(Page { url, record: Some(record), .. })) => records.push((url, record)),
                Some(Ok(Page { url, .. })) if claim.facts.is_empty() => {
                    return Verdict::Supported(url.clone());
                }
                Some(Ok(_)) => trouble = "its link is not to text that can be searched".to_owned(),
                Some(Err(fetch::Error::Private)) => {
                    return Verdict::Gap("its link leads to a local or private address".to_owned());
                }
                Some(Err(error)) if error.is_dead() => {
                    return Verdict::Gap(format!("its link is dead: it {error}"));
                }
                Some(Err(error)) => trouble = format!("its link could not be checked: it {error}"),
                None => trouble = format!("only a report's first {MAX_LINKS} links are checked"),
            }
        }
        let lacks = |fact: &&Fact| !records.iter().any(|(_, record)| record.has(fact));
        if let Some(fact) = claim.facts.iter().find(lacks) {
            let missing = format!("{:.60} is not on the linked page", fact.written);
            return Verdict::Gap(if records.is_empty() { trouble } else { missing });
        }
        // An official link beside it lends nothing to a figure that only a blog has.
        let best_for = |fact: Option<&Fact>| {
            let having = records.iter().filter(|(_, record)| fact.is_none_or(|it| record.has(it)));
            having.map(|&(url, _)| url).min_by_key(|url| self.grades.of(url))
        };
        let needed = claim.facts.iter().map(Some).chain([None]).filter_map(best_for);
        let weakest = needed.rev().max_by_key(|url| self.grades.of(url));
        weakest.map_or(Verdict::Unverified, |url| Verdict::Supported(url.clone()))
    }

    fn mark(&self, verdict: &Verdict) -> String {
        match (verdict, self.language) {
            (Verdict::Supported(url), language) => grade::word(self.grades.of(url), language),
            (Verdict::Unverified, Language::En) => "link could not be checked".to_owned(),
            (Verdict::Unverified, Language::Zh) => "链接未能核验".to_owned(),
            (Verdict::Gap(cause), Language::En) => format!("GAP: {cause}"),
            (Verdict::Gap(cause), Language::Zh) => format!("缺口 GAP: {cause}"),
        }
    }
}

impl Review {
    /// What to tell the report's author, if any claim is unsupported.
    pub fn objections(&self) -> Option<String> {
        let lines = self.findings.iter().filter_map(|Finding { claim, verdict }| match verdict {
            Verdict::Gap(cause) => {
                Some(format!("- {:.160}\n  Not accepted: {cause}.\n", claim.words()))
            }
            _ => None,
        });
        let lines =
            Some(lines.take(MAX_LINKS).collect::<String>()).filter(|lines| !lines.is_empty())?;
        Some(format!(
            "These claims failed the check of their evidence:\n{lines}Give the whole report again. \
             Link each to a page that has it, or leave it out; what still fails is marked as a gap."
        ))
    }

    /// The report with a grade after each claim that holds, and a gap marked after each other.
    pub fn marked(&self) -> String {
        let (mut marked, mut done) = (String::new(), 0);
        for (Finding { claim, .. }, mark) in self.findings.iter().zip(&self.marks) {
            let end = self.report.floor_char_boundary(claim.end).max(done);
            marked += &format!("{} [{mark}]", &self.report[done..end]);
            done = end;
        }
        marked + &self.report[done..]
    }
}
