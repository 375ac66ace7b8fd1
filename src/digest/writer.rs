//! A model ranks and summarises, citing items by number. Only what they bear out is kept, and no
//! link or grade is ever the model's.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use regex::{Captures, Regex};
use serde::Serialize;

use super::Desk;
use super::evidence::sentences::{self, LINK_END, LINK_START};
use super::evidence::{Fact, Record};
use super::item::plain;
use super::select::{Entry, Section};
use crate::agent::Guard;
use crate::home::{ModelConfig, Role, Tier, WriterChoice};
use crate::model::Model;
use crate::store::Language;

const LONGEST_SENTENCE: usize = 400;
/// Of the sentences under one item, and of those in the overview.
const MOST_SENTENCES: usize = 5;

pub enum Writer {
    Model(ModelConfig),
    Agent(Role),
}

/// One that draws on several items.
#[derive(Serialize)]
pub struct Sentence {
    text: String,
    pub items: Vec<Entry>,
}

#[derive(Default, Serialize)]
pub struct Writing {
    /// How many sentences were not borne out.
    dropped: usize,
    /// The cause goes to the log, since it may quote a server.
    error: bool,
}

impl Desk<'_> {
    pub(super) fn writer(&self) -> Option<Writer> {
        let config = &self.mailbox.view().config;
        let agent = || {
            let general = config.roles().into_values().find(|role| role.runner.is_none());
            general
                .map(|role| Writer::Agent(Role { tools: Vec::new(), tier: Tier::Default, ..role }))
        };
        match (self.config.writer, &config.model) {
            (WriterChoice::None, _) => None,
            (WriterChoice::Agent, _) => agent(),
            (WriterChoice::Auto, Some(model)) => Some(Writer::Model(model.clone())),
            // Feeds are strangers' text, which a program with tools of its own might obey.
            (WriterChoice::Auto, None) => {
                let (_, runner) = self.crew.runner(config, None).ok()?;
                agent().filter(|_| runner.guard() != Guard::None)
            }
        }
    }

    /// Puts the sections in the writer's order, with its summaries. If it fails, they stay as they are.
    pub(super) async fn write(
        &self,
        writer: Writer,
        sections: &mut [Section],
    ) -> (Vec<Sentence>, Writing) {
        let entries: Vec<_> = sections.iter().flat_map(|section| section.items.clone()).collect();
        let texts: Vec<_> = entries.iter().map(|it| format!("{}\n{}", it.title, it.text)).collect();
        let answer = match self.ask(writer, &texts).await {
            Ok(answer) => answer,
            Err(error) => {
                tracing::warn!("the digest goes out as a plain list: {error:#}");
                return (Vec::new(), Writing { dropped: 0, error: true });
            }
        };
        let (kept, dropped) = sift(&answer, &texts);
        let mut numbers = 0..;
        for section in sections {
            let mut numbered: Vec<_> = section.items.drain(..).zip(&mut numbers).collect();
            for (entry, number) in &mut numbered {
                let own = kept.iter().filter(|(_, cited)| *cited == [*number]).take(MOST_SENTENCES);
                entry.summary = own.map(|(text, _)| text.as_str()).collect::<Vec<_>>().join(" ");
            }
            let first_cited = |number| kept.iter().position(|(_, cited)| cited.contains(&number));
            numbered.sort_by_cached_key(|&(_, number)| first_cited(number).unwrap_or(usize::MAX));
            section.items.extend(numbered.into_iter().map(|(entry, _)| entry));
        }
        let overview = kept.into_iter().filter(|(_, cited)| cited.len() > 1).take(MOST_SENTENCES);
        let overview = overview.map(|(text, cited)| Sentence {
            text,
            items: cited.into_iter().map(|at| entries[at].clone()).collect(),
        });
        (overview.collect(), Writing { dropped, error: false })
    }

    async fn ask(&self, writer: Writer, texts: &[String]) -> Result<String> {
        let language = if self.config.lang == Language::Zh { "Chinese" } else { "English" };
        let instructions =
            include_str!("../../templates/digest/writer.md").replace("{language}", language);
        // An item's own brackets could pass for another's number.
        let numbered = (1..).zip(texts).map(|(number, text)| {
            format!("[{number}] {}\n", text.replace(['[', ']'], " ").trim_end())
        });
        let input: String = numbered.collect();
        let model = match writer {
            Writer::Agent(role) => {
                return self.consult(role, format!("{instructions}\n{input}")).await;
            }
            Writer::Model(model) => Model::new(&model)?,
        };
        if let Some(cause) = self.mailbox.standstill()? {
            bail!(cause);
        }
        let answer = model.ask(Tier::Default, &instructions, &input).await?;
        self.mailbox.count_tokens(answer.tokens)?;
        ensure!(answer.text.len() <= 1 << 20, "the model wrote more than 1 MiB");
        Ok(answer.text)
    }
}

