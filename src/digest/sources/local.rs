//! What has no address on the web: the mailbox's tasks, and a knowledge base's documents. They are
//! listed by the names under which they can be looked up, and no model writes about them.

use anyhow::Result;
use chrono::DateTime;
use serde::Serialize;

use super::{Harvest, Window};
use crate::digest::item::plain;
use crate::digest::{Desk, grade};
use crate::home::{Grade, Source};
use crate::mailbox::is_digest;
use crate::protocol::{Hash, Status};
use crate::store::Language;

/// Of the tasks that are finished, and of those that are not.
const MAX_TASKS: usize = 30;

#[derive(Clone, Serialize)]
pub struct Document {
    pub title: String,
    pub grade: String,
    pub source: String,
}

#[derive(Clone, Serialize)]
pub struct TaskLine {
    pub id: String,
    pub status: &'static str,
    pub title: String,
}

impl Desk<'_> {
    pub(super) async fn read_base(
        &self,
        source: &Source,
        query: &str,
        base: Option<&str>,
        window: &mut Window<'_>,
    ) -> Result<Harvest> {
        let titles = self.mailbox.search_documents(query, base).await?;
        // A search shows only some of its matches, and others the next day.
        window.next.seen.extend(window.last.iter().flat_map(|last| last.seen.iter().cloned()));
        let document = |title: &String| Document {
            title: plain(title, 200),
            grade: grade::word(source.grade.unwrap_or(Grade::Personal), self.config.lang),
            source: source.name.as_deref().or(base).unwrap_or("IMA").to_owned(),
        };
        // Those past the limit are not marked as seen, and so come in the next digest.
        let unseen = titles.iter().filter(|&title| window.admits(None, || Hash::of(title).short()));
        let documents = unseen.take(self.config.limit.into()).map(document).collect();
        window.count = titles.len();
        Ok(Harvest { documents, ..Harvest::default() })
    }

    /// A task is listed once when it has finished, and every day while it waits.
    pub(super) fn read_tasks(&self, window: &mut Window<'_>) -> Result<Harvest> {
        let (mut waiting, mut finished) = (Vec::new(), Vec::new());
        for summary in self.mailbox.list(None, None)? {
            let is_waiting = summary.open || summary.status == "blocked" && !summary.archived;
            let is_stale = !is_waiting && summary.since < window.start.timestamp();
            if summary.history || is_stale || is_digest(&summary.task) {
                continue;
            }
            let Some(task) = self.mailbox.task(&summary.key(), &summary.from)? else { continue };
            let (Some(_), Some(title)) = (task.handoff(), task.title()) else { continue };
            let line = |status| TaskLine {
                id: self.mailbox.name_of(&task),
                status: word(status, self.config.lang),
                title: plain(title, 120),
            };
            match task.report() {
                report if is_waiting => {
                    window.count += 1;
                    waiting.push(line(report.map_or(Status::Pending, |it| it.status())));
                }
                Some(report) => {
                    let written = report.file.message().and_then(|message| message.created_at);
                    let time =
                        written.and_then(|time| DateTime::from_timestamp_secs(time.seconds()));
                    if window.admits(time, || report.file.hash().unwrap_or_default().short()) {
                        finished.push((report.status() == Status::Done, line(report.status())));
                    }
                }
                None => {}
            }
        }
        // Failures come first, where the limit cannot hide them.
        finished.sort_by_key(|&(is_done, _)| is_done);
        waiting.truncate(MAX_TASKS);
        waiting.extend(finished.into_iter().take(MAX_TASKS).map(|(_, line)| line));
        Ok(Harvest { tasks: waiting, ..Harvest::default() })
    }
}

fn word(status: Status, language: Language) -> &'static str {
    match (language, status) {
        (Language::En, Status::Pending) => "waiting",
        (Language::En, _) => status.as_str(),
        (Language::Zh, Status::Pending) => "等待中",
        (Language::Zh, Status::Blocked) => "等待答复",
        (Language::Zh, Status::Done) => "已完成",
        (Language::Zh, Status::Rejected) => "已拒绝",
        (Language::Zh, _) => "失败",
    }
}
