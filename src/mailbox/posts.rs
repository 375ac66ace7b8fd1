//! What each hook and each chat has yet to be sent. It stays in the journal until it has been.

use std::time::Duration;

use anyhow::Result;
use rusqlite::params;
use serde::Serialize;

use super::{Mailbox, News};
use crate::database::{Commit, Records, Statements};

/// What still fails after this long is given up, since it is no longer news.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Post {
    id: i64,
    pub text: String,
    /// Whether the service has turned it down, as opposed to being out of reach.
    pub was_refused: bool,
}

/// A channel whose posts are not getting through.
#[derive(Debug, Serialize)]
pub struct Backlog {
    pub channel: String,
    pub waiting: u32,
    pub cause: String,
}

impl Mailbox {
    /// Turns each new event into the posts that `address` makes of it, as channel and text.
    pub fn post_events(&self, address: impl Fn(&News) -> Vec<(String, String)>) -> Result<()> {
        let new =
            "SELECT news FROM events INDEXED BY events_new WHERE news IS NOT NULL ORDER BY rowid";
        if !self.journal.database.read().exists(new, [])? {
            return Ok(());
        }
        let now = self.clock.now().timestamp();
        self.journal.database.write(Commit::Durable, |db| {
            for news in db.column::<String>(new, [])? {
                for (channel, text) in address(&serde_json::from_str(&news)?) {
                    let add = "INSERT INTO posts (channel, text, queued) VALUES (?, ?, ?)";
                    db.run(add, params![channel, text, now])?;
                }
            }
            db.run("UPDATE events SET news = NULL WHERE news IS NOT NULL", []).map(drop)
        })
    }

    /// Oldest first, but one that was refused holds back no others.
    pub fn posts(&self, channel: &str, limit: u32) -> Result<Vec<Post>> {
        let sql = "SELECT id, text, refusals > 0 FROM posts WHERE channel = ? ORDER BY refusals, \
                   id LIMIT ?";
        self.journal.database.read().rows(sql, params![channel, limit], |row| {
            Ok(Post { id: row.get(0)?, text: row.get(1)?, was_refused: row.get(2)? })
        })
    }

    pub fn mark_posted(&self, posts: &[Post]) -> Result<()> {
        self.for_each_post("DELETE FROM posts WHERE id = ?", posts)
    }

    pub fn mark_refused(&self, posts: &[Post]) -> Result<()> {
        self.for_each_post("UPDATE posts SET refusals = refusals + 1 WHERE id = ?", posts)
    }

    fn for_each_post(&self, sql: &str, posts: &[Post]) -> Result<()> {
        self.journal.database.write(Commit::Lazy, |db| {
            posts.iter().try_for_each(|post| db.run(sql, [post.id]).map(drop))
        })
    }

    /// Notes why a channel fails, and gives how many of its posts were too old to keep.
    pub fn mark_undelivered(&self, channel: &str, cause: &str) -> Result<usize> {
        let oldest = (self.clock.now() - KEPT_FOR).timestamp();
        self.journal.database.write(Commit::Lazy, |db| {
            db.run("UPDATE posts SET trouble = ? WHERE channel = ?", [cause, channel])?;
            db.run("DELETE FROM posts WHERE channel = ? AND queued < ?", params![channel, oldest])
        })
    }

    /// Drops the posts of hooks and notices that have left the config.
    pub fn keep_posts_for(&self, channels: &[&str]) -> Result<()> {
        let sql = "DELETE FROM posts WHERE channel NOT IN (SELECT value FROM json_each(?))";
        let channels = serde_json::to_string(channels)?;
        self.journal.database.write(Commit::Lazy, |db| db.run(sql, [channels]).map(drop))
    }

    pub(super) fn backlogs(&self) -> Result<Vec<Backlog>> {
        let sql = "SELECT channel, count(*), max(trouble) AS cause FROM posts GROUP BY channel \
                   HAVING cause IS NOT NULL";
        self.journal.database.read().rows(sql, [], |row| {
            Ok(Backlog { channel: row.get(0)?, waiting: row.get(1)?, cause: row.get(2)? })
        })
    }

    /// Books a message within a rate limit of `count` in any `span`, or gives how long to wait.
    /// The record is shared by this home's processes, and outlasts them.
    pub fn book_message(&self, channel: &str, limits: &[(usize, Duration)]) -> Result<Duration> {
        let key = format!("sent to {channel}");
        self.journal.database.write(Commit::Lazy, |db| {
            let mut sent: Vec<chrono::DateTime<chrono::Utc>> = db.record(&key)?.unwrap_or_default();
            let waits = limits.iter().filter_map(|&(count, span)| {
                Some(span.saturating_sub(self.clock.since(*sent.get(count - 1)?)))
            });
            let wait = waits.max().unwrap_or_default();
            if wait.is_zero() {
                sent.insert(0, self.clock.now());
                sent.truncate(limits.iter().map(|&(count, _)| count).max().unwrap_or(0));
                db.set_record(&key, &sent)?;
            }
            Ok(wait)
        })
    }
}