/// The sentences that hold, each with the items that it cites, and how many do not.
fn sift(answer: &str, texts: &[String]) -> (Vec<(String, Vec<usize>)>, usize) {
    static PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        [
            r"[\[【]\^?([0-9]+(?: ?[,，、] ?[0-9]+)*)[\]】]".to_owned(),
            format!(r" ?{LINK_START}([^{LINK_END}]*){LINK_END}"),
            r"^\s*(?:[-*•]|[0-9]{1,2}[.)]) ".to_owned(),
            // An address or a host's name, or brackets that could pass for a link or a grade.
            r"[\[\]【】]|://|[[:alnum:]-]+(?:\.[a-z]{2,})+(?-u:\b)".to_owned(),
        ]
        .map(|pattern| Regex::new(&pattern).expect("a valid pattern"))
    });
    let [citation, marked, bullet, link_like] = &*PATTERNS;
    let records: Vec<_> = texts.iter().map(|text| Record::of(text)).collect();
    let (mut kept, mut dropped) = (Vec::new(), 0);
    for line in answer.lines().filter(|line| !line.starts_with("```")) {
        let line = bullet.replace(line, "").replace([LINK_START, LINK_END], "").replace("**", "");
        let line = citation
            .replace_all(&line, |it: &Captures| format!("{LINK_START}{}{LINK_END}", &it[1]));
        for sentence in sentences::split(&line).into_iter().map(|at| &line[at]) {
            let numbers = marked
                .find_iter(sentence)
                .flat_map(|it| it.as_str().split(|c: char| !c.is_ascii_digit()));
            let cited: Option<std::collections::BTreeSet<_>> = numbers
                .filter(|number| !number.is_empty())
                .map(|number| {
                    number.parse::<usize>().ok()?.checked_sub(1).filter(|&at| at < texts.len())
                })
                .collect();
            let cited = Vec::from_iter(cited.unwrap_or_default());
            // Checked as it will be shown, with nothing invisible inside a figure.
            let text = plain(&marked.replace_all(sentence, ""), LONGEST_SENTENCE);
            let is_quoted = |found: regex::Match| {
                found.len() > 3 && cited.iter().any(|&at| texts[at].contains(found.as_str()))
            };
            let holds = !cited.is_empty()
                && text.contains(char::is_alphanumeric)
                && !sentence.contains("://")
                && link_like.find_iter(&text).all(is_quoted)
                && Fact::all_in(&text)
                    .iter()
                    .all(|fact| cited.iter().any(|&at| records[at].has(fact)));
            if holds { kept.push((text, cited)) } else { dropped += 1 }
        }
    }
    (kept, dropped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cited_sentences_that_their_items_bear_out_are_kept() {
        let texts = ["Node.js 22 is out", "央行降准0.5个百分点"].map(String::from);
        let answer = "Here is the digest:\n\
                      1. Node.js reached 22. [1] It is 40% faster. [1]\n\
                      - 央行降准0.5个百分点【2】。另见 https://made-up.example/a [2]\n\
                      Both matter [1, 2]. So does this [3]. See made-up.example [1]\n\
                      [official] It is final [1]. The cut is 22 points [2].";
        let (kept, dropped) = sift(answer, &texts);
        let kept: Vec<_> = kept.iter().map(|(text, cited)| (text.as_str(), &cited[..])).collect();
        assert_eq!(
            kept,
            [
                ("Node.js reached 22.", &[0][..]),
                ("央行降准0.5个百分点。", &[1]),
                ("Both matter.", &[0, 1])
            ]
        );
        assert_eq!(dropped, 7);
    }
}
