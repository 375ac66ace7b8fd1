//! Questions to the board as last drawn.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use rusqlite::{Params, params};
use serde::{Deserialize, Serialize};

use super::Index;
use crate::board::{Due, Task, Urgency};
use crate::database::Statements;
use crate::protocol::Status;

const NEWEST_FIRST: &str = "ORDER BY opened DESC, length(task) DESC, task DESC, opener DESC";

/// One line of the board.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub task: String,
    pub round: u16,
    pub status: String,
    pub from: String,
    pub to: Option<String>,
    pub title: Option<String>,
    pub archived: bool,
    /// Whether a file of it waits for `approve` or `deny`.
    pub held: bool,
    /// Whether it is from before the mailbox was set up.
    pub history: bool,
    /// Whether a verified round waits for its report.
    #[serde(skip)]
    pub open: bool,
    /// When this machine saw its round, status or beat change, in seconds since 1970.
    #[serde(skip)]
    pub since: i64,
    /// Why the worker is not starting it.
    #[serde(skip)]
    pub note: Option<String>,
    /// The number of the round's latest progress note, or 0 for its receipt.
    #[serde(skip)]
    pub beat: Option<u8>,
    /// How long after `since` it is overdue.
    #[serde(skip)]
    pub patience: Duration,
    /// Whether it has dependencies that could hold it back.
    #[serde(skip)]
    pub waits: bool,
}

impl Summary {
    pub fn key(&self) -> String {
        self.task.to_lowercase()
    }
}

impl Index {
    fn summaries(&self, condition: &str, params: impl Params) -> Result<Vec<Summary>> {
        let sql = format!(
            "SELECT id, round, status, opener, assignee, title, archived, held, history, since, \
             note, open, beat, patience, waits FROM tasks WHERE {condition}"
        );
        self.read().rows(&sql, params, |row| {
            Ok(Summary {
                task: row.get(0)?,
                round: row.get(1)?,
                status: row.get(2)?,
                from: row.get(3)?,
                to: row.get(4)?,
                title: row.get(5)?,
                archived: row.get(6)?,
                held: row.get(7)?,
                history: row.get(8)?,
                since: row.get(9)?,
                note: row.get(10)?,
                open: row.get(11)?,
                beat: row.get(12)?,
                patience: Duration::from_millis(row.get::<_, u32>(13)?.into()),
                waits: row.get(14)?,
            })
        })
    }

    pub fn summary_of(&self, key: &str, opener: &str) -> Result<Option<Summary>> {
        Ok(self.summaries("task = ? AND opener = ?", [key, opener])?.pop())
    }

    /// `archived` picks the tasks that are, whatever their outcome.
    pub fn list(&self, status: Option<Status>, limit: Option<u32>) -> Result<Vec<Summary>> {
        let condition = format!(
            "listed AND (?1 IS NULL OR status = ?1 OR (?1 = 'archived' AND archived)) \
             {NEWEST_FIRST} LIMIT ?2"
        );
        self.summaries(&condition, params![status.map(Status::as_str), limit.map_or(-1, i64::from)])
    }

