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
        for finding in self.checker.review(&answer, question).await.findings {
            match finding.verdict {
                Verdict::Supported(link) => {
                    let item = Item::new(&finding.claim.words(), "", Some(link), None);
                    if window.admits(None, || item.mark()) {
                        harvest.items.push(item);
                    }
                }
                Verdict::Gap(_) | Verdict::Unverified => harvest.unsupported += 1,
            }
        }
        Ok(harvest)
    }
}
