//! What the scout remembers between turns.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::store::{Entry, Folder};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Whether every folder has had its first look.
    pub caught_up: bool,
    /// Whether every folder has been listed to its end, at some time.
    pub whole: bool,
    pub folders: BTreeMap<String, Coverage>,
    pub surveyed_at: DateTime<Utc>,
    pub reconciled_at: DateTime<Utc>,
    /// Folders of the base that turned out not to be the mailbox's.
    pub foreign: BTreeSet<String>,

    pub count: Option<Count>,
    /// Since when the count has told of files that nothing has found.
    pub unexplained: Option<Unexplained>,
    pub written_off: Option<WrittenOff>,
    /// When listings last failed to find what the count told of.
    pub fruitless_at: DateTime<Utc>,
    /// When searches last failed to, and how far `memory/` has been listed.
    pub missed_at: DateTime<Utc>,
    pub memory: BTreeMap<String, super::memory::Shown>,
    health: BTreeMap<Probe, Health>,
    pub probed_at: DateTime<Utc>,
    pub names_checked_at: DateTime<Utc>,
    pub searched_at: DateTime<Utc>,
    /// How many fresh files the index had, and when that last changed.
    pub activity: (i64, DateTime<Utc>),

    /// The end of the quota day that the next three fields are about.
    pub day: DateTime<Utc>,
    /// Downloads of files that then counted for nothing.
    pub wasted_downloads: u32,
    /// Recent tasks that were read although their names show them finished.
    pub suspects_read: u32,
    /// What has been searched for by name, and when.
    pub sought: BTreeMap<String, DateTime<Utc>>,
    /// What keeps a needed file from us, and until when.
    pub stuck: Option<(String, DateTime<Utc>)>,
}

impl State {
    pub const KEY: &str = "scout";

    pub fn health(&self, probe: Probe) -> Health {
        self.health.get(&probe).copied().unwrap_or_default()
    }

    pub fn health_mut(&mut self, probe: Probe) -> &mut Health {
        self.health.entry(probe).or_default()
    }
}

/// The base's file count, and how it relates to the index.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub last: i64,
    /// The count less the fresh files in the index, when the two last agreed.
    pub baseline: i64,
    pub baseline_at: DateTime<Utc>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Unexplained {
    pub since: DateTime<Utc>,
    /// The count for which the searches have had all their turns.
    pub searched_out: Option<i64>,
}

/// Files that the count told of and nothing found. They may only be slow to show.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct WrittenOff {
    pub files: i64,
    pub at: DateTime<Utc>,
    pub rechecks: usize,
}

/// How much of a folder the listings have shown.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub listed_at: DateTime<Utc>,
    /// How many files it had then, and how many of them had not been seen to arrive.
    pub total: Option<i64>,
    pub old: Option<i64>,
    /// The next page of an unfinished pass through it, and when that pass began.
    pub sweep: Option<(String, i64)>,
    pub swept_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Count,
    Names,
    Search,
}

impl Probe {
    pub const ALL: [Self; 3] = [Self::Count, Self::Names, Self::Search];

    pub fn words(self) -> &'static str {
        match self {
            Self::Count => "file count",
            Self::Names => "name check",
            Self::Search => "search",
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// 0 until tested, 1 when proven. A failure sets -2, and it takes two passes to recover,
    /// since a slow probe can pass one test by catching up with an earlier upload.
    score: i8,
    pub tested_at: DateTime<Utc>,
    /// Calls in a row that got no answer, and when the last was.
    pub errors: u32,
    pub erred_at: DateTime<Utc>,
}

impl Health {
    /// Notes whether the probe showed our upload in time.
    pub fn tested(&mut self, passed: bool, now: DateTime<Utc>) {
        self.score = match passed {
            false => -2,
            true if self.score == -2 => -1,
            true => 1,
        };
        self.tested_at = now;
    }

    pub fn is_proven(self) -> bool {
        self.score > 0
    }

    pub fn has_failed(self) -> bool {
        self.score < 0
    }

    pub fn report(self, probe: Probe) -> ProbeReport {
        let verdict = match self.score {
            _ if self.errors > 0 => "not answering",
            ..0 => "stale",
            0 => "untested",
            1.. => "works",
        };
        ProbeReport { probe, verdict }
    }
}

#[derive(Debug, Serialize)]
pub struct ProbeReport {
    pub probe: Probe,
    pub verdict: &'static str,
}

/// Our latest upload: a file that every working probe has to show.
#[derive(Serialize, Deserialize)]
pub struct OwnUpload {
    pub(super) folder: Folder,
    pub(super) name: String,
    pub(super) at: DateTime<Utc>,
}

impl OwnUpload {
    pub const KEY: &str = "own upload";

    pub fn of(entry: &Entry, at: DateTime<Utc>) -> Self {
        Self { folder: entry.folder.clone(), name: entry.name.clone(), at }
    }
}
