//! An agent in the `research` role. Its findings pass the same check as a research task's report.

use anyhow::{Context, Result};

use super::{Harvest, Window};
use crate::digest::Desk;
use crate::digest::evidence::{RESEARCH_ROLE, Verdict};
use crate::digest::item::Item;

impl Desk<'_> {
    pub(super) async fn research(
        &self,
        question: &str,
        window: &mut Window<'_>,
    ) -> Result<Harvest> {
        let role = self.mailbox.view().config.roles().remove(RESEARCH_ROLE);
        let role = role.context("the research role is not on offer; see [roles] in config.toml")?;
        let since = window.last.map_or(window.start, |last| last.read_at);
        let brief = include_str!("../../../templates/digest/research.md")
            .replace("{since}", &self.mailbox.clock().localise(since).format("%F").to_string())
            .replace("{question}", question);
        let brief = format!("{}\n{brief}", role.instructions);
        let answer = self.consult(role, brief).await?;

        let mut harvest = Harvest::default();
        let review = self.checker.review(&answer, question).await;
        for finding in &review.findings {
            let Verdict::Supported(link) = &finding.verdict else {
                harvest.unsupported += 1;
                continue;
            };
            // With nothing to look for on the page, only the page's own words may carry its grade.
            let title = match finding.claim.facts.is_empty() {
                true => review.titles.get(link).cloned(),
                false => Some(finding.claim.words()),
            };
            match title.map(|title| Item::new(&title, "", Some(link.clone()), None)) {
                Some(item) if window.admits(None, || item.mark()) => harvest.items.push(item),
                Some(_) => {}
                None => harvest.unsupported += 1,
            }
        }
        Ok(harvest)
    }
}