    /// Those that are ready, going by names, and whose delay has passed. Oldest first.
    pub fn due(&self, due: Due, now: i64, offset: u32, limit: u32) -> Result<Vec<Summary>> {
        // SQLite would compile the query afresh each time if the limit were a parameter.
        let has_passed = |since| format!("(tasks.delay = 0 OR abs(?2 - {since}) > tasks.delay)");
        let condition = format!(
            "due = ?1 AND {} AND NOT (waits AND EXISTS (SELECT 1 FROM json_each(after) AS cited
                WHERE NOT EXISTS (SELECT 1 FROM tasks AS other WHERE other.status = 'done' AND {}
                    AND other.task = cited.value ->> 0 AND other.opener = cited.value ->> 1)))
             ORDER BY opened, length(task), task LIMIT {limit} OFFSET ?3",
            has_passed("since"),
            has_passed("other.since")
        );
        self.summaries(&condition, params![due as u8, now, offset])
    }

    /// The open tasks that agents other than this one have, or have yet to claim.
    pub fn open_with_others(&self, me: &str) -> Result<Vec<Summary>> {
        self.summaries(
            "open AND assignee IS NOT ? AND listed AND status IN ('pending', 'open', 'running')",
            [me],
        )
    }

    /// The tasks that come after this one, other than archived ones.
    pub fn dependants(&self, task: &Task) -> Result<Vec<Summary>> {
        let cited = serde_json::to_string(&(task.id.key(), &task.opener))?;
        self.summaries("NOT archived AND instr(after, ?)", [cited])
    }

    /// What is needed now comes oldest first, and history newest first.
    pub fn wanting(&self, urgency: Urgency, limit: u32) -> Result<Vec<Summary>> {
        let condition = format!("want = ? {NEWEST_FIRST} LIMIT ?");
        let mut tasks = self.summaries(&condition, params![urgency as u8, limit])?;
        if urgency == Urgency::Now {
            tasks.reverse();
        }
        Ok(tasks)
    }

    /// The tasks, pings included, that have no outcome yet as far as bodies or names show.
    pub fn unfinished(&self) -> Result<Vec<Summary>> {
        let condition = "(open OR want = 0 OR (status IN ('pending', 'open', 'running', 'blocked') AND NOT held)) \
                         AND NOT history AND NOT partial AND NOT archived";
        self.summaries(&format!("{condition} AND (listed OR open) {NEWEST_FIRST}"), [])
    }

    /// Whether a task that `opener` gave to another has been open since no earlier than `since`.
    pub fn awaits_report(&self, opener: &str, since: i64) -> Result<bool> {
        let sql = "SELECT 1 FROM tasks WHERE open AND want IS NULL AND opener = ?1 AND assignee \
                   IS NOT ?1 AND since >= ?2 LIMIT 1";
        self.read().exists(sql, params![opener, since])
    }

    /// The tasks that may be unfinished, or whose report may just not have been listed yet.
    pub fn doubtful(&self) -> Result<Vec<Summary>> {
        self.summaries(
            &format!(
                "partial AND status IN ('pending', 'open', 'running') AND NOT archived {NEWEST_FIRST}"
            ),
            [],
        )
    }

    /// The tasks that changed last, any of which may get a follow-up.
    pub fn recent(&self, limit: u32) -> Result<Vec<Summary>> {
        self.summaries(
            "NOT archived AND NOT history AND NOT partial ORDER BY open DESC, since DESC, opened \
             DESC LIMIT ?",
            [limit],
        )
    }

    pub fn flagged(&self) -> Result<Vec<Summary>> {
        self.summaries(&format!("flagged {NEWEST_FIRST}"), [])
    }

    /// The tasks whose id and loaded texts together hold every word, given in ASCII lower case.
    pub fn matching(&self, words: &[String], limit: Option<u32>) -> Result<Vec<Summary>> {
        let mut found: HashMap<String, Vec<bool>> = HashMap::new();
        let texts = "SELECT task, '', '' FROM tasks UNION ALL SELECT task, text, '' FROM texts \
                     UNION ALL SELECT task, '', text FROM long_texts";
        self.read().rows(texts, [], |row| {
            let [task, file, long] = [0, 1, 2].map(|column| {
                row.get_ref(column).ok().and_then(|text| text.as_str().ok()).unwrap_or_default()
            });
            let body = file.split_once("\n---").map_or(file, |(_, body)| body);
            let mut text = [task, body, long].join("\n");
            text.make_ascii_lowercase();
            for (at, _) in words.iter().enumerate().filter(|(_, word)| text.contains(*word)) {
                found.entry(task.to_owned()).or_insert_with(|| vec![false; words.len()])[at] = true;
            }
            Ok(())
        })?;
        let keys: Vec<_> =
            found.iter().filter(|(_, has)| !has.contains(&false)).map(|(task, _)| task).collect();
        let condition =
            format!("listed AND task IN (SELECT value FROM json_each(?)) {NEWEST_FIRST} LIMIT ?");
        self.summaries(
            &condition,
            params![serde_json::to_string(&keys)?, limit.map_or(-1, i64::from)],
        )
    }

    /// The keys of the task ids with a long message whose whole text has not been loaded.
    pub fn lacking_long_texts(&self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT task FROM texts WHERE long IS NOT NULL AND (task, long) NOT IN \
                   (SELECT task, hash FROM long_texts)";
        self.read().column(sql, [])
    }

    /// The keys of the task ids that start with `prefix`.
    pub fn ids_from(&self, prefix: &str, limit: u32) -> Result<Vec<String>> {
        self.read().column(
            "SELECT DISTINCT task FROM tasks WHERE task >= ?1 AND task < ?1 || char(1114111) \
             LIMIT ?2",
            params![prefix.to_lowercase(), limit],
        )
    }

    /// Whether a task has this id, with or without a random suffix.
    pub fn has_id(&self, key: &str) -> Result<bool> {
        self.read().exists("SELECT 1 FROM tasks WHERE task >= ?1 AND task < ?1 || '.'", [key])
    }

    pub fn set_note(&self, task: &Task, note: Option<&str>) -> Result<bool> {
        let sql = "UPDATE tasks SET note = ?1 WHERE task = ?2 AND opener = ?3 AND note IS NOT ?1";
        self.write(|db| Ok(db.run(sql, params![note, task.id.key(), task.opener.as_str()])? > 0))
    }

    /// How many listed tasks have each status.
    pub fn tally(&self) -> Result<Vec<(String, u32)>> {
        let sql = "SELECT CASE WHEN history THEN 'history' WHEN archived THEN 'archived' ELSE \
                   status END AS s, count(*) FROM tasks WHERE listed GROUP BY s";
        self.read().rows(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub fn last_heard(&self, name: &str) -> Result<Option<i64>> {
        self.read().first("SELECT at FROM heard WHERE name = ?", [name])
    }
}
